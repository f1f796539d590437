// Starts the Chromium that is on PATH, without its own use of the network.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "playwright-core";

export function launch() {
  const places = process.env.PATH.split(":").map((folder) => join(folder, "chromium"));
  const quiet = ["gpu", "quic", "background-networking", "component-update", "sync"];
  return chromium.launch({
    executablePath: places.find(existsSync),
    args: quiet.map((it) => `--disable-${it}`),
  });
}
