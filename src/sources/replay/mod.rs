//! Recordings as a source, told apart by their content.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which recordings are opened"
)]

mod folded;
mod named;
mod perf_data;
mod pprof;
mod recognise;
mod reel;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::pipeline::{BoxError, Event, Flow, Language, Source};
use recognise::{InputKind, recognise};

/// About how much of a recording is handed on at a time.
const BATCH_BYTES: usize = 1 << 20;
const UNKNOWN_BINARY: &str = "it is binary, and begins like none of them";
const FORMATS: &str = "stackreel reads .reel captures, perf.data, pprof and folded stacks";

/// Why a recording cannot be read at all. Damage after a sound beginning is only a warning.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// It could not be opened or read.
    #[error("cannot read {name}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The input's name.
        name: String,
        /// What the system said.
        cause: io::Error,
    },
    /// It holds nothing.
    #[error("{name} is empty; {FORMATS}")]
    #[non_exhaustive]
    Empty {
        /// The input's name.
        name: String,
    },
    /// It is in no format that can be read.
    #[error("{name} is not a profile: {FORMATS}, but {detail}")]
    #[non_exhaustive]
    Unknown {
        /// The input's name.
        name: String,
        /// Why it is none of them.
        detail: String,
    },
    /// A line of folded stacks is none.
    #[error("line {line} of {name} {cause}")]
    #[non_exhaustive]
    Line {
        /// The input's name.
        name: String,
        /// The line's number, from 1.
        line: u64,
        /// What is wrong with it.
        cause: String,
    },
    /// Nothing of use precedes the damage.
    #[error("cannot read {name} at byte {offset}: {cause}")]
    #[non_exhaustive]
    Damaged {
        /// The input's name.
        name: String,
        /// Where the damage is.
        offset: u64,
        /// What is wrong there.
        cause: String,
    },
}

impl ReplayError {
    fn unknown(name: &str, detail: &str) -> Self {
        Self::Unknown { name: name.into(), detail: detail.into() }
    }
}

type Input = Box<dyn Read + Send>;

enum Recording {
    Open(Box<dyn Source>),
    /// Opened again when its turn comes, so that any number of files can be merged.
    Later(PathBuf),
}

/// Reads recordings one after another, so that their profiles merge. It needs no privileges.
#[derive(Default)]
pub struct Replay {
    inputs: VecDeque<Recording>,
    /// A recorder may be at its other end.
    has_stream: bool,
    languages: Vec<&'static Language>,
}

impl Replay {
    /// A source with no recordings yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a language from outside the crate known to the captures that are added after this call.
    /// Without it, their managed frames are of [`Language::OTHER`], and no plumbing is hidden.
    #[must_use]
    pub fn language(mut self, language: &'static Language) -> Self {
        self.languages.push(language);
        self
    }

    /// Adds the recording at `path`, once it has been recognised as one: a capture, a
    /// perf.data file or folder, pprof or folded stacks, each gzipped or not.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self, ReplayError> {
        let path = path.as_ref();
        let source = open(path, &self.languages)?;
        let is_put_off = !self.inputs.is_empty() && path.is_file();
        self.has_stream |= !path.is_file() && !path.is_dir();
        self.inputs.push_back(if is_put_off {
            Recording::Later(path.into())
        } else {
            Recording::Open(source)
        });
        Ok(self)
    }

    /// Adds the recording that `input` holds. Messages call it `name`.
    pub fn reader(mut self, name: &str, input: impl Read + Send + 'static) -> Result<Self, ReplayError> {
        let source = recognise(name.into(), Box::new(input), InputKind::Stream, &self.languages)?;
        self.inputs.push_back(Recording::Open(source));
        self.has_stream = true;
        Ok(self)
    }
}

fn open(path: &Path, languages: &[&'static Language]) -> Result<Box<dyn Source>, ReplayError> {
    let name = path.display().to_string();
    let failed = |cause| ReplayError::Io { name: name.clone(), cause };
    let (path, parts) = match path.is_dir() {
        false => (path.to_owned(), None),
        true if path.join("data").is_file() => (path.join("data"), Some(parts(path).map_err(failed)?)),
        true => {
            return Err(ReplayError::unknown(&name, "it is a folder, and not one of perf's"));
        }
    };
    let file = File::open(&path).map_err(failed)?;
    let kind = if path.is_file() { InputKind::File(&path, parts) } else { InputKind::Stream };
    recognise(name, Box::new(file), kind, languages)
}

/// The files `data.N` into which `perf record --threads` writes each ring.
fn parts(folder: &Path) -> io::Result<Vec<(String, Input)>> {
    let mut numbered = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let number =
            path.file_name().and_then(|name| name.to_str()?.strip_prefix("data.")?.parse::<u32>().ok());
        numbered.extend(number.map(|number| (number, path)));
    }
    numbered.sort();
    numbered
        .into_iter()
        .map(|(number, path)| Ok((format!("data.{number}"), Box::new(File::open(path)?) as _)))
        .collect()
}

impl Source for Replay {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        match self.inputs.pop_front() {
            None => return Ok(Flow::Done),
            Some(Recording::Later(path)) => {
                self.inputs.push_front(Recording::Open(open(&path, &self.languages)?))
            }
            Some(Recording::Open(mut source)) => {
                if source.read(events)? == Flow::More {
                    self.inputs.push_front(Recording::Open(source));
                }
            }
        }
        Ok(Flow::More)
    }

    fn can_wait(&self) -> bool {
        !self.has_stream
    }
}
