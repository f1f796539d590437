//! The edge at which a watch looks at memory, and gathers what a report says of that.
#![expect(clippy::disallowed_methods, reason = "the edge at which clocks, /proc and cgroups are read")]

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::deaths::Inquest;
use super::folder::Folder;
use super::history::History;
use super::meter::{Meter, Process, Reading};
use super::summary::Summary;
use super::{Cause, Kill, Report, Trigger, WatchError, report};
use crate::Profile;
use crate::sources::CommandLines;
use crate::sources::live::Bulletin;

/// Looking at many processes takes a while, and is to leave this thread mostly idle.
const WAIT_FOR_EACH_PROCESS: Duration = Duration::from_micros(200);

pub(super) type Listener = Box<dyn FnMut(Result<Report, WatchError>) + Send>;

pub(super) struct Vigil {
    folder: Folder,
    bulletin: Bulletin,
    listener: Listener,
    threshold: f64,
    command_lines: CommandLines,
    meter: Meter,
    trigger: Trigger,
    inquest: Inquest,
    history: History,
    began: Instant,
    /// When it last looked, and how many processes it found.
    looked: (Duration, usize),
    /// If not, the run is about to end.
    pub has_targets: bool,
    reading: Option<Reading>,
    /// Those that are still to be reported, and the latest that the kernel told of.
    kills: Vec<Kill>,
    latest_death: Option<u32>,
    /// When the threads were last counted.
    counted: Option<Duration>,
}

/// Names from a target need not be UTF-8.
fn files(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

fn is_one_memory(parent: u32, child: u32) -> bool {
    const KCMP_VM: libc::c_long = 1;
    let [parent, child] = [parent, child].map(libc::c_long::from);
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, parent, child, KCMP_VM, 0, 0) == 0 }
}

impl Vigil {
    pub(super) fn new(
        folder: Folder,
        (limit, cgroup): (Option<u64>, Option<PathBuf>),
        threshold: f64,
        command_lines: CommandLines,
        bulletin: Bulletin,
        listener: Listener,
    ) -> Self {
        Self {
            folder,
            bulletin,
            listener,
            threshold,
            command_lines,
            meter: Meter::new(limit, cgroup, &files),
            trigger: Trigger::new(threshold),
            inquest: Inquest::default(),
            history: History::default(),
            began: Instant::now(),
            looked: Default::default(),
            has_targets: true,
            reading: None,
            kills: Vec::new(),
            latest_death: None,
            counted: None,
        }
    }

    /// Learns of a launched command, which may be killed before the first look.
    pub(super) fn expect(&mut self, pid: u32, words: &[String]) {
        let command_line =
            self.command_lines.show(pid, &words.iter().map(String::as_str).collect::<Vec<_>>());
        self.meter.processes.insert(pid, Process { command_line, ..Process::default() });
        self.inquest.expect(pid);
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
        let (tasks, named, deaths) = {
            let mut news = self.bulletin.read();
            news.note_look();
            (news.tasks.clone(), news.named.clone(), news.deaths.as_mut().map(std::mem::take))
        };
        let now = self.began.elapsed();
        let reading = self.meter.read(now, &tasks, &files, &is_one_memory);
        self.show_commands();
        self.looked = (now, self.meter.processes.values().filter(|it| it.seen == now).count());

        let kills = match deaths {
            Some(deaths) => {
                let new = deaths.into_iter().filter(|it| self.latest_death.replace(it.pid) != Some(it.pid));
                new.map(Kill::seen).collect()
            }
            None => self.inquest.look(now, &self.meter.processes, &files),
        };
        self.kills.extend(kills.into_iter().filter(|kill| kill.matters(&named)));

        let mut cause = None;
        self.has_targets = self.looked.1 > 0 || named.is_empty();
        if let Some(reading) = reading.filter(|_| self.has_targets) {
            self.history.add(now, reading.usage);
            cause = self.trigger.handle(now, reading.usage);
            self.reading = Some(reading);
        }
        if self.kills.is_empty() { cause } else { Some(Cause::Killed) }
    }

    /// How long from now the next look is due.
    pub(super) fn wait(&self) -> Duration {
        let (then, processes) = self.looked;
        let wait = self.trigger.wait().max(WAIT_FOR_EACH_PROCESS.saturating_mul(processes as u32));
        (then + wait).saturating_sub(self.began.elapsed())
    }

    /// Reports on the latest look. `profile` has a count of the threads that was made for it if `is_counted`.
    pub(super) fn report(&mut self, cause: Cause, profile: Profile, is_counted: bool) {
        let (now, kills) = (self.looked.0, std::mem::take(&mut self.kills));
        self.counted = is_counted.then_some(now).or(self.counted);
        let is_victim = |pid: u32| kills.iter().any(|kill| kill.pid == pid);
        let of_victims = kills.iter().filter_map(|kill| self.meter.processes.get(&kill.pid));
        let reading = of_victims.filter_map(|it| it.reading.as_ref()).next().or(self.reading.as_ref());
        let processes = self.meter.processes.iter().filter(|(pid, it)| it.seen == now || is_victim(**pid));
        let summary = Summary {
            cause,
            time: SystemTime::now() - self.began.elapsed().saturating_sub(now),
            watched: now,
            threshold: self.threshold,
            reading,
            kills: &kills,
            processes: processes.map(|(pid, process)| (*pid, process)).collect(),
            history: &self.history,
            files: &files,
        };
        let news = self.bulletin.read().clone();
        let written =
            report::write(&self.folder, &summary, profile, &news, self.counted.map(|then| now - then));
        (self.listener)(written.map_err(|error| WatchError::Folder(self.folder.path.clone(), error)));
    }
}
