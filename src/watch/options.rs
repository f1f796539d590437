//! The settings of a watch, and its start.

use std::io;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use super::folder::Folder;
use super::gauges::LatestReadings;
use super::monitor::{Monitor, Settings};
use super::source::WatchSource;
use super::targets::TargetEvent;
use super::{Report, Watcher, sampler};
use crate::pipeline::View;
use crate::sources::live::sampling::Setup;
use crate::sources::{Live, LiveError, LiveSource, Mode, Target};
use crate::{Builder, Profiler, RunError};

type Channel = (Sender<TargetEvent>, Receiver<TargetEvent>);

/// Why a watch could not begin, or did not go wholly well.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WatchError {
    /// The folder cannot be made, or a report cannot be written in it.
    #[error("cannot write a report in {}: {}", .0.display(), .1)]
    Folder(PathBuf, io::Error),
    /// The threshold is no share of the limit.
    #[error("a threshold of {0} is not above 0 and at most 1")]
    Threshold(f64),
    /// The targets cannot be profiled.
    #[error(transparent)]
    Live(#[from] LiveError),
    /// Its threads cannot be started.
    #[error("cannot start the watch: {0}")]
    Start(io::Error),
    /// The profiler failed, and the watch ended with it.
    #[error(transparent)]
    Run(#[from] RunError),
    /// The watch belongs to the process that this one was forked from.
    #[error("the watch is not running in this process")]
    NotRunning,
}

/// Starts a [`Watcher`].
#[must_use]
pub struct Watch {
    settings: Settings,
    live: Live,
    profiler: Box<dyn FnOnce(Builder) -> Builder + Send>,
}

impl Watch {
    /// A watch that keeps its latest 10 reports in `folder`, and writes one at 90% of the limit: that of
    /// the targets' cgroup, or else what the machine has available.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let folder =
            Folder { path: folder.into(), keep: const { NonZeroUsize::new(10).unwrap() }, owner: None };
        let settings = Settings {
            folder,
            limit: None,
            threshold: 0.9,
            listener: Box::new(|_| {}),
            without_report: None,
        };
        Self { settings, live: Live::new(), profiler: Box::new(|builder| builder) }
    }

    /// Holds the targets' own use against this many bytes, whatever their cgroup allows.
    pub fn memory_limit(self, bytes: NonZeroU64) -> Self {
        Self { settings: Settings { limit: Some(bytes.get()), ..self.settings }, ..self }
    }

    /// Reports at this share of the limit, which is above 0 and at most 1.
    pub fn threshold(self, share: f64) -> Self {
        Self { settings: Settings { threshold: share, ..self.settings }, ..self }
    }

    /// Keeps this many reports in the folder, those of earlier watches included.
    pub fn keep(mut self, reports: NonZeroUsize) -> Self {
        self.settings.folder.keep = reports;
        self
    }

    /// Gives the reports to this user and group.
    pub fn owner(mut self, user: u32, group: u32) -> Self {
        self.settings.folder.owner = Some((user, group));
        self
    }

    /// Samples with these settings, such as the heap's interval and a duration. Their modes and their
    /// delay are left out.
    pub fn live(self, live: Live) -> Self {
        Self { live, ..self }
    }

    /// Lets `configure` give the profiler a resolver, tags, labels or sinks.
    pub fn profiler(self, configure: impl FnOnce(Builder) -> Builder + Send + 'static) -> Self {
        Self { profiler: Box::new(configure), ..self }
    }

    /// Tells `listener` of each report, or why it could not be written; the watch goes on after that.
    /// Memory is not looked at until it returns.
    pub fn on_report(self, listener: impl FnMut(Result<Report, WatchError>) + Send + 'static) -> Self {
        Self { settings: Settings { listener: Box::new(listener), ..self.settings }, ..self }
    }

    /// If the watch ends without any report, gives `listener` a line that has the highest use.
    pub fn on_end_without_report(mut self, listener: impl FnOnce(String) + Send + 'static) -> Self {
        self.settings.without_report = Some(Box::new(listener));
        self
    }

    /// Watches what is already running. A native program's heap has what it allocates from now on.
    pub fn attach(mut self, target: Target) -> Result<Watcher, WatchError> {
        let (live, channel) = self.prepare()?;
        let cgroup = if let Target::Cgroup(path) = &target { std::path::absolute(path).ok() } else { None };
        self.start(live.attach(target)?, channel, cgroup, None)
    }

    /// Starts `command`, and watches it with all its descendants. Without eBPF, the signal that kills
    /// it is known only if the child is not waited for before the watcher is.
    pub fn launch(mut self, command: Command) -> Result<(Watcher, Child), WatchError> {
        let (live, channel) = self.prepare()?;
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let words: Vec<String> = words.map(|word| word.to_string_lossy().into_owned()).collect();
        let (source, child) = live.launch(command)?;
        Ok((self.start(source, channel, None, Some((child.id(), words)))?, child))
    }

    /// Watches this process, whose global allocator must be a [`SamplingAllocator`](crate::SamplingAllocator).
    /// The heap has what is allocated from now on.
    ///
    /// A forked child has no threads but one, and so no watch: it calls this again to have its own.
    pub fn this_process(mut self) -> Result<Watcher, WatchError> {
        let (live, channel) = self.prepare()?;
        self.start(live.own_heap()?, channel, None, None)
    }

    fn prepare(&mut self) -> Result<(Live, Channel), WatchError> {
        let Settings { folder, threshold, .. } = &mut self.settings;
        if !(*threshold > 0.0 && *threshold <= 1.0) {
            return Err(WatchError::Threshold(*threshold));
        }
        folder.prepare().map_err(|error| WatchError::Folder(folder.path.clone(), error))?;
        self.live.heap.uprobe_overhead.get_or_insert(Live::UNATTENDED_UPROBE_OVERHEAD);
        let (sender, events) = mpsc::channel();
        let monitor = sender.clone();
        let open =
            Arc::new(move |live: &_, setup: &mut Setup<'_>| sampler::open(live, setup, monitor.clone()));
        Ok((
            self.live.with_custom_open(&[Mode::OffCpu, Mode::Locks, Mode::Heap, Mode::Resident], open),
            (sender, events),
        ))
    }

    fn start(
        self,
        source: LiveSource,
        (sender, events): Channel,
        cgroup: Option<PathBuf>,
        launched: Option<(u32, Vec<String>)>,
    ) -> Result<Watcher, WatchError> {
        let (handled, for_source) = mpsc::channel();
        let mut monitor =
            Monitor::new(self.settings, cgroup, self.live.chosen_command_lines(), (handled, events));
        if let Some((pid, words)) = launched {
            monitor.expect(pid, &words);
        }
        let source = WatchSource::new(source, sender, for_source);
        let gauges = LatestReadings::of([View::THREADS, View::GOROUTINE].map(|name| source.view(name)));
        let builder = (self.profiler)(Profiler::builder(source)).aggregator(gauges);
        Watcher::start(builder, monitor).map_err(WatchError::Start)
    }
}
