import assert from "node:assert/strict";
import { colorAt, frameAt, pageTest, rows, text } from "./support.js";

pageTest("the table has both sides, the greatest change first", "diff.html", async (page) => {
  assert.deepEqual((await rows(page, "#panel")).slice(0, 2), [
    ["+2,000", "+2,000", "1,001", "3,001", "trips the gate grown"],
    ["−500", "−500", "500", "0", "gone"],
  ]);
  assert.equal(await text(page, "#sum"), "3,501 → 5,001");
});

pageTest("what grew is red, and what is gone is blue among the base's widths", "diff.html", async (page) => {
  const redness = async (share) => colorAt(page, share, 2).then(([red, , blue]) => red - blue);
  assert.equal(await frameAt(page, 0.5, 2), "grown 3,001, 60.0%; +2,000 against the base");
  assert.ok((await redness(0.5)) > 60 && Math.abs(await redness(0.9)) < 20);
  await page.getByRole("combobox", { name: "Value" }).selectOption("base");
  assert.match(await frameAt(page, 0.98, 2), /^gone 500/);
  assert.ok((await redness(0.98)) < -60);
});
