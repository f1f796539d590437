//! asyncio's tasks: which there are, which run, and what each awaits. See
//! <https://github.com/python/cpython/blob/main/Modules/_asynciomodule.c>.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::coroutines::AwaitChain;
use super::frames::GeneratorState;
use super::modules::{ASYNCIO, Modules};
use super::objects::{Kind, Objects};
use super::threads::{State, Threads};

const MAX_TASKS: usize = 1 << 20;
const MAX_LOOP_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) struct Asyncio<'a> {
    pub objects: &'a Objects<'a>,
    /// The size of a `Task` object. The offsets of its fields count back from its end.
    task_size: u64,
    /// Before 3.14: the weak set of all tasks, and the dict of those that run, by loop.
    registries: Option<(u64, u64)>,
}

impl<'a> Asyncio<'a> {
    /// `None` until asyncio has been imported.
    pub(super) fn find(objects: &'a Objects<'a>, modules: &mut Modules) -> Option<Self> {
        let mut global = |name| modules.global(objects, ASYNCIO, name);
        let task_size =
            objects.word(global("Task")? + objects.at.type_size).filter(|it| (64..4096).contains(it))?;
        let registries = match objects.at.minor {
            ..=11 => Some((global("_all_tasks")?, global("_current_tasks")?)),
            12 | 13 => Some((global("_scheduled_tasks")?, global("_current_tasks")?)),
            _ => None,
        };
        Some(Self { objects, task_size, registries })
    }

    /// Each task, or a weak reference to it; see [`task`](Self::task). Some may be done.
    pub(super) fn list(&self, threads: &Threads) -> Option<Vec<u64>> {
        let (objects, at) = (self.objects, self.objects.at);
        if let Some((all, _)) = self.registries {
            return objects.items(objects.attribute(all, "data")?);
        }
        let mut nodes = IndexSet::<u64, FxBuildHasher>::default();
        let heads = threads.all().map(|it| it.address + at.thread_size + at.thread_tasks);
        for head in heads.sorted_unstable() {
            // A task that ends during the walk breaks the circular list, so it is walked from both ends.
            for link in [0, 8] {
                let ring = objects.chain(objects.pointer(head + link), link).take(MAX_TASKS);
                ring.take_while(|node| *node != head && nodes.insert(*node)).count();
            }
        }
        Some(nodes.into_iter().map(|node| node + at.task_node_back - self.task_size).collect())
    }

    pub(super) fn task(&self, listed: u64) -> Option<u64> {
        let task = if self.registries.is_some() { self.objects.first_field(listed)? } else { listed };
        self.objects.of_kind(Kind::Task, task)
    }

    /// The tasks that may be running in the thread.
    pub(super) fn running(&self, state: State) -> Vec<u64> {
        let (objects, at) = (self.objects, self.objects.at);
        let all: Vec<_> = match self.registries {
            Some((_, current)) => objects.entries(current).into_iter().flatten().map(|it| it.value).collect(),
            None => {
                objects.pointer(state.address + at.thread_size + at.thread_running_task).into_iter().collect()
            }
        };
        all.into_iter().filter(|task| objects.kind(*task) == Kind::Task).collect()
    }

    fn field(&self, task: u64, from_end: u64) -> Option<u64> {
        self.objects.pointer(task + self.task_size - from_end)
    }

    /// The future that a task waits for.
    pub(super) fn waiter(&self, task: u64) -> Option<u64> {
        self.field(task, self.objects.at.task_waiter_back)
    }

    /// The frame of a task's own coroutine, and its state.
    pub(super) fn root(&self, task: u64) -> Option<(u64, GeneratorState)> {
        self.objects.generator(self.field(task, self.objects.at.task_coroutine_back)?)
    }

    /// Whether the task is unfinished. A Cython coroutine has no frame, so the awaited future is checked too.
    pub(super) fn is_pending(&self, task: u64) -> bool {
        self.root(task).is_some() || self.waiter(task).is_some()
    }

    pub(super) fn name(&self, task: u64) -> Option<String> {
        let name = self.field(task, self.objects.at.task_name_back)?;
        // From 3.12, a name is only a number until it is asked for.
        let numbered = self.objects.integer(name).map(|number| format!("Task-{number}"));
        numbered.or_else(|| self.objects.text(self.objects.of_kind(Kind::Str, name)?))
    }

    /// The coroutines that await each other in a task.
    pub(super) fn chain(&self, task: u64) -> Option<AwaitChain> {
        AwaitChain::of(self.objects, self.field(task, self.objects.at.task_coroutine_back)?)
    }

    pub(super) fn loop_of(&self, task: u64) -> Option<u64> {
        self.objects.pointer(task + self.objects.at.future_loop)
    }

    /// The thread that runs a loop, if one does. asyncio's loops have its `pthread_t` as an
    /// attribute, and uvloop's as a field.
    pub(super) fn thread_of(&self, event_loop: u64, threads: &Threads) -> Option<State> {
        let objects = self.objects;
        let candidates = match objects.attribute(event_loop, "_thread_id") {
            Some(number) => vec![objects.integer(number)?],
            None => {
                let size = objects.word(objects.type_of(event_loop)? + objects.at.type_size)?;
                objects.words(event_loop, size.min(MAX_LOOP_BYTES) / 8)?
            }
        };
        threads.all().filter(|state| candidates.contains(&state.pthread)).min_by_key(|state| state.tid)
    }
}
