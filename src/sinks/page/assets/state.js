// What is shown, which lives in the address's fragment and nowhere else.

/**
 * @typedef {"view" | "value" | "pid" | "thread" | "label" | "range" | "file" | "apart" | "idle" | "q" | "in"
 *   | "invert" | "threads" | "zoom" | "fn" | "line" | "code" | "tab" | "sort" | "large" | "theme"} Key
 * @typedef {Partial<Record<Key, string | string[]>>} Changes
 */

let settings = new URLSearchParams(location.hash.slice(1));
/** @type {(() => unknown)[]} */
const watchers = [];

/** @param {Key} key @returns {string} */
export function setting(key) {
  return settings.get(key) ?? "";
}

/** @param {Key} key @returns {string[]} */
export function allSettings(key) {
  return settings.getAll(key);
}

/**
 * @param {Changes} changes an empty one is removed
 * @param {boolean} isStep whether Back undoes it by itself
 */
export function change(changes, isStep = true) {
  const before = settings.toString();
  for (const [key, values] of Object.entries(changes)) {
    settings.delete(key);
    for (const value of [values].flat()) if (value) settings.append(key, value);
  }
  settings.sort();
  if (settings.toString() === before) return;
  for (const watcher of watchers) watcher();
  history[isStep ? "pushState" : "replaceState"](null, "", `#${settings}`);
}

/**
 * @template T
 * @param {Key[]} keys @param {() => T} compute
 * @returns {() => T} `compute`, which runs again only once one of `keys` has changed
 */
export function derived(keys, compute) {
  /** @type {{inputs: string, result: T} | undefined} */
  let known;
  return () => {
    const inputs = JSON.stringify(keys.map(allSettings));
    if (known?.inputs !== inputs) known = { inputs, result: compute() };
    return known.result;
  };
}

/** Runs `show` now, and whenever one of `keys` changes. @param {Key[]} keys @param {() => void} show */
export function watch(keys, show) {
  const watcher = derived(keys, show);
  watchers.push(watcher);
  watcher();
}

addEventListener("hashchange", () => {
  settings = new URLSearchParams(location.hash.slice(1));
  for (const watcher of watchers) watcher();
});
