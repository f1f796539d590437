//! Turns call records into samples. The kernel sums similar calls in a batch: the first has a record, and the
//! rest are seen as the growth of the batch's sums.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::layout::{CallRecord, NO_BATCH, Sums};
use crate::pipeline::{FileCall, RawSample, RuntimeAddress, Stack, Task, Time, ViewId};
use crate::sources::live::sampling::{Report, Reports};

/// How long a batch keeps its stack. The BPF program closes such a batch after half of this.
const STACK_NANOSECONDS: u64 = 200_000_000;
/// How long similar calls that have no stack of their own may reuse one.
const REUSE_NANOSECONDS: u64 = 2_000_000_000;
const RECENT_STACKS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

struct Batch {
    serial: u64,
    /// The kernel's sums when they were last reported.
    reported: Sums,
    /// Its first call, unless that was filtered out.
    first: Option<Box<RawSample>>,
}

/// What makes calls similar: thread, system call and, optionally, size and duration classes and failure.
type CallKey = (u64, u32, Option<(u32, bool)>);

pub(super) struct Batches {
    view: ViewId,
    takes_stacks: bool,
    /// By their index in the kernel.
    open: FxHashMap<usize, Batch>,
    /// When each batch with a stack was opened, with its index and serial number.
    with_stacks: VecDeque<(Time, usize, u64)>,
    /// The latest calls that had stacks of their own.
    recent_stacks: LruCache<CallKey, RawSample, FxBuildHasher>,
    /// The time up to which reports have been released. Later reports get no earlier time.
    pub complete: Time,
}

/// The stack of a call for which none could be taken. It is shown as `[truncated]`.
fn truncated() -> Stack {
    Stack::Calls(vec![RuntimeAddress(0)])
}

/// The increase of `sums` over `reported`, which it updates; `None` if there are no new calls.
pub(super) fn growth(reported: &mut Sums, sums: Sums) -> Option<[i64; 4]> {
    let earlier = std::mem::replace(Some(reported).filter(|it| it[0] != sums[0])?, sums);
    Some(std::array::from_fn(|index| sums[index].wrapping_sub(earlier[index]) as i64))
}

impl Batches {
    pub(super) fn new(view: ViewId, takes_stacks: bool) -> Self {
        Self {
            view,
            takes_stacks,
            open: FxHashMap::default(),
            with_stacks: VecDeque::new(),
            recent_stacks: LruCache::with_hasher(RECENT_STACKS, FxBuildHasher),
            complete: Time(0),
        }
    }

    /// A sample of `call` with no thread and no stack.
    pub(super) fn bare(&self, call: FileCall, values: [i64; 4]) -> RawSample {
        let stack = if self.takes_stacks { truncated() } else { Stack::Absent };
        let sample = RawSample::new(self.view, self.complete, &values, stack);
        RawSample { count: values[0] as u64, file_call: Some(Box::new(call)), ..sample }
    }

    /// Opens the batch of `record`, and closes the one that had its index. `taken` has the call's stack, if any.
    pub(super) fn open(
        &mut self,
        record: &CallRecord,
        call: Option<FileCall>,
        taken: Option<RawSample>,
        reports: &mut Reports,
    ) {
        let index = record.batch as usize;
        self.update(index, |_| Some(record.closed), reports);
        let sample = call.map(|call| self.first(record, call, taken));
        if record.batch != NO_BATCH {
            let with_stack = sample.as_ref().filter(|_| self.takes_stacks);
            self.with_stacks.extend(with_stack.map(|it| (it.time, index, record.serial)));
            let first = sample.clone().map(Box::new);
            self.open.insert(index, Batch { serial: record.serial, reported: record.closed, first });
        }
        reports.extend(sample.map(|it| (it.time, Report::Sample(it))));
    }

    fn first(&mut self, record: &CallRecord, mut call: FileCall, taken: Option<RawSample>) -> RawSample {
        let time = Time(record.time).max(self.complete);
        let classes = (record.classes, call.error.is_some());
        let keys = [Some(classes), None].map(|it| (record.identity, record.call, it));
        let with_stack = match taken {
            Some(taken) => {
                keys.into_iter().for_each(|it| drop(self.recent_stacks.put(it, taken.clone())));
                Some(taken)
            }
            None if self.takes_stacks => {
                let mut recent_stacks = keys.iter().filter_map(|it| self.recent_stacks.peek(it));
                let recent = recent_stacks.find(|it| time.0.saturating_sub(it.time.0) < REUSE_NANOSECONDS);
                call.has_borrowed_stack = recent.is_some();
                recent.cloned()
            }
            None => None,
        };
        let mut sample = self.bare(call, record.own.map(|it| it as i64));
        if let Some(with_stack) = with_stack {
            sample = RawSample { values: sample.values, file_call: sample.file_call, ..with_stack };
        }
        let task = Some(Task { pid: record.pid, tid: record.tid });
        RawSample { time, task, cpu: Some(record.cpu), ..sample }
    }

    /// Reports the calls that have joined a batch. `sums` reads the kernel's sums, given its serial number.
    /// The sample gets the earliest time that the calls can have, so that it sorts before a later exec or
    /// exit.
    pub(super) fn update(
        &mut self,
        index: usize,
        sums: impl FnOnce(u64) -> Option<Sums>,
        reports: &mut Reports,
    ) {
        if let Some(Batch { serial, reported, first: Some(first) }) = self.open.get_mut(&index)
            && let Some(values) = sums(*serial).and_then(|sums| growth(reported, sums))
        {
            let mut sample = (**first).clone();
            (sample.time, sample.count, sample.values) =
                (first.time.max(self.complete), values[0] as u64, values[..].into());
            sample.file_call.iter_mut().for_each(|call| call.result = None);
            reports.push((sample.time, Report::Sample(sample)));
        }
    }

    /// The indices of all batches, in no particular order.
    pub(super) fn indices(&self) -> impl Iterator<Item = usize> {
        self.open.keys().copied()
    }

    /// Frees the stacks that are too old to reuse, and those of the batches that the kernel closed long before `now`.
    pub(super) fn expire(&mut self, now: Time) {
        while self.recent_stacks.peek_lru().is_some_and(|(_, it)| it.time.0 + REUSE_NANOSECONDS < now.0) {
            self.recent_stacks.pop_lru();
        }
        while let Some((_, index, serial)) =
            self.with_stacks.pop_front_if(|it| it.0.0 + STACK_NANOSECONDS < now.0)
        {
            let batch = self.open.get_mut(&index).filter(|batch| batch.serial == serial);
            if let Some(Batch { first: Some(first), .. }) = batch {
                (first.stack, first.managed) = (truncated(), None);
            }
        }
    }
}
