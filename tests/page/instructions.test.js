import assert from "node:assert/strict";
import { pageTest, rows, text } from "./support.js";

async function showInstructions(page, name) {
  await page.locator("#panel .keeps-end").getByText(name, { exact: true }).click();
  await page.locator("#show-instructions").click();
}

pageTest("instructions have their shares, below their source lines", "found.html", async (page) => {
  await showInstructions(page, "crunch");
  const all = await rows(page, "#source");
  assert.match(
    all.flat().join(" "),
    /crunch.c:5 result = mix\(value\);.* crunch.c:6 report\(\);.* <report>.* ret/,
  );
  const shares = all.filter((cells) => cells.length === 3).map(([share]) => Number(/(\S+)%/.exec(share)[1]));
  assert.ok(Math.abs(shares.reduce((sum, share) => sum + share) - 100) < 1, `${shares}`);
});

pageTest("an inlined function has its own instructions only", "found.html", async (page) => {
  await showInstructions(page, "mix");
  assert.match(await text(page, "#source"), /Inlined into crunch crunch.c:3/);
  assert.doesNotMatch(await text(page, "#source"), /<report>/);
});

pageTest("without the binary, the page says why there are none", "lost.html", async (page) => {
  await showInstructions(page, "crunch");
  assert.match(await text(page, "#source"), /^No instructions. cannot read .*crunch/);
});

pageTest("a page that was written without --asm names it", "shop.html", async (page) => {
  assert.equal(await page.locator("#show-instructions").count(), 0);
  assert.match(await text(page, "#source"), /add --asm/);
});
