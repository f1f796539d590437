import assert from "node:assert/strict";
import { chips, frameAt, names, pageTest, text } from "./support.js";

pageTest("a file leads to the code that used it", "files.html#tab=Files", async (page) => {
  await page.locator("#panel").getByText("/var/orders").click();
  assert.deepEqual(await chips(page), ["File /var/orders"]);
  assert.equal(await text(page, "#sum"), "20 of 1,060");
  assert.match(await frameAt(page, 0.5, 1), /^write 20, 100.0%/);
  assert.match(await frameAt(page, 0.5, 2), /^save 20/);
  await page.locator("#tabs").getByText("Functions").click();
  assert.deepEqual((await names(page)).sort(), ["main", "save", "write"]);
  await page.locator(".chip").click();
  assert.equal(await text(page, "#sum"), "1,060");
});

pageTest("a call leads to the code that made it", "files.html#tab=Calls", async (page) => {
  await page.locator("#panel").getByText("read", { exact: true }).click();
  assert.match(await frameAt(page, 0.5, 2), /^load 30/);
});

pageTest("rows that are left out are counted", "files.html#tab=Files", async (page) => {
  assert.match(await text(page, "#panel .hint"), /the 1,000 busiest files, and leaves out 12 more/);
  assert.equal(await text(page, "#panel .more"), "Show more: 50 of 1000 rows");
  await page.locator("#search").fill("orders");
  assert.equal(await text(page, "#matched"), "1 of 1,000 rows match");
});

pageTest("a table that has grown stays so when a row is chosen", "files.html#tab=Files", async (page) => {
  await page.locator("#panel .more").click();
  await page.locator("#panel tbody tr").nth(120).click();
  assert.equal(await page.locator("#panel tbody tr").nth(120).getAttribute("aria-current"), "true");
});
