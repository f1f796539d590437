// What the tests share. `tests/suite/page/browser.rs` runs them in a folder with their pages.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { launch } from "./browser.js";

export const browser = await launch();
after(() => browser.close());

/** A test of `file`, which fails too on any error in the page, and on any request but for the file. */
export function pageTest(name, address, body, options = {}) {
  test(name, async () => {
    const page = await browser.newPage({ viewport: { width: 1200, height: 900 }, ...options });
    const [file, fragment = ""] = address.split("#");
    const [url, problems] = [pathToFileURL(file).href, []];
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("console", (message) => problems.push(message.text()));
    page.on("request", (request) => request.url() === url || problems.push(request.url()));
    await page.goto(`${url}#${fragment}`);
    if (options.javaScriptEnabled !== false && file.endsWith(".html")) await page.locator("#app").waitFor();
    await body(page);
    assert.deepEqual(problems, []);
    await page.close();
  });
}

const tidy = (text) => text.replace(/\s+/g, " ").trim();

export async function text(page, selector) {
  return tidy(await page.locator(selector).innerText());
}

/** Each row's cells, with the parts of a cell set apart by blanks. */
export function rows(page, selector) {
  return page
    .locator(`${selector} tbody tr`)
    .evaluateAll((all) =>
      all.map((row) => [...row.cells].map((cell) => [...cell.childNodes].map((it) => it.textContent))),
    )
    .then((all) => all.map((cells) => cells.map((parts) => tidy(parts.join(" ")))));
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
