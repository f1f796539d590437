//! Where `tests/programs/waits.c` waits, against what it measured itself.

mod dump;
mod guest;
mod load;
mod locks;
mod off_cpu;
mod outputs;
mod wall;

use serde_json::Value;
use stackreel::Profile;
use stackreel::pipeline::profile::Row;
use stackreel::sources::Replay;

use crate::support::*;

fn with_waits(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("waits", "cc", "waits.c", &format!("{AS_SHIPPED} {flags}"));
    scratch
}

/// Starts the threads that stay where they are, and waits until the first has come to rest too.
fn serve(scratch: &Scratch, words: &str) -> Background {
    let server = scratch.serve("./waits", words);
    let call = || std::fs::read_to_string(format!("/proc/{}/syscall", server.pid())).unwrap();
    eventually(|| call().starts_with(&format!("{} ", libc::SYS_pause)));
    server
}

/// A recording, and what its workload printed.
struct Recorded {
    profile: Profile,
    truth: Value,
}

impl Recorded {
    fn of(scratch: &Scratch, words: &str) -> Self {
        Self::read(
            scratch,
            "run.reel",
            &scratch.stackreel(&format!("record -o run.reel {words}")).ok().stdout,
        )
    }

    fn read(scratch: &Scratch, capture: &str, printed: &str) -> Self {
        let profile = profile_of(Replay::new().file(scratch.path(capture)).unwrap());
        Self { profile, truth: serde_json::from_str(printed).unwrap_or_default() }
    }

    /// The rows of `view` whose stacks have `function`.
    fn rows(&self, view: &str, function: &str) -> Vec<&Row> {
        rows(&self.profile, view, function)
    }

    /// Asserts that the time under `function` is within `percent` of the workload's own `measure` of it.
    /// On a busy machine, up to two thirds of it may be shown as having no stack.
    #[track_caller]
    fn assert_time(&self, view: &str, function: &str, measure: &str, percent: i64) {
        let (found, truth) =
            (total(&self.rows(view, function)), self.truth[function][measure].as_i64().unwrap());
        let mut unplaced = self.rows(view, "");
        unplaced.retain(|row| self.profile.frames(row.stack).next().is_none());
        let made_up = (truth - found).clamp(0, total(&unplaced).min(2 * found));
        assert!(is_near(found + made_up, truth, percent), "{view} has {found} ns in {function}, not {truth}");
    }
}

fn rows<'a>(profile: &'a Profile, view: &str, function: &str) -> Vec<&'a Row> {
    let table = profile.tables().iter().find(|table| table.view.name == view).unwrap();
    let has_it = |row: &&Row| profile.frames(row.stack).flat_map(|it| it.names()).any(|it| it == function);
    table.rows.iter().filter(|row| function.is_empty() || has_it(row)).collect()
}

/// The sum of the last value, which is the time in each of these views.
fn total(rows: &[&Row]) -> i64 {
    rows.iter().map(|row| row.values.last().unwrap()).sum()
}

fn label(row: &Row, key: &str) -> String {
    row.origin.labels.get(key).map(ToString::to_string).unwrap_or_default()
}

/// The value of the label `key` that the most costly of `rows` has.
fn main_label(rows: &[&Row], key: &str) -> String {
    label(rows.iter().max_by_key(|row| row.values.last()).unwrap(), key)
}

fn is_near(found: i64, truth: i64, percent: i64) -> bool {
    (found - truth).abs() <= truth * percent / 100
}
