//! The summary on standard error at the end of a run.

use std::io;
use std::path::Path;
use std::sync::mpsc::Sender;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use stackreel::Profile;
use stackreel::pipeline::{Event, Selection, Sink, UnwoundSample, View};
use stackreel::sinks::{Growth, LatencyReport, Layout, LockOverview, Overview, Top};

use super::hints;
use crate::terminal::{self, note};

/// The lines of the hottest path, and the functions: of a run's only view, of the first of several, and of each other.
const ALONE: (usize, usize) = (7, 5);
const FIRST: (usize, usize) = (5, 3);
const OTHER: (usize, usize) = (0, 2);
/// The functions of a view that has no [`Overview`], if it is the first and if not.
const TOP_ROWS: [usize; 2] = [10, 5];
/// The same for the views of the heap, of which there are four, after an answer that names the top stacks.
const HEAP_ROWS: [usize; 2] = [3, 2];
const DEFAULT_WIDTH: usize = 110;
const TOP_NAME_WIDTH: usize = 100;
/// A target that had less of a core than this mostly waited, if the run lasted long enough to tell.
const IDLE_SHARE: f64 = 0.2;
/// Below this, its waiting is the only thing worth a look.
const ASLEEP_SHARE: f64 = 0.03;
const MIN_IDLE_SECONDS: f64 = 0.3;

/// Makes the closing summary while the outputs are written, to be shown after them.
pub struct Summary {
    pub selection: Selection,
    /// Whether it begins with the selected view. It does not if standard output has a table of that.
    pub has_table: bool,
    /// The table that it has of the selected view, if flags chose one and no output takes it.
    pub layout: Option<Layout>,
    pub growth: Growth<Vec<u8>>,
    pub summary: Sender<Closing>,
}

/// What a run ends with.
pub struct Closing {
    pub lines: Vec<String>,
    /// The function that is worth a closer look.
    function: Option<String>,
    /// The most contended lock, if the summary begins with the waits for locks.
    lock: Option<String>,
}

fn top_lines(
    profile: &Profile,
    selection: &Selection,
    layout: Layout,
    is_brief: bool,
) -> io::Result<Vec<String>> {
    let mut text = Vec::new();
    Top::new(&mut text)
        .select(selection.clone())
        .layout(layout)
        .brief(is_brief)
        .name_width(TOP_NAME_WIDTH)
        .profile(profile)?;
    Ok(String::from_utf8_lossy(&text).lines().map(Into::into).collect())
}

fn with_rows(rows: usize) -> Layout {
    let mut layout = Layout::default();
    layout.rows = rows;
    layout
}

/// How many functions are listed of `view`, in a summary that begins with the view `first`.
fn rows_of(view: &str, first: Option<&str>) -> usize {
    match view {
        View::HEAP | View::PEAK if first == Some(view) => HEAP_ROWS[0],
        _ if first == Some(view) => TOP_ROWS[0],
        View::HEAP if first != Some(View::PEAK) => HEAP_ROWS[1],
        View::ALLOCS => HEAP_ROWS[1],
        View::HEAP | View::PEAK | View::TEMPORARY => 0,
        _ => TOP_ROWS[1],
    }
}

impl Sink for Summary {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.growth.event(event)
    }

    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.growth.sample(sample)
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let (selection, width) = (&self.selection, terminal::columns(io::stderr()).unwrap_or(DEFAULT_WIDTH));
        let opening = &if self.has_table { selection.opening(profile) } else { selection.clone() };
        let overview = self.has_table.then(|| Overview::of(profile, selection)).flatten();
        let (path_rows, rows) =
            if profile.tables().len() == 1 || selection.view.is_some() { ALONE } else { FIRST };
        let shown = opening.table(profile).map(|table| table.view.name.as_str()).ok();
        let first_rows = with_rows(rows_of(shown.unwrap_or_default(), shown));
        let mut lines = match (&overview, self.layout) {
            _ if !self.has_table || profile.tables().is_empty() => Vec::new(),
            (Some(overview), None) => overview.lines(path_rows, rows, width),
            (_, layout) => top_lines(profile, opening, layout.unwrap_or(first_rows), layout.is_none())
                .unwrap_or_else(|_| vec![profile.quality().to_string()]),
        };
        for table in profile.tables().iter().filter(|table| Some(&*table.view.name) != shown) {
            // With --view, the other views show only their counts of lost and truncated samples.
            let (other, has_rows) = (Selection::of_view(&table.view.name), selection.view.is_none());
            lines.extend(match has_rows.then(|| Overview::of(profile, &other)).flatten() {
                Some(overview) => overview.lines(OTHER.0, OTHER.1, width),
                None => top_lines(
                    profile,
                    &other,
                    with_rows(if has_rows { rows_of(&table.view.name, shown) } else { 0 }),
                    true,
                )?,
            });
        }
        let is_of_locks = selection.view.is_none() || matches!(shown, Some(View::MUTEX | View::LOCK_HOLDERS));
        let locks = is_of_locks.then(|| LockOverview::of(profile)).flatten();
        lines.extend(locks.iter().flat_map(LockOverview::lines));
        let lock = locks.filter(|_| shown == Some(View::MUTEX)).and_then(|it| it.top_lock().map(Into::into));
        let mut latencies = Vec::new();
        LatencyReport::new(&mut latencies).profile(profile)?;
        lines.extend(String::from_utf8_lossy(&latencies).lines().map(String::from));
        self.growth.profile(profile)?;
        lines.extend(String::from_utf8_lossy(self.growth.output()).lines().map(String::from));
        lines.extend(hints::unnamed(profile, opening));
        lines.extend(overview.as_ref().and_then(hints::missing_lines));
        let function = overview.and_then(|it| it.top_function());
        self.summary.send(Closing { lines, function, lock }).map_err(io::Error::other)
    }
}

impl Closing {
    /// Suggests a command. `recording` is a file that `replay` can read, if the run has one. `is_whole` says that
    /// the run sampled all of its targets' time, so that what it lacks was spent waiting.
    pub fn next_step(
        &self,
        profile: &Profile,
        selection: &Selection,
        recording: Option<&Path>,
        is_whole: bool,
    ) {
        const WALL: &str = "add --wall to see where it waits";
        match busy_share(profile).filter(|_| is_whole) {
            Some(..ASLEEP_SHARE) => return note(format_args!("next: it was hardly ever on a CPU; {WALL}")),
            Some(share @ ..IDLE_SHARE) => {
                note(format_args!("hint: it was on a CPU for only {:.0}% of the time; {WALL}", 100.0 * share))
            }
            _ => {}
        }
        if let Some((_, time)) = profile.resident_peak() {
            let Some(path) = recording.map(Path::to_string_lossy) else {
                return note("next: add -o run.reel, so that a replay can show the stacks at the peak");
            };
            let view = if profile.tables().len() > 1 { " --view resident" } else { "" };
            let (path, until) = (shlex::try_quote(&path).unwrap_or_default(), time.as_millis());
            return note(format_args!("next: stackreel replay {path}{view} --until {until}ms"));
        }
        let Some(function) = &self.function else { return };
        let Some(recording) = recording else {
            return note(
                "next: add -o run.reel, for `stackreel replay run.reel --tree` or `--function NAME`",
            );
        };
        let recording = recording.to_string_lossy();
        let mut words = vec!["stackreel", "replay", &recording];
        if let Some(condition) = self.lock.as_ref().map(|lock| format!("lock={lock}")) {
            let words =
                words.into_iter().chain(["--view", View::LOCK_HOLDERS, "--where", &condition, "--tree"]);
            return note(format_args!("next: {}", shlex::try_join(words).unwrap_or_default()));
        }
        words.extend(selection.view.iter().flat_map(|view| ["--view", view]));
        words.extend(selection.value.iter().flat_map(|value| ["--value", value]));
        note(format_args!(
            "next: {}",
            shlex::try_join(words.into_iter().chain(["--function", function])).unwrap_or_default()
        ));
    }
}

/// The share of a core that the targets used, if that is all that was measured. A run with no samples at all has
/// been explained by a warning.
fn busy_share(profile: &Profile) -> Option<f64> {
    let ([table], seconds) = (profile.tables(), profile.duration().as_secs_f64()) else { return None };
    let nanoseconds: f64 = table.rows.iter().map(|row| row.values[0] as f64).sum();
    let is_telling = table.view.name == View::ON_CPU && table.lost == 0 && seconds >= MIN_IDLE_SECONDS;
    // Without root, time in the kernel is not sampled, and would be taken for waiting.
    let is_telling =
        is_telling && !profile.warnings().any(|it| it.contains("on the CPU are not in the profile"));
    (is_telling && nanoseconds > 0.0).then(|| nanoseconds / 1e9 / seconds)
}

/// Names the views that a format with room for only one, such as a flame graph, leaves out.
pub fn other_views(profile: &Profile, selection: &Selection) {
    let Ok(shown) = selection.table(profile).map(|table| &table.view.name) else { return };
    let others = profile.tables().iter().filter(|table| table.view.name != *shown && !table.rows.is_empty());
    let others = others.map(|table| table.view.name.as_str()).collect::<Vec<_>>().join(", ");
    if !others.is_empty() {
        note(format_args!(
            "an output with room for one view has {shown}; --view or {{view}} in a path gives the others: {others}"
        ));
    }
}

pub fn closing_line(profile: &Profile, written: &[String]) {
    let sources = profile.sources().collect::<Vec<_>>().join(" and ");
    let cost = getrusage(UsageWho::RUSAGE_SELF).map(|usage| {
        let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
        format!("; stackreel used {seconds:.2} s of CPU and {} MiB", usage.max_rss() / 1024)
    });
    let seconds = profile.duration().as_secs_f64();
    note(format_args!("{seconds:.2} s from {sources}{}", cost.unwrap_or_default()));
    if !written.is_empty() {
        note(format_args!("wrote {}", written.join(", ")));
    }
}
