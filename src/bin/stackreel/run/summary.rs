//! The tables that sum a run up on standard error.

use std::io;
use std::sync::mpsc::Sender;

use stackreel::Profile;
use stackreel::pipeline::{Event, Selection, Sink, UnwoundSample, View};
use stackreel::sinks::{Growth, LatencyReport, Layout, LockOverview, Overview, Top};

use super::hints;
use crate::terminal;

/// How many lines an [`Overview`] has.
#[derive(Clone, Copy)]
struct OverviewSize {
    hottest_path: usize,
    functions: usize,
}

const ONLY_VIEW: OverviewSize = OverviewSize { hottest_path: 7, functions: 5 };
const FIRST_VIEW: OverviewSize = OverviewSize { hottest_path: 5, functions: 3 };
const OTHER_VIEW: OverviewSize = OverviewSize { hottest_path: 0, functions: 2 };
/// The functions of a view that has no [`Overview`], if it is the first and if not.
const TOP_ROWS: [usize; 2] = [10, 5];
/// The same for the views of the heap, of which there are four, after an answer that names the top stacks.
const HEAP_ROWS: [usize; 2] = [3, 2];
const DEFAULT_WIDTH: usize = 110;
const TOP_NAME_WIDTH: usize = 100;

/// Makes the summary while the outputs are written, to be shown after them.
pub struct Summarizer {
    pub selection: Selection,
    /// Whether it begins with the selected view. It does not if standard output has a table of that.
    pub has_table: bool,
    /// The table that it has of the selected view, if flags chose one and no output takes it.
    pub layout: Option<Layout>,
    pub growth: Growth<Vec<u8>>,
    pub summaries: Sender<Summary>,
}

pub struct Summary {
    pub lines: Vec<String>,
    /// The function that is worth a closer look.
    pub function: Option<String>,
    /// The most contended lock, if the summary begins with the waits for locks.
    pub lock: Option<String>,
}

fn lines_of(text: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(text).lines().map(Into::into).collect()
}

fn width() -> usize {
    terminal::columns(io::stderr()).unwrap_or(DEFAULT_WIDTH)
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
    Ok(lines_of(&text))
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

impl Summarizer {
    /// The table of the view that `opening` selects, which is called `name`.
    fn first_view(
        &self,
        profile: &Profile,
        opening: &Selection,
        name: Option<&str>,
        overview: Option<&Overview>,
    ) -> Vec<String> {
        if !self.has_table || profile.tables().is_empty() {
            return Vec::new();
        }
        if let (Some(overview), None) = (overview, self.layout) {
            let is_alone = profile.tables().len() == 1 || self.selection.view.is_some();
            let size = if is_alone { ONLY_VIEW } else { FIRST_VIEW };
            return overview.lines(size.hottest_path, size.functions, width());
        }
        let layout = self.layout.unwrap_or(with_rows(rows_of(name.unwrap_or_default(), name)));
        top_lines(profile, opening, layout, self.layout.is_none())
            .unwrap_or_else(|_| vec![profile.quality().to_string()])
    }

    fn other_view(&self, profile: &Profile, name: &str, first: Option<&str>) -> io::Result<Vec<String>> {
        let selection = Selection::of_view(name);
        if self.selection.view.is_some() {
            // With --view, the other views show only their counts of lost and truncated samples.
            return top_lines(profile, &selection, with_rows(0), true);
        }
        match Overview::of(profile, &selection) {
            Some(overview) => Ok(overview.lines(OTHER_VIEW.hottest_path, OTHER_VIEW.functions, width())),
            None => top_lines(profile, &selection, with_rows(rows_of(name, first)), true),
        }
    }
}

impl Sink for Summarizer {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.growth.event(event)
    }

    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.growth.sample(sample)
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let selection = &self.selection;
        let opening = &if self.has_table { selection.opening(profile) } else { selection.clone() };
        let overview = self.has_table.then(|| Overview::of(profile, selection)).flatten();
        let first = opening.table(profile).map(|table| table.view.name.as_str()).ok();
        let mut lines = self.first_view(profile, opening, first, overview.as_ref());
        for table in profile.tables().iter().filter(|table| Some(&*table.view.name) != first) {
            lines.extend(self.other_view(profile, &table.view.name, first)?);
        }

        let is_of_locks = selection.view.is_none() || matches!(first, Some(View::MUTEX | View::LOCK_HOLDERS));
        let locks = is_of_locks.then(|| LockOverview::of(profile)).flatten();
        lines.extend(locks.iter().flat_map(LockOverview::lines));
        let lock = locks.filter(|_| first == Some(View::MUTEX)).and_then(|it| it.top_lock().map(Into::into));

        let mut latencies = Vec::new();
        LatencyReport::new(&mut latencies).profile(profile)?;
        lines.extend(lines_of(&latencies));
        self.growth.profile(profile)?;
        lines.extend(lines_of(self.growth.output()));
        lines.extend(hints::unnamed(profile, opening));
        lines.extend(overview.as_ref().and_then(hints::missing_lines));
        let function = overview.and_then(|it| it.top_function());
        self.summaries.send(Summary { lines, function, lock }).map_err(io::Error::other)
    }
}
