//! What the agent and the scheduler's metrics cost. These need root, perf, curl and python3, and `mixed`
//! needs Go, Ruby, PHP, Node.js and a JDK too.

use crate::bench::Bench;

/// Runs `script` in a PID namespace, beside a server that takes every request. `agent ARG…` starts
/// one on all of the namespace, and `metric NAME` reads one of its metrics.
fn in_namespace(bench: &Bench, script: &str) -> String {
    let script = format!("{}\n{script}", include_str!("fleet.sh"));
    bench.run(&format!("cat >fleet.sh <<'FLEET'\n{script}\nFLEET"));
    bench.run("unshare --pid --fork --mount-proc --net bash -e fleet.sh")
}

/// As [`in_namespace`], for a script that prints numbers.
fn with_agent(bench: &Bench, script: &str) -> Vec<f64> {
    in_namespace(bench, script).split_whitespace().map(|word| word.parse().unwrap()).collect()
}

/// The agent's cost beside 1,000 services in seven languages, which together keep about one core busy.
fn mixed(bench: &Bench, intervals: u32, seconds: u32) -> String {
    let settings = format!("INTERVALS={intervals} SECONDS_EACH={seconds} BUSY_MS=14");
    let rows = in_namespace(bench, &format!("{settings}\n{}", include_str!("fleet_mixed.sh")));
    format!("at 19 Hz, by interval:\n{}", rows.trim_end())
}

pub fn mixed_minute(bench: &Bench) -> String {
    mixed(bench, 2, 30)
}

pub fn mixed_hour(bench: &Bench) -> String {
    mixed(bench, 12, 300)
}

pub fn agent(bench: &Bench) -> String {
    let script = "
        openssl speed -multi $(nproc) -seconds 10 sha256 rsa2048 >/dev/null 2>&1 &
        sleep 1; agent; sleep 16
        metric self_cpu_seconds_total push_sent_total push_sent_bytes_total; sleep 45
        metric self_cpu_seconds_total push_sent_total push_sent_bytes_total self_resident_bytes; nproc";
    let &[cpu_before, sent_before, bytes_before, cpu, sent, bytes, resident, cpus] =
        &*with_agent(bench, script)
    else {
        panic!("the agent did not run")
    };
    format!(
        "at 19 Hz over {cpus} busy cores: {:.3}% of their time, {:.0} MiB, {:.0} bytes a request",
        100.0 * (cpu - cpu_before) / (45.0 * cpus),
        resident / f64::from(1 << 20),
        (bytes - bytes_before) / (sent - sent_before)
    )
}

/// What is saved by leaving a busy process out. Samples that reached user space would show in the agent's time.
pub fn excluded(bench: &Bench) -> String {
    let script = "
        ./work serve >/dev/null &
        for service in other work; do
            RATE=9999 agent --exclude $service; sleep 3
            metric self_cpu_seconds_total; sleep 10; metric self_cpu_seconds_total
            kill $!; wait $!
        done";
    let times = with_agent(bench, script);
    let [profiled, excluded] = [0, 2].map(|first| 10.0 * (times[first + 1] - times[first]));
    format!(
        "at 9,999 Hz the agent uses {profiled:.1}% of a core for one busy process, and {excluded:.1}% if it is excluded"
    )
}

pub fn first_sample(bench: &Bench) -> String {
    let script = "
        for _ in $(seq 1000); do sleep 100 & done
        ./work serve >/dev/null &
        sleep 1; date +%s.%N; agent
        until [ \"$(metric 'samples_total{view=\"on-cpu\"}')\" -gt 0 ] 2>/dev/null; do sleep 0.01; done; date +%s.%N";
    let times = with_agent(bench, script);
    format!("{:.2} s after the start, with 1,000 processes", times[1] - times[0])
}

/// It takes 20 minutes.
pub fn churn(bench: &Bench) -> String {
    let script = "
        cc -O2 -o brief -x c - <<<'int main(void) { for (volatile int i = 0; i < 500000; i++) {} }'
        agent
        for round in $(seq 1000); do
            sleep 1.2 & pace=$!
            cp brief brief$round
            for _ in $(seq 100); do ./brief$round; done
            rm brief$round; wait $pace
            [ $((round % 100)) != 0 ] || metric self_resident_bytes self_open_descriptors
        done";
    let figures = with_agent(bench, script);
    let each = figures.chunks(2).map(|it| format!("{:.0}/{}", it[0] / f64::from(1 << 20), it[1]));
    format!("MiB/descriptors after each 10,000 processes: {}", each.collect::<Vec<_>>().join(" "))
}

pub fn scheduler(bench: &Bench) -> String {
    let storm = "taskset -c 0 perf bench -f simple sched pipe -T -l 200000";
    let profilers = ["", "$STACKREEL --pmu --pmu-output pmu.json -o run.reel --"];
    let mut best = [f64::INFINITY; 2];
    for _ in 0..7 {
        for (best, profiler) in best.iter_mut().zip(profilers) {
            *best = best.min(bench.number(&format!("{profiler} {storm}")));
        }
    }
    format!("400,000 switches take {:.2}× their bare time", best[1] / best[0])
}
