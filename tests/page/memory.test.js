import assert from "node:assert/strict";
import { chips, frameAt, names, pageTest, rows, text } from "./support.js";

pageTest("the chart has resident memory and the live heap", "leak.html#view=resident", async (page) => {
  assert.equal(await text(page, "#memory-legend"), "resident peak 90.0 MiB live heap peak 80.0 MiB");
  const heights = await page
    .locator("#memory path")
    .evaluateAll((all) => all.map((it) => 99 - it.getBBox().y));
  assert.ok(Math.abs(heights[0] / heights[1] - 90 / 80) < 0.01, `${heights}`);
});

for (const view of ["resident", "heap"]) {
  pageTest(
    `in ${view}, a range shows what grew in it and is still held`,
    `leak.html#view=${view}&range=200-600`,
    async (page) => {
      assert.deepEqual(await names(page), ["leak"]);
      assert.match(await text(page, "#sum"), /^20.0 MiB ±\d+% of [89]0.0 MiB$/);
      assert.deepEqual(await chips(page), ["Still held of 400 ms from 0.2 s"]);
      assert.equal(await text(page, "#memory-legend"), "resident +60.0 MiB live heap +60.0 MiB");
    },
  );
}

pageTest(
  "a value that has no times takes no range",
  "leak.html#view=heap&value=alloc_space&range=0-100",
  async (page) => {
    assert.deepEqual([await chips(page), await text(page, "#range")], [[], "No range here"]);
    assert.match(await text(page, "#sum"), /^120 MiB/);
  },
);

// 60 samples have a standard error of 1 / √60, and two of those are 26%.
pageTest(
  "estimates show their error, and the kernel's figures none",
  "leak.html#view=resident",
  async (page) => {
    const own = (await rows(page, "#panel")).map(([self, , name]) => `${self} ${name}`);
    assert.deepEqual(own, [
      "60.0 MiB ±26% 66.7% leak",
      "20.0 MiB ±45% 22.2% load",
      "10.0 MiB 11.1% [before the run]",
    ]);
    assert.match(await frameAt(page, 0.3, 1), /^leak 60.0 MiB ±26%, 66.7%/);
    assert.match(await text(page, "#details .sums"), /^self 60.0 MiB ±26% \(66.7%\)/);
  },
);

pageTest(
  "after a program that frees all at its exit, the page opens on the peak",
  "freed.html",
  async (page) => {
    assert.equal(await text(page, "#views [aria-pressed='true']"), "peak");
    assert.deepEqual((await names(page)).sort(), ["buffer", "leak", "load"]);
    assert.ok(await page.locator("#memory-chart").isVisible());
  },
);
