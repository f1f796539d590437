//! The signals that end a run early, and the one that has it write its outputs.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ, c_int};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Process;

use crate::named_pipe::IS_ASKED_TO_END;

/// Whether a SIGUSR1 has come that is still to be answered.
static WRITE_REQUEST: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub struct Signals {
    ending: SignalsInfo<WithOrigin>,
}

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    /// Whether it came from a key such as Ctrl-C. That signals the whole foreground process group, so a
    /// launched command has had it too.
    pub is_from_terminal: bool,
}

impl Signals {
    /// Call it after launching, so that the command inherits the signal dispositions that this process did.
    pub fn catch() -> io::Result<Self> {
        survive_file_size_limit()?;
        // Under `nohup` SIGHUP is ignored, and must stay so.
        let hang_up = Some(SIGHUP).filter(|_| !is_ignored(SIGHUP));
        catch_write_request()?;
        let numbers = [SIGINT, SIGTERM].into_iter().chain(hang_up);
        let ending = SignalsInfo::new(numbers.clone())?;
        for number in numbers {
            signal_hook::flag::register(number, IS_ASKED_TO_END.clone())?;
        }
        Ok(Self { ending })
    }

    /// Whether SIGUSR1 has arrived since the last call.
    pub fn take_write_request(&self) -> bool {
        WRITE_REQUEST.swap(false, Ordering::Relaxed)
    }

    /// The signals to end that have arrived since the last call.
    pub fn arrived(&mut self) -> impl Iterator<Item = Signal> {
        // `top` has the terminal in raw mode, and sends the signal of Ctrl-C itself.
        let is_own = |sender: Process| sender.pid as u32 == std::process::id();
        self.ending
            .pending()
            .map(move |it| Signal { number: it.signal, is_from_terminal: it.process.is_none_or(is_own) })
    }
}

/// Notes Ctrl-C and SIGTERM, for a command that stops between two runs. A second signal ends this process.
pub struct StopRequest(Arc<AtomicBool>);

impl StopRequest {
    pub fn catch() -> io::Result<Self> {
        survive_file_size_limit()?;
        let is_made = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM].into_iter().filter(|signal| !is_ignored(*signal)) {
            signal_hook::flag::register_conditional_default(signal, is_made.clone())?;
            signal_hook::flag::register(signal, is_made.clone())?;
            signal_hook::flag::register(signal, IS_ASKED_TO_END.clone())?;
        }
        Ok(Self(is_made))
    }

    pub fn is_made(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Keeps a SIGUSR1 that comes while a run is being set up for later, since by default it would kill this process.
/// A launched command inherits no handler, but it does inherit an ignored signal, so that is left as it is.
pub fn catch_early_write_request() -> io::Result<()> {
    if is_ignored(SIGUSR1) { Ok(()) } else { catch_write_request() }
}

/// Only the first call registers a handler.
fn catch_write_request() -> io::Result<()> {
    static IS_CAUGHT: AtomicBool = AtomicBool::new(false);
    if !IS_CAUGHT.swap(true, Ordering::Relaxed) {
        signal_hook::flag::register(SIGUSR1, WRITE_REQUEST.clone())?;
    }
    Ok(())
}

/// Handles SIGXFSZ, so that a write past `ulimit -f` returns an error and does not kill this process.
pub fn survive_file_size_limit() -> io::Result<()> {
    signal_hook::flag::register(SIGXFSZ, Arc::default()).map(drop)
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
