//! How true and how costly a profile of JavaScript is, beside that of `node --cpu-prof`. It needs root, and
//! installs TypeScript with npm.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::bench::Bench;
use crate::java::shares;

/// TypeScript 5 checks its own declarations, and those of the standard library and the DOM.
const TSC: &str = "node_modules/typescript/lib/tsc.js --noEmit --strict --target esnext \
    node_modules/typescript/lib/typescript.d.ts";
const RUNS: usize = 9;

/// V8's profiler charges builtins and the runtime to the function that called them, and the collector to
/// none. This does the same.
fn innermost_functions(folded: &str) -> BTreeMap<&str, f64> {
    shares(folded.lines().filter(|line| !line.contains("Heap::CollectGarbage")).filter_map(|line| {
        let (stack, weight) = line.rsplit_once(' ')?;
        let (function, _) = stack.rsplit(';').find_map(|frame| frame.split_once(" (_tsc.js"))?;
        Some((function, weight.parse().ok()?))
    }))
}

/// The same of a `.cpuprofile`, whose nodes follow their callers.
fn v8_functions(profile: &Value) -> BTreeMap<&str, f64> {
    let mut by_node = BTreeMap::new();
    let samples = profile["nodes"].as_array().unwrap().iter().filter_map(|node| {
        let (frame, inherited) = (&node["callFrame"], by_node.get(&node["id"].as_u64()).copied());
        let own =
            frame["functionName"].as_str().filter(|_| frame["url"].as_str().unwrap().ends_with("_tsc.js"));
        let function = own.map(|it| if it.is_empty() { "(anonymous)" } else { it }).or(inherited)?;
        by_node.extend(node["children"].as_array().into_iter().flatten().map(|it| (it.as_u64(), function)));
        Some((function, node["hitCount"].as_f64()?))
    });
    shares(samples)
}

pub fn tsc(bench: &Bench) -> String {
    bench.run("npm install --prefix . --silent --no-audit --no-fund typescript@5");
    bench.run(&format!("$STACKREEL record --stats-json stats.json -o plain.folded -- node {TSC}"));
    let (samples, cut) = (bench.stats("samples"), bench.stats("truncated"));
    bench.run(&format!("node --cpu-prof --cpu-prof-name v8.cpuprofile {TSC}"));
    let (folded, profile) =
        (bench.run("cat plain.folded"), serde_json::from_str(&bench.run("cat v8.cpuprofile")));
    let (ours, profile) = (innermost_functions(&folded), profile.unwrap());
    let mut top = Vec::from_iter(v8_functions(&profile));
    top.sort_by(|a, b| b.1.total_cmp(&a.1));
    let rows = top.iter().take(10).map(|(function, share)| {
        format!("\n  {share:9.1}%  {:8.1}%  {function}", ours.get(function).copied().unwrap_or(0.0))
    });
    let whole = 100.0 - 100.0 * cut / samples;
    format!("{whole:.2}% of {samples} stacks whole\n  --cpu-prof  stackreel{}", String::from_iter(rows))
}

pub fn overhead(bench: &Bench) -> String {
    bench.run("cp $ROOT/tests/programs/scenes.js .");
    bench.slowdown(RUNS, "node scenes.js timed")
}
