import assert from "node:assert/strict";
import { chips, frameAt, lanes, pageTest, press, rows, text } from "./support.js";

pageTest("a process is found by its command, and chosen", "build.html#tab=Processes", async (page) => {
  await page.locator("#search").fill("unit7.c");
  assert.deepEqual(await rows(page, "#panel"), [["10.0 ms 1.0%", "1007", "1", "cc1 src/unit7.c"]]);
  assert.equal(await text(page, "#matched"), "1 of 100 rows match");
  await press(page, "Enter", "Enter");
  assert.deepEqual(await chips(page), ["Process cc1 unit7.c 1007"]);
  assert.match(await frameAt(page, 0.5, 2), /^optimize 10.0 ms, 100.0%/);
});

pageTest("lanes and the menu name commands, and count the rest", "build.html", async (page) => {
  assert.equal((await lanes(page))[1], "cc1 unit0.c1000 10.0 ms");
  assert.match(await text(page, "#lanes .hint"), /^36 more threads/);
  const options = await page.getByRole("combobox", { name: "Process" }).locator("option").allInnerTexts();
  assert.ok(options.includes("cc1 unit99.c 1099 – 10.0 ms"));
});

pageTest(
  "a range lists the processes that ran in it",
  "build.html#tab=Processes&range=990-1000",
  async (page) => {
    assert.deepEqual(await rows(page, "#panel"), [["10.0 ms 100.0%", "1099", "1", "cc1 src/unit99.c"]]);
    assert.equal((await lanes(page))[1], "cc1 unit99.c1099 10.0 ms");
  },
);

pageTest("Tab reaches the graph soon, however many lanes there are", "build.html", async (page) => {
  const focused = () => page.evaluate(() => document.activeElement.id || document.activeElement.title);
  let presses = 0;
  for (; presses < 20 && (await focused()) !== "flame"; presses++) await press(page, "Tab");
  assert.ok(presses < 20);
  await page.locator("#lanes button").first().focus();
  await press(page, "ArrowDown");
  assert.equal(await focused(), "cc1 unit0.c 1000");
  await page.reload();
  await page.locator("#app").waitFor();
  await press(page, "Tab", "Enter");
  assert.equal(await focused(), "flame");
});
