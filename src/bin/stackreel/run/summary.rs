//! The summary on standard error at the end of a run.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::mpsc::Sender;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use stackreel::Profile;
use stackreel::pipeline::profile::UnnamedCode;
use stackreel::pipeline::{Selection, Sink, Unnamed};
use stackreel::sinks::{Top, printable};

use crate::terminal::note;

const SUMMARY_ROWS: usize = 10;
const OTHER_ROWS: usize = 5;
const UNNAMED_ROWS: usize = 5;
const SUMMARY_NAME_WIDTH: usize = 100;

/// Makes the closing summary while the outputs are written, to be shown after them.
pub struct Summary {
    pub selection: Selection,
    /// Whether it begins with the top functions.
    pub has_table: bool,
    pub summary: Sender<Vec<u8>>,
}

impl Sink for Summary {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let mut text = Vec::new();
        let write_top = |text: &mut Vec<u8>, selection, rows| {
            Top::new(text).select(selection).rows(rows).name_width(SUMMARY_NAME_WIDTH).profile(profile)
        };
        let has_table = self.has_table && !profile.tables().is_empty();
        if has_table && write_top(&mut text, self.selection.clone(), SUMMARY_ROWS).is_err() {
            writeln!(text, "{}", profile.quality())?;
        }
        let shown = self.selection.table(profile).map(|table| table.view.name.as_str()).ok();
        for table in profile.tables().iter().filter(|table| Some(&*table.view.name) != shown) {
            // With --view, the other views show only their counts of lost and truncated samples.
            let rows = if self.selection.view.is_some() { 0 } else { OTHER_ROWS };
            write_top(&mut text, Selection::of_view(&table.view.name), rows)?;
        }
        let unnamed = profile.unnamed(&self.selection).unwrap_or_default();
        let is_notable = |code: &&UnnamedCode| code.total >= 0.005 && code.reason != Unnamed::NotRecorded;
        let mut explained = HashSet::new();
        for (code, row) in unnamed.iter().filter(is_notable).zip(0..UNNAMED_ROWS) {
            if row == 0 {
                writeln!(text, "{:>7} {:>6}  code without names", "self", "total")?;
            }
            let place = match code.binary.as_deref() {
                Some(binary) if binary.build_id.is_empty() => binary.path.to_string(),
                Some(binary) => format!("{} (build id {})", binary.path, binary.build_id),
                None => "[unknown]".into(),
            };
            let (own, total) = (100.0 * code.own, 100.0 * code.total);
            writeln!(text, "{own:6.1}% {total:5.1}%  {}: {}", printable(&place), code.reason.cause())?;
            if let Some(remedy) = code.reason.remedy().filter(|remedy| explained.insert(*remedy)) {
                writeln!(text, "{:16}to name it, {remedy}", "")?;
            }
        }
        self.summary.send(text).map_err(io::Error::other)
    }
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
