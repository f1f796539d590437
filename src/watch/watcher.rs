//! A watch in progress: a thread that looks and reports, beside those of a profiler.
#![expect(clippy::disallowed_methods, reason = "the edge at which the watch's thread is started")]

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};

use super::monitor::Monitor;
use super::{Cause, WatchError};
use crate::pipeline::Sink;
use crate::{Builder, Handle, Profiler};

type Thread = JoinHandle<Result<(), WatchError>>;

enum Message {
    Report,
    Ended,
}

/// A sink that is only there to be dropped with its run.
struct EndOfRun(Sender<Message>);

impl Sink for EndOfRun {}

impl Drop for EndOfRun {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Ended);
    }
}

/// A watch in progress; see [`Watch`](super::Watch). Dropping it stops the watch.
///
/// In a forked child it is inert: nothing that is done to it there reaches the parent's watch.
#[must_use = "dropping a watcher stops it"]
pub struct Watcher {
    profiler: Handle,
    pid: u32,
    running: Option<(Sender<Message>, Thread)>,
}

impl Watcher {
    pub(super) fn start(builder: Builder, monitor: Monitor) -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let profiler = builder.sink(EndOfRun(sender.clone())).start()?;
        let (handle, thread) =
            (profiler.handle().clone(), thread::Builder::new().name("stackreel-watch".into()));
        let thread = thread.spawn(move || run(monitor, profiler, &messages))?;
        Ok(Self { profiler: handle, pid: std::process::id(), running: Some((sender, thread)) })
    }

    fn is_in_its_process(&self) -> bool {
        self.pid == std::process::id()
    }

    /// Asks for a report now, whatever the use, and returns without waiting for it.
    pub fn report(&self) {
        if let Some((sender, _)) = self.running.as_ref().filter(|_| self.is_in_its_process()) {
            let _ = sender.send(Message::Report);
        }
    }

    /// The controls of the watch's profiler, whose run ends with the targets or the duration.
    pub fn handle(&self) -> &Handle {
        &self.profiler
    }

    /// Waits until the targets or the duration have ended, and the last report is written.
    pub fn wait(mut self) -> Result<(), WatchError> {
        let is_running = self.is_in_its_process();
        let (_, thread) = self.running.take_if(|_| is_running).ok_or(WatchError::NotRunning)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Ends the watch now. A report that is due is still written.
    pub fn stop(self) -> Result<(), WatchError> {
        self.profiler.stop();
        self.wait()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        match self.running.take() {
            Some((_, thread)) if self.is_in_its_process() => {
                self.profiler.stop();
                drop(thread.join());
            }
            // In a forked child the thread does not exist, and may have held the channel's lock.
            running => std::mem::forget(running),
        }
    }
}

fn run(mut monitor: Monitor, profiler: Profiler, messages: &Receiver<Message>) -> Result<(), WatchError> {
    let (mut is_asked, mut is_over) = (false, false);
    let due = loop {
        let due = monitor.look().or(is_asked.then_some(Cause::Request));
        if let Some(cause) = due.filter(|cause| monitor.has_targets || *cause != Cause::Killed) {
            // The run ends with its targets, which is no reason to go without the report.
            let Ok(profile) = profiler.handle().snapshot() else { break due };
            monitor.report(cause, profile, true);
        }
        if is_over {
            break None;
        }
        let first = messages.recv_timeout(monitor.wait());
        (is_asked, is_over) = (false, matches!(first, Err(RecvTimeoutError::Disconnected)));
        for message in first.into_iter().chain(messages.try_iter()) {
            match message {
                Message::Report => is_asked = true,
                Message::Ended => is_over = true,
            }
        }
    };
    let (profile, result) = match profiler.wait() {
        Ok(profile) => (profile, Ok(())),
        Err(error) => ((*error.profile).clone(), Err(error.into())),
    };
    if let Some(cause) = monitor.look().filter(|cause| *cause == Cause::Killed).or(due) {
        monitor.report(cause, profile, false);
    }
    monitor.end();
    result
}
