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
const GROUPED = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} value @param {string} unit @returns {string} */
export function amount(value, unit) {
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

/** @param {number} part @param {number} whole @returns {string} */
export function percent(part, whole) {
  if (whole === 0) return "–";
  const share = (100 * part) / whole;
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

/** @param {string} name @returns {string} the name without its template arguments and parameters */
function withoutArguments(name) {
  let [kept, depth] = ["", 0];
  for (const [token] of name.matchAll(/operator[<>()=-]+|->|[<>()]|\w+|./g)) {
    if (token === "<" || token === "(") kept += depth++ === 0 ? `${token}…` : "";
    else if (token === ">" || token === ")") kept += --depth === 0 ? token : "";
    else if (depth === 0) kept += token;
    if (depth < 0) return name;
  }
  return depth === 0 ? kept.replace(/\(…\)( const)?$/, "") : name;
}

/** @param {string} name @returns {string} `Type::method` for Rust's `<Type as Trait>::method` */
function withoutTrait(name) {
  if (!name.startsWith("<")) return name;
  let [depth, typeEnd] = [0, 0];
  for (const { 0: token, index } of name.matchAll(/->|[<>]| as /g)) {
    if (token === " as " && depth === 1) typeEnd ||= index;
    depth += token === "<" ? 1 : token === ">" ? -1 : 0;
    if (depth === 0) return name.slice(1, typeEnd || index) + name.slice(index + 1);
  }
  return name;
}

/** @param {string} name @returns {string[]} ever shorter forms of a C++ or Rust name */
export function abridgements(name) {
  const parts = withoutArguments(withoutTrait(name)).split("::");
  // A closure is known by the function that holds it.
  const least = parts.at(-1)?.startsWith("{") ? 2 : 1;
  return [name, parts.join("::"), parts.slice(-least - 1).join("::"), parts.slice(-least).join("::")];
}
