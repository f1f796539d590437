//! What the command says on standard error. Names from a target are made printable first.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::mpsc::Sender;

use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use stackreel::debuginfod::Downloads;
use stackreel::pipeline::{Event, Selection, Sink, Unnamed, UnnamedCode};
use stackreel::sinks::{Top, printable};
use stackreel::{Profile, Progress};

const MAX_MISSING_FILES: usize = 5;
const SUMMARY_ROWS: usize = 10;
const OTHER_ROWS: usize = 5;
const UNNAMED_ROWS: usize = 5;
const SUMMARY_NAME_WIDTH: usize = 100;

/// Drawn on a terminal only, and only once it has a message.
static PROGRESS: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style = ProgressStyle::with_template("{elapsed_precise} {msg}").expect("the template is well-formed");
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style)
});

/// Nothing can be done about a standard error that is closed.
fn say(text: impl Display) {
    let line = format!("{}\n", printable(&text.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn note(text: impl Display) {
    match PROGRESS.message().is_empty() {
        true => say(text),
        false => PROGRESS.suspend(|| say(text)),
    }
}

pub fn error(error: impl Display) {
    note(format_args!("error: {error:#}"));
}

pub fn show_progress(doing: &str, Progress { samples, lost, .. }: Progress, downloads: &Downloads) {
    let fetching = match downloads.active() {
        0 => String::new(),
        files => format!("; fetching {files} debug files, {} so far", ByteSize(downloads.bytes())),
    };
    PROGRESS.set_message(format!("{doing}: {samples} samples, {lost} lost{fetching}"));
}

pub fn clear_progress() {
    if !PROGRESS.message().is_empty() {
        PROGRESS.set_message("");
        PROGRESS.finish_and_clear();
    }
}

/// Shows each warning once, when it comes.
#[derive(Default)]
pub struct Warnings(HashSet<String>);

impl Sink for Warnings {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        if let Event::Warning(text) = event
            && self.0.insert(text.clone())
        {
            // Another machine's recording can lack hundreds of files.
            let is_of_file = |text: &str| text.starts_with("cannot read ");
            match self.0.iter().filter(|it| is_of_file(it)).take(MAX_MISSING_FILES + 2).count() {
                count if !is_of_file(text) || count <= MAX_MISSING_FILES => {
                    note(format_args!("warning: {text}"))
                }
                count if count == MAX_MISSING_FILES + 1 => {
                    note("warning: more files cannot be read; --stats-json lists all")
                }
                _ => {}
            }
        }
        Ok(())
    }
}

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
        let top = Top::new(&mut text).select(self.selection.clone());
        if self.has_table
            && !profile.tables().is_empty()
            && top.rows(SUMMARY_ROWS).name_width(SUMMARY_NAME_WIDTH).profile(profile).is_err()
        {
            writeln!(text, "{}", profile.quality())?;
        }
        let shown = self.selection.table(profile).map(|table| table.view.name.as_str()).ok();
        for view in
            profile.tables().iter().map(|table| table.view.name.as_str()).filter(|view| Some(*view) != shown)
        {
            // Whoever chose a view is told of the others only how far they can be trusted.
            let rows = if self.selection.view.is_some() { 0 } else { OTHER_ROWS };
            Top::new(&mut text)
                .select(Selection::of_view(view))
                .rows(rows)
                .name_width(SUMMARY_NAME_WIDTH)
                .profile(profile)?;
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

pub fn show(table: Vec<u8>) {
    let _ = io::stderr().write_all(&table);
}

/// Says what an output that has room for one view leaves out.
pub fn other_views(profile: &Profile, selection: &Selection) {
    let Ok(shown) = selection.table(profile).map(|table| &table.view.name) else { return };
    let others = profile.tables().iter().filter(|table| table.view.name != *shown && !table.rows.is_empty());
    let others = others.map(|table| table.view.name.as_str()).collect::<Vec<_>>().join(", ");
    if !others.is_empty() {
        say(format_args!(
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
    say(format_args!("{:.2} s from {sources}{}", profile.duration().as_secs_f64(), cost.unwrap_or_default()));
    if !written.is_empty() {
        say(format_args!("wrote {}", written.join(", ")));
    }
}
