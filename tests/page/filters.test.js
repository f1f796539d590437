import assert from "node:assert/strict";
import { chips, frameAt, lanes, names, pageTest, press, text } from "./support.js";

pageTest("each thread has a lane, which filters by it", "shop.html", async (page) => {
  assert.deepEqual((await lanes(page)).sort(), [
    "All threads3 1.00 s",
    "db20 300 ms",
    "web10 400 ms",
    "worker11 300 ms",
  ]);
  await page.locator("#lanes").getByText("worker").click();
  assert.deepEqual(await names(page), ["fib", "start"]);
});

pageTest(
  "a dragged range filters the graph and the table, and a click clears it",
  "shop.html",
  async (page) => {
    const { x, y, width } = await page.locator("#tracks").boundingBox();
    await page.mouse.move(x + 0.65 * width, y + 5);
    await page.mouse.down();
    await page.mouse.move(x + 0.45 * width, y + 5);
    await page.mouse.up();
    assert.deepEqual(await names(page), ["fib", "start"]);
    assert.match(await frameAt(page, 0.5, 1), /^start 20\d ms, 100.0%/);
    await page.locator("#tracks").click();
    assert.equal(await text(page, "#sum"), "1.00 s");
  },
);

pageTest("the keys alone move and resize the range", "shop.html", async (page) => {
  await press(page, "l", "ArrowRight", "ArrowRight", "Shift+ArrowLeft");
  assert.equal(await text(page, "#range"), "78.0 ms from 0.026 s");
  assert.equal(await text(page, "#sum"), "78.0 ms of 1.00 s");
  await press(page, "Escape");
  assert.equal(await text(page, "#sum"), "1.00 s");
});

pageTest("filters by process, thread and label combine, and can be cleared", "shop.html", async (page) => {
  const menu = (name) => page.getByRole("combobox", { name });
  await menu("Process").selectOption("10");
  assert.equal(await text(page, "#sum"), "700 ms of 1.00 s");
  await menu("route").selectOption("route=/sum");
  assert.equal(await text(page, "#sum"), "300 ms of 1.00 s");
  await menu("Thread").selectOption("10 web");
  await page.reload();
  assert.match(await text(page, "#empty"), /filters .* leave none/);
  await page.locator("#reset").click();
  assert.match(await frameAt(page, 0.5, 1), /^main 600 ms/);
});

pageTest("a range holds across views and values", "shop.html#range=300-500", async (page) => {
  await page.getByRole("combobox", { name: "Value" }).selectOption("samples");
  assert.equal(await text(page, "#sum"), "200 of 1,000");
  await page.locator("#views").getByText("off-cpu").click();
  assert.equal(await text(page, "#sum"), "100 ms of 600 ms");
  assert.deepEqual(await names(page), ["accept", "main"]);
});

pageTest(
  "nonsense in the address is ignored",
  "shop.html#view=x&value=x&zoom=9999.x&fn=1e9&range=9-x&tab=x&sort=x&line=x&large=x&theme=x",
  async (page) => assert.equal(await frameAt(page, 0.5, 1), "main 600 ms, 60.0%"),
);

pageTest(
  "a label's filter is shown, and can be removed, in a view without that label",
  "shop.html",
  async (page) => {
    await page.getByRole("combobox", { name: "route" }).selectOption("route=/sum");
    await page.locator("#views").getByText("off-cpu").click();
    assert.deepEqual(await chips(page), ["Label route=/sum"]);
    await page.locator(".chip").click();
    assert.equal(await text(page, "#sum"), "600 ms");
  },
);

pageTest(
  "every filter that is on is listed, and is removed by itself",
  "shop.html#pid=10&thread=10+web&range=0-100&label=route=/cart&label=no=such&large=tables",
  async (page) => {
    const all = [
      "Process web 10",
      "Thread 10 web",
      "Range 100 ms from 0 s",
      "Label route=/cart",
      "Label no=such",
    ];
    for (; all.length > 0; all.pop()) {
      assert.deepEqual(await chips(page), all);
      await page.locator(".chip").last().click();
    }
    assert.equal(await text(page, "#sum"), "1.00 s");
  },
);

pageTest("the sums of lanes and menus follow the range", "shop.html#range=300-600", async (page) => {
  assert.deepEqual(await lanes(page), ["All threads3 300 ms", "worker11 200 ms", "web10 100 ms", "db20 0"]);
  const options = await page.getByRole("combobox", { name: "route" }).locator("option").allInnerTexts();
  assert.deepEqual(options, ["route: all", "route: /sum – 200 ms", "route: /cart – 100 ms"]);
});
