// Prints the checksum of the same job, twice a second. See run.py.
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";

setInterval(async () => {
  const counts = new Map();
  for (const word of (await readFile(process.argv[2], "utf8")).split(/\s+/)) {
    counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  const sorted = JSON.stringify([...counts].sort());
  console.log(createHash("sha1").update(sorted).digest("hex"));
}, 500);
