//! The controls of a running profiler.

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::queue::{Input, InputQueue};
use super::source_thread::Request;
use crate::pipeline::{BoxError, Control};

/// How long a source has to answer.
const TIMEOUT: Duration = Duration::from_secs(3);

/// The answer to [`Handle::pause`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pause {
    /// No sample is taken from now on.
    Paused,
    /// The run is over, or this is a forked child.
    NotRunning,
    /// The source did not pause within three seconds. It may still do so.
    Timeout,
}

/// Why a request to a profiler was not met.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// The run is over, or this is a forked child.
    #[error("the profiler is not running in this process")]
    NotRunning,
    /// The source did not answer within three seconds. It may still obey.
    #[error("the source did not answer in time")]
    Timeout,
    /// The source cannot do it.
    #[error("the source refused: {0}")]
    Refused(BoxError),
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Samples that have been unwound.
    pub samples: u64,
    /// Samples that were lost.
    pub lost: u64,
    /// Sinks that have failed.
    pub failed_sinks: usize,
    /// The time from the recording's start to its latest [tick](crate::pipeline::Event::Tick).
    pub recorded: Duration,
    /// The sum of the view `on-cpu`.
    pub cpu_time: Duration,
}

/// What a run's threads and its handles all see.
pub(super) struct Shared {
    pub inputs: InputQueue,
    pub samples: AtomicU64,
    pub lost: AtomicU64,
    pub failed_sinks: AtomicUsize,
    /// Both in nanoseconds.
    pub recorded: AtomicU64,
    pub cpu_time: AtomicU64,
    pub requests: Sender<Request>,
    pid: u32,
    is_over: Mutex<bool>,
    ended: Condvar,
}

impl Shared {
    pub(super) fn new(requests: Sender<Request>, inputs: InputQueue) -> Self {
        Self {
            inputs,
            samples: AtomicU64::new(0),
            lost: AtomicU64::new(0),
            failed_sinks: AtomicUsize::new(0),
            recorded: AtomicU64::new(0),
            cpu_time: AtomicU64::new(0),
            requests,
            pid: std::process::id(),
            is_over: Mutex::new(false),
            ended: Condvar::new(),
        }
    }

    pub(super) fn end(&self) {
        self.inputs.close();
        *self.is_over.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.ended.notify_all();
    }
}

/// Controls a run from any thread. In a forked child, every call finds the run not running.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>);

impl Handle {
    /// After a fork, the run's threads are gone, and any of its locks may be held for ever.
    pub(super) fn is_in_its_process(&self) -> bool {
        self.0.pid == std::process::id()
    }

    /// Whether the run is not over yet. A paused run is running.
    pub fn is_running(&self) -> bool {
        self.is_in_its_process() && self.0.is_over.lock().is_ok_and(|is_over| !*is_over)
    }

    /// Waits at most `timeout` for the run to be over, and says whether it is.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        if self.is_in_its_process()
            && let Ok(is_over) = self.0.is_over.lock()
        {
            drop(self.0.ended.wait_timeout_while(is_over, timeout, |is_over| !*is_over));
        }
        !self.is_running()
    }

    /// The counts so far.
    pub fn progress(&self) -> Progress {
        let Shared { samples, lost, failed_sinks, recorded, cpu_time, .. } = &*self.0;
        Progress {
            samples: samples.load(Relaxed),
            lost: lost.load(Relaxed),
            failed_sinks: failed_sinks.load(Relaxed),
            recorded: Duration::from_nanos(recorded.load(Relaxed)),
            cpu_time: Duration::from_nanos(cpu_time.load(Relaxed)),
        }
    }

    /// Takes no samples until [`resume`](Self::resume). The time between is charged to no sample.
    pub fn pause(&self) -> Pause {
        match self.control(Control::Pause) {
            Ok(()) => Pause::Paused,
            Err(ControlError::NotRunning) => Pause::NotRunning,
            Err(ControlError::Timeout | ControlError::Refused(_)) => Pause::Timeout,
        }
    }

    /// Takes samples again.
    pub fn resume(&self) -> Result<(), ControlError> {
        self.control(Control::Resume)
    }

    /// Takes this many samples a second from now on. Each sample keeps the weight of its own rate.
    pub fn set_sample_rate(&self, rate: NonZeroU32) -> Result<(), ControlError> {
        self.control(Control::SampleRate(rate))
    }

    /// Has the rate move to keep to its [budget](crate::sources::Pacing), or holds it where it is.
    pub fn set_adaptive(&self, is_on: bool) -> Result<(), ControlError> {
        self.control(Control::Adapt(is_on))
    }

    /// Has the run end with complete outputs, and returns without waiting for them.
    pub fn stop(&self) {
        let Ok(reply) = self.request(|reply| Request::Control(Control::Stop, reply)) else { return };
        while let Err(RecvTimeoutError::Timeout) = reply.recv_timeout(TIMEOUT) {
            // A source that hangs in a read, as on a silent pipe, is left behind.
            if !self.0.inputs.has_messages() {
                self.0.inputs.send(Input::Done(Ok(())));
                return;
            }
        }
    }

    fn control(&self, control: Control) -> Result<(), ControlError> {
        match self.request(|reply| Request::Control(control, reply))?.recv_timeout(TIMEOUT) {
            Ok(result) => result,
            Err(RecvTimeoutError::Timeout) => Err(ControlError::Timeout),
            Err(RecvTimeoutError::Disconnected) => Err(ControlError::NotRunning),
        }
    }

    pub(super) fn request<T>(
        &self,
        request: impl FnOnce(Sender<T>) -> Request,
    ) -> Result<Receiver<T>, ControlError> {
        if !self.is_running() {
            return Err(ControlError::NotRunning);
        }
        let (sender, reply) = mpsc::channel();
        self.0.requests.send(request(sender)).map_err(|_| ControlError::NotRunning)?;
        Ok(reply)
    }
}
