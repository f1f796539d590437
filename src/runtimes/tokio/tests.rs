//! Reads tasks from made-up memory, which has the layout of `made_up_layout`.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use itertools::Itertools;

use super::fuzzing::{DYN_VTABLE, POLL, look, made_up_layout, tokio};
use super::lists::{COMPLETE, JOIN_WAKER, RUNNING};
use super::process::Process;
use crate::runtimes::{Memory, ParkedTasks};

// Addresses.
const HEAD: u64 = 16;
const TAIL: u64 = 24;
const VTABLE: u64 = 32;

// The states of a future.
const SLEEP: u64 = 1;
const BOXED: u64 = 2;
const JOIN: u64 = 3;
const SELECT: u64 = 4;

struct Heap {
    words: RefCell<Vec<u64>>,
    reads: Cell<usize>,
}

impl Memory for Heap {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.reads.set(self.reads.get() + 1);
        bytes.copy_from_slice(&self.words.borrow().get(address as usize / 8)?.to_le_bytes());
        Some(())
    }
}

impl Heap {
    fn new() -> (Self, Process) {
        let heap = Self { words: RefCell::new(vec![HEAD, 1, 0, 0, POLL]), reads: Cell::new(0) };
        (heap, Process::new(Arc::new(made_up_layout()), 0))
    }

    fn set(&self, address: u64, value: u64) {
        self.words.borrow_mut()[address as usize / 8] = value;
    }

    fn add(&self, words: &[u64]) -> u64 {
        let mut all = self.words.borrow_mut();
        all.extend(words);
        8 * (all.len() - words.len()) as u64
    }

    fn spawn(&self, state: u64, [future, first, second]: [u64; 3]) -> u64 {
        let (next, id) = (self.word(HEAD).unwrap(), self.words.borrow().len() as u64);
        let task = self.add(&[state, VTABLE, next, id, 0, future, first, second]);
        self.set(HEAD, task);
        if next == 0 {
            self.set(TAIL, task);
        }
        task
    }
}

fn stacks(parked: &ParkedTasks) -> Vec<String> {
    let stacks = parked.found.iter().map(|task| {
        let names = task.frames.stack.frames.iter().rev().flat_map(|it| it.location.names());
        task.frames.stack.is_cut.then(|| "[truncated]".into()).into_iter().chain(names).join(";")
    });
    stacks.sorted().collect()
}

#[test]
fn only_tasks_that_are_on_no_thread_have_stacks() {
    let (heap, mut process) = Heap::new();
    for state in [0, RUNNING, COMPLETE] {
        heap.spawn(state, [SLEEP, 0, 0]);
    }
    assert_eq!(stacks(&look(&mut process, &heap, 50)), ["[task work];sleep"]);
}

#[test]
fn each_pending_branch_has_a_stack_and_an_unknown_future_cuts_its_own() {
    let (heap, mut process) = Heap::new();
    let (sleeping, finished) = (heap.add(&[SLEEP]), heap.add(&[0]));
    let [known, unknown] = [DYN_VTABLE, 99].map(|vtable| heap.add(&[BOXED, sleeping, vtable]));
    heap.spawn(0, [SELECT, known, unknown]);
    heap.spawn(0, [SELECT, sleeping, finished]);
    let expected = [
        "[task work];select;boxed;sleep",
        "[task work];select;sleep",
        "[truncated];[task work];select;boxed",
    ];
    assert_eq!(stacks(&look(&mut process, &heap, 50)), expected);
}

#[test]
fn an_awaited_task_continues_its_parents_stack_unless_it_runs() {
    let (heap, mut process) = Heap::new();
    let child = heap.spawn(JOIN_WAKER, [SLEEP, 0, 0]);
    heap.set(child + 32, heap.spawn(0, [JOIN, child, 0]));
    assert_eq!(stacks(&look(&mut process, &heap, 50)), ["[task work];join;[task work];sleep"]);
    heap.set(child, JOIN_WAKER | RUNNING);
    assert_eq!(stacks(&look(&mut process, &heap, 50)), ["[task work];join"]);
}

#[test]
fn a_look_reads_only_the_new_tasks_and_the_chosen_ones() {
    let (heap, mut process) = Heap::new();
    let oldest = heap.spawn(0, [SLEEP, 0, 0]);
    let others: Vec<_> = (1..10_000).map(|_| heap.spawn(0, [SLEEP, 0, 0])).collect();
    assert_eq!(look(&mut process, &heap, 50).share, (50, 10_000));
    heap.spawn(0, [SLEEP, 0, 0]);
    heap.reads.set(0);
    assert_eq!(look(&mut process, &heap, 50).share, (50, 10_001));
    assert!(heap.reads.get() < 500, "{} reads", heap.reads.get());

    others.iter().for_each(|task| heap.set(*task, COMPLETE));
    heap.set(HEAD, oldest);
    look(&mut process, &heap, 50);
    assert_eq!(look(&mut process, &heap, 50).share, (1, 1));
}

#[test]
fn a_list_that_breaks_off_loses_no_known_task() {
    let (heap, mut process) = Heap::new();
    let tasks = [(); 3].map(|()| heap.spawn(0, [SLEEP, 0, 0]));
    look(&mut process, &heap, 50);
    heap.set(tasks[2] + 16, 0);
    assert_eq!(look(&mut process, &heap, 50).found.len(), 3);
}

#[test]
fn a_future_that_holds_itself_is_cut() {
    let (heap, mut process) = Heap::new();
    let future = heap.spawn(0, [SELECT, 0, 0]) + 40;
    [8, 16].into_iter().for_each(|offset| heap.set(future + offset, future));
    let parked = look(&mut process, &heap, 50);
    assert!(matches!(&parked.found[..], [only] if only.frames.stack.is_cut));
}

#[test]
fn damaged_memory_is_read_to_an_end() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let (heap, _) = Heap::new();
        for _ in 0..6 {
            heap.spawn(JOIN_WAKER, [random.u64(..5), 8 * random.u64(..53), 8 * random.u64(..53)]);
        }
        for _ in 0..4 {
            let value = [8 * random.u64(..53), random.u64(..5), random.u64(..)][random.usize(..3)];
            heap.set(8 * random.u64(..53), value);
        }
        tokio(&heap.words.take().into_iter().flat_map(u64::to_le_bytes).collect_vec());
    }
}

#[test]
fn tokio_is_told_from_crates_of_similar_names() {
    let has = |path: &str| super::names_tokios_source(path.as_bytes());
    assert!(
        has("/registry/tokio-1.40.0/src/runtime/task/state.rs")
            && has("vendor/tokio/src/runtime/task/core.rs")
    );
    assert!(!has("/tokio/other-1.0.0/src/runtime/task/mod.rs") && !has("/tokio-1.40.0/src/sync/mutex.rs"));
}

#[test]
fn an_await_in_a_macro_of_tokios_is_told_by_its_file() {
    let names =
        ["/tokio-1.40.0/src/macros/select.rs", "/tokio-1.40.0/src/time/sleep.rs", "/app/src/macros/join.rs"];
    assert_eq!(names.map(super::shapes::tokios_macro), [Some("tokio::select!".into()), None, None]);
}
