//! A scratch folder in which shell commands are run and timed.

use std::process::Command;
use std::time::Instant;

/// Every run of perf names its output and its target.
pub const PERF_RECORD: &str = "perf record -q -N -e cpu-clock -o perf.data";
pub const COMPILE: &str = "g++ -O2 -c $ROOT/benches/compile.cc";

pub struct Bench(tempfile::TempDir);

impl Bench {
    pub fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        bench.run("cc -O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls -pthread $ROOT/tests/programs/work.c -o work -ldl");
        bench
    }

    pub fn folder(&self) -> &std::path::Path {
        self.0.path()
    }

    /// Runs `script`, in which `$STACKREEL` and `$ROOT` are set, and returns what it printed.
    pub fn run(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.0).env("DEBUGINFOD_URLS", "");
        command.env("STACKREEL", env!("CARGO_BIN_EXE_stackreel")).env("ROOT", env!("CARGO_MANIFEST_DIR"));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn number(&self, script: &str) -> f64 {
        self.run(script).trim().parse().unwrap()
    }

    /// The shortest time of `runs`, since noise only ever adds to it.
    pub fn seconds(&self, runs: usize, script: &str) -> f64 {
        let once = |_| {
            let began = Instant::now();
            self.run(script);
            began.elapsed().as_secs_f64()
        };
        (0..runs).map(once).fold(f64::INFINITY, f64::min)
    }

    /// What sampling at 99 Hz costs `command`. It prints `timed SECONDS` for its work 100 frames deep, so that
    /// a profiler's start and end do not count.
    pub fn slowdown(&self, runs: usize, command: &str) -> String {
        let mut best = [f64::INFINITY; 2];
        for _ in 0..runs {
            for (best, profiler) in
                best.iter_mut().zip(["", "$STACKREEL record --sample-rate 99 -o out.folded --"])
            {
                *best = best.min(self.number(&format!("{profiler} {command} | sed -n 's/^timed //p'")));
            }
        }
        format!("{:.3}× the bare time at 99 Hz, 100 frames deep", best[1] / best[0])
    }

    pub fn megabytes(&self, file: &str) -> f64 {
        self.0.path().join(file).metadata().unwrap().len() as f64 / 1e6
    }

    /// Runs stackreel with `words`, and returns the peak of resident memory that it reports, in MiB.
    pub fn peak_memory(&self, words: &str) -> f64 {
        self.number(&format!(r"$STACKREEL {words} 2>&1 | sed -n 's/.* of CPU and \([0-9]*\) MiB/\1/p'"))
    }

    pub fn stats(&self, key: &str) -> f64 {
        let stats: serde_json::Value = serde_json::from_str(&self.run("cat stats.json")).unwrap();
        stats[key].as_f64().unwrap()
    }
}
