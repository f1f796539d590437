//! Feeds the ledger with what a tracer sees and with what `/proc` says.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::change::{MemoryChange, PageChooser, Touch, Traced, Tracer};
use super::heaps::RuntimeHeaps;
use super::ledger::Ledger;
use crate::linux::clock;
use crate::linux::procfs::{self, MemoryCounts, PageMap, PageState};
use crate::pipeline::{Change, Event, Processes, Stack, Task, TaskEvent, Time, View, ViewId};
use crate::sources::live::sampling::{PeriodicTask, Plan, Report, Reports, Sampler, Scope, Start};

/// How often `/proc` is read if the tracer sees calls, and so only what the kernel does by itself is missed.
const RELAXED_INTERVAL: Duration = Duration::from_millis(500);
/// How often otherwise. The source is woken for that only while faults have come lately.
const EAGER_INTERVAL: Duration = Duration::from_millis(5);
const EAGER_FOR: Duration = Duration::from_secs(1);
/// A program that has forked mostly does so again, and a child copies pages from its first moment.
const COPIES_AFTER_SHARING: Duration = Duration::from_secs(10);
/// A function may touch its stack this far below the stack pointer, as HotSpot's do to find overflows early.
const STACK_PROBE_BYTES: u64 = 96 << 10;
/// A process that exits with less than this is not worth a warning.
const NOTABLE_BYTES: u64 = 4 << 20;

const UNSEEN_END: &str = "without eBPF, what a process gives back in its last milliseconds is not seen, so the \
                          memory of those that have exited may be too high";

pub(super) struct ResidentSampler {
    /// `None` without perf events, when there are only the kernel's counts.
    tracer: Option<Box<dyn Tracer>>,
    ledger: Ledger,
    heaps: RuntimeHeaps,
    scope: Scope,
    /// Reading the kernel's counts is cheap. Looking pages up is not, so it has a pace of its own, and a second one
    /// that lets it follow a large release at once.
    counting: PeriodicTask,
    checking: PeriodicTask,
    checking_releases: PeriodicTask,
    chooser: PageChooser,
    /// When it read what the processes held, for the rows `[before the run]`.
    began: Option<Time>,
    /// Those readings, until the run starts and the processes' runtimes are known.
    found: Vec<Found>,
    /// When the run started. What was traced between `began` and then is moved to that time.
    started: Option<Time>,
    traced: Vec<Traced>,
    latest_traced: Time,
    copies_until: Time,
    drained: Time,
    ready: Reports,
    is_poll_urgent: bool,
}

/// A thread that shows the process's memory, with the counts. A first thread that has exited shows none.
fn counts_of(pid: u32) -> Option<(Task, MemoryCounts)> {
    let of = |task| Some((task, MemoryCounts::of(task)?));
    of(Task::leader(pid)).or_else(|| procfs::threads(pid).filter(|it| it.tid != pid).find_map(of))
}

/// A process whose beginning was not seen.
struct Found {
    task: Task,
    counts: MemoryCounts,
    /// The share of other processes in the pages that it has in common with them.
    elsewhere: Option<MemoryCounts>,
}

impl Found {
    fn read(pid: u32, is_only_target: bool) -> Option<Self> {
        let (task, counts) = counts_of(pid)?;
        Some(Self {
            task,
            counts,
            elsewhere: (!is_only_target).then(|| counts.share_of_others(task)).flatten(),
        })
    }
}

impl ResidentSampler {
    pub(super) fn new(
        plan: &Plan,
        view: ViewId,
        chooser: PageChooser,
        tracer: Option<Box<dyn Tracer>>,
    ) -> Self {
        let sees_calls = tracer.as_ref().is_some_and(|it| it.sees_calls());
        Self {
            tracer,
            ledger: Ledger::new(view),
            heaps: RuntimeHeaps::new(plan.runtimes.clone()),
            scope: plan.scope.clone(),
            counting: PeriodicTask::every(if sees_calls { RELAXED_INTERVAL } else { EAGER_INTERVAL }),
            checking: PeriodicTask::default(),
            checking_releases: PeriodicTask::default(),
            chooser,
            began: None,
            found: Vec::new(),
            started: None,
            traced: Vec::new(),
            latest_traced: Time(0),
            copies_until: Time(0),
            drained: Time(0),
            ready: Reports::new(),
            is_poll_urgent: false,
        }
    }

    fn sees_calls(&self) -> bool {
        self.tracer.as_ref().is_some_and(|it| it.sees_calls())
    }

    /// Begins to trace, and reads what `pids` hold by now.
    pub(super) fn begin(&mut self, pids: &[u32], threads: &[Task]) -> io::Result<()> {
        self.found = pids.iter().filter_map(|pid| Found::read(*pid, pids.len() == 1)).collect();
        self.began = Some(clock::now());
        self.tracer.iter_mut().try_for_each(|it| it.start(threads))
    }

    fn adopt(&mut self, time: Time, Found { task, counts, elsewhere }: Found) {
        let mut heaps = BTreeMap::new();
        if self.heaps.has_runtime(task.pid) {
            for (start, bytes) in procfs::resident_by_mapping(task) {
                if let Some(name) = self.heaps.name(task, start) {
                    *heaps.entry(name).or_default() += bytes;
                }
            }
        }
        self.ledger.adopt((time, task.pid), (counts, elsewhere), heaps, &mut self.ready);
    }

    /// A sample of a huge page that stands for many faults would weigh far too much if the others were of small
    /// pages. So it takes only the huge pages beside its own that are resident and have no sample.
    fn add_neighbours(&self, touch: &mut Touch) {
        let (task, size) = (touch.sample.task.unwrap_or_default(), self.chooser.huge_page_bytes());
        let (own, most) = (touch.pages[0] - touch.pages[0] % size, touch.unsampled_huge_pages);
        let Some(map) = (most > 0).then(|| PageMap::open(task)).flatten() else { return };
        let is_resident = |start: &u64| {
            [*start, start + size - 1].map(|it| map.state(it)) == [Some(PageState::Anonymous); 2]
        };
        let below = (1..=most).map_while(|count| own.checked_sub(count * size)).take_while(is_resident);
        let above = (1..=most).map(|count| own + count * size).take_while(is_resident);
        let unsampled =
            below.chain(above).filter(|start| !self.ledger.has_page_in(task.pid, *start..start + size));
        touch.pages.extend(unsampled.take(most as usize).flat_map(|start| self.chooser.pages(start, true)));
    }

    fn name_area(&mut self, touch: &mut Touch) {
        let (task, address) = (touch.sample.task.unwrap_or_default(), touch.pages[0]);
        let sp = if let Stack::Raw(it) = &touch.sample.stack { it.registers().stack_pointer() } else { None };
        let is_stack =
            sp.is_some_and(|sp| (sp.saturating_sub(STACK_PROBE_BYTES)..touch.stack_end).contains(&address));
        touch.sample.leaf =
            self.heaps.name(task, address).or(is_stack.then_some(View::THREAD_STACK)).map(Arc::from);
    }

    fn apply(&mut self, mut traced: Traced) {
        self.latest_traced = traced.time;
        if let MemoryChange::Forked(_) = traced.change {
            self.copies_until = traced.time.after(COPIES_AFTER_SHARING);
        }
        let is_launched = matches!(self.scope, Scope::Launched(..));
        if !self.ledger.contains(traced.pid) && !is_launched && !matches!(traced.change, MemoryChange::Exec) {
            // It has joined the cgroup, or was born while sampling was starting.
            Found::read(traced.pid, false).into_iter().for_each(|it| self.adopt(traced.time, it));
        }
        if let MemoryChange::Touched(touch) = &mut traced.change {
            touch.sample.time = traced.time;
            self.name_area(touch);
            self.add_neighbours(touch);
        }
        self.ledger.apply(traced, &mut self.ready);
    }

    /// Reads each process's counts, and checks its pages if those have changed. No report is later than `until`.
    fn poll(&mut self, until: Time, targets: &Processes) {
        let (sees_calls, is_urgent) = (self.sees_calls(), std::mem::take(&mut self.is_poll_urgent));
        let (ledger, mut changed, mut ended) = (&mut self.ledger, Vec::new(), Vec::new());
        self.counting.run(is_urgent, || {
            for pid in ledger.pids() {
                let Some((task, counts)) = counts_of(pid) else {
                    // Its last records may have come after it was seen to end.
                    let is_over =
                        !targets.is_running(pid) && ledger.latest(pid).after(EAGER_FOR) < clock::now();
                    ended.extend(is_over.then_some(pid));
                    continue;
                };
                let time = clock::now().min(until);
                ledger.count((time, pid), counts);
                changed.extend(ledger.needs_check(pid).then_some((time, task)));
            }
        });
        if !changed.is_empty() {
            let has_released = changed.iter().any(|(_, task)| ledger.has_released_much(task.pid));
            let pace = if has_released { &mut self.checking_releases } else { &mut self.checking };
            pace.run(is_urgent, || {
                for (time, task) in changed {
                    if let Some(map) = PageMap::open(task) {
                        ledger.check(
                            (time, task.pid),
                            sees_calls,
                            |address| map.state(address),
                            &mut self.ready,
                        );
                    }
                }
            });
        }
        ended.into_iter().for_each(|pid| self.forget(clock::now().min(until), pid));
    }

    /// Drops a process that has ended.
    fn forget(&mut self, time: Time, pid: u32) {
        if !self.sees_calls() && self.ledger.bytes(pid) >= NOTABLE_BYTES {
            self.ready.push((time, Report::Warning(UNSEEN_END.into())));
        }
        self.ledger.forget(pid);
        self.heaps.forget(pid);
    }

    /// Without a tracer, the live source's poller is what notices forks and execs.
    fn follow(&mut self, &TaskEvent { time, task, ref change, .. }: &TaskEvent) {
        let (pid, change) = match change {
            Change::Exec(_) => (task.pid, MemoryChange::Exec),
            Change::BornOf(parent) if change.is_fork(task) => (parent.pid, MemoryChange::Forked(task.pid)),
            _ => return,
        };
        self.ledger.apply(Traced { time, pid, change, counts: None }, &mut self.ready);
    }
}

impl Sampler for ResidentSampler {
    fn start(&mut self, Start { threads, .. }: Start<'_>) -> io::Result<()> {
        if self.began.is_none() {
            self.begin(&threads.iter().map(|task| task.pid).sorted().dedup().collect_vec(), threads)?;
        } else if self.started.is_some() {
            self.tracer.iter_mut().try_for_each(|it| it.start(threads))?;
        }
        let started = *self.started.get_or_insert_with(clock::now);
        std::mem::take(&mut self.found).into_iter().for_each(|it| self.adopt(started, it));
        Ok(())
    }

    fn stop(&mut self) {
        self.tracer.iter_mut().for_each(|it| it.stop());
    }

    fn flush(&mut self) {
        self.is_poll_urgent = true;
    }

    fn is_per_cpu(&self) -> bool {
        true
    }

    fn observe(&mut self, events: &[Event], targets: &Processes) {
        for event in events {
            let Event::Task(event) = event else { continue };
            let pid = event.task.pid;
            if self.tracer.is_none() && self.began.is_some() {
                self.follow(event);
            }
            // A later change is of a new process with the same pid.
            if matches!(event.change, Change::Exited)
                && !targets.is_running(pid)
                && self.ledger.latest(pid) <= event.time
            {
                self.forget(event.time, pid);
            }
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.tracer.iter().flat_map(|it| it.descriptors()).collect()
    }

    fn deadline(&self) -> Option<Time> {
        let is_eager = !self.sees_calls() && self.drained < self.latest_traced.after(EAGER_FOR);
        is_eager.then(|| self.drained.after(EAGER_INTERVAL))
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        self.drained = now;
        let complete = self.tracer.as_mut().map_or(now, |it| it.drain(now, &mut self.traced, reports));
        // Until the run starts, the source drains only to learn of new threads.
        let Some(started) = self.started else {
            self.traced.retain(|it| self.began.is_some_and(|began| began <= it.time));
            return complete;
        };
        self.traced.sort_by_key(|it| it.time);
        for traced in std::mem::take(&mut self.traced) {
            if self.began.is_some_and(|began| began <= traced.time) {
                self.apply(Traced { time: traced.time.max(started), ..traced });
            }
        }
        if self.ledger.has_sharing() {
            self.copies_until = now.after(COPIES_AFTER_SHARING);
        }
        if let Some(Err(error)) = self.tracer.as_mut().map(|it| it.expect_copies(now < self.copies_until)) {
            reports.push((
                now,
                Report::Warning(format!("the pages that forked children copy are missing: {error}")),
            ));
        }
        // A process that ends between two polls is known only by what was traced.
        self.ledger.report_totals(&mut self.ready);
        self.poll(Time(u64::MAX), targets);
        self.ledger.report_totals(&mut self.ready);
        reports.append(&mut self.ready);
        complete
    }

    fn finish(&mut self, end: Time, targets: &Processes, reports: &mut Reports) {
        self.is_poll_urgent = true;
        self.poll(end, targets);
        self.ledger.report_final_totals(end, &mut self.ready);
        reports.append(&mut self.ready);
    }
}
