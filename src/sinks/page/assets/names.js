// Names in tables. Each takes the longest form that its column has room for. If none fits, the shortest
// wraps, so that a method's name is never cut off.

import { isLanguage } from "./colors.js";
import { formsOf, head } from "./data.js";
import { element } from "./dom.js";

/** @type {WeakMap<Element, string[]>} The forms that a name's element can take, the longest first. */
const formsOfElement = new WeakMap();
/** A longer name is cut at its start instead. */
const LONGEST_WRAPPED = 120;
const ruler = new OffscreenCanvas(1, 1).getContext("2d");
let isFitPending = false;

/** @param {string} text @returns {HTMLElement} one that loses its start if there is no room */
export function keepingEnd(text) {
  return element("span", { class: "keeps-end" }, element("bdi", { dir: "ltr" }, text));
}

/** @param {number} fn @returns {string[]} its name, and the short forms that still have a class or a module */
function scopedForms(fn) {
  const [name, ...forms] = formsOf(fn);
  const hasScope = (/** @type {string} */ form) => /::|\./.test(form) && !form.includes("….");
  return [name, ...forms.filter((form, index) => hasScope(form) || (index === 0 && !name.endsWith(form)))];
}

/** @param {number} fn @returns {import("./dom.js").Child[]} what sets a function apart from native ones */
export function badges(fn) {
  const kind = head.functions[fn][2];
  return [
    kind === "kernel" && element("span", { class: "badge kernel" }, kind),
    isLanguage(kind) && element("span", { class: "badge managed" }, kind),
  ];
}

/**
 * @param {number} fn @param {HTMLElement} [place] a file and line, which is shown in place of its binary
 * @returns {HTMLElement}
 */
export function functionName(fn, place) {
  const [name, home] = head.functions[fn];
  const [forms, variant] = [scopedForms(fn), head.variants[fn]];
  const made = element(
    "div",
    { class: "name", title: name },
    place,
    ...badges(fn),
    keepingEnd(forms[1] ?? name),
    variant && element("span", { class: "variant" }, variant),
    !place && home && element("small", {}, home),
  );
  formsOfElement.set(made, forms);
  if (!isFitPending) queueMicrotask(fitNames);
  isFitPending = true;
  return made;
}

/** Gives every name the longest form that fits. All widths are read first, so that there is one layout. */
export function fitNames() {
  isFitPending = false;
  if (!ruler) return;
  ruler.font = getComputedStyle(document.body).font || "13px system-ui";
  const fitted = [...document.querySelectorAll(".name")].map((name) => {
    const forms = formsOfElement.get(name) ?? [""];
    // A binary's name gives way, down to a quarter of the column.
    const beside = [...name.querySelectorAll(":scope > :is(.place, .badge, small)")].map(
      (it) =>
        10 +
        Math.min(ruler.measureText(it.textContent).width, name.clientWidth / (it.matches("small") ? 4 : 2)),
    );
    const room = beside.reduce((rest, width) => rest - width, name.clientWidth);
    const variant = name.querySelector(".variant");
    const fits = (/** @type {string} */ form, /** @type {number} */ index) =>
      ruler.measureText(index > 0 && variant ? `${form}  ${variant.textContent}` : form).width <= room;
    return { name, variant, forms, fitting: forms.find(fits) };
  });
  for (const { name, variant, forms, fitting } of fitted) {
    const form = fitting ?? forms[forms.length - 1];
    name.classList.toggle("wraps", !fitting && form.length <= LONGEST_WRAPPED);
    name.querySelector(":scope > .keeps-end > bdi")?.replaceChildren(form);
    variant?.toggleAttribute("hidden", form === forms[0]);
  }
}
