//! The run loop, which every subcommand that waits for a profiler shares.

use std::ffi::OsString;
use std::io;
use std::process::{Child, Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use stackreel::Handle;
use stackreel::sources::{Live, LiveSource, Target};

use super::child;
use super::signals::{self, Signal, Signals};
use crate::allocator::release_free_memory;

/// A Ctrl-C this soon after the first signal is taken for the same request.
const REPEAT_DELAY: Duration = Duration::from_secs(1);

/// How soon the end of a command that sets the length of the run is noticed.
const CHILD_PERIOD: Duration = Duration::from_millis(20);

/// How long downloads of debug files may go on once `agent` or `top` is told to stop.
pub const DOWNLOAD_GRACE: Duration = Duration::from_secs(5);

/// What a live run profiles.
pub enum Subject {
    Launch(Box<Command>),
    Attach(Target),
    /// A running target, for as long as a command runs.
    AttachDuring(Target, Box<Command>),
}

impl Subject {
    /// The command in `words`, to run as `user`, or `attached` if there is that. It also raises this
    /// process's limit on open files, since a live source holds every mapped binary open.
    pub fn new(words: &[OsString], user: Option<&str>, attached: Option<Target>) -> Result<Self> {
        let file_limit = child::raise_file_limit();
        let command = || child::command(words, user, file_limit).map(Box::new);
        Ok(match attached {
            Some(target) if words.is_empty() => Self::Attach(target),
            Some(target) => Self::AttachDuring(target, command()?),
            None => Self::Launch(command()?),
        })
    }

    /// Sends what the command prints to standard error, as perf does.
    pub fn divert_standard_output(&mut self) {
        if let Self::Launch(command) | Self::AttachDuring(_, command) = self {
            command.stdout(io::stderr());
        }
    }

    pub fn start(self, live: &Live) -> Result<(LiveSource, Supervisor)> {
        let (source, child) = match self {
            Self::Attach(target) => (live.attach(target)?, None),
            Self::AttachDuring(target, mut command) => {
                let source = live.attach(target)?;
                let child = command
                    .spawn()
                    .with_context(|| format!("cannot run {}", command.get_program().display()))?;
                return Ok((source, Supervisor { ends_with_child: true, ..Supervisor::live(Some(child))? }));
            }
            Self::Launch(command) => live.launch(*command).map(|(source, child)| (source, Some(child)))?,
        };
        Ok((source, Supervisor::live(child)?))
    }
}

/// What the signals so far ask of a run.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Running,
    /// As `Running`, and SIGUSR1 has asked for the outputs as they stand.
    AskedToWrite,
    Stopping,
    /// The user pressed Ctrl-C again while the run was stopping.
    InterruptedAgain,
}

impl Phase {
    pub fn is_ending(self) -> bool {
        matches!(self, Self::Stopping | Self::InterruptedAgain)
    }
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
    /// Whether the command's end stops the run. A source does that by itself for a command that it launched.
    ends_with_child: bool,
    /// The first signal, which is passed on to the command once the outputs are written.
    stopped_by: Option<(Signal, Instant)>,
}

impl Supervisor {
    /// For a live run, which a signal ends early with complete outputs.
    pub fn live(child: Option<Child>) -> io::Result<Self> {
        // Loading BPF programs has parsed all of the kernel's types.
        release_free_memory();
        Ok(Self { signals: Some(Signals::catch()?), child, ends_with_child: false, stopped_by: None })
    }

    /// For a recording. A signal kills this process as usual, since the profile of half a file is no result.
    pub fn replay() -> io::Result<Self> {
        signals::survive_file_size_limit()?;
        Ok(Self { signals: None, child: None, ends_with_child: false, stopped_by: None })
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
        let period = if self.ends_with_child { period.min(CHILD_PERIOD) } else { period };
        while !handle.wait_timeout(period) {
            if self.is_live() {
                release_free_memory();
            }
            let phase = self.take_signals();
            let action = tick(phase)?;
            if action == Action::Terminate {
                let signal = Signal { number: libc::SIGTERM, is_from_terminal: false };
                self.stopped_by.get_or_insert((signal, Instant::now()));
            }
            let timer = self.child.as_mut().filter(|_| self.ends_with_child);
            let is_over = timer.is_some_and(|child| !matches!(child.try_wait(), Ok(None)));
            if is_over || phase.is_ending() || action != Action::Continue {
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
        match self.stopped_by {
            Some(_) => Phase::Stopping,
            None if self.signals.iter().any(Signals::take_write_request) => Phase::AskedToWrite,
            None => Phase::Running,
        }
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
