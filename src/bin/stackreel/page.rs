//! The flags about the page: the source text that it shows, and opening it.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use nix::unistd::{Uid, User};
use stackreel::SourceFiles;
use stackreel::sinks::Format;

use crate::outputs::{STANDARD_STREAM, sudo_caller};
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
}

impl PageFlags {
    /// Which of the `outputs` is to be opened. If none is a page in a file, a temporary one is added.
    pub fn to_open(&self, outputs: &mut Vec<(PathBuf, Format)>) -> Result<Option<usize>> {
        if !self.open {
            return Ok(None);
        }
        let is_page = |(path, format): &(PathBuf, Format)| {
            *format == Format::Page && path != Path::new(STANDARD_STREAM)
        };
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

/// No folders yet. A link to a whole tree would give a warning for each file, so only the first few do.
pub fn source_files() -> SourceFiles {
    let count = AtomicUsize::new(0);
    SourceFiles::new().on_warning(move |text| match count.fetch_add(1, Ordering::Relaxed) {
        0..3 => terminal::note(format_args!("warning: {text}")),
        3 => terminal::note("warning: more source files are not read"),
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

/// Starts a browser, and does not wait for it. The page is written, so a failure is only a warning.
pub fn open(page: &Path) {
    let named = std::env::var("BROWSER").unwrap_or_default();
    let mut words = named.split(':').next().unwrap_or_default().split_whitespace();
    let program = words.next().unwrap_or("xdg-open");
    // An absolute path cannot pass for a flag or a URL.
    let started = std::path::absolute(page).and_then(|page| {
        let mut command = crate::memory::command(program);
        command.args(words.filter(|word| *word != "%s")).arg(page).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if let Some((user, group)) = sudo_caller() {
            as_caller(&mut command, user, group);
        }
        command.spawn()
    });
    if let Err(error) = started {
        let page = page.display();
        terminal::note(format_args!("warning: cannot open {page} with {program}: {error}; set BROWSER"));
    }
}

/// A browser is not for root, and needs the session that `sudo` took out of the environment.
fn as_caller(command: &mut Command, user: u32, group: u32) {
    command.uid(user).gid(group);
    if let Ok(Some(found)) = User::from_uid(Uid::from_raw(user)) {
        command.env("HOME", &found.dir).env("USER", &found.name).env("LOGNAME", &found.name);
    }
    command.env("XDG_RUNTIME_DIR", format!("/run/user/{user}"));
}
