//! Guesses which files a program will load, so that their probes are there before it runs.
//!
//! A wrong guess does no harm: a probe in a file that is never mapped does nothing, and a file that was missed gets
//! its probes when it is mapped. So this follows only the common part of the search that
//! [ld.so(8)](https://man7.org/linux/man-pages/man8/ld.so.8.html) describes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};

use super::binary::ProbedFile;
use crate::host::TargetRoot;
use crate::sources::live::program;

const MAX_LIBRARIES: usize = 256;
const MAX_WORDS: usize = 16;
#[rustfmt::skip]
const SYSTEM_FOLDERS: [&str; 8] = [
    "/usr/local/lib", "/usr/lib/MACHINE-linux-gnu", "/lib/MACHINE-linux-gnu", "/usr/local/lib64", "/usr/lib64", "/lib64",
    "/usr/lib", "/lib",
];

/// What a command says of the files that it will map.
#[derive(Clone, Default)]
pub(crate) struct Launch {
    pub(super) program: Option<PathBuf>,
    /// The files that its arguments name, as those of `env`, `taskset` and `sh -c` do.
    pub(super) mentioned: Vec<PathBuf>,
    pub(super) library_path: Vec<PathBuf>,
}

impl Launch {
    pub(crate) fn of(command: &Command) -> Self {
        let words = command.get_args().flat_map(|it| it.as_bytes().split(|byte| b" \t&|".contains(byte)));
        let words = words.filter(|it| !it.is_empty()).take(MAX_WORDS).map(OsStr::from_bytes);
        let here = command.get_current_dir().unwrap_or(Path::new("."));
        let absolute = |path: PathBuf| std::fs::canonicalize(path).ok();
        let folders = program::variable(command, "LD_LIBRARY_PATH");
        let folders = std::env::split_paths(&folders).filter(|_| !folders.is_empty());
        Self {
            program: program::binary_of(command).and_then(absolute),
            mentioned: words.filter_map(|word| absolute(program::find(command, word)?)).collect(),
            library_path: folders.filter_map(|it| absolute(here.join(it))).collect(),
        }
    }
}

pub(super) fn open(root: &TargetRoot, path: PathBuf) -> Option<Arc<ProbedFile>> {
    ProbedFile::open(root.locate(&path).ok()?, path)
}

/// `file`, and the libraries that are loaded with it, in the loader's order.
pub(super) fn with_needed(
    file: Arc<ProbedFile>,
    root: &TargetRoot,
    library_path: &[PathBuf],
) -> Vec<Arc<ProbedFile>> {
    let system = SYSTEM_FOLDERS.map(|it| PathBuf::from(it.replace("MACHINE", std::env::consts::ARCH)));
    let (mut files, mut names, mut done) = (vec![file], Vec::new(), 0);
    while let Some(file) = files.get(done).cloned() {
        let origin = file.path.parent().unwrap_or(Path::new("/")).to_string_lossy();
        let folders = |tag| -> Vec<PathBuf> {
            let lists = file.elf.dynamic_strings(tag).join(":").replace("${ORIGIN}", "$ORIGIN");
            lists.split_terminator(':').map(|it| it.replace("$ORIGIN", &origin).into()).collect()
        };
        let folders = [&folders(DT_RPATH)[..], library_path, &folders(DT_RUNPATH), &system].concat();
        for name in file.elf.dynamic_strings(DT_NEEDED) {
            if names.len() < MAX_LIBRARIES && !names.contains(&name) {
                let absolute = |folder: &PathBuf| std::path::absolute(folder.join(&name)).ok();
                files.extend(folders.iter().find_map(|folder| open(root, absolute(folder)?)));
                names.push(name);
            }
        }
        done += 1;
    }
    files
}
