//! Implements `Instance` for a process with tokio: finds its runtimes, and reads the chosen tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::awaits;
use super::layout::Layout;
use super::lists::{KnownTasks, List, Target};
use crate::pipeline::Time;
use crate::runtimes::{Choose, Instance, Memory, ParkedTask, ParkedTasks, ThreadFrames};

/// How many threads a look asks for their runtime, beside those that are known to have one. The first asks all.
const THREADS_PER_LOOK: usize = 8;

struct Scheduler {
    /// The thread under which its tasks are shown, and that thread's pointer.
    thread: (u32, u64),
    lists: Vec<List>,
    known: KnownTasks,
}

pub(super) struct Process {
    layout: Arc<Layout>,
    bias: u64,
    /// Its runtimes, by their first lists.
    schedulers: BTreeMap<List, Scheduler>,
    /// The index of the thread whose turn is next, once there has been a look.
    next_thread: Option<usize>,
}

impl Process {
    pub(super) fn new(layout: Arc<Layout>, bias: u64) -> Self {
        Self { layout, bias, schedulers: BTreeMap::new(), next_thread: None }
    }
}

impl Instance for Process {
    fn find_schedulers(&mut self, memory: &dyn Memory, threads: &mut dyn FnMut() -> Vec<(u32, u64)>) {
        let (target, threads) = (Target { layout: &self.layout, memory, bias: self.bias }, threads());
        let (first, count) = self.next_thread.map_or((0, threads.len()), |it| (it, THREADS_PER_LOOK));
        let mut asked: Vec<_> = threads.iter().cycle().skip(first).take(count.min(threads.len())).collect();
        self.next_thread = Some((first + asked.len()) % threads.len().max(1));
        asked
            .extend(threads.iter().filter(|thread| self.schedulers.values().any(|it| it.thread == **thread)));
        // A runtime's oldest thread is mostly the one that made it.
        asked.sort_unstable();
        asked.dedup();
        let mut earlier = std::mem::take(&mut self.schedulers);
        for &thread in asked {
            let lists = target.lists(thread.1);
            let Some(&key) = lists.first() else { continue };
            let known = earlier.remove(&key).map(|it| it.known).unwrap_or_default();
            self.schedulers.entry(key).or_insert(Scheduler { thread, lists, known });
        }
    }

    fn parked_tasks(
        &mut self,
        memory: &dyn Memory,
        _: Time,
        has_run: bool,
        choose: Option<Choose<'_>>,
    ) -> ParkedTasks {
        let target = Target { layout: &self.layout, memory, bias: self.bias };
        for Scheduler { lists, known, .. } in self.schedulers.values_mut() {
            if has_run || !known.is_reliable {
                known.update(target, lists);
            }
        }
        let count = self.schedulers.values().map(|it| it.known.tasks.len()).sum();
        let chosen = choose.map_or_else(|| (0..count).collect(), |choose| choose(count));
        let (mut found, mut first) = (Vec::new(), 0);
        for Scheduler { thread: (tid, _), known, .. } in self.schedulers.values_mut() {
            let own: Vec<_> =
                chosen.iter().filter_map(|it| known.tasks.get_index(it.checked_sub(first)?)).collect();
            let mut ended = 0;
            for key in &own {
                let task = target.task(key.header).filter(|it| it.key == **key);
                let name = task
                    .as_ref()
                    .and_then(|it| it.layout)
                    .map_or_else(|| "[unknown]".into(), |it| it.name.clone());
                let stacks = task.and_then(|it| awaits::stacks(target, it));
                ended += usize::from(stacks.is_none());
                let frames = stacks.into_iter().flatten().map(ThreadFrames::new);
                found.extend(frames.map(|frames| ParkedTask { tid: *tid, name: name.clone(), frames }));
            }
            // Tasks that have ended cause no bias, but they take the places of others in the sample.
            known.is_reliable &= 4 * ended <= own.len();
            first += known.tasks.len();
        }
        ParkedTasks { found, share: (chosen.len(), count), ..ParkedTasks::default() }
    }
}
