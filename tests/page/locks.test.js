import assert from "node:assert/strict";
import { chips, names, pageTest, press, text } from "./support.js";

pageTest("a waiter leads to the holders of its lock, and a holder back", "locks.html", async (page) => {
  await page.locator("#panel").getByText("browse").click();
  await page.locator("#details").getByText("catalog").click();
  assert.deepEqual(await names(page), ["import"]);
  assert.equal(await text(page, "#sum"), "200 ms of 800 ms");
  await page.locator("#details").getByText("catalog").click();
  assert.deepEqual(await names(page), ["browse", "serve"]);
});

pageTest("one switch hides the idle threads in both views of waits", "idle.html", async (page) => {
  await page.locator("#hide-idle").click();
  assert.equal(await text(page, "#sum"), "3.50 s of 4.50 s");
  assert.match((await chips(page)).join(), /idle threads/);
  await press(page, "2");
  assert.equal(await text(page, "#sum"), "5.00 s of 6.00 s");
  assert.ok(!(await names(page)).includes("pool"));
  await press(page, "h");
  assert.ok((await names(page)).includes("pool"));
});
