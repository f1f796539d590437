//! What profiling Python costs, beside py-spy, austin and ddtrace. It needs root, `unshare`, and the
//! interpreters of `tests/pythons.sh`, and installs the peers with pip.

use crate::bench::Bench;

const PYTHON: &str = "$ROOT/target/pythons/3.12/bin/python3";
const RUNS: usize = 7;
const RATE: f64 = 99.0;

/// ddtrace writes to a file, and sends nothing. It also gets no network.
const DDTRACE: &str = "unshare --net env PYTHONPATH=peers DD_PROFILING_ENABLED=1 DD_PROFILING_OUTPUT_PPROF=dd \
    DD_TRACE_ENABLED=0 DD_INSTRUMENTATION_TELEMETRY_ENABLED=0 DD_REMOTE_CONFIGURATION_ENABLED=0 \
    DD_CRASHTRACKING_ENABLED=0 DD_PROFILING_MEMORY_ENABLED=0 DD_PROFILING_HEAP_ENABLED=0 \
    DD_PROFILING_LOCK_ENABLED=0 _DD_PROFILING_STACK_ADAPTIVE_SAMPLING_ENABLED=0 peers/bin/ddtrace-run";

/// Each looks 99 or 100 times a second. stackreel and ddtrace look at 25 threads at a time, and the
/// others at all.
const PROFILERS: [(&str, &str); 7] = [
    ("bare", ""),
    ("stackreel --wall", "$STACKREEL record --wall --sample-rate 99 -o out.folded --"),
    (
        "with all threads",
        "$STACKREEL record --wall --sample-rate 99 --max-threads-per-sample 0 -o out.folded --",
    ),
    ("with --profile", "$STACKREEL record --profile --wall --sample-rate 99 -o out.folded --"),
    ("py-spy", "peers/bin/py-spy record --rate 99 --idle --nonblocking --format raw -o spy.folded --"),
    ("austin", "peers/bin/austin -i 10101us -o out.mojo"),
    ("ddtrace", DDTRACE),
];

/// The workload times itself and its profiler, so that their starts and ends do not count.
pub fn overhead(bench: &Bench) -> String {
    bench.run(&format!("{PYTHON} -m pip install -q --target peers py-spy austin-dist==3.7.0 ddtrace"));
    let mut report = String::new();
    for threads in [1, 200] {
        let mut best = [[f64::INFINITY; 2]; PROFILERS.len()];
        for _ in 0..RUNS {
            for ([seconds, share], (_, profiler)) in best.iter_mut().zip(PROFILERS) {
                let script = format!("{profiler} {PYTHON} $ROOT/tests/programs/scenes.py timed {threads} 35");
                let printed = bench.run(&format!("{script} | grep -ao 'timed .*'"));
                let numbers: Vec<f64> = printed.split_whitespace().flat_map(str::parse).collect();
                (*seconds, *share) = (seconds.min(numbers[0]), share.min(numbers[1] / numbers[0]));
            }
        }
        for ([seconds, share], (name, _)) in best.iter().zip(PROFILERS).skip(1) {
            let (slowdown, cost) = (seconds / best[0][0], share / RATE * 1e6);
            report += &format!(
                "\n  {threads:3} threads, {name:16} {slowdown:.3}× the bare time, {cost:4.0} µs of CPU a look"
            );
        }
    }
    report + &format!("\n  a busy shell, with no Python to read: {:.0} µs of CPU a look", native_look(bench))
}

/// The microseconds of a look at a thread that has only native frames. The difference of two runs leaves out the start.
fn native_look(bench: &Bench) -> f64 {
    let [short, long] = [2, 22].map(|seconds| {
        bench.number(&format!(
            r"$STACKREEL record --wall --sample-rate 99 -d {seconds}s -o out.folded -- sh -c 'while :; do :; done' \
              2>&1 | sed -n 's/.* used \([0-9.]*\) s of CPU.*/\1/p'"
        ))
    });
    (long - short) / (20.0 * RATE) * 1e6
}
