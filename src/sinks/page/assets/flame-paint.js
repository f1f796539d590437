// Lays the flame graph out, and paints the rows that are in sight.

import { boxColor, colorOf, isDark } from "./colors.js";
import { formsOf, head } from "./data.js";
import { matches } from "./search.js";

/** @typedef {import("./tree.js").Box} Box */
/** @typedef {{box: Box, x: number, width: number, isRest: boolean}} Placed */

export const ROW = 19;
/** Children narrower than this many pixels are drawn as one. */
const NARROWEST = 0.6;
const FONT = '12px system-ui, "Segoe UI", sans-serif';

/**
 * @param {import("./tree.js").Tree} tree @param {Box} zoomed
 * @param {number} width @param {number} depth the row to stop at
 * @returns {Placed[][]} by row. One that `isRest` stands for the narrow children of its box.
 */
export function layOut(tree, zoomed, width, depth) {
  /** @type {Placed[][]} */
  const rows = [];
  for (let box = /** @type {Box | null} */ (zoomed); box; box = box.parent) {
    rows.push([{ box, x: 0, width, isRest: false }]);
  }
  rows.reverse();
  const scale = width / zoomed.width;
  while (rows.length < depth) {
    /** @type {Placed[]} */
    const row = [];
    for (const placed of rows[rows.length - 1].filter((it) => !it.isRest)) {
      let [x, rest] = [placed.x, 0];
      for (const box of tree.children(placed.box)) {
        if (box.width * scale < NARROWEST) {
          rest += box.width * scale;
        } else {
          row.push({ box, x, width: box.width * scale, isRest: false });
          x += box.width * scale;
        }
      }
      if (rest >= NARROWEST) row.push({ box: placed.box, x, width: rest, isRest: true });
    }
    if (row.length === 0) break;
    rows.push(row);
  }
  return rows;
}

/**
 * @param {CanvasRenderingContext2D} pen @param {string[]} forms of a name, ever shorter
 * @param {number} room @returns {string}
 */
function fitted(pen, forms, room) {
  const fits = (/** @type {string} */ text) => text.length < room / 3 && pen.measureText(text).width <= room;
  const form = forms.find(fits);
  if (form) return form;
  let text = forms[forms.length - 1].slice(0, room / 5);
  while (text && !fits(`${text}…`)) text = text.slice(0, -1 - Math.floor(text.length / 20));
  return text.length > 1 ? `${text}…` : "";
}

/** @param {number} fn @returns {string[]} ever shorter labels, which tell templates' instances apart if they can */
function labelsOf(fn) {
  const [[name, ...forms], variant] = [formsOf(fn), head.variants[fn]];
  const cut = forms.slice(-1).map((form) => (form.length > 12 ? `${form.slice(0, 11)}…` : form));
  return [name, ...(variant ? [...forms, ...cut].map((form) => `${form} ${variant}`) : []), ...forms];
}

/**
 * @param {HTMLCanvasElement} canvas @param {Placed[][]} rows
 * @param {{top: number, zoomed: Box, cursor: Box | null, chosen: number}} scene
 */
export function paint(canvas, rows, { top, zoomed, cursor, chosen }) {
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const [height, ratio, dark, found] = [canvas.clientHeight, devicePixelRatio, isDark(), matches()];
  const [wide, high] = [Math.round(canvas.clientWidth * ratio), Math.round(height * ratio)];
  if (canvas.width === wide && canvas.height === high) pen.reset();
  else [canvas.width, canvas.height] = [wide, high];
  pen.scale(ratio, ratio);
  pen.textBaseline = "middle";
  const ink = getComputedStyle(canvas).color;
  pen.strokeStyle = ink;
  const snapped = (/** @type {number} */ x) => Math.round(x * ratio) / ratio;

  for (let depth = Math.floor(top / ROW); depth < rows.length && depth * ROW < top + height; depth++) {
    const y = snapped(depth * ROW - top);
    for (const { box, x, width, isRest } of rows[depth]) {
      const isMatch = !isRest && found?.functions[box.fn];
      const left = snapped(x);
      const span = Math.max(snapped(x + width) - left - (width > 3 ? 1 : 0), 1 / ratio);
      pen.globalAlpha = isMatch ? 1 : isRest || found ? 0.4 : depth < zoomed.depth ? 0.55 : 1;
      pen.fillStyle = isMatch || isRest ? colorOf(isMatch ? "match" : "unnamed", dark) : boxColor(box, dark);
      pen.fillRect(left, y, span, ROW - 1);
      pen.globalAlpha = Math.min(1, pen.globalAlpha + 0.3);
      if (span > 26) {
        pen.font = `${box.isInlined || isRest ? "italic " : ""}${FONT}`;
        pen.fillStyle = ink;
        const forms = isRest ? ["narrower frames"] : labelsOf(box.fn);
        pen.fillText(fitted(pen, forms, span - 7), left + 4, y + ROW / 2);
      }
      if (!isRest && (box === cursor || (box.fn === chosen && span > 3))) {
        const line = box === cursor ? 2 : 1;
        pen.lineWidth = line;
        pen.strokeRect(left + line / 2, y + line / 2, Math.max(span - line, 1), ROW - 1 - line);
      }
    }
  }
}
