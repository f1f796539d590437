//! Tries each mode on a short shell script, since only that shows what a sandbox or a verifier refuses.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use stackreel::sources::{Live, LiveError, Mode, Target};
use stackreel::{Profile, Profiler};

use super::finding::{Finding, State};

const MODES: &[(&str, Mode)] = &[
    ("--profile", Mode::OnCpu),
    ("--offcpu", Mode::OffCpu),
    ("--wall", Mode::Wall),
    ("--locks", Mode::Locks),
    ("--io", Mode::Io),
    ("--heap", Mode::Heap),
    ("--memory", Mode::Resident),
    ("--calls", Mode::Calls),
    ("--pmu", Mode::Scheduler),
];
const SCRIPT: &str = "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done; echo";
/// The script's `echo` calls it, in the C library.
const TIMED_FUNCTION: &str = "write";
const RATE: NonZeroU32 = NonZeroU32::new(250).unwrap();

pub fn all() -> impl Iterator<Item = Finding> {
    let mut seen = HashSet::new();
    MODES.iter().map(move |&(flag, mode)| {
        let (state, text) = match run(mode) {
            Err(error) => (State::Failure, format!("{error:#}")),
            Ok(profile) => {
                let works = format!("works, with {}", profile.sources().collect::<String>());
                let unseen = profile.warnings().filter(|warning| seen.insert(warning.to_string()));
                let all: Vec<_> = [works.as_str()].into_iter().chain(unseen).collect();
                (if profile.warnings().next().is_none() { State::Fine } else { State::Limit }, all.join("; "))
            }
        };
        Finding { state, subject: flag, text, fix: None }
    })
}

fn run(mode: Mode) -> Result<Profile> {
    let live = Live::new().sample_rate(RATE).enricher(());
    let live = match mode {
        Mode::Calls => live.mode(mode).calls(TIMED_FUNCTION),
        // The script contends for no lock, and a run warns if its first view is empty.
        Mode::Locks => live.mode(Mode::OnCpu).mode(mode),
        _ => live.mode(mode),
    };
    let mut shell = crate::allocator::command("/bin/sh");
    shell.args(["-c", SCRIPT]).stdin(Stdio::null()).stdout(Stdio::null());
    let (source, child) = match live.launch(shell) {
        // A container may have no shell.
        Err(LiveError::Launch { .. }) => {
            let own = Target::Processes(vec![std::process::id()]);
            (live.duration(Duration::from_millis(50)).attach(own)?, None)
        }
        launched => launched.map(|(source, child)| (source, Some(child)))?,
    };
    let profile = Profiler::builder(source).run();
    // If SIGCHLD is ignored, the kernel has reaped it already and this fails.
    let _ = child.map(|mut child| child.wait());
    Ok(profile?)
}
