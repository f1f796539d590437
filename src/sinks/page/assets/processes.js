// The processes, each under its command.

import { head } from "./data.js";
import { element } from "./dom.js";
import { inCount } from "./format.js";
import { shareCell } from "./functions.js";
import { matcher } from "./search.js";
import { keptOrigins, SLICE, sumsOfRange, sumsOfRun } from "./slice.js";
import { derived, setting } from "./state.js";
import { figureColumn, table } from "./table.js";

/** @typedef {{pid: string, text: string, sum: number, threads: Set<string | null>}} ProcessRow */

export const HAS_PROCESSES = new Set(head.origins.map((origin) => origin.pid).filter(Boolean)).size > 1;

/** @param {Origin} origin @returns {string | undefined} */
export function commandLabel(origin) {
  return origin.labels.find(([key]) => key === "command")?.[1];
}

/** A process can run several programs in turn. It goes by the one that cost the most in the view. */
const commands = derived(["view", "value", "file"], () => {
  const sums = sumsOfRun();
  const ranked = head.origins.map((origin, index) => {
    const sum = sums.get(index);
    const isNamed = commandLabel(origin) !== undefined || origin.pid === origin.tid;
    return { origin, isNamed: Number(isNamed), size: sum === undefined ? -1 : Math.abs(sum) };
  });
  ranked.sort((a, b) => a.isNamed - b.isNamed || a.size - b.size);
  return new Map(ranked.map(({ origin }) => [origin.pid, commandLabel(origin) ?? origin.thread]));
});

/** @param {string} pid @param {string} fallback @returns {string} its command, or else its name */
export function commandOf(pid, fallback = "process") {
  return commands().get(pid) ?? fallback;
}

/** @param {string} command @returns {string} without the folders of its files, for a narrow place */
export function briefCommand(command) {
  return command.replace(/(?<= )\S*\/(?=\S)/g, "");
}

/** The processes that the filters leave, apart from those by process and thread. */
export const processRows = derived(SLICE, () => {
  const isKept = keptOrigins("pid");
  /** @type {Map<string, ProcessRow>} */
  const rows = new Map();
  for (const [index, sum] of sumsOfRange()) {
    const { pid, tid } = head.origins[index];
    if (!pid || !isKept[index]) continue;
    const row = rows.get(pid) ?? { pid, text: `${commandOf(pid)} ${pid}`, sum: 0, threads: new Set() };
    row.sum += sum;
    row.threads.add(tid);
    rows.set(pid, row);
  }
  return [...rows.values()];
});

/** @returns {HTMLElement} */
export function processesPanel() {
  const all = processRows().reduce((sum, row) => sum + row.sum, 0);
  /** @type {import("./table.js").Column<ProcessRow>[]} */
  const columns = [
    { title: "Total", kind: "share", order: (row) => row.sum, cell: (row) => shareCell(row.sum, { all }) },
    { ...figureColumn("PID", (row) => Number(row.pid), String), kind: "figure brief" },
    { ...figureColumn("Threads", (row) => row.threads.size, inCount), kind: "figure brief" },
    {
      title: "Command",
      order: (row) => row.text,
      cell: (row) => element("td", { class: "wraps" }, commandOf(row.pid)),
    },
  ];
  const rows = processRows().filter((row) => matcher()?.(row.text) ?? true);
  if (rows.length === 0) return element("p", { class: "hint" }, "No process matches.");
  const isChosen = (/** @type {ProcessRow} */ row) => row.pid === setting("pid");
  // A search for a process would hide its functions, so choosing one ends the search.
  const choice = (/** @type {ProcessRow} */ row) => ({
    pid: isChosen(row) ? "" : row.pid,
    thread: "",
    q: "",
  });
  return table(rows, columns, { sort: "Total", isMain: true, choice, isChosen });
}
