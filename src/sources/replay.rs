//! Recordings as a source, told apart by their content.

use std::collections::VecDeque;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use super::reel::Reel;
use crate::formats::reel;
use crate::pipeline::{BoxError, Event, Flow, Source};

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
    /// It has no bytes.
    #[error("{name} is empty")]
    #[non_exhaustive]
    Empty {
        /// The input's name.
        name: String,
    },
    /// It is in no format that can be read.
    #[error("{name} is not a recording; stackreel reads .reel captures")]
    #[non_exhaustive]
    Unknown {
        /// The input's name.
        name: String,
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

enum Input {
    Open(Box<dyn Source>),
    /// Opened again when its turn comes, so that any number of files can be merged.
    Later(PathBuf),
}

/// Reads recordings one after another, so that their profiles merge. It needs no privileges.
#[derive(Default)]
pub struct Replay {
    inputs: VecDeque<Input>,
}

impl Replay {
    /// A source with no recordings yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the recording at `path`, once its beginning has shown it to be one.
    #[expect(clippy::disallowed_types, reason = "the edge at which recordings are opened")]
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self, ReplayError> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        let opened = std::fs::File::open(path).and_then(|file| Ok((file.metadata()?.is_file(), file)));
        let (is_regular, file) = opened.map_err(|cause| ReplayError::Io { name: name.clone(), cause })?;
        let source = recognise(name, file)?;
        let can_wait = is_regular && !self.inputs.is_empty();
        self.inputs.push_back(if can_wait { Input::Later(path.into()) } else { Input::Open(source) });
        Ok(self)
    }

    /// Adds the recording that `input` holds. Messages call it `name`.
    pub fn reader(mut self, name: &str, input: impl Read + Send + 'static) -> Result<Self, ReplayError> {
        self.inputs.push_back(Input::Open(recognise(name.into(), input)?));
        Ok(self)
    }
}

fn recognise(name: String, mut input: impl Read + Send + 'static) -> Result<Box<dyn Source>, ReplayError> {
    let mut begins = Vec::new();
    if let Err(cause) = input.by_ref().take(reel::MAGIC.len() as u64).read_to_end(&mut begins) {
        return Err(ReplayError::Io { name, cause });
    }
    if begins.is_empty() {
        return Err(ReplayError::Empty { name });
    }
    if !reel::MAGIC.starts_with(&begins) {
        return Err(ReplayError::Unknown { name });
    }
    Ok(Box::new(Reel::new(name, BufReader::with_capacity(128 << 10, Cursor::new(begins).chain(input)))))
}

impl Source for Replay {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        match self.inputs.pop_front() {
            None => return Ok(Flow::Done),
            Some(Input::Later(path)) => {
                let reopened = Self::new().file(path)?;
                reopened.inputs.into_iter().for_each(|input| self.inputs.push_front(input));
            }
            Some(Input::Open(mut source)) => {
                if source.read(events)? == Flow::More {
                    self.inputs.push_front(Input::Open(source));
                }
            }
        }
        Ok(Flow::More)
    }
}
