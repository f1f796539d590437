//! Reads layouts from any DWARF, and tasks from memory that may hold anything.

use std::sync::Arc;

use super::layout::{HeaderLayout, Layout, TaskLayout};
use super::process::Process;
use super::shape::{Enum, Shape};
use crate::formats::elf::Elf;
use crate::pipeline::{Location, Time};
use crate::runtimes::bounded::memory_at;
use crate::runtimes::{Instance, Memory, ParkedTasks};

/// The `poll` of the one type of task in [`made_up_layout`], and the vtable of its one `dyn Future`.
pub(super) const POLL: u64 = 1;
pub(super) const DYN_VTABLE: u64 = 2;

/// The thread pointer points to a slice of lists. A task has eight words: its state, its vtable, the next task, its
/// id, its waker, the state of its future, and then two for what that awaits.
pub(super) fn made_up_layout() -> Layout {
    let frame = |name, awaited| Shape::Frame(Arc::new(Location::named(name)), awaited);
    let variants =
        (0..5).map(|state| (Some(state), (state > 0).then_some((8, 3 + state as usize)))).collect();
    let shapes = vec![
        Shape::Slice { pointer: 0, length: 8, stride: 16, element: 1 },
        Shape::List { head: 0, tail: 8 },
        frame("[task work]", Some((0, 3))),
        Shape::Enum(Enum { discriminant: (0, 8), variants }),
        frame("sleep", None),
        frame("boxed", Some((0, 8))),
        frame("join", Some((0, 9))),
        frame("select", Some((0, 10))),
        Shape::Dyn { pointer: 0, vtable: 8 },
        Shape::Join(0),
        Shape::Parts(vec![(0, 11), (8, 11)]),
        Shape::Pointer(3),
    ];
    let task = TaskLayout { name: "work".into(), stage: (40, 2), id: Some(24), waker: 32 };
    Layout {
        shapes,
        contexts: vec![(0, 0)],
        header: HeaderLayout { state: 0, vtable: 8, poll: 0, next: 16, trailer_offset: None },
        futures: [(POLL, task)].into_iter().collect(),
        vtables: [(DYN_VTABLE, Some(3))].into_iter().collect(),
    }
}

/// One look at up to `limit` tasks, in a process with one thread whose pointer is 0.
pub(super) fn look(process: &mut Process, memory: &dyn Memory, limit: usize) -> ParkedTasks {
    process.find_schedulers(memory, &mut || vec![(1, 0)]);
    process.parked_tasks(memory, Time(0), true, Some(&mut |count| (0..count.min(limit)).collect()))
}

/// Takes `bytes` for a binary, or if it is none, for the memory from address 0 on.
pub fn tokio(bytes: &[u8]) {
    let layout = match Elf::parse(Arc::new(bytes.to_vec())) {
        Ok(file) => Layout::read(&file).ok().flatten().unwrap_or_default(),
        Err(_) => made_up_layout(),
    };
    let memory = memory_at(0, bytes);
    let mut process = Process::new(Arc::new(layout), 0);
    for _ in 0..2 {
        assert!(look(&mut process, &memory, 50).share.1 <= bytes.len());
    }
}
