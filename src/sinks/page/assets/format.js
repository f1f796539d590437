// Numbers and names as people read them.

/** @type {[number, string][]} */
const TIMES = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
/** @type {[number, string][]} */
const SIZES = ["TiB", "GiB", "MiB", "KiB", "B"].map((name, index) => [1024 ** (4 - index), name]);
const NANOSECONDS = new Map([
  ["nanoseconds", 1],
  ["microseconds", 1e3],
  ["milliseconds", 1e6],
  ["seconds", 1e9],
]);
const DECIMAL = new Intl.NumberFormat("en", { maximumSignificantDigits: 15 });
const GROUPED = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} value @param {string} unit @returns {string} */
export function amount(value, unit) {
  // An input's fractions are counted in a unit such as `count/1000`.
  const parts = /^count\/(10+)$/.exec(unit)?.[1];
  if (parts) return DECIMAL.format(value / Number(parts));
  const base = value * (NANOSECONDS.get(unit) ?? 1);
  const scales = NANOSECONDS.has(unit) ? TIMES : unit === "bytes" ? SIZES : [];
  const scale = scales.find(([size]) => Math.abs(base) >= size);
  if (!scale) return GROUPED.format(value);
  const scaled = base / scale[0];
  const digits = scale[0] === 1 || Math.abs(scaled) >= 100 ? 0 : Math.abs(scaled) >= 10 ? 1 : 2;
  return `${scaled.toFixed(digits)} ${scale[1]}`;
}

/** @param {number} value @returns {string} */
export function inTime(value) {
  return amount(value, "nanoseconds");
}

/** @param {number} value @returns {string} */
export function inCount(value) {
  return amount(value, "count");
}

/** @param {number} change @param {string} unit @returns {string} */
export function signedAmount(change, unit) {
  return `${change > 0 ? "+" : change < 0 ? "−" : ""}${amount(Math.abs(change), unit)}`;
}

/** @param {number} value @param {number} variance @returns {string} two standard errors, such as `±20%`, if notable */
export function margin(value, variance) {
  const share = (200 * Math.sqrt(Math.max(variance, 0))) / Math.abs(value);
  return value !== 0 && share >= 0.5 ? `±${Math.round(share)}%` : "";
}

/** @param {string} path @returns {string} */
export function baseName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** @param {number} part @param {number} whole @returns {string} */
export function percent(part, whole) {
  if (whole === 0) return "–";
  const share = (100 * part) / whole;
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}
