// Spends CPU time under known stacks. The first argument names the scene. It runs on Node.js 18 and later.
const fs = require("node:fs");
const { Worker, isMainThread } = require("node:worker_threads");
const zlib = require("node:zlib");

let state = 1;

/** Calls `body` until the process has used `milliseconds` more of CPU time. */
function repeat(milliseconds, body) {
  const used = () => process.cpuUsage().user + process.cpuUsage().system;
  for (const end = used() + 1000 * milliseconds; used() < end; ) body();
}

function stir(x) {
  let next = x;
  for (let round = 0; round < 1000; round++) next = (next * 75 + 74) % 65537;
  return next;
}

// With two targets this stays a call, and a compiler inlines `relay` around it.
const targets = [stir, stir.bind(null)];

function relay(x) {
  return targets[x & 1](x) + 1; // the relay's line
}

function batch() {
  for (let round = 0; round < 50; round++) state = relay(state + round); // the batch's line
}

function burn(milliseconds) {
  repeat(milliseconds, batch);
}

function dive(depth, body) {
  if (depth > 1) dive(depth - 1, body);
  else body();
}

function compress() {
  const data = require("node:crypto").randomBytes(1 << 16);
  repeat(100, () => zlib.deflateSync(data));
}

function replacer() {
  burn(100);
}

function match() {
  const text = "ab".repeat(500);
  repeat(100, () => /[ab]*[cd]/.test(text));
}

function countDown() {
  // A module whose export `f` counts its argument down to 0.
  const module =
    "0061736d0100000001060160017f017f03020100070501016600000a120110000340200041016b22000d000b20000b";
  const { f } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(module, "hex"))).exports;
  repeat(200, () => f(1e6));
}

function doze(milliseconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}

function save() {
  // A real file can wait seconds for a busy disk, even to be appended to.
  fs.writeFileSync("/dev/null", "text", { flag: "a" });
}

const scenes = {
  steady: () => burn(400),
  wasm: () => countDown(),

  calls() {
    burn(200);
    dive(300, () => burn(100));
    compress();
    JSON.stringify(0, replacer);
    match();
  },

  // Needs --allow-natives-syntax. `inlined` calls `slow` from optimized code, which is thrown away meanwhile.
  deoptimized() {
    const native = (name, argument) => new Function("f", `%${name}(f)`)(argument);
    const slow = (isDue) => {
      if (!isDue) return;
      native("DeoptimizeFunction", outer);
      burn(200);
    };
    const inlined = (isDue) => slow(isDue) ?? 1;
    const outer = (isDue) => inlined(isDue) + stir(1);
    native("NeverOptimizeFunction", slow);
    for (const body of [inlined, outer]) native("PrepareFunctionForOptimization", body);
    outer(false);
    native("OptimizeFunctionOnNextCall", outer);
    outer(true);
  },

  // Needs --expose-gc. Functions come and go at the same addresses, and `outerN` only ever calls `innerN`.
  churn() {
    for (let n = 0; n < 40; n++) {
      const source = `function inner${n}(x) { for (let i = 0; i < 2e4; i++) x = (x * 3 + ${n}) | 0; return x; }
        return function outer${n}() { return inner${n}(1) + 1; }`;
      globalThis.gc();
      const load =
        n % 2 ? new Function(source) : require("node:vm").compileFunction(source, [], { filename: "a.js" });
      repeat(n < 39 ? 15 : 100, load());
    }
  },

  addon: () => require("./addon.node")(() => burn(150)),

  serve() {
    new Worker(__filename).on("message", () => {
      globalThis.gc?.();
      console.log("ready");
      for (;;) {
        burn(20);
        save();
      }
    });
  },

  timed() {
    burn(300);
    const began = process.hrtime.bigint();
    dive(100, () => {
      for (let round = 0; round < 10000; round++) batch();
    });
    console.log(`timed ${Number(process.hrtime.bigint() - began) / 1e9}`);
  },
};

if (isMainThread) {
  scenes[process.argv[2]]();
  // A profiler on a busy machine may be behind, and can read nothing once the process has ended.
  if (process.argv[2] !== "serve") doze(1500);
} else {
  require("node:worker_threads").parentPort.postMessage("started");
  doze(Infinity);
}
