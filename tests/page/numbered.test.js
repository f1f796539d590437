import assert from "node:assert/strict";
import { chips, frameAt, lanes, names, pageTest, press, svgFrames, text } from "./support.js";

pageTest("numbered tasks are one frame, until they are asked apart", "tasks.html", async (page) => {
  assert.equal(await frameAt(page, 0.5, 1), "[task Task-N] 100 ms, 80.0%");
  assert.equal(await frameAt(page, 0.9, 1), "[task cron] 25.0 ms, 20.0%");
  assert.deepEqual(await names(page), ["handle", "[task Task-N]", "[task cron]"]);
  await page.locator("#search").fill("Task-17]");
  assert.equal(await text(page, "#matched"), "1.00 ms match, 0.8%; self 0.0%");
  await page.locator("#numbered").click();
  assert.deepEqual(await names(page), ["[task Task-17]"]);
});

pageTest("numbered threads share a lane, a frame and a filter", "tasks.html#threads=1", async (page) => {
  assert.deepEqual(await lanes(page), ["All threads5 125 ms", "pool-N×4 100 ms", "web10 25.0 ms"]);
  assert.equal(await frameAt(page, 0.5, 1), "pool-N 100 ms, 80.0%");
  await page.locator("#lanes").getByText("pool-N").click();
  assert.deepEqual([await chips(page), await text(page, "#sum")], [["Thread pool-N"], "100 ms of 125 ms"]);
  await press(page, "n");
  assert.equal((await lanes(page)).length, 6);
  assert.match(await frameAt(page, 0.1, 1), /^pool-\d 25.0 ms/);
});

pageTest("the SVG merges them too", "tasks.svg", async (page) => {
  const all = (await svgFrames(page)).map((it) => it.name);
  assert.deepEqual(all.sort(), ["[task Task-N]", "[task cron]", "all", "handle", "handle", "pool-N", "web"]);
});

pageTest("a comparison matches tasks whatever their numbers", "tasks-diff.html", async (page) => {
  assert.equal(await frameAt(page, 0.5, 1), "[task Task-N] 100 ms → 100 ms, 0");
});
