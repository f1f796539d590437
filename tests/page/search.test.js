import assert from "node:assert/strict";
import { frameAt, names, pageTest, press, rows, text } from "./support.js";

pageTest(
  "a search finds binaries, files and names as they are shown or typed",
  "names.html",
  async (page) => {
    for (const [query, said] of [
      ["libz.so", "10.0 ms match, 10.0%"],
      ["of_the_shop.cc", "70.0 ms match, 70.0%"],
      ["/build/the_index", "70.0 ms match, 70.0%"],
      ["Index<…>::rebalance", "70.0 ms match, 70.0%"],
      ["Index::rebalance", "70.0 ms match, 70.0%"],
      ["ledgerOfOrders.Close", "20.0 ms match, 20.0%"],
      ["build", "Nothing matches"],
    ]) {
      await page.locator("#search").fill(query);
      assert.equal(await text(page, "#matched"), said, query);
    }
  },
);

pageTest(
  "a search that matches in several fields can be held to one",
  "names.html#q=warehouse",
  async (page) => {
    assert.equal(await text(page, "#matched"), "90.0 ms match, 90.0%");
    await page.getByRole("combobox", { name: "Search in" }).selectOption("files");
    assert.equal(await text(page, "#matched"), "70.0 ms match, 70.0%");
  },
);

pageTest("in Lines, the count is that of the lines that are listed", "shop.html#tab=Lines", async (page) => {
  for (const query of ["shop.c:5", "step(5)"]) {
    await page.locator("#search").fill(query);
    assert.deepEqual(await rows(page, "#panel"), [
      ["100 ms 10.0%", "100 ms 10.0%", "shop.c:5 scan step(5); // <b>"],
    ]);
    assert.equal(await text(page, "#matched"), "100 ms match, 10.0%");
  }
  await page.locator("#search").fill("shop.c:4");
  assert.equal(await text(page, "#matched"), "Nothing matches");
});

pageTest("typing brings a match that is far down into sight", "names.html", async (page) => {
  await page.locator("#search").fill("compress");
  assert.equal(await text(page, "#details h2"), "compress");
  const { scrollTop, clientHeight } = await page
    .locator("#flame-scroll")
    .evaluate(({ scrollTop, clientHeight }) => ({ scrollTop, clientHeight }));
  assert.ok(scrollTop < 61 * 19 && 62 * 19 <= scrollTop + clientHeight);
});

for (const graph of ["", "&invert=1", "&threads=1"]) {
  pageTest(
    `Enter zooms in on each match in turn ${graph}`,
    `shop.html#q=/^(query|fib)$/${graph}`,
    async (page) => {
      assert.deepEqual(await names(page), ["fib", "query"]);
      for (const [keys, name, place] of [
        [["/", "Enter"], "fib", "1 of 2 ›"],
        [["Enter"], "query", "2 of 2 ›"],
        [["Shift+Enter"], "fib", "1 of 2 ›"],
      ]) {
        await press(page, ...keys);
        const shown = ["#status b", "#details h2", "#match-controls button"].map((it) => text(page, it));
        assert.deepEqual(await Promise.all(shown), [name, name, place]);
      }
      assert.match(await frameAt(page, 0.95, 1), /300 ms/);
    },
  );
}
