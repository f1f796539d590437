import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { pageTest, rows, text } from "./support.js";

pageTest("a run of --pmu alone shows the scheduler's histograms", "pmu.html", async (page) => {
  const process = JSON.parse(readFileSync("pmu.json")).processes.find((it) => it.comm === "dd");
  const counts = [process.preempted, process.voluntary, process.io_wait].map((it) => it.toLocaleString("en"));
  assert.deepEqual((await rows(page, "#panel"))[0].slice(3), [...counts, `dd ${process.pid}`]);
  assert.match(
    await text(page, "figure:first-child"),
    new RegExp(`^On CPU ${process.on_cpu_ns.count} times`),
  );
  assert.ok(await page.locator("figure:first-child path").evaluate((bars) => bars.getBBox().height === 100));
});

pageTest("the tables of files and calls have what was moved", "io.html#tab=Files&q=/copy$/", async (page) => {
  const [copy, ...others] = await rows(page, "#panel");
  assert.deepEqual([copy.includes("300 KiB"), others], [true, []]);
  await page.locator("#search").fill("");
  await page.locator("#tabs").getByText("Calls").click();
  assert.ok((await rows(page, "#panel")).find((cells) => cells.at(-1) === "write")[1] >= 300);
});

pageTest("a watch's chart has its limit, and the moment of the report", "report.html", async (page) => {
  assert.match(await text(page, "#memory-legend"), /^resident peak .* toward the limit peak \d/);
  assert.match(await text(page, "#memory-chart"), /^limit 100 MiB.* report$/);
  const [chart, limit, moment] = await Promise.all(
    ["#memory-chart", "#limit", "#moment"].map((it) => page.locator(it).boundingBox()),
  );
  assert.ok(limit.y + limit.height < chart.y + chart.height / 2 && moment.x + moment.width > chart.x);
  await page.evaluate(() => location.replace("#range=0-1000000"));
  await page.locator(".chip").waitFor();
  assert.match(await text(page, "#panel"), /bloat/);
});
