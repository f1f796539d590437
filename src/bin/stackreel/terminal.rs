//! Messages and progress on standard error. Control characters from a target's names are replaced first.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, LazyLock};

use bytesize::ByteSize;
use indexmap::IndexSet;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;
use stackreel::Progress;
use stackreel::debuginfod::Downloads;
use stackreel::pipeline::{Event, Sink, WarningKind};
use stackreel::sinks::printable;

/// Another machine's recording can lack hundreds of files. After this many warnings, the rest are summed up in one.
const MAX_UNREADABLE_FILES: usize = 5;
/// An agent runs for months, so only this many warnings are remembered. An older one may be shown again.
const MAX_REMEMBERED: usize = 1000;

/// Drawn on a terminal only, and only once it has a message.
static PROGRESS: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style = ProgressStyle::with_template("{elapsed_precise} {msg}").expect("the template is well-formed");
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style)
});

/// Errors are ignored: with standard error closed there is nowhere to report them.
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

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

pub fn error(error: impl Display) {
    note(format_args!("error: {error:#}"));
}

/// The width of `stream`, if it is a terminal that has one.
pub fn columns(stream: impl AsFd) -> Option<usize> {
    rustix::termios::tcgetwinsize(stream).ok().map(|size| size.ws_col.into()).filter(|width| *width > 0)
}

pub fn show_progress(activity: &str, Progress { samples, lost, .. }: Progress, downloads: &Downloads) {
    let fetching = match downloads.active() {
        0 => String::new(),
        files => format!("; fetching {files} debug files, {} so far", ByteSize(downloads.bytes())),
    };
    PROGRESS.set_message(format!("{activity}: {samples} samples, {lost} lost{fetching}"));
}

pub fn show_activity(text: String) {
    PROGRESS.set_message(printable(&text).to_string());
}

pub fn clear_progress() {
    if !PROGRESS.message().is_empty() {
        PROGRESS.set_message("");
        PROGRESS.finish_and_clear();
    }
}

/// Shows each warning once, when it comes. Its clones share what has been shown.
#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<SeenWarnings>>);

#[derive(Default)]
struct SeenWarnings {
    texts: IndexSet<String>,
    unreadable_files: usize,
}

impl Sink for Warnings {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let Event::Warning(text) = event else { return Ok(()) };
        let mut seen = self.0.lock();
        if !seen.texts.insert(text.clone()) {
            return Ok(());
        }
        if seen.texts.len() > MAX_REMEMBERED {
            seen.texts.shift_remove_index(0);
        }
        let is_of_file = WarningKind::of(text) == WarningKind::UnreadableFile;
        seen.unreadable_files += usize::from(is_of_file);
        if !is_of_file || seen.unreadable_files <= MAX_UNREADABLE_FILES {
            warn(text);
        } else if seen.unreadable_files == MAX_UNREADABLE_FILES + 1 {
            warn("more files cannot be read; with record or replay, --stats-json lists all");
        }
        Ok(())
    }
}
