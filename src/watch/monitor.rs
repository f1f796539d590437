//! Reads the targets' memory use, decides when a report is due, and has it written.
#![expect(clippy::disallowed_methods, reason = "the edge at which clocks, /proc and cgroups are read")]

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use super::deaths::KillDetector;
use super::folder::Folder;
use super::history::History;
use super::meter::{Meter, Process, Reading};
use super::summary::{self, Summary};
use super::targets::{TargetEvent, TargetState};
use super::{Cause, Kill, Report, Trigger, WatchError, report};
use crate::linux::clock;
use crate::pipeline::{Profile, Time};
use crate::sources::CommandLines;

/// Looking at many processes takes a while, and is to leave this thread mostly idle.
const WAIT_FOR_EACH_PROCESS: Duration = Duration::from_micros(200);

type Listener = Box<dyn FnMut(Result<Report, WatchError>) + Send>;

pub(super) struct Settings {
    pub folder: Folder,
    pub limit: Option<u64>,
    pub threshold: f64,
    pub listener: Listener,
    /// It is dropped at the first report.
    pub without_report: Option<Box<dyn FnOnce(String) + Send>>,
}

pub(super) struct Monitor {
    settings: Settings,
    events: Receiver<TargetEvent>,
    targets: TargetState,
    /// Tells the source up to when everything has been reported, which is `previous_look`.
    handled: Sender<Time>,
    previous_look: Time,
    command_lines: CommandLines,
    meter: Meter,
    trigger: Trigger,
    kill_detector: KillDetector,
    history: History,
    began: Instant,
    /// When it last looked, and how many processes it found then.
    looked: Duration,
    living: usize,
    /// Whether any target is alive. If not, the run is about to end.
    pub has_targets: bool,
    reading: Option<Reading>,
    /// Kills that are still to be reported, and the latest death, which the kernel may report again.
    kills: Vec<Kill>,
    latest_death: Option<u32>,
    /// When the threads were last dumped.
    dumped: Option<Duration>,
}

/// Names from a target need not be UTF-8.
fn read_text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

fn shares_address_space(parent: u32, child: u32) -> bool {
    const KCMP_VM: libc::c_long = 1;
    let [parent, child] = [parent, child].map(libc::c_long::from);
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, parent, child, KCMP_VM, 0, 0) == 0 }
}

impl Monitor {
    pub(super) fn new(
        settings: Settings,
        cgroup: Option<PathBuf>,
        command_lines: CommandLines,
        (handled, events): (Sender<Time>, Receiver<TargetEvent>),
    ) -> Self {
        Self {
            events,
            targets: TargetState::default(),
            handled,
            previous_look: Time(0),
            command_lines,
            meter: Meter::new(settings.limit, cgroup, &read_text),
            trigger: Trigger::new(settings.threshold),
            settings,
            kill_detector: KillDetector::default(),
            history: History::default(),
            began: Instant::now(),
            looked: Duration::ZERO,
            living: 0,
            has_targets: true,
            reading: None,
            kills: Vec::new(),
            latest_death: None,
            dumped: None,
        }
    }

    /// Learns of a launched command, which may be killed before the first look.
    pub(super) fn expect(&mut self, pid: u32, words: &[String]) {
        let command_line =
            self.command_lines.show(pid, &words.iter().map(String::as_str).collect::<Vec<_>>());
        self.meter.processes.insert(pid, Process { command_line, ..Process::default() });
        self.kill_detector.expect(pid);
    }

    /// Which arguments name files can be found out only while their process lives.
    fn show_commands(&mut self) {
        for process in self.meter.processes.values_mut() {
            let Some(tid) = process.changed_in.take() else { continue };
            let words: Vec<_> = process.arguments.split_terminator('\0').collect();
            process.command_line = self.command_lines.show(tid, &words);
        }
    }

    /// Takes a reading, and says whether a report is due.
    pub(super) fn look(&mut self) -> Option<Cause> {
        let _ = self.handled.send(std::mem::replace(&mut self.previous_look, clock::now()));
        self.events.try_iter().for_each(|event| self.targets.apply(event));
        let now = self.began.elapsed();
        let reading = self.meter.read(now, &self.targets.tasks, &read_text, &shares_address_space);
        self.show_commands();
        self.looked = now;
        self.living = self.meter.processes.values().filter(|it| it.seen == now).count();

        let kills = match &mut self.targets.deaths {
            Some(deaths) => {
                let new = deaths.drain(..).filter(|it| self.latest_death.replace(it.pid) != Some(it.pid));
                new.map(Kill::seen).collect()
            }
            None => self.kill_detector.look(now, &self.meter.processes, &read_text),
        };
        self.kills.extend(kills.into_iter().filter(|kill| kill.matters(&self.targets.named)));

        let mut cause = None;
        self.has_targets = self.living > 0 || self.targets.named.is_empty();
        if let Some(reading) = reading.filter(|_| self.has_targets) {
            self.history.add(now, reading.usage);
            cause = self.trigger.handle(now, reading.usage);
            self.reading = Some(reading);
        }
        if self.kills.is_empty() { cause } else { Some(Cause::Killed) }
    }

    /// How long from now the next look is due.
    pub(super) fn wait(&self) -> Duration {
        let wait = self.trigger.wait().max(WAIT_FOR_EACH_PROCESS.saturating_mul(self.living as u32));
        (self.looked + wait).saturating_sub(self.began.elapsed())
    }

    /// Ends the watch.
    pub(super) fn end(self) {
        if let Some(listener) = self.settings.without_report {
            listener(summary::without_report(&self.history));
        }
    }

    /// Reports on the latest look. With `is_dumped`, the threads in `profile` were dumped for this report.
    pub(super) fn report(&mut self, cause: Cause, profile: Profile, is_dumped: bool) {
        let (now, kills) = (self.looked, std::mem::take(&mut self.kills));
        self.settings.without_report = None;
        self.dumped = is_dumped.then_some(now).or(self.dumped);
        let is_victim = |pid: u32| kills.iter().any(|kill| kill.pid == pid);
        let of_victims = kills.iter().filter_map(|kill| self.meter.processes.get(&kill.pid));
        let reading = of_victims.filter_map(|it| it.reading.as_ref()).next().or(self.reading.as_ref());
        let processes = self.meter.processes.iter().filter(|(pid, it)| it.seen == now || is_victim(**pid));
        let summary = Summary {
            cause,
            time: SystemTime::now() - self.began.elapsed().saturating_sub(now),
            watched: now,
            threshold: self.settings.threshold,
            reading,
            kills: &kills,
            processes: processes.map(|(pid, process)| (*pid, process)).collect(),
            history: &self.history,
            files: &read_text,
        };
        self.events.try_iter().for_each(|event| self.targets.apply(event));
        let Settings { folder, listener, .. } = &mut self.settings;
        let written =
            report::write(folder, &summary, profile, &self.targets, self.dumped.map(|then| now - then));
        listener(written.map_err(|error| WatchError::Folder(folder.path.clone(), error)));
    }
}
