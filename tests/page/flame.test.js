import assert from "node:assert/strict";
import { becomes, colorAt, frameAt, names, pageTest, press, spot, text } from "./support.js";

pageTest("a frame is as wide as its cost, and the widest comes first", "shop.html", async (page) => {
  assert.equal(await frameAt(page, 0.59, 1), "main 600 ms, 60.0%");
  assert.equal(await frameAt(page, 0.61, 1), "start 300 ms, 30.0%");
  assert.equal(await frameAt(page, 0.95, 1), "[truncated] 100 ms, 10.0%");
  assert.equal(await frameAt(page, 0.2, 4), "scan 400 ms, 40.0%; self 400 ms inlined");
  assert.equal(await frameAt(page, 0.2, 5), null);
});

pageTest("a click zooms, the address keeps it, and Back undoes it", "shop.html", async (page) => {
  await page.locator("#flame").click(await spot(page, 0.5, 2));
  await page.reload();
  assert.equal(await frameAt(page, 0.02, 4), "write 200 ms, 20.0%; self 200 ms kernel");
  assert.equal(await text(page, "#details h2"), "pythonhandle");
  await page.goBack();
  await becomes(page, "#status", "all");
  assert.match(await frameAt(page, 0.02, 4), /^scan/);
});

pageTest("the keys alone move, zoom and come back", "shop.html", async (page) => {
  await press(page, "g", "ArrowDown", "ArrowRight", "ArrowDown", "Enter");
  assert.equal(await text(page, "#status"), "fib 300 ms, 30.0%");
  assert.match(await frameAt(page, 0.02, 2), /^fib/);
  await press(page, "Backspace");
  assert.match(await text(page, "#status"), /^start/);
  await press(page, "Escape");
  assert.match(await text(page, "#status"), /^all/);
});

pageTest("inverted, it begins at the innermost frames", "shop.html", async (page) => {
  await press(page, "i");
  assert.match(await frameAt(page, 0.2, 1), /^scan 400 ms/);
  assert.match(await frameAt(page, 0.8, 1), /^write 200 ms/);
  assert.match(await frameAt(page, 0.8, 4), /^main 200 ms/);
});

pageTest("threads can be kept apart", "shop.html#threads=1", async (page) => {
  assert.equal(await frameAt(page, 0.2, 1), "web 400 ms, 40.0%");
  assert.equal(await frameAt(page, 0.2, 2), "main 400 ms, 40.0%");
});

pageTest("a search marks frames, counts each stack once and narrows the table", "shop.html", async (page) => {
  const before = await colorAt(page, 0.8, 2);
  await press(page, "/", "F", "i", "b");
  assert.equal(await text(page, "#matched"), "300 ms match, 30.0%");
  assert.deepEqual(await names(page), ["fib"]);
  assert.notDeepEqual(await colorAt(page, 0.8, 2), before);
  for (const [query, said] of [
    ["/^(main|scan)$/", "600 ms match, 60.0%; self 40.0%"],
    ["libx.so+0x", "100 ms match, 10.0%"],
    ["/(/", "Not a regular expression"],
  ]) {
    await page.locator("#search").fill(query);
    assert.equal(await text(page, "#matched"), said);
  }
});

for (const colorScheme of ["light", "dark"]) {
  const body = async (page) => {
    const kinds = [];
    for (const [share, row] of [
      [0.3, 3],
      [0.3, 4],
      [0.55, 2],
      [0.55, 4],
      [0.99, 2],
    ])
      kinds.push(await colorAt(page, share, row));
    const distance = (a, b) => Math.hypot(...a.map((part, index) => part - b[index]));
    for (const a of kinds)
      assert.ok(
        kinds.every((b) => a === b || distance(a, b) > 20),
        `${kinds.join(" ")}`,
      );
    const isDark = () =>
      page.evaluate(() => getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 100);
    assert.equal(await isDark(), colorScheme === "dark");
    await press(page, "d");
    assert.equal(await isDark(), colorScheme !== "dark");
    assert.notDeepEqual(await colorAt(page, 0.3, 3), kinds[0]);
  };
  pageTest(`native, inlined, Python, kernel and unnamed frames differ in ${colorScheme}`, "shop.html", body, {
    colorScheme,
  });
}

pageTest("the graph can have the whole window", "shop.html", async (page) => {
  await press(page, "m");
  assert.ok(await page.locator("main").isHidden());
  assert.ok((await page.locator("#flame-scroll").boundingBox()).height > 600);
});

pageTest("Esc leaves Enlarge, before it clears anything", "shop.html#range=0-100", async (page) => {
  for (const [part, hidden] of [
    ["graph", "main"],
    ["tables", "#flame-panel"],
  ]) {
    await page.locator(`#large-${part}`).click();
    assert.ok(await page.locator(hidden).isHidden());
    await press(page, "Escape");
    assert.ok(await page.locator(hidden).isVisible());
  }
  assert.equal(await text(page, "#sum"), "100 ms of 1.00 s");
});
