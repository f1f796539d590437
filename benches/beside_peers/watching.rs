//! What a report of `stackreel watch` costs. These need root and Go.

use crate::bench::Bench;

/// Asks a watch for its first report, and prints the milliseconds until that is there, the KiB by
/// which its resident memory rose meanwhile, and those that it had before.
const MEASURE: &str = r#"
    sleep 5
    figure() { awk "/^$1:/ { print \$2 }" /proc/$watch/status; }
    echo 5 >/proc/$watch/clear_refs
    before=$(figure VmRSS) began=$(date +%s%N)
    kill -USR1 $watch
    while [ -z "$(ls reports)" ]; do sleep 0.005; done
    echo $((($(date +%s%N) - began) / 1000000)) $(($(figure VmHWM) - before)) $before
    kill $watch
    wait $watch || true
    rm -r reports
"#;

pub fn report(bench: &Bench) -> String {
    bench.run("cc -O2 -g -pthread $ROOT/tests/programs/greedy.c -o greedy; go build $ROOT/tests/programs/records.go");
    let targets = [("2 GiB in C", "./greedy grow2048"), ("20,000 goroutines", "./records crowd 20000")];
    let each = targets.map(|(name, target)| {
        let watch =
            format!("sleep 8 | $STACKREEL watch --report-dir reports -- {target} >/dev/null & watch=$!");
        let figures = bench.run(&format!("{watch}{MEASURE}"));
        let figures: Vec<f64> = figures.split_whitespace().map(|it| it.parse().unwrap()).collect();
        let (milliseconds, added, before) = (figures[0], figures[1] / 1024.0, figures[2] / 1024.0);
        format!("{name}: on disk after {milliseconds} ms, adding {added:.1} to {before:.0} MiB")
    });
    each.join("; ")
}
