import assert from "node:assert/strict";
import { cutOff, names, pageTest, SIZES, svgFrames, text } from "./support.js";

for (const viewport of SIZES) {
  const body = async (page) => {
    const [first, second, method] = await names(page);
    assert.match(first, /Index<…>::rebalance ‹long›$/);
    assert.match(second, /Index<…>::rebalance ‹string›$/);
    assert.match(method, /ledgerOfOrders\)?\.Close$/);
    assert.deepEqual(await cutOff(page, "#panel td, #panel .keeps-end, #panel .variant"), []);

    await page.locator("#tabs").getByText("Lines").click();
    const place = page.locator("#panel .place").first();
    const [text, room] = [await place.locator("bdi").boundingBox(), await place.boundingBox()];
    assert.match(await place.innerText(), /\.cc:1234$/);
    assert.ok(text.x + text.width <= room.x + room.width + 1, "the line's number is in sight");
    for (const code of ["#panel .code", "#source .hot"]) {
      assert.match(await page.locator(code).first().innerText(), /^total \+= .* last_term;$/);
      assert.deepEqual(await cutOff(page, code), []);
    }
  };
  pageTest(`methods, instances, lines and source can be read at ${viewport.width}`, "names.html", body, {
    viewport,
  });
}

pageTest("the heading of a long name unfolds", "names.html", async (page) => {
  assert.equal(await text(page, "#details h2"), "warehouse::inventory::matching::Index<…>::rebalance ‹long›");
  await page.locator("#details summary").click();
  assert.match(await text(page, "#details details p"), /Index<long, double>::rebalance\(std::allocator/);
});

pageTest("the SVG keeps the start of a cut name, and tells instances apart", "names.svg", async (page) => {
  await page.setViewportSize({ width: 600, height: 600 });
  await page.getByText(/^rebalance ‹string›$/).waitFor();
  const labels = (await svgFrames(page)).map((it) => it.label);
  for (const label of ["Index<…>::rebalance ‹long›", "ledgerO….Close"])
    assert.ok(labels.includes(label), labels);
  assert.match(labels.join(" "), /\bcompr\w*(\.\.|…)/);
});
