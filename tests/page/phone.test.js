import assert from "node:assert/strict";
import { chips, cutOff, pageTest, SIZES, text } from "./support.js";

const PHONE = { viewport: SIZES[2], hasTouch: true };

/** A test on a phone, where the page must never be wider than the screen. */
function phoneTest(name, address, body) {
  const checked = async (page) => {
    await body(page);
    assert.deepEqual(await cutOff(page, "html"), []);
  };
  pageTest(name, address, checked, PHONE);
}

phoneTest("the labels of the axis do not overprint", "shop.html", async (page) => {
  const boxes = await page
    .locator("#axis span")
    .evaluateAll((all) => all.map((it) => it.getBoundingClientRect()));
  assert.ok(boxes.length >= 2 && boxes.slice(1).every((box, before) => box.left > boxes[before].right));
});

phoneTest(
  "a vertical swipe over the timeline leaves the range in sight",
  "shop.html#range=300-500",
  async (page) => {
    const { x, y } = await page.locator("#tracks").boundingBox();
    const input = await page.context().newCDPSession(page);
    await page.evaluate(() =>
      addEventListener("pointercancel", () => document.body.classList.add("scrolled")),
    );
    for (const [step, type] of ["touchStart", "touchMove", "touchMove", "touchMove", "touchMove"].entries()) {
      await input.send("Input.dispatchTouchEvent", {
        type,
        touchPoints: [{ x: x + 20, y: y + 70 - 20 * step }],
      });
    }
    await input.send("Input.dispatchTouchEvent", { type: "touchEnd", touchPoints: [] });
    await page.locator(".scrolled").waitFor();
    assert.equal(await text(page, "#range"), "200 ms from 0.3 s");
    assert.ok(await page.locator("#selection").isVisible());
  },
);

phoneTest(
  "a tap on a row shows its source, below the filters that are on",
  "shop.html#pid=10&q=fib",
  async (page) => {
    await page.locator("#panel").getByText("fib").tap();
    const [source, active] = [
      await page.locator("#source .hot").boundingBox(),
      await page.locator("#active").boundingBox(),
    ];
    assert.ok(source.y > 0 && source.y < 720 && source.width > 240, JSON.stringify(source));
    assert.deepEqual([active.y, await chips(page)], [0, ["Process web 10", "Search fib"]]);
  },
);

phoneTest("a file's name stays in sight beside its many figures", "files.html#tab=Files", async (page) => {
  const { x, width } = await page.locator("#panel").getByText("/var/orders").boundingBox();
  assert.ok(x > 0 && x + width < 390);
});

phoneTest("a comparison has room for its verdicts and names", "diff.html", async (page) => {
  assert.deepEqual(await cutOff(page, "#panel td, #panel .keeps-end"), []);
});

phoneTest("the chart of memory stays clear of the lanes", "leak.html#view=resident", async (page) => {
  const [legend, lanes] = await Promise.all(
    ["#memory-legend", "#lanes"].map((it) => page.locator(it).boundingBox()),
  );
  assert.ok(legend.y + legend.height <= lanes.y + 1);
});
