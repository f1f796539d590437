// Handles the mouse and the keys in the flame graph.

import { colorOf, isDark, isLanguage, PREFERS_DARK } from "./colors.js";
import { formsOf, frames, head } from "./data.js";
import { byId, element, fill, setAttributes } from "./dom.js";
import { layOut, paint, ROW } from "./flame-paint.js";
import { percent, signedAmount } from "./format.js";
import { listedFunctions } from "./functions.js";
import { keepingEnd } from "./names.js";
import { matches, SEARCH } from "./search.js";
import { cost, estimate, IS_COMPARISON, shown, verdictOf } from "./slice.js";
import { change, setting, watch } from "./state.js";
import { pathOf, pathTo, TREE, tree } from "./tree.js";

/** @typedef {import("./tree.js").Box} Box */

/** Rows are laid out this far beyond those in sight, so that there is always more to scroll to. */
const ROWS_AHEAD = 20;

/** @param {Box} box @returns {string} */
function figures(box) {
  const { root, isInverted } = tree();
  const total = `${estimate(box.value, box.variance)}, ${percent(box.width, root.width)}`;
  if (IS_COMPARISON) {
    const base = shown().column === 0 ? box.value : box.value - box.growth;
    const verdict = box.growth !== 0 ? `; ${verdictOf(box.fn)}` : "";
    return `${cost(base)} → ${cost(base + box.growth)}, ${signedAmount(box.growth, shown().unit)}${verdict}`;
  }
  const below = tree()
    .children(box)
    .reduce((sum, child) => sum + child.value, 0);
  return isInverted || box.value === below ? total : `${total}; self ${cost(box.value - below)}`;
}

/** @param {Box} box */
function zoomTo(box) {
  const isCode = head.functions[box.fn][2] !== "mark";
  change({ zoom: pathOf(box), ...(isCode && { fn: String(box.fn), line: "" }) });
}

export function toggleInversion() {
  change({ invert: setting("invert") ? "" : "1", zoom: "" });
}

export function toggleThreads() {
  change({ threads: setting("threads") ? "" : "1", zoom: "" });
}

export function toggleNumbered() {
  change({ apart: setting("apart") ? "" : "1", zoom: "", fn: "" });
}

export class Flame {
  canvas = /** @type {HTMLCanvasElement} */ (byId("flame"));
  scroller = byId("flame-scroll");
  tip = byId("tip");
  zoomed = tree().root;
  /** The frame that the keys act on. */
  cursor = this.zoomed;
  /** @type {import("./flame-paint.js").Placed[][]} */
  rows = [];
  /** @type {{top: number | undefined} | null} */
  pending = null;

  start() {
    const { canvas, scroller } = this;
    byId("invert").addEventListener("click", toggleInversion);
    byId("by-thread").addEventListener("click", toggleThreads);
    byId("by-thread").hidden = new Set(head.origins.map((origin) => origin.thread)).size < 2;
    byId("numbered").addEventListener("click", toggleNumbered);
    byId("numbered").hidden = Object.keys(head.merged).length === 0 && !head.origins.some((it) => it.group);
    byId("unzoom").addEventListener("click", () => change({ zoom: "" }));
    canvas.addEventListener("mousemove", (event) => this.hover(event));
    canvas.addEventListener("mouseleave", () => setAttributes(this.tip, { hidden: true }));
    canvas.addEventListener("click", (event) => {
      const box = this.at(event)?.box;
      if (box) zoomTo(box);
    });
    canvas.addEventListener("keydown", (event) => this.press(event));
    for (const name of ["focus", "blur"]) canvas.addEventListener(name, () => this.draw());
    scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(scroller);
    PREFERS_DARK.addEventListener("change", () => this.draw());
    PREFERS_DARK.addEventListener("change", drawLegend);

    watch([...TREE, "zoom"], () => {
      this.zoomed = tree().find(setting("zoom"));
      this.tip.hidden = true;
      setAttributes(byId("unzoom"), { disabled: !this.zoomed.parent });
      setAttributes(byId("invert"), { "aria-pressed": String(tree().isInverted) });
      setAttributes(byId("by-thread"), { "aria-pressed": String(Boolean(setting("threads"))) });
      setAttributes(byId("numbered"), { "aria-pressed": String(!setting("apart")) });
      this.moveTo(this.zoomed, Math.max(0, this.zoomed.depth - 4) * ROW);
    });
    watch([...SEARCH, "fn", "theme"], () => this.draw());
    watch(["q", "in"], () => this.scrollToMatch());
    watch(["theme"], drawLegend);
  }

  /** Brings the row of the first match into sight, unless the graph is zoomed. */
  scrollToMatch() {
    const first = matches() && !setting("zoom") && listedFunctions()[0];
    const top = first ? pathTo(first.key).length * ROW : 0;
    const { scrollTop, clientHeight } = this.scroller;
    if (top > 0 && (top < scrollTop || top + ROW > scrollTop + clientHeight)) {
      this.draw(Math.max(0, top - clientHeight / 2));
    }
  }

  /** Paints once all that the current event changes has changed. @param {number} [top] how far down to scroll */
  draw(top) {
    if (!this.pending) queueMicrotask(() => this.paintNow());
    this.pending = { top: top ?? this.pending?.top };
  }

  paintNow() {
    const { canvas, scroller, zoomed } = this;
    const top = this.pending?.top ?? scroller.scrollTop;
    this.pending = null;
    const height = scroller.clientHeight;
    this.rows = layOut(tree(), zoomed, scroller.clientWidth, (top + height) / ROW + ROWS_AHEAD);
    byId("flame-space").style.height = `${Math.max(this.rows.length * ROW, height)}px`;
    canvas.style.height = `${height}px`;
    if (scroller.scrollTop !== top) scroller.scrollTop = top;
    const cursor = canvas.matches(":focus-visible") ? this.cursor : null;
    paint(canvas, this.rows, {
      top: scroller.scrollTop,
      zoomed,
      cursor,
      chosen: Number(setting("fn") || -1),
    });
  }

  /** @param {Box} box @param {number} top */
  moveTo(box, top) {
    this.cursor = box;
    const [name, short = name] = formsOf(box.fn);
    const label = keepingEnd(name.endsWith(short) ? name : short);
    fill(byId("status"), [element("b", { title: name }, label), element("span", {}, figures(box))]);
    this.draw(top);
  }

  /** @param {MouseEvent} event */
  at({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.scroller.scrollTop) / ROW)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width);
  }

  /** @param {MouseEvent} event */
  hover(event) {
    const [placed, tip] = [this.at(event), this.tip];
    tip.hidden = !placed;
    this.canvas.style.cursor = placed ? "pointer" : "";
    if (!placed) return;
    const [name, home, kind] = head.functions[placed.box.fn];
    const about = [placed.box.isInlined && "inlined", kind !== "native" && kind !== "mark" && kind, home];
    const lines = placed.isRest
      ? ["Frames that are too narrow to draw", `Zoom in on their caller, ${name}`]
      : [name, figures(placed.box), about.filter(Boolean).join(" · ")];
    fill(
      tip,
      lines.map((line) => line && element("div", {}, line)),
    );
    const left = Math.min(event.clientX + 14, document.body.clientWidth - tip.offsetWidth - 8);
    const fitsBelow = event.clientY + 18 + tip.offsetHeight <= innerHeight;
    const top = fitsBelow ? event.clientY + 18 : event.clientY - 8 - tip.offsetHeight;
    tip.style.translate = `${Math.max(0, left)}px ${Math.max(0, top)}px`;
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { cursor, scroller, zoomed } = this;
    // Siblings that are too narrow to draw can still be reached, and zoomed in on.
    const row = (this.rows[cursor.depth] ?? []).filter((it) => !it.isRest).map((it) => it.box);
    const siblings = cursor.parent && cursor.depth > zoomed.depth ? tree().children(cursor.parent) : [];
    const beside = (/** @type {number} */ step) =>
      siblings[siblings.indexOf(cursor) + step] ?? (row.includes(cursor) && row[row.indexOf(cursor) + step]);
    const below = () => (cursor.depth < zoomed.depth ? this.rows[cursor.depth + 1][0].box : null);
    /** @type {Record<string, () => Box | null | false | void>} */
    const actions = {
      ArrowLeft: () => beside(-1),
      ArrowRight: () => beside(1),
      ArrowUp: () => cursor.parent,
      ArrowDown: () => below() ?? tree().children(cursor)[0],
      Enter: () => zoomTo(cursor),
      Backspace: () => zoomTo(zoomed.parent ?? zoomed),
    };
    if (!(event.key in actions) || event.altKey) return;
    event.preventDefault();
    const next = actions[event.key]();
    if (!next) return;
    const [highest, lowest] = [next.depth * ROW, (next.depth + 1) * ROW - scroller.clientHeight];
    this.moveTo(next, Math.min(highest, Math.max(lowest, scroller.scrollTop)));
  }
}

const LANGUAGES = new Set(head.functions.map((it) => it[2]).filter(isLanguage));

/** @type {import("./colors.js").Look[]} Only those that this profile has. */
const LEGEND = IS_COMPARISON
  ? ["grew", "shrank", "noise"]
  : ["native", "inlined", ...LANGUAGES, "kernel", "unnamed"].filter((look) =>
      look === "inlined" ? frames.some((it) => it.isInlined) : head.functions.some((it) => it[2] === look),
    );

function drawLegend() {
  const items = LEGEND.map((look) => {
    const swatch = element("i", {});
    swatch.style.background = colorOf(look, isDark());
    return element("li", { class: look }, swatch, look);
  });
  fill(byId("legend"), items);
}
