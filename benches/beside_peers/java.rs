//! How true and how costly a profile of Java is, beside JFR's. It needs root, `unzip`, and the JDKs of
//! `tests/jdks.sh`.

use std::collections::BTreeMap;

use crate::bench::Bench;

const JDK: &str = "$ROOT/target/jdks/25/bin";
/// JDK 8 comes with the source of its library.
const OLD_JDK: &str = "$ROOT/target/jdks/8";
const RUNS: usize = 9;

/// Without the second option, the compilers record their inlining only at calls and safepoints.
const JFR: &str = "-J-XX:+UnlockDiagnosticVMOptions -J-XX:+DebugNonSafepoints \
    -J-XX:StartFlightRecording:filename=run.jfr,settings=none,+jdk.ExecutionSample#enabled=true,+jdk.ExecutionSample#period=1ms";

/// Each method's percentage of the `samples`.
pub fn shares<'a>(samples: impl Iterator<Item = (&'a str, f64)>) -> BTreeMap<&'a str, f64> {
    let mut sums = BTreeMap::new();
    samples.for_each(|(method, weight)| *sums.entry(method).or_default() += weight);
    let total: f64 = sums.values().sum();
    sums.into_iter().map(|(method, sum)| (method, 100.0 * sum / total)).collect()
}

/// JFR samples only threads that are running Java, so the stacks that end in other code are left out.
fn leaves(folded: &str) -> BTreeMap<&str, f64> {
    shares(folded.lines().filter_map(|line| {
        let (stack, weight) = line.rsplit_once(' ')?;
        let (method, _) =
            stack.rsplit(';').next()?.split_once(" (").filter(|(_, file)| file.contains(".java"))?;
        Some((method, weight.parse().ok()?))
    }))
}

pub fn javac(bench: &Bench) -> String {
    bench.run(&format!("unzip -qo {OLD_JDK}/src.zip 'java/util/*' 'java/text/*' 'javax/swing/*' -d source"));
    let record = |output: &str, options: &str| {
        bench.peak_memory(&format!(
            "record --stats-json stats.json -o {output} -- {JDK}/javac {options} -nowarn -source 8 -target 8 \
             -bootclasspath {OLD_JDK}/jre/lib/rt.jar -XDignore.symbol.file -d classes $(find source -name '*.java')"
        ))
    };
    let memory = record("plain.folded", "");
    let (samples, cut) = (bench.stats("samples"), bench.stats("truncated"));
    // This has the same libraries, but hardly any Java.
    let base = bench.peak_memory(&format!("record -o base.folded -- {JDK}/javac -version"));
    let mut report = format!(
        "{:.2}% of {samples} stacks whole; {memory} MiB, and {base} MiB for `javac -version`",
        100.0 - 100.0 * cut / samples
    );

    record("both.folded", JFR);
    let printed = bench.run(&format!(
        "{JDK}/jfr print --events jdk.ExecutionSample --stack-depth 1 run.jfr | sed -n '/stackTrace = /{{n;p}}'"
    ));
    let theirs = shares(printed.lines().filter_map(|line| Some((line.trim().split_once('(')?.0, 1.0))));
    let (both, plain) = (bench.run("cat both.folded"), bench.run("cat plain.folded"));
    let (both, plain) = (leaves(&both), leaves(&plain));
    let mut top: Vec<_> = theirs.iter().collect();
    top.sort_by(|a, b| b.1.total_cmp(a.1));
    report += "\n    JFR  the same run  no flags";
    for (method, share) in top.into_iter().take(10) {
        let [both, plain] = [&both, &plain].map(|it| it.get(method).copied().unwrap_or(0.0));
        report += &format!("\n  {share:4.1}%  {both:11.1}%  {plain:7.1}%  {method}");
    }
    report
}

pub fn overhead(bench: &Bench) -> String {
    bench.run(&format!("{JDK}/javac -d . $ROOT/tests/programs/Scenes.java"));
    bench.slowdown(RUNS, &format!("{JDK}/java -cp . shop.Scenes timed"))
}
