//! The last line of a run, which suggests what to try next.

use std::path::Path;

use stackreel::Profile;
use stackreel::pipeline::{Selection, View, WarningKind};

use super::summary::Summary;

/// A target that had less of a core than this mostly waited, if the run lasted long enough to tell.
const IDLE_SHARE: f64 = 0.2;
/// Below this, its waiting is the only thing worth a look.
const ASLEEP_SHARE: f64 = 0.03;
const MIN_IDLE_SECONDS: f64 = 0.3;
const ADD_WALL: &str = "add --wall to see where it waits";

/// `recording` is a file that `replay` can read, if the run has one. `samples_all_time` says that the run sampled
/// all of its targets' time, so that what it lacks was spent waiting.
pub fn suggest(
    profile: &Profile,
    summary: &Summary,
    selection: &Selection,
    recording: Option<&Path>,
    samples_all_time: bool,
) -> Vec<String> {
    let hint = match busy_share(profile).filter(|_| samples_all_time) {
        Some(..ASLEEP_SHARE) => return vec![format!("next: it was hardly ever on a CPU; {ADD_WALL}")],
        Some(share @ ..IDLE_SHARE) => {
            Some(format!("hint: it was on a CPU for only {:.0}% of the time; {ADD_WALL}", 100.0 * share))
        }
        _ => None,
    };
    let step = closer_look(profile, summary, selection, recording).map(|step| format!("next: {step}"));
    hint.into_iter().chain(step).collect()
}

fn closer_look(
    profile: &Profile,
    summary: &Summary,
    selection: &Selection,
    recording: Option<&Path>,
) -> Option<String> {
    if let Some((_, peak_time)) = profile.resident_peak() {
        let Some(recording) = recording else {
            return Some("add -o run.reel, so that a replay can show the stacks at the peak".into());
        };
        let view: &[&str] = if profile.tables().len() > 1 { &["--view", "resident"] } else { &[] };
        return replay(recording, &[view, &["--until", &format!("{}ms", peak_time.as_millis())]].concat());
    }
    let function = summary.function.as_ref()?;
    let Some(recording) = recording else {
        return Some("add -o run.reel, for `stackreel replay run.reel --tree` or `--function NAME`".into());
    };
    if let Some(lock) = &summary.lock {
        let condition = format!("lock={lock}");
        return replay(recording, &["--view", View::LOCK_HOLDERS, "--where", &condition, "--tree"]);
    }
    let view = selection.view.iter().flat_map(|view| ["--view", view]);
    let value = selection.value.iter().flat_map(|value| ["--value", value]);
    replay(recording, &view.chain(value).chain(["--function", function]).collect::<Vec<_>>())
}

/// A command for a shell.
fn replay(recording: &Path, flags: &[&str]) -> Option<String> {
    let recording = recording.to_string_lossy();
    shlex::try_join(["stackreel", "replay", &recording].into_iter().chain(flags.iter().copied())).ok()
}

/// The share of a core that the targets used, if that is all that was measured. A run with no samples at all has
/// been explained by a warning.
fn busy_share(profile: &Profile) -> Option<f64> {
    let [table] = profile.tables() else { return None };
    let seconds = profile.duration().as_secs_f64();
    // Without root, time in the kernel is not sampled, and would be taken for waiting.
    let lacks_time =
        table.lost > 0 || profile.warnings().any(|it| WarningKind::of(it) == WarningKind::UnsampledTime);
    if table.view.name != View::ON_CPU || lacks_time || seconds < MIN_IDLE_SECONDS {
        return None;
    }
    let nanoseconds: f64 = table.rows.iter().map(|row| row.values[0] as f64).sum();
    (nanoseconds > 0.0).then(|| nanoseconds / 1e9 / seconds)
}
