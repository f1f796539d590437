import assert from "node:assert/strict";
import { colorAt, frameAt, names, pageTest, press, rows, svgFrames, text } from "./support.js";

const redness = ([red, , blue]) => red - blue;

pageTest("the table leads with the strongest evidence, and marks noise", "diff.html", async (page) => {
  assert.deepEqual(await rows(page, "#panel"), [
    ["regression", "+200 ms", "+200 ms", "100 ms", "300 ms", "spin"],
    ["regression", "+200 ms", "0", "100 ms", "300 ms", "grown"],
    ["regression", "+210 ms", "0", "2.15 s", "2.36 s", "main"],
    ["real", "−50.0 ms", "−50.0 ms", "50.0 ms", "0", "gone"],
    ["noise", "+60.0 ms", "+60.0 ms", "2.00 s", "2.06 s", "same"],
  ]);
  assert.equal(await text(page, "#sum"), "2.15 s → 2.36 s");
});

pageTest("a column of changes sorts from most grown to most shrunk", "diff.html", async (page) => {
  await page.locator("#panel th").getByText("Δ self").click();
  assert.deepEqual(await names(page), ["spin", "same", "grown", "main", "gone"]);
});

pageTest("what grew is red, noise is grey, and what is gone is blue", "diff.html", async (page) => {
  assert.equal(await frameAt(page, 0.95, 2), "grown 100 ms → 300 ms, +200 ms; regression");
  assert.equal(await frameAt(page, 0.5, 2), "same 2.00 s → 2.06 s, +60.0 ms; noise");
  assert.ok(redness(await colorAt(page, 0.98, 2)) > 60);
  assert.ok(Math.abs(redness(await colorAt(page, 0.5, 2)) + 11) < 3);
  await page.getByRole("combobox", { name: "Value" }).selectOption("base");
  assert.equal(await frameAt(page, 0.99, 2), "gone 50.0 ms → 0, −50.0 ms; real");
  assert.ok(redness(await colorAt(page, 0.99, 2)) < -60);
});

pageTest("a search counts both sides, and leads to what is gone", "diff.html", async (page) => {
  await page.locator("#search").fill("gone");
  assert.equal(await text(page, "#matched"), "50.0 ms → 0 match");
  await press(page, "Enter");
  assert.match(await frameAt(page, 0.5, 2), /^gone/);
});

pageTest("every view that both have is compared, and one is gated", "diff.html", async (page) => {
  await page.locator("#views").getByText("off-cpu").click();
  assert.deepEqual((await rows(page, "#panel"))[0], [
    "real",
    "+800 ms",
    "+800 ms",
    "100 ms",
    "900 ms",
    "wait",
  ]);
  assert.match(await text(page, "#notes"), /^off-cpu: 100.00 ms → 900.00 ms \(\+800.0%\) base.reel/);
});

pageTest("the SVG's colours and figures go by totals, against the base", "diff.svg", async (page) => {
  const { all, main, grown, same } = Object.fromEntries((await svgFrames(page)).map((it) => [it.name, it]));
  assert.equal(grown.figures, "100.00 ms → 300.00 ms, +200.00 ms, +9.3% of the base; regression");
  // With one run a side, such a change of the whole may be the machine's.
  assert.equal(all.figures, "2.15 s → 2.36 s, +210.00 ms, +9.8% of the base; noise");
  assert.match(same.figures, /\+60.00 ms, .*; noise$/);
  assert.ok(redness(grown.color) > redness(main.color) && redness(main.color) > 20);
  assert.equal(redness(same.color), -10);
});
