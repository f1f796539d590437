// What the search matches: frames, by their function's name, their file or their binary.

import { isLanguage } from "./colors.js";
import { formsOf, frames, head } from "./data.js";
import { baseName } from "./format.js";
import { functionOf } from "./slice.js";
import { derived, setting } from "./state.js";

/** @type {import("./state.js").Key[]} What `matches` depends on. */
export const SEARCH = ["q", "in", "tab", "apart"];

/** Whether a text matches the search; null if there is no search, or if it is a broken expression. */
export const matcher = derived(["q"], () => {
  const query = setting("q").trim();
  // `shop.c:5` means line 5, and not line 50 too.
  const literal = query.replace(/[^\w\s]/g, "\\$&") + (/:\d+$/.test(query) ? "\\b" : "");
  try {
    const pattern = new RegExp(/^\/(.+)\/$/.exec(query)?.[1] ?? literal, "i");
    return query ? (/** @type {string} */ text) => pattern.test(text) : null;
  } catch {
    return null;
  }
});

/** For each function: its name, its short forms, and those as people type them, without `<…>`. */
const spellings = derived([], () =>
  head.functions.map((_, fn) => {
    const forms = formsOf(fn);
    const typed = forms.filter((it) => it.includes("…")).map((it) => it.replace(/<…>|\[…\]/g, ""));
    return [...forms, ...typed];
  }),
);

/**
 * @param {(text: string) => boolean} test
 * @returns {Record<string, (frame: import("./data.js").Frame) => boolean>} a test of frames for each field
 */
function fieldTests(test) {
  const query = setting("q").replace(/^\/(.+)\/$/, "$1");
  // All files share their folders, so those count only if the search has a slash.
  const paths = query.includes("/") ? head.files : head.files.map(baseName);
  const hasLine = /[^:]:[^:]/.test(query);
  const byName = spellings().map((names) => names.some(test));
  const byHome = head.functions.map(([, home, kind]) =>
    home ? test(home) : kind === "kernel" && test(kind),
  );
  const byPath = paths.map((path) => path !== "" && test(path));
  const showsSource = setting("tab") === "Lines";
  return {
    names: ({ fn }) => byName[fn],
    files: ({ fn, file, line }) =>
      byPath[file] ||
      (byHome[fn] && isLanguage(head.functions[fn][2])) ||
      (hasLine && line > 0 && test(`${paths[file]}:${line}`)),
    binaries: ({ fn }) => byHome[fn] && !isLanguage(head.functions[fn][2]),
    source: ({ file, line }) => showsSource && Boolean(head.text[file]?.[line]) && test(lineText(file, line)),
  };
}

/** @param {number} file @param {number} line @returns {string} its text, if the page has it */
export function lineText(file, line) {
  return head.text[file]?.[line]?.trim() ?? "";
}

/**
 * Which frames match, which functions have such a frame, and the fields in which anything matches.
 * It is null if there is no search.
 */
export const matches = derived(SEARCH, () => {
  const test = matcher();
  if (!test) return null;
  const tests = fieldTests(test);
  const chosen = Object.hasOwn(tests, setting("in")) ? [tests[setting("in")]] : Object.values(tests);
  const code = frames.slice(1);
  // The first frame is the root.
  const ofFrames = [false, ...code.map((frame) => chosen.some((it) => it(frame)))];
  const ofFunctions = head.functions.map(() => false);
  for (const [frame, fn] of functionOf().entries()) ofFunctions[fn] ||= ofFrames[frame];
  const fields = Object.keys(tests).filter((field) => code.some(tests[field]));
  return { frames: ofFrames, functions: ofFunctions, fields };
});
