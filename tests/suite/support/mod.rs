//! What the tests share.

#[cfg(feature = "cli")]
mod cgroup;
mod events;
mod folded;
#[cfg(feature = "cli")]
mod guest;
mod needs;
mod ruby;
mod scenes;
#[cfg(feature = "cli")]
mod scratch;
mod timing;

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

#[cfg(feature = "cli")]
pub use cgroup::*;
pub use events::*;
pub use folded::*;
#[cfg(feature = "cli")]
pub use guest::*;
pub use needs::*;
pub use ruby::*;
pub use scenes::*;
#[cfg(feature = "cli")]
pub use scratch::*;
use stackreel::pipeline::{Selection, Source};
use stackreel::sinks::Format;
use stackreel::sources::Replay;
use stackreel::{Profile, Profiler};
pub use timing::*;

pub fn fixture(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

pub fn profile_of(source: impl Source + 'static) -> Profile {
    Profiler::builder(source).run().unwrap()
}

pub fn replay_fixture(name: &str) -> Profile {
    profile_of(Replay::new().file(fixture(name)).unwrap())
}

pub fn from_bytes(bytes: &[u8]) -> Result<Replay, stackreel::sources::ReplayError> {
    Replay::new().reader("input", std::io::Cursor::new(bytes.to_vec()))
}

pub fn render(profile: &Profile, format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.sink(&mut bytes, Selection::default()).profile(profile).unwrap();
    bytes
}

pub fn text(profile: &Profile, format: Format) -> String {
    String::from_utf8(render(profile, format)).unwrap()
}

pub fn unzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(bytes), &mut plain).unwrap();
    plain
}

/// An output that can still be read after a sink has taken it.
#[derive(Clone, Default)]
pub struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Buffer {
    pub fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }
}

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
