//! The samples from before a window's start whose memory is still in use. Without them, the views `heap` and
//! `resident` would lack a slow leak.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::pipeline::heap::ending;
use crate::pipeline::resident::ResidentView;
use crate::pipeline::{AddressSpace, Event, HeapViews, IN_USE, RawSample, Stack, UnwoundFrame, View, ViewId};

/// A sample, with its thread's name and its process's mappings as they were then.
pub(super) struct Held {
    pub sample: RawSample,
    pub thread: Option<Arc<str>>,
    pub space: Arc<AddressSpace>,
}

#[derive(Default)]
struct Process {
    blocks: BTreeMap<u64, Held>,
    /// Of a runtime that counts its own heap: the sum of the changes for each stack.
    levels: IndexMap<Vec<UnwoundFrame>, Held, FxBuildHasher>,
    pages: BTreeMap<u64, Held>,
    before_the_run: Vec<Held>,
    /// The lowest of the kernel's totals limits what is left from before the run. The latest comes after it.
    lowest_total: Option<Held>,
    latest_total: Option<Held>,
}

#[derive(Default)]
pub(super) struct StillHeld {
    heap: HeapViews,
    resident: ResidentView,
    by_pid: BTreeMap<u32, Process>,
}

impl StillHeld {
    pub(super) fn declare(&mut self, view: &View) {
        self.heap.declare(view);
        self.resident.declare(view);
    }

    pub(super) fn keeps(&self, view: ViewId) -> bool {
        [self.heap.sampled(), self.resident.id].contains(&Some(view))
    }

    /// Takes a sample of a view that it [`keeps`](Self::keeps).
    pub(super) fn add(&mut self, held: Held) {
        let process = self.by_pid.entry(held.sample.task.unwrap_or_default().pid).or_default();
        if self.resident.id == Some(held.sample.view) {
            process.add_resident(held)
        } else {
            process.add_allocation(held)
        }
    }

    pub(super) fn observe(&mut self, event: &Event) {
        match event {
            Event::Freed(free) => {
                drop(self.by_pid.get_mut(&free.pid).map(|it| it.blocks.remove(&free.block)))
            }
            Event::Released(free) => {
                drop(self.by_pid.get_mut(&free.pid).map(|it| it.pages.remove(&free.block)))
            }
            _ => drop(ending(event).map(|(pid, _)| self.by_pid.remove(&pid))),
        }
    }

    pub(super) fn samples(&self) -> impl Iterator<Item = &Held> {
        self.by_pid.values().flat_map(|it| {
            let heap = it.blocks.values().chain(it.levels.values());
            let totals = it.lowest_total.iter().chain(&it.latest_total);
            heap.chain(it.pages.values()).chain(&it.before_the_run).chain(totals)
        })
    }
}

impl Process {
    fn add_allocation(&mut self, mut held: Held) {
        // The allocation itself was made before the window, so only what is in use counts.
        let live = &held.sample.values[IN_USE..];
        let values = [0, 0, live[0], live[1]];
        (held.sample.count, held.sample.values) = (0, Default::default());
        match held.sample.block {
            Some(block) => self.blocks.entry(block).insert_entry(held).get_mut().sample.values.add(&values),
            None if values == [0; 4] => {}
            None => {
                let frames = match &held.sample.stack {
                    Stack::Unwound(stack) => stack.0.clone(),
                    Stack::Named(locations) => locations.iter().cloned().map(UnwoundFrame::Given).collect(),
                    _ => Vec::new(),
                };
                self.levels.entry(frames).or_insert(held).sample.values.add(&values);
            }
        }
    }

    fn add_resident(&mut self, held: Held) {
        match (held.sample.block, held.sample.count) {
            (Some(_), 0) => self.before_the_run.push(held),
            (Some(page), _) => drop(self.pages.insert(page, held)),
            (None, _) => {
                let former = self.latest_total.replace(held);
                let totals = self.lowest_total.take().into_iter().chain(former);
                self.lowest_total = totals.min_by_key(|it| it.sample.values[0]);
            }
        }
    }
}
