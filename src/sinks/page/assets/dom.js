// Builds elements. Strings only ever become text nodes and attributes, so no name can be markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | boolean | undefined>} Attributes */

/** @param {Element} element @param {Attributes} attributes those that are false are removed */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "string") element.setAttribute(name, value);
    else element.toggleAttribute(name, value === true);
  }
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) if (child) parent.append(child);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  setAttributes(made, attributes);
  fill(made, children);
  return made;
}

/** @param {Attributes} attributes @param {() => void} action @param {Child[]} children */
export function button(attributes, action, ...children) {
  const made = element("button", { type: "button", ...attributes }, ...children);
  made.addEventListener("click", action);
  return made;
}

/**
 * @param {string} title @param {[value: string, text: string][]} choices
 * @param {string} chosen @param {(value: string) => void} choose
 */
export function menu(title, choices, chosen, choose) {
  const listed = choices.some(([value]) => value === chosen) ? choices : [...choices, [chosen, chosen]];
  const options = listed.map(([value, text]) =>
    element("option", { value, selected: value === chosen }, text),
  );
  const select = element("select", { "data-key": title, "aria-label": title }, ...options);
  select.addEventListener("change", () => choose(select.value));
  return select;
}

/** @param {string} id @returns {HTMLElement} */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** Fills `parent` anew, and gives the focus back to the child with the same `data-key`.
 * @param {Element} parent @param {Child[]} children */
export function refill(parent, children) {
  const hadFocus = parent.contains(document.activeElement);
  const key = document.activeElement?.getAttribute("data-key");
  fill(parent, children);
  if (!hadFocus) return;
  const keyed = [...parent.querySelectorAll("[data-key]")];
  const heir = keyed.find((it) => it.getAttribute("data-key") === key) ?? keyed[0];
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** One path, in a box that is `width` by 100 and stretches to its container. @param {number} width @param {string} path */
export function picture(width, path) {
  const [box, shape] = ["svg", "path"].map((it) =>
    document.createElementNS("http://www.w3.org/2000/svg", it),
  );
  setAttributes(box, { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none" });
  shape.setAttribute("d", path);
  box.append(shape);
  return box;
}

/** Bars of these heights, from 0 to 1. @param {number[]} heights */
export function bars(heights) {
  // Whatever is above zero can be seen.
  const steps = heights.map((it) => `V${it > 0 ? Math.round(94 - 94 * Math.min(it, 1)) : 100}h1`);
  return picture(heights.length, `M0 100${steps.join("")}V100z`);
}
