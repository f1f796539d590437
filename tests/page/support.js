// What the tests share. `tests/suite/page/browser.rs` runs them in a folder with their pages.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { launch } from "./browser.js";

export const browser = await launch();
after(() => browser.close());

const VIEWPORT = { width: 1200, height: 900 };
/** A new tab is a new process, which takes longer than most tests. So tests with the same options share one. */
const tabs = new Map();
let loads = 0;

/** A test of `file`, which fails too on any error in the page, and on any request but for the file. */
export function pageTest(name, address, body, { viewport = VIEWPORT, ...options } = {}) {
  test(name, async () => {
    const kind = JSON.stringify(options);
    if (!tabs.has(kind)) tabs.set(kind, await browser.newPage(options));
    const page = tabs.get(kind);
    const [file, fragment = ""] = address.split("#");
    // The query makes the browser load the file anew.
    const [url, problems] = [`${pathToFileURL(file).href}?${++loads}`, []];
    page.setDefaultTimeout(120_000);
    await page.setViewportSize(viewport);
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("console", (message) => problems.push(message.text()));
    page.on("request", (request) => request.url() === url || problems.push(request.url()));
    await page.goto(`${url}#${fragment}`);
    if (options.javaScriptEnabled !== false && file.endsWith(".html")) await page.locator("#app").waitFor();
    await body(page);
    assert.deepEqual(problems, []);
    for (const event of ["pageerror", "console", "request"]) page.removeAllListeners(event);
  });
}

const tidy = (text) => text.replace(/\s+/g, " ").trim();

export async function text(page, selector) {
  return tidy(await page.locator(selector).innerText());
}

/** The windows that the page is made for: a desk, a laptop and a phone. */
export const SIZES = [
  { width: 1280, height: 800 },
  { width: 1024, height: 700 },
  { width: 390, height: 720 },
];

/** Each row's cells, with the parts of a cell set apart by blanks. */
export function rows(page, selector) {
  return page.locator(`${selector} tbody tr`).evaluateAll((all) => {
    const parts = (node) =>
      node.data ? [node.data] : node.hidden ? [] : [...node.childNodes].flatMap(parts);
    return all.map((row) => [...row.cells].map((cell) => parts(cell).join(" ").replace(/\s+/g, " ").trim()));
  });
}

export async function lanes(page) {
  return (await page.locator("#lanes button").allInnerTexts()).map(tidy);
}

/** The filters that the page says are on. */
export async function chips(page) {
  return (await page.locator(".chip:visible").allInnerTexts()).map(tidy);
}

/** The text of those elements that are too narrow for it. */
export function cutOff(page, selector) {
  return page.locator(selector).evaluateAll((all) => {
    if (all.length === 0) throw new Error("there is nothing to measure");
    return all.filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.textContent);
  });
}

/** The frames of an SVG flame graph. */
export function svgFrames(page) {
  return page.locator("#frames g").evaluateAll((all) =>
    all.map((frame) => {
      const [, name, figures] = /^(.*) \((.*)\)$/.exec(frame.querySelector("title").textContent);
      const color = frame.querySelector("rect").getAttribute("fill").match(/\d+/g).map(Number);
      return { name, figures, color, label: frame.querySelector("text").textContent };
    }),
  );
}

export async function names(page) {
  return (await rows(page, "#panel")).map((cells) => cells.at(-1));
}

/** The point of the flame graph at a share of its width, in a row. */
export async function spot(page, share, row) {
  const { width } = await page.locator("#flame").boundingBox();
  return { position: { x: share * width, y: 19 * row + 16 } };
}

/** What the tooltip says of the frame there. */
export async function frameAt(page, share, row) {
  await page.locator("#flame").hover(await spot(page, share, row));
  return (await page.locator("#tip").isVisible()) ? text(page, "#tip") : null;
}

/** The red, green and blue that are painted there. */
export async function colorAt(page, share, row) {
  const copy = (canvas, { x, y }) => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    pen.drawImage(canvas, -Math.round(x), -y);
    return [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)];
  };
  return page.locator("#flame").evaluate(copy, (await spot(page, share, row)).position);
}

export async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

/** Waits until `selector` has `wanted` in its text. */
export function becomes(page, selector, wanted) {
  return page.locator(selector, { hasText: wanted }).waitFor();
}
