//! How true and how costly a profile of Ruby is, beside that of stackprof. It needs root, and Debian's packages
//! `ruby` and `ruby-stackprof`.

use std::collections::BTreeMap;

use crate::bench::Bench;
use crate::java::shares;

/// rdoc documents itself under stackprof, which prints each innermost method's samples as a folded stack of one
/// frame. The collector is off: stackprof charges it to no method, and a stripped Ruby has no names for it.
const RDOC: &str = r##"require "stackprof"
GC.disable
profile = StackProf.run(mode: :cpu, interval: 1000) do
  require "rdoc/rdoc"
  RDoc::RDoc.new.document(["-q", "-O", "-o", "doc", File.join(RbConfig::CONFIG["rubylibdir"], "rdoc")])
end
profile[:frames].each_value { |frame| puts "#{frame[:name]} #{frame[:samples]}" }"##;
const RUNS: usize = 5;

/// The method that a frame is of. A block counts for the method around it, and a native frame for none.
fn method_of(frame: &str) -> Option<&str> {
    let name = frame.rsplit(" in ").next()?.split(" (").next()?;
    (name.starts_with(char::is_uppercase) && name.contains(['#', '.'])).then_some(name)
}

fn innermost_methods(folded: &str) -> BTreeMap<&str, f64> {
    shares(folded.lines().filter_map(|line| {
        let (stack, weight) = line.rsplit_once(' ')?;
        Some((stack.rsplit(';').find_map(method_of)?, weight.parse().ok()?))
    }))
}

pub fn rdoc(bench: &Bench) -> String {
    std::fs::write(bench.folder().join("rdoc.rb"), RDOC).unwrap();
    let theirs = bench.run("$STACKREEL record --stats-json stats.json -o out.folded -- ruby rdoc.rb");
    let ours = bench.run("grep -F ';StackProf.run;' out.folded");
    let (ours, theirs) = (innermost_methods(&ours), innermost_methods(&theirs));
    let differences =
        theirs.iter().map(|(method, share)| ((share - ours.get(method).unwrap_or(&0.0)).abs(), method));
    let (largest, method) = differences.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    let samples = bench.stats("samples");
    format!(
        "{:.2}% of {samples} stacks whole; each method within {largest:.1} points of stackprof, furthest in {method}",
        100.0 - 100.0 * bench.stats("truncated") / samples
    )
}

pub fn overhead(bench: &Bench) -> String {
    bench.run("cp $ROOT/tests/programs/scenes.rb .");
    bench.slowdown(RUNS, "ruby scenes.rb timed")
}
