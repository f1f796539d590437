//! What the tests share.

#[cfg(feature = "cli")]
mod cgroup;
mod events;
mod folded;
#[cfg(feature = "cli")]
mod guest;
#[cfg(feature = "cli")]
mod scratch;
mod stolen;

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

#[cfg(feature = "cli")]
pub use cgroup::*;
pub use events::*;
pub use folded::*;
#[cfg(feature = "cli")]
pub use guest::*;
#[cfg(feature = "cli")]
pub use scratch::*;
use stackreel::pipeline::{Selection, Source};
use stackreel::sinks::Format;
use stackreel::sources::Replay;
use stackreel::{Profile, Profiler};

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

/// Passes `is_there` on. If it is false, says that the test is skipped, which in CI is a failure.
pub fn requires(what: &str, is_there: bool) -> bool {
    if !is_there {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        assert!(std::env::var_os("CI").is_none(), "{test} needs {what}, and CI skips nothing");
        // The harness hides what `eprintln!` prints for a test that passes.
        std::io::stderr().write_all(format!("skipped: {test} needs {what}\n").as_bytes()).unwrap();
    }
    is_there
}

/// Whether this user may take samples in any way. Stock Debian and Ubuntu let only root.
pub fn can_sample() -> bool {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    let is_allowed =
        level.trim().parse().is_ok_and(|level: i32| level <= 2 || rustix::process::geteuid().is_root());
    requires("root, or kernel.perf_event_paranoid at 2 or less", is_allowed)
}
