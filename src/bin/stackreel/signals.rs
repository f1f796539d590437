//! The signals that end a run early.

use std::io;
use std::sync::Arc;

use libc::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ, c_int};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

pub struct Signals(SignalsInfo<WithOrigin>);

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    /// A terminal signals the whole foreground group, so a launched command has had it too.
    pub is_from_terminal: bool,
}

impl Signals {
    /// Call it after launching, so that the command inherits what this process inherited.
    pub fn catch() -> io::Result<Self> {
        survive_file_limit()?;
        // `nohup` asks that a hang-up end nothing.
        let hang_up = Some(SIGHUP).filter(|_| !is_ignored(SIGHUP));
        SignalsInfo::new([SIGINT, SIGTERM].into_iter().chain(hang_up)).map(Self)
    }

    /// Those that have come since the last call.
    pub fn arrived(&mut self) -> impl Iterator<Item = Signal> {
        self.0.pending().map(|it| Signal { number: it.signal, is_from_terminal: it.process.is_none() })
    }
}

/// With a handler, a write past `ulimit -f` fails as one to a full disk does.
pub fn survive_file_limit() -> io::Result<()> {
    signal_hook::flag::register(SIGXFSZ, Arc::default()).map(drop)
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
