import assert from "node:assert/strict";
import { test } from "node:test";
import { browser } from "./support.js";

test("speedscope imports the file, and shows the busiest thread's times", async () => {
  const page = await browser.newPage();
  const alerts = [];
  page.setDefaultTimeout(120_000);
  page.on("dialog", (dialog) => alerts.push(dialog.message()) && dialog.dismiss());
  await page.route(/^https?:/, (route) => route.abort());
  await page.goto(import.meta.resolve("speedscope/dist/release/index.html"));
  await page.locator("input[type=file]").setInputFiles("shop.speedscope.json");
  await page.getByText("Sandwich").click();
  assert.match(
    await page.locator("tr", { hasText: "scan" }).innerText(),
    /400\.00ms \(100%\)\s+400\.00ms \(100%\)/,
  );
  assert.match(await page.locator("body").innerText(), /web \(pid 10, tid 10\)\s*\(1\/3\)/);
  assert.deepEqual(alerts, []);
});
