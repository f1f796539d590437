// The colours of frames, by kind or, in a comparison, by growth.

import { head } from "./data.js";
import { IS_COMPARISON, shown, verdictOf } from "./slice.js";
import { setting } from "./state.js";

/** @typedef {Kind | "inlined" | "match" | "grew" | "shrank" | "noise"} Look */

/** @type {Record<Look, [hue: number, saturation: number, light: number, dark: number]>} */
const LOOKS = {
  native: [24, 88, 71, 38],
  inlined: [52, 85, 78, 28],
  kernel: [208, 75, 75, 40],
  managed: [140, 48, 69, 31],
  unnamed: [25, 8, 78, 33],
  mark: [225, 16, 87, 27],
  noise: [225, 16, 87, 27],
  match: [292, 70, 76, 44],
  grew: [4, 85, 66, 44],
  shrank: [212, 85, 66, 44],
};

/** @param {Look} look @returns {boolean} Whether it is the name of a language with managed frames. */
export function isLanguage(look) {
  return look === "managed" || !Object.hasOwn(LOOKS, look);
}

export const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

/** @returns {boolean} */
export function isDark() {
  return setting("theme") ? setting("theme") === "dark" : PREFERS_DARK.matches;
}

/** @param {Look} look @param {boolean} dark @param {number} shade from -1 to 1 @returns {string} */
export function colorOf(look, dark, shade = 0) {
  const [hue, saturation, ...lightness] = LOOKS[isLanguage(look) ? "managed" : look];
  return `hsl(${hue + 7 * shade} ${saturation * (dark ? 0.72 : 1)}% ${lightness[Number(dark)] + 3 * shade}%)`;
}

/** @param {import("./tree.js").Box} box @param {boolean} dark @returns {string} */
export function boxColor(box, dark) {
  if (IS_COMPARISON) {
    if (verdictOf(box.fn) === "noise") return colorOf("noise", dark);
    const other = box.value + (shown().column === 1 ? -box.growth : box.growth);
    const strength = Math.min(1, Math.abs(box.growth) / Math.max(Math.abs(box.value), Math.abs(other), 1));
    // A real change is never so pale that it looks like noise.
    const share = box.growth === 0 ? 0 : 20 + 80 * strength ** 0.7;
    const color = colorOf(box.growth > 0 ? "grew" : "shrank", dark);
    return `color-mix(in srgb, ${color} ${Math.round(share)}%, ${colorOf("noise", dark)})`;
  }
  const kind = head.functions[box.fn][2];
  const shade = kind === "mark" ? 0 : (Math.imul(box.fn + 1, 0x9e3779b1) >> 24) / 128;
  return colorOf(box.isInlined && kind === "native" ? "inlined" : kind, dark, shade);
}
