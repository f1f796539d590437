// Prints the milliseconds that a page takes to draw, and its slowest zoom: `node page_in_browser.js PAGE`.

import { pathToFileURL } from "node:url";
import { launch } from "../../tests/page/browser.js";

/** Runs in the page: the time at which the next frame has been painted. */
const painted = () =>
  new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));

const browser = await launch();
let [draw, zoom] = [Number.POSITIVE_INFINITY, Number.POSITIVE_INFINITY];
for (let run = 0; run < 3; run++) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  await page.goto(pathToFileURL(process.argv[2]).href);
  await page.locator("#app").waitFor();
  draw = Math.min(draw, await page.evaluate(painted));

  await page.keyboard.press("g");
  let slowest = 0;
  for (const key of [...Array(6).fill("Enter"), "Backspace", "Escape"]) {
    await page.keyboard.press("ArrowDown");
    const pressed = await page.evaluate(async (key) => {
      const began = performance.now();
      document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
      await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
      return performance.now() - began;
    }, key);
    slowest = Math.max(slowest, pressed);
  }
  zoom = Math.min(zoom, slowest);
  await page.close();
}
await browser.close();
console.log(Math.round(draw), Math.round(zoom));
