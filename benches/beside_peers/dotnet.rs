//! How true and how costly a profile of .NET is, beside perf's with the names that the runtime itself lists. It
//! needs root, perf, and the SDK of `tests/dotnet.sh`.

use std::collections::BTreeMap;

use crate::bench::Bench;
use crate::java::shares;

const DOTNET: &str = "$ROOT/target/dotnets/10/lib/dotnet/dotnet";
const COMPILE: &str = "$ROOT/tests/dotnet.sh 10";
/// With its default granularity of stubs, .NET 10 stops writing the dump soon after it starts.
const JIT_DUMP: &str = "DOTNET_PerfMapEnabled=2 DOTNET_PerfMapJitDumpPath=. DOTNET_PerfMapStubGranularity=2";
const COPIES: usize = 200;
const RUNS: usize = 9;

/// By address, the end and the name of each piece of code in a jitdump. Unlike a perf map, that lists
/// precompiled methods too.
fn listed(dump: &[u8]) -> BTreeMap<u64, (u64, &str)> {
    let number =
        |at: usize, bytes: usize| dump[at..][..bytes].iter().rfold(0, |sum, it| sum << 8 | u64::from(*it));
    let (mut code, mut at) = (BTreeMap::new(), number(8, 4) as usize);
    while at + 56 < dump.len() {
        if number(at, 4) == 0 {
            let name = std::ffi::CStr::from_bytes_until_nul(&dump[at + 56..]).unwrap().to_str().unwrap();
            code.insert(number(at + 32, 8), (number(at + 32, 8) + number(at + 40, 8), name));
        }
        at += number(at + 4, 4) as usize;
    }
    code
}

/// The method's own name in `Class::Method(…)`. Those that the compiler made up are left out on both sides.
fn their_method(name: &str) -> Option<&str> {
    Some(name.split_once("::")?.1.split_once('(')?.0.rsplit('.').next()?)
        .filter(|it| !it.contains('<') && *it != "MoveNext")
}

pub fn compiler(bench: &Bench) -> String {
    bench.run(&format!(
        "for n in $(seq {COPIES}); do sed \"s/^namespace Shop/&$n/\" $ROOT/tests/programs/Scenes.cs >Copy$n.cs; done"
    ));
    let compile = format!("{COMPILE} Copy1.cs -target:library $(ls Copy*.cs | grep -vx Copy1.cs)");
    let memory = bench.peak_memory(&format!("record --stats-json stats.json -o plain.folded -- {compile}"));
    let (samples, cut) = (bench.stats("samples"), bench.stats("truncated"));
    let mut report = format!("{:.2}% of {samples} stacks whole; {memory} MiB", 100.0 - 100.0 * cut / samples);

    bench.run(&format!(
        "perf record -q -F 997 -e cpu-clock:u -o perf.data -- $STACKREEL record --by function -o both.folded -- \
         env {JIT_DUMP} {compile} && mv jit-*.dump jit.dump"
    ));
    let dump = std::fs::read(bench.folder().join("jit.dump")).unwrap();
    let (code, addresses) = (listed(&dump), bench.run("perf script -i perf.data -F ip"));
    let theirs = shares(addresses.lines().filter_map(|line| {
        let address = u64::from_str_radix(line.trim(), 16).ok()?;
        let (_, (_, name)) = code.range(..=address).next_back().filter(|(_, (end, _))| address < *end)?;
        Some((their_method(name)?, 1.0))
    }));
    let folded = bench.run("cat both.folded");
    let ours = shares(folded.lines().filter_map(|line| {
        let (stack, weight) = line.rsplit_once(' ')?;
        let leaf = stack.rsplit(';').next()?;
        let method = leaf.rsplit('.').next().filter(|it| *it != "<lambda>" && *it != "MoveNext")?;
        (leaf.starts_with("System.") || leaf.starts_with("Microsoft.") || leaf.starts_with("Roslyn."))
            .then_some((method, weight.parse().ok()?))
    }));
    let mut top: Vec<_> = theirs.into_iter().collect();
    top.sort_by(|a, b| b.1.total_cmp(&a.1));
    report += "\n   perf  stackreel";
    for (method, share) in top.into_iter().take(10) {
        report += &format!("\n  {share:4.1}%  {:8.1}%  {method}", ours.get(method).unwrap_or(&0.0));
    }
    report
}

pub fn overhead(bench: &Bench) -> String {
    bench.run(&format!("{COMPILE} $ROOT/tests/programs/Scenes.cs"));
    bench.slowdown(RUNS, &format!("{DOTNET} Scenes.dll timed"))
}
