import assert from "node:assert/strict";
import { frameAt, names, pageTest, press, rows, text } from "./support.js";

const NAME = "</script></pre></title><img src=x onerror=document.title='ran'>&amp \"'@@data@@ [2J";

async function assertText(page, selectors) {
  for (const selector of selectors)
    assert.ok((await page.locator(selector).textContent()).includes(NAME), selector);
  assert.equal(await page.locator("img").count(), 0);
  assert.ok((await page.title()).startsWith(NAME));
}

pageTest("markup and control characters stay text in every part", "markup.html#threads=1", async (page) => {
  for (const row of [1, 2]) assert.ok((await frameAt(page, 0.1, row)).startsWith(NAME));
  await assertText(page, ["h1", "#facts", "#filters", "#lanes", "#details h2"]);
  for (const tab of ["Quality", "Processes"]) {
    await page.locator("#tabs").getByText(tab).click();
    await assertText(page, ["#panel"]);
  }
});

pageTest("they do without scripts too", "markup.html", (page) => assertText(page, ["#plain"]), {
  javaScriptEnabled: false,
});

pageTest("a sample without a stack is counted", "markup.html", async (page) => {
  assert.equal((await names(page))[1], "[no stack]");
  assert.equal(await text(page, "#sum"), "6 ns");
});

pageTest("an empty profile says why it may be", "empty.html", async (page) => {
  assert.match(await text(page, "#empty"), /No samples .* too brief.* every 1.00ms.* waiting .* filter/);
});

pageTest("a stack of 60,000 frames can be scrolled", "deep.html", async (page) => {
  assert.deepEqual(await rows(page, "#panel"), [["1 ns 100.0%", "1 ns 100.0%", "again"]]);
  await press(page, "g", ...Array(100).fill("ArrowDown"));
  assert.ok((await page.locator("#flame-scroll").evaluate((it) => it.scrollTop)) > 1000);
  assert.match(await text(page, "#status"), /^again/);
});

pageTest("a negative value keeps its sign, and is drawn by its size", "signed.html", async (page) => {
  assert.equal(await frameAt(page, 0.7, 2), "freed -30, 75.0%; self -30");
  assert.equal(await text(page, "#sum"), "-20");
});

pageTest(
  "long names are shortened, lines join their function, and fractions stay",
  "long.html",
  async (page) => {
    assert.deepEqual(await rows(page, "#panel"), [
      ["0.25 66.7%", "0.25 66.7%", "shop::Matcher::operator()"],
      ["0.125 33.3%", "0.125 33.3%", "pay (a/b.py)"],
    ]);
  },
);

pageTest("the SVG's labels are shortened to the room that they have", "long.svg", async (page) => {
  await page.setViewportSize({ width: 290, height: 600 });
  await page.getByText(/^Matcher::operator\(\)$/).waitFor();
});
