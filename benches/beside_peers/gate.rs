//! How often the gate of `diff` is wrong, on real recordings of about 2,000 samples.

use crate::bench::Bench;

const RUNS: usize = 100;

pub fn error_rates(bench: &Bench) -> String {
    bench.run("cc -O2 -g $ROOT/benches/gate.c -o gate");
    let record =
        |file: &str, times: &str| format!("$STACKREEL record --sample-rate 9999 -o {file} -- ./gate {times}");
    let mut trips = [0; 3];
    for _ in 0..RUNS {
        bench.run(&record("base.pb.gz", "100 20 80"));
        for (trips, times) in trips.iter_mut().zip(["100 20 80", "100 40 80", "120 20 80"]) {
            let gate = "$STACKREEL diff base.pb.gz new.pb.gz --fail-above 5 >/dev/null || echo $?";
            *trips += usize::from(bench.run(&format!("{}; {gate}", record("new.pb.gz", times))) == "3\n");
        }
    }
    let [same, small, large] = trips;
    format!(
        "of {RUNS}, {same} false alarms; growth by 10% of the whole is caught in {small} for a function \
         with 10%, and in {large} for one with 50%"
    )
}
