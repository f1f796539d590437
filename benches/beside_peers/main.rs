//! Measures stackreel beside the tools that it replaces, in one run. See `docs/performance.md`.
//!
//! `cargo bench` runs all parts but those in `LONG`, and `cargo bench -- NAME` those whose names contain NAME.
#![expect(clippy::disallowed_methods, reason = "a benchmark is at the edge")]

mod bench;
mod calls;
mod dotnet;
mod files;
mod fleet;
mod gate;
mod heap;
mod java;
mod javascript;
mod locks;
mod long_runs;
mod naming;
mod php;
mod python;
mod recording;
mod replaying;
mod reports;
mod ruby;
mod tasks;
mod unwinding;
mod waiting;
mod watching;

use bench::Bench;

type Part = fn(&Bench) -> String;

const PARTS: &[(&str, Part)] = &[
    ("unwinding", unwinding::throughput),
    ("naming", naming::inlined_frames),
    ("overhead", recording::overhead),
    ("start-to-answer", recording::start_to_answer),
    ("capture-size", recording::capture_size),
    ("memory", recording::memory),
    ("flight-recorder", recording::flight_recorder),
    ("perf-data", replaying::perf_data),
    ("io-overhead", files::overhead),
    ("io-stream", files::stream),
    ("io-many-files", files::many_files),
    ("scheduler", fleet::scheduler),
    ("agent", fleet::agent),
    ("mixed-minute", fleet::mixed_minute),
    ("mixed-hour", fleet::mixed_hour),
    ("excluded", fleet::excluded),
    ("first-sample", fleet::first_sample),
    ("churn", fleet::churn),
    ("report", watching::report),
    ("switch-storm", waiting::switch_storm),
    ("contended-lock", locks::contended_loop),
    ("postgres", waiting::postgres),
    ("goroutines", tasks::goroutines),
    ("calls", calls::overhead),
    ("heap-loop", heap::malloc_loop),
    ("heap-compiler", heap::compiler),
    ("heap-python", heap::python),
    ("heap-memory", heap::memory),
    ("resident", heap::resident),
    ("python", python::overhead),
    ("dotnet-csc", dotnet::compiler),
    ("dotnet-overhead", dotnet::overhead),
    ("java-javac", java::javac),
    ("java-overhead", java::overhead),
    ("node-tsc", javascript::tsc),
    ("node-overhead", javascript::overhead),
    ("ruby-rdoc", ruby::rdoc),
    ("ruby-overhead", ruby::overhead),
    ("php-composer", php::composer),
    ("php-overhead", php::overhead),
    ("page", reports::page),
    ("large-page", reports::large_page),
    ("large-diff", reports::large_diff),
    ("long-run", long_runs::memory),
    ("flame-graph", reports::flame_graph),
    ("gate", gate::error_rates),
];

const LONG: [&str; 2] = ["churn", "mixed-hour"];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let bench = Bench::new();
    for (name, part) in PARTS {
        if (wanted.is_empty() && !LONG.contains(name)) || wanted.iter().any(|word| name.contains(word)) {
            println!("{name:16} {}", part(&bench));
        }
    }
}
