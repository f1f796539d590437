import assert from "node:assert/strict";
import { names, pageTest, press, rows, text } from "./support.js";

pageTest("functions have self and total, and recursion counts once", "shop.html", async (page) => {
  assert.deepEqual((await rows(page, "#panel")).slice(0, 5), [
    ["400 ms 40.0%", "400 ms 40.0%", "scan"],
    ["300 ms 30.0%", "300 ms 30.0%", "fib"],
    ["200 ms 20.0%", "200 ms 20.0%", "kernel write"],
    ["100 ms 10.0%", "100 ms 10.0%", "libx.so+0x10"],
    ["", "600 ms 60.0%", "main"],
  ]);
});

pageTest("a heading sorts, either way, and the address keeps the order", "shop.html", async (page) => {
  const heading = (name) => page.locator("#panel th").getByText(name);
  await heading("Total").click();
  assert.equal((await names(page))[0], "main");
  await heading("Function").click();
  await press(page, "Enter");
  await page.reload();
  assert.deepEqual((await names(page)).slice(0, 2), ["kernel write", "start"]);
});

pageTest("a function has its callers and callees, which lead on", "shop.html", async (page) => {
  const neighbours = async () => (await rows(page, ".neighbours")).map((cells) => cells.join(" "));
  await page.locator("#panel").getByText("main", { exact: true }).click();
  assert.deepEqual(await neighbours(), ["400 ms 40.0% serve", "200 ms 20.0% python handle db.py"]);
  await page.locator(".neighbours").getByText("serve").click();
  assert.deepEqual(await neighbours(), ["400 ms 40.0% main", "400 ms 40.0% parse"]);
});

pageTest("the keys alone choose a row", "shop.html", async (page) => {
  await press(page, "f", "ArrowDown", "Enter");
  assert.equal(await text(page, "#details h2"), "fib");
  assert.equal(await text(page, "#details .sums"), "self 300 ms (30.0%), total 300 ms (30.0%)");
});

pageTest("hot lines come with their text, and lead into the source", "shop.html#tab=Lines", async (page) => {
  const hottest = (await rows(page, "#panel")).slice(0, 3).map((cells) => cells.slice(1).join(" "));
  assert.deepEqual(hottest.sort(), [
    "100 ms 10.0% shop.c:5 scan step(5); // <b>",
    "300 ms 30.0% shop.c:40 fib step(40); // <b>",
    "300 ms 30.0% shop.c:6 scan step(6); // <b>",
  ]);
  await page.locator("#panel").getByText("shop.c:5", { exact: true }).click();
  assert.deepEqual((await rows(page, "#source")).slice(2, 5), [
    ["", "", "4", "step(4); // <b>"],
    ["100 ms 10.0%", "100 ms 10.0%", "5", "step(5); // <b>"],
    ["300 ms 30.0%", "300 ms 30.0%", "6", "step(6); // <b>"],
  ]);
  assert.equal(await text(page, "#source [aria-current] .line"), "5");
});

pageTest("the note on quality counts what was lost, cut and unnamed", "shop.html", async (page) => {
  assert.match(
    await text(page, "#quality-note.poor"),
    /^1000 samples, 7 lost, 100 truncated; 90.0% .* 96.\d% of frames named/,
  );
  await page.locator("#quality-note").click();
  assert.deepEqual((await rows(page, "#panel"))[0].slice(0, 3), ["10.0%", "10.0%", "/lib/libx.so"]);
});

pageTest(
  "without scripts, the top functions are still there",
  "shop.html",
  async (page) => assert.match(await text(page, "#plain"), /7 lost.* 400.00 ms 40.0% scan/),
  { javaScriptEnabled: false },
);
