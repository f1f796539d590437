//! What a run prints once its outputs are written: the summary, its own cost, the files and a next step.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use stackreel::Profile;
use stackreel::pipeline::Selection;
use stackreel::sinks::{FileSink, Format};

use super::summary::Summary;
use super::{browser, next_step};
use crate::output::Output;
use crate::terminal::note;

pub struct Closing<'a> {
    pub profile: &'a Profile,
    pub selection: &'a Selection,
    /// The outputs that were completed.
    pub written: Vec<&'a Output>,
    pub summary: Option<Summary>,
}

impl Closing<'_> {
    /// Prints all but the next step, and opens the page if `--open` asked for that.
    pub fn show(&self) {
        self.note_left_out_views();
        self.summary.iter().flat_map(|summary| &summary.lines).for_each(note);
        self.note_cost();
        let paths = self.files().flat_map(|output| self.paths(output)).collect_vec();
        if !paths.is_empty() {
            note(format_args!("wrote {}", paths.iter().map(|path| path.display()).join(", ")));
        }
        if let Some(page) = self.files().filter(|it| it.opens_in_browser).flat_map(|it| self.paths(it)).next()
        {
            browser::open(&page);
        }
    }

    /// See [`next_step::suggest`].
    pub fn suggest_next_step(&self, recording: Option<&Path>, samples_all_time: bool) {
        let Some(summary) = &self.summary else { return };
        next_step::suggest(self.profile, summary, self.selection, recording, samples_all_time)
            .iter()
            .for_each(note);
    }

    /// The best of the written files for `replay` to read.
    pub fn replayable(&self) -> Option<PathBuf> {
        let is_whole_pprof = |it: &&Output| it.format == Format::Pprof && self.profile.tables().len() == 1;
        let best =
            self.files().find(|it| it.format.is_capture()).or_else(|| self.files().find(is_whole_pprof))?;
        // A pipe, or a descriptor such as `/dev/fd/3`, cannot be read again.
        self.paths(best).pop().filter(|it| it.is_file() && !(it.starts_with("/dev") && it.is_symlink()))
    }

    fn files(&self) -> impl Iterator<Item = &Output> {
        self.written.iter().copied().filter(|output| !output.is_standard_output())
    }

    fn paths(&self, output: &Output) -> Vec<PathBuf> {
        FileSink::paths(&output.path, output.format, self.profile)
    }

    /// Names the views that a format with room for only one, such as a flame graph, has left out.
    fn note_left_out_views(&self) {
        let has_one_view = |it: &&Output| {
            it.format.has_one_view() && it.selection.view.is_none() && self.paths(it).len() == 1
        };
        if self.selection.view.is_some() || !self.written.iter().any(has_one_view) {
            return;
        }
        let Ok(shown) = self.selection.table(self.profile).map(|table| &table.view.name) else { return };
        let others = self.profile.tables().iter().filter(|it| it.view.name != *shown && !it.rows.is_empty());
        let others = others.map(|table| &table.view.name).join(", ");
        if !others.is_empty() {
            note(format_args!(
                "an output with room for one view has {shown}; --view or {{view}} in a path gives the others: {others}"
            ));
        }
    }

    fn note_cost(&self) {
        let cost = getrusage(UsageWho::RUSAGE_SELF).map(|usage| {
            let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
            format!("; stackreel used {seconds:.2} s of CPU and {} MiB", usage.max_rss() / 1024)
        });
        let (seconds, sources) =
            (self.profile.duration().as_secs_f64(), self.profile.sources().join(" and "));
        note(format_args!("{seconds:.2} s from {sources}{}", cost.unwrap_or_default()));
    }
}
