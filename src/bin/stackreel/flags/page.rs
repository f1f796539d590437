//! The flags about the HTML page: the source text that it shows, and whether to open it.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use stackreel::SourceFiles;
use stackreel::sinks::Format;

use crate::stdio::is_standard;
use crate::terminal;

#[derive(Args)]
pub struct PageFlags {
    /// Open the .html page, or else a temporary one, with $BROWSER or xdg-open
    #[arg(long)]
    pub open: bool,
    /// Show the text of sampled lines from the source files in this folder; repeats. For a build that
    /// was made elsewhere, write RECORDED=DIR
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub source_dir: Vec<PathBuf>,
    /// Show instructions: in a page those of the hottest functions, and with `replay --function` that one's.
    /// They are read from the binary, which must be the build that ran
    #[arg(long)]
    pub asm: bool,
}

impl PageFlags {
    /// Which of the `outputs` is to be opened. If none is a page in a file, a temporary one is added.
    pub fn to_open(&self, outputs: &mut Vec<(PathBuf, Format)>) -> Result<Option<usize>> {
        if !self.open {
            return Ok(None);
        }
        let is_page = |(path, format): &(PathBuf, Format)| *format == Format::Page && !is_standard(path);
        if !outputs.iter().any(is_page) {
            outputs.push((temporary_page()?, Format::Page));
        }
        Ok(outputs.iter().position(is_page))
    }

    /// The source files that may be read, if any folder was named.
    pub fn sources(&self) -> Result<Option<SourceFiles>> {
        let add = |files: SourceFiles, word: &PathBuf| match word.to_str().and_then(|it| it.split_once('=')) {
            Some((recorded, folder)) if !word.is_dir() => files.moved(recorded, folder),
            _ => files.folder(word),
        };
        let files = self.source_dir.iter().try_fold(source_files(), add)?;
        Ok(Some(files).filter(|_| !self.source_dir.is_empty()))
    }
}

/// An empty set of source folders that shows only its first warnings: one symlink that leads out of a
/// folder would otherwise give a warning for every file below it.
pub fn source_files() -> SourceFiles {
    let count = AtomicUsize::new(0);
    SourceFiles::new().on_warning(move |text| match count.fetch_add(1, Ordering::Relaxed) {
        0..3 => terminal::warn(text),
        3 => terminal::warn("more source files are not read"),
        _ => {}
    })
}

/// A file that only its owner can read. It stays, since the browser reads it after this process has ended.
fn temporary_page() -> Result<PathBuf> {
    // Outputs may be planned more than once.
    static PAGE: OnceLock<PathBuf> = OnceLock::new();
    if let Some(page) = PAGE.get() {
        return Ok(page.clone());
    }
    let file = tempfile::Builder::new().prefix("stackreel-").suffix(".html").tempfile();
    let (_, page) = file.context("cannot make a temporary file for the page")?.keep()?;
    Ok(PAGE.get_or_init(|| page).clone())
}
