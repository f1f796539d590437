// A table that sorts, grows on demand, and is walked with the arrow keys.

import { button, element, refill, setAttributes } from "./dom.js";
import { change, setting } from "./state.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title also what the address calls it
 * @property {(row: Row) => number | string} order numbers are first sorted downwards
 * @property {(row: Row) => HTMLTableCellElement} cell
 * @property {string} [kind] its class: `figure`, `share` or, by default, `text`
 * @property {boolean} [isOptional] whether a narrow table leaves it out, since it is shown elsewhere too
 */

/**
 * @template Row
 * @typedef {object} TableOptions
 * @property {string} sort the title of the column to sort by at first
 * @property {boolean} [isMain] whether the address holds its order
 * @property {number} [rows] how many to show at first
 * @property {(row: Row) => import("./state.js").Changes} [choice] what choosing a row changes
 * @property {(row: Row) => boolean} [isChosen] unless the choice is a function
 * @property {HTMLElement} [reveals] what shows the choice, and is scrolled to in a narrow window
 */

/** @type {Map<string, number>} How many rows each tab's table has grown to. A choice draws it anew. */
const grownTo = new Map();

/** @param {KeyboardEvent} event */
function walkRows(event) {
  const row = event.target;
  if (!(row instanceof HTMLTableRowElement)) return;
  /** @type {Record<string, Element | null | undefined>} */
  const targets = {
    ArrowUp: row.previousElementSibling,
    ArrowDown: row.nextElementSibling,
    Home: row.parentElement?.firstElementChild,
    End: row.parentElement?.lastElementChild,
  };
  const next = targets[event.key];
  if (event.key === "Enter") row.click();
  if (!(next instanceof HTMLElement)) return;
  event.preventDefault();
  [row.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
}

/**
 * @template Row
 * @param {Column<Row>} column @param {Row} row
 */
function cellOf(column, row) {
  const cell = column.cell(row);
  cell.toggleAttribute("data-optional", column.isOptional ?? false);
  return cell;
}

/**
 * @template Row
 * @param {Row[]} rows @param {Column<Row>[]} columns @param {TableOptions<Row>} options
 * @returns {HTMLElement}
 */
export function table(rows, columns, options) {
  const box = element("div", { class: "table" });
  let limit = (options.isMain && grownTo.get(setting("tab"))) || (options.rows ?? 50);
  // A title, with `-` before it for the opposite of its first order.
  let sort = (options.isMain && setting("sort")) || options.sort;

  const draw = () => {
    const named = (/** @type {string} */ title) => columns.find((it) => it.title === title.replace(/^-/, ""));
    const sorted = named(sort) ?? named(options.sort) ?? columns[0];
    const keyed = rows.map((row) => ({ row, key: sorted.order(row) }));
    const isRising = (typeof keyed[0]?.key === "string") !== sort.startsWith("-");
    keyed.sort((a, b) => (a.key === b.key ? 0 : a.key < b.key === isRising ? -1 : 1));

    const headings = columns.map((column) => {
      const resort = () => {
        sort = column === sorted && !sort.startsWith("-") ? `-${column.title}` : column.title;
        if (options.isMain) change({ sort }, false);
        else draw();
      };
      const order = column === sorted && (isRising ? "ascending" : "descending");
      const title = button({ "data-key": column.title }, resort, column.title);
      const attributes = {
        class: column.kind ?? "text",
        "aria-sort": order,
        "data-optional": column.isOptional,
      };
      return element("th", { scope: "col", ...attributes }, title);
    });
    const body = element("tbody", {});
    for (const [index, { row }] of keyed.slice(0, limit).entries()) {
      const choice = options.choice?.(row);
      const attributes = { tabindex: index ? "-1" : "0", "data-key": String(index) };
      const line = element("tr", attributes, ...columns.map((column) => cellOf(column, row)));
      if (choice) {
        setAttributes(line, {
          class: "choice",
          "data-choice": Boolean(choice.fn) && [choice.fn, choice.line].join(" ").trim(),
          "aria-current": options.isChosen?.(row) && "true",
        });
        line.addEventListener("click", (event) => {
          change(choice);
          // After a key, the focus must stay in sight.
          if (event.isTrusted) options.reveals?.scrollIntoView({ block: "nearest" });
        });
      }
      body.append(line);
    }
    body.addEventListener("keydown", walkRows);
    const extend = () => {
      limit *= 4;
      if (options.isMain) grownTo.set(setting("tab"), limit);
      draw();
    };
    refill(box, [
      element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body),
      rows.length > limit &&
        button({ class: "more", "data-key": "more" }, extend, `Show more: ${limit} of ${rows.length} rows`),
    ]);
  };
  draw();
  return box;
}

/**
 * @template Row
 * @param {string} title @param {(row: Row) => string} text @returns {Column<Row>}
 */
export function textColumn(title, text) {
  return { title, order: text, cell: (row) => element("td", { title: text(row) }, text(row)) };
}

/**
 * @template Row
 * @param {string} title @param {(row: Row) => number} order @param {(value: number) => string} show
 * @returns {Column<Row>}
 */
export function figureColumn(title, order, show) {
  return {
    title,
    order,
    kind: "figure",
    cell: (row) => element("td", { class: "figure" }, show(order(row))),
  };
}
