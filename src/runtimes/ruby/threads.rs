//! Finds the Ruby thread that a native thread is running, as `own_ruby_thread` in `ruby.h` does in the kernel.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::objects::Objects;
use crate::pipeline::Time;
use crate::runtimes::pthread::tid_place;

/// The most list nodes that a search passes, Ractors and threads together.
const MAX_NODES: usize = 1 << 14;
/// A native thread that was not found is sought again after as long as it has been missing, or after this.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Threads {
    by_tid: FxHashMap<u32, u64>,
    /// When each tid was first missed, and when it may be sought again.
    missing: FxHashMap<u32, (Time, Time)>,
}

/// The id of the native thread that runs `thread`. The copy that Ruby keeps is stale after a fork.
fn tid_of(objects: &Objects<'_>, thread: u64) -> Option<u32> {
    let at = objects.at;
    let native = if at.thread_native == 0 { thread } else { objects.pointer(thread + at.thread_native)? };
    objects.int(tid_place(objects.pointer(native + at.native_pthread)?, |it| objects.word(it))?)
}

/// A thread begins with its node in its Ractor's list. One that has ended may look as it did, but is unlinked.
fn is_listed(objects: &Objects<'_>, thread: u64) -> bool {
    objects.pointer(thread + 8).and_then(|previous| objects.word(previous)) == Some(thread)
}

fn all_threads(objects: &Objects<'_>, vm: u64) -> Vec<u64> {
    // The nodes after `start` in a circular list.
    let others = |start: u64| {
        let next = move |node: &u64| objects.pointer(*node).filter(|it| *it != start);
        std::iter::successors(next(&start), next)
    };
    let nodes = others(vm + objects.at.vm_ractors).take(MAX_NODES).flat_map(|ractor| {
        let main = objects.pointer(ractor - objects.at.ractor_main_to_node);
        main.into_iter().flat_map(|main| std::iter::once(main).chain(others(main)))
    });
    // One node of each list is its head, and no thread.
    nodes.take(MAX_NODES).filter(|it| objects.word(it + objects.at.thread_vm) == Some(vm)).collect()
}

impl Threads {
    pub(super) fn find(&mut self, objects: &Objects<'_>, vm: u64, now: Time, tid: u32) -> Option<u64> {
        let is_current = |it: &&u64| is_listed(objects, **it) && tid_of(objects, **it) == Some(tid);
        if let Some(thread) = self.by_tid.get(&tid).filter(is_current) {
            return Some(*thread);
        }
        let (since, due) = self.missing.get(&tid).copied().unwrap_or((now, now));
        if now < due {
            return None;
        }
        let threads = all_threads(objects, vm).into_iter();
        self.by_tid = threads.filter_map(|it| Some((tid_of(objects, it)?, it))).collect();
        if self.missing.len() > MAX_NODES {
            self.missing.clear();
        }
        let pause = Duration::from_nanos(now.0.saturating_sub(since.0)).min(LONGEST_PAUSE);
        self.missing.insert(tid, (since, now.after(pause)));
        self.missing.retain(|tid, _| !self.by_tid.contains_key(tid));
        self.by_tid.get(&tid).copied()
    }
}
