//! The run loop, which every subcommand that waits for a profiler shares.

use std::ffi::OsString;
use std::io;
use std::process::{Child, Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::Result;
use stackreel::Handle;
use stackreel::sources::{Live, LiveSource, Target};

use super::child;
use super::signals::{self, Signal, Signals};

/// A Ctrl-C this soon after the first signal is taken for the same request.
const REPEAT_DELAY: Duration = Duration::from_secs(1);

/// How long downloads of debug files may go on once `agent` or `top` is told to stop.
pub const DOWNLOAD_GRACE: Duration = Duration::from_secs(5);

/// What a live run profiles.
pub enum Subject {
    Launch(Box<Command>),
    Attach(Target),
}

impl Subject {
    /// The command in `words`, to run as `user`, or `attached` if there are no words. It also raises this
    /// process's limit on open files, since a live source holds every mapped binary open.
    pub fn new(words: &[OsString], user: Option<&str>, attached: Target) -> Result<Self> {
        let file_limit = child::raise_file_limit();
        Ok(match words {
            [] => Self::Attach(attached),
            _ => Self::Launch(child::command(words, user, file_limit)?.into()),
        })
    }

    pub fn start(self, live: &Live) -> Result<(LiveSource, Supervisor)> {
        let (source, child) = match self {
            Self::Attach(target) => (live.attach(target)?, None),
            Self::Launch(command) => live.launch(*command).map(|(source, child)| (source, Some(child)))?,
        };
        Ok((source, Supervisor::live(child)?))
    }
}

/// What the signals so far ask of a run.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Running,
    Stopping,
    /// The user pressed Ctrl-C again while the run was stopping.
    InterruptedAgain,
}

/// What a subcommand asks of the loop.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Continue,
    /// End the run with complete outputs. A launched command goes on.
    Stop,
    /// End the run, and then the launched command, as SIGTERM would.
    Terminate,
}

/// Sees a run, and the command that was launched for it, to their ends.
pub struct Supervisor {
    signals: Option<Signals>,
    child: Option<Child>,
    /// The first signal, which is passed on to the command once the outputs are written.
    stopped_by: Option<(Signal, Instant)>,
}

impl Supervisor {
    /// For a live run, which a signal ends early with complete outputs.
    pub fn live(child: Option<Child>) -> io::Result<Self> {
        Ok(Self { signals: Some(Signals::catch()?), child, stopped_by: None })
    }

    /// For a recording. A signal kills this process as usual, since the profile of half a file is no result.
    pub fn replay() -> io::Result<Self> {
        signals::survive_file_size_limit()?;
        Ok(Self { signals: None, child: None, stopped_by: None })
    }

    pub fn is_live(&self) -> bool {
        self.signals.is_some()
    }

    /// Calls `tick` once each `period` until the run is over, and stops the run on a signal or when `tick`
    /// asks. If `tick` fails, this returns at once and the run goes on.
    pub fn run(
        &mut self,
        handle: &Handle,
        period: Duration,
        mut tick: impl FnMut(Phase) -> Result<Action>,
    ) -> Result<()> {
        while !handle.wait_timeout(period) {
            let phase = self.take_signals();
            let action = tick(phase)?;
            if action == Action::Terminate {
                let signal = Signal { number: libc::SIGTERM, is_from_terminal: false };
                self.stopped_by.get_or_insert((signal, Instant::now()));
            }
            if phase != Phase::Running || action != Action::Continue {
                handle.stop();
            }
        }
        Ok(())
    }

    fn take_signals(&mut self) -> Phase {
        for signal in self.signals.iter_mut().flat_map(Signals::arrived) {
            let (_, first_time) = self.stopped_by.get_or_insert((signal, Instant::now()));
            if signal.is_from_terminal && first_time.elapsed() > REPEAT_DELAY {
                return Phase::InterruptedAgain;
            }
        }
        if self.stopped_by.is_some() { Phase::Stopping } else { Phase::Running }
    }

    /// Waits for the launched command, if any. The exit status is the command's, unless the run failed.
    pub fn finish(self, succeeded: bool) -> Result<ExitCode> {
        let status = match (self.child, self.signals) {
            (Some(child), Some(mut signals)) => {
                child::wait(child, &mut signals, self.stopped_by.map(|it| it.0))?
            }
            _ => ExitCode::SUCCESS,
        };
        Ok(if succeeded { status } else { ExitCode::FAILURE })
    }
}
