//! Keeps track of the tasks of one runtime, which are in linked lists that change while they are read.
//!
//! A new task goes to the head of its list. So a look reads a list only as far as a task that it knows, and its cost
//! does not grow with the number of tasks. Tasks that have ended are noticed when they are chosen.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::layout::{Layout, TaskLayout};
use super::shape::{Shape, ShapeId};
use crate::runtimes::Memory;

pub(super) const MAX_TASKS: usize = 1 << 22;
/// So few tasks are listed anew at each look.
const FEW_TASKS: usize = 128;
/// The most values that are visited on the way from a thread to its runtime's lists.
const MAX_STEPS: usize = 1 << 16;

// The bits of `Header.state`, which have been the same since tokio 1.0. DWARF does not have constants. See
// <https://github.com/tokio-rs/tokio/blob/master/tokio/src/runtime/task/state.rs>.
pub(super) const RUNNING: u64 = 1;
pub(super) const COMPLETE: u64 = 1 << 1;
pub(super) const JOIN_WAKER: u64 = 1 << 4;

/// One process, as its layout describes it.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn Memory,
    pub bias: u64,
}

/// What tells a task from a later one at the same address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct TaskKey {
    pub header: u64,
    vtable: u64,
    id: Option<u64>,
}

pub(super) struct Task<'a> {
    pub key: TaskKey,
    pub state: u64,
    /// `None` if DWARF does not have its future.
    pub layout: Option<&'a TaskLayout>,
}

/// The addresses of a list's pointers to its first task and to its last.
pub(super) type List = [u64; 2];

impl<'a> Target<'a> {
    pub(super) fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.memory.word(address.wrapping_add(offset))
    }

    pub(super) fn task(&self, header: u64) -> Option<Task<'a>> {
        let at = &self.layout.header;
        let (state, vtable) = (self.word(header, at.state)?, self.word(header, at.vtable)?);
        let layout = self.layout.futures.get(&self.word(vtable, at.poll)?.wrapping_sub(self.bias));
        let id = layout.and_then(|it| self.word(header, it.id?));
        Some(Task { key: TaskKey { header, vtable, id }, state, layout })
    }

    fn next(&self, task: TaskKey) -> Option<u64> {
        let at = &self.layout.header;
        let holder = at.trailer_offset.map_or(Some(0), |field| self.word(task.vtable, field))?;
        self.word(task.header, holder.wrapping_add(at.next))
    }

    /// The lists of the runtime that a thread has entered; none if it has entered no runtime.
    pub(super) fn lists(&self, thread_pointer: u64) -> Vec<List> {
        let contexts = self.layout.contexts.iter();
        let mut values: Vec<(u64, ShapeId)> =
            contexts.map(|it| (thread_pointer.wrapping_add(it.0), it.1)).collect();
        let (mut lists, mut steps) = (Vec::new(), 0);
        while let Some((address, shape)) = values.pop().filter(|_| steps < MAX_STEPS) {
            let earlier = values.len();
            match &self.layout.shapes[shape] {
                Shape::List { head, tail } => lists.push([head, tail].map(|it| address.wrapping_add(*it))),
                shape => values.extend(shape.contents(self.memory, address).unwrap_or_default()),
            }
            steps += values.len() - earlier;
        }
        lists
    }
}

/// The tasks of one runtime, among which may be some that have ended.
#[derive(Default)]
pub(super) struct KnownTasks {
    pub tasks: IndexSet<TaskKey, FxBuildHasher>,
    /// Whether `tasks` has all that are older than its newest, and few that have ended.
    pub is_reliable: bool,
}

impl KnownTasks {
    pub(super) fn update(&mut self, target: Target<'_>, lists: &[List]) {
        let is_anew = !self.is_reliable || self.tasks.len() <= FEW_TASKS;
        let (mut found, mut is_whole) = (IndexSet::default(), true);
        for list in lists {
            // Without an id, a new task may pass for the one that had its address.
            let is_known = |task: &TaskKey| !is_anew && task.id.is_some() && self.tasks.contains(task);
            is_whole &= read(target, *list, is_known, &mut found).is_some();
        }
        if (is_anew && is_whole) || self.tasks.len() + found.len() > MAX_TASKS {
            self.tasks = found;
        } else {
            self.tasks.extend(found);
        }
        self.is_reliable = is_whole;
    }
}

/// Adds the tasks of `list`, up to one that `is_known`. It fails if the list changed, since a task that leaves the list
/// loses its pointer to the next.
fn read(
    target: Target<'_>,
    [head, tail]: List,
    is_known: impl Fn(&TaskKey) -> bool,
    found: &mut IndexSet<TaskKey, FxBuildHasher>,
) -> Option<()> {
    let (mut next, mut last) = (target.memory.word(head)?, 0);
    while next != 0 {
        let task = target.task(next)?.key;
        if is_known(&task) {
            return Some(());
        }
        (found.len() < MAX_TASKS && found.insert(task)).then_some(())?;
        (last, next) = (next, target.next(task)?);
    }
    (target.memory.word(tail)? == last).then_some(())
}
