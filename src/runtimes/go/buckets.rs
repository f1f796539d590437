//! The profiles that the runtime sums up itself, in lists of buckets: the heap, `block` and `mutex`.
//! A bucket is never changed or freed once it is in its list, but for the counts at its end.
//! See <https://go.dev/src/runtime/mprof.go>.

use rustc_hash::FxHashSet;

use super::Unavailable;
use super::reader::{Reader, StackSums, word_at};
use crate::pipeline::{LabelValue, Labels};
use crate::runtimes::RecordedStack;

const MAX_BUCKETS: usize = 1 << 20;
/// The runtime's `maxProfStackDepth`.
const MAX_DEPTH: u64 = 1024;
/// The runtime has scaled the mutex profile by its rate since this version.
const SCALES_MUTEX_FROM: u32 = 20;

/// The runtime's `bucketType`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Heap = 1,
    Block,
    Mutex,
}

/// The moment that a heap profile describes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HeapAsOf {
    /// As `runtime/pprof` gives it: at a garbage collection whose sweep is complete, up to two ago.
    LastCollection,
    /// What has been allocated since is there too, with the label `gc=pending`. It takes up memory,
    /// but may be garbage.
    Now,
}

struct Bucket<'a> {
    recorded: &'a [u64],
    object_bytes: u64,
    record: &'a [u8],
}

impl Reader<'_> {
    fn buckets(
        &mut self,
        kind: Kind,
        mut visit: impl FnMut(&mut Self, Bucket<'_>) -> Result<(), Unavailable>,
    ) -> Result<(), Unavailable> {
        let layout = self.layouts.buckets.clone()?;
        let (list, record_bytes) = match kind {
            Kind::Heap => ("runtime.mbuckets", 4 * layout.cycle_bytes),
            Kind::Block => ("runtime.bbuckets", layout.contention_bytes),
            Kind::Mutex => ("runtime.xbuckets", layout.contention_bytes),
        };
        let (mut address, mut seen) = (self.variable(list)?, FxHashSet::default());
        while address != 0 {
            let header = self.bytes(address, layout.header_bytes)?;
            let depth = word_at(&header, layout.depth);
            if word_at(&header, layout.kind) != kind as u64 || depth > MAX_DEPTH || !seen.insert(address) {
                return Err(Unavailable::Inconsistent);
            }
            if seen.len() > MAX_BUCKETS {
                return Err(Unavailable::TooLarge);
            }
            let stack_bytes = 8 * depth as usize;
            let body = self.bytes(address.wrapping_add(header.len() as u64), stack_bytes + record_bytes)?;
            let (stack, record) = body.split_at(stack_bytes);
            let recorded: Vec<_> = stack.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            let object_bytes = word_at(&header, layout.object_bytes);
            visit(self, Bucket { recorded: &recorded, object_bytes, record })?;
            address = word_at(&header, layout.next);
        }
        Ok(())
    }

    /// The mean number of bytes between the heap's samples.
    fn heap_rate(&self) -> Result<u64, Unavailable> {
        let rate = self.variable("runtime.MemProfileRate")?;
        if rate as i64 > 0 { Ok(rate) } else { Err(Unavailable::HeapDisabled) }
    }

    /// The heap profile, with the values `alloc_objects`, `alloc_space`, `inuse_objects` and `inuse_space`.
    pub(super) fn heap(&mut self, as_of: HeapAsOf) -> Result<StackSums, Unavailable> {
        let (layout, rate) = (self.layouts.buckets.clone()?, self.heap_rate()?);
        let pending = Labels::from([("gc".into(), LabelValue::Text("pending".into()))]);
        // Before its first collection, Go reports the unpublished cycles too. `uncollected` sums those.
        let (mut sums, mut uncollected) = (StackSums::default(), Some(StackSums::default()));
        self.buckets(Kind::Heap, |reader, Bucket { recorded, object_bytes, record }| {
            // The published cycle comes first, and then those that are still being counted.
            let counts = |cycles| {
                let each =
                    |field| (0..cycles).map(move |at| word_at(record, at * layout.cycle_bytes + field));
                let allocated = each(layout.allocations).fold(0, u64::saturating_add);
                (allocated, allocated.saturating_sub(each(layout.frees).fold(0, u64::saturating_add)))
            };
            let ((allocated, live), (allocated_now, live_now)) = (counts(1), counts(4));
            let is_own = |address: &u64| reader.call(*address).is_none_or(|call| !call.is_of_runtime());
            let innermost = recorded.iter().position(is_own).unwrap_or(0);
            let calls = reader.physical(&recorded[innermost..]);
            let add = |sums: &mut StackSums, labels: Labels, allocated: u64, live: u64| {
                let values = [scale(allocated, object_bytes, rate), scale(live, object_bytes, rate)];
                let key = || RecordedStack { calls: calls.clone(), labels };
                if allocated | live == 0 { Ok(()) } else { sums.add(key(), allocated, values.as_flattened()) }
            };
            uncollected.take_if(|_| allocated > 0 || as_of == HeapAsOf::Now);
            match (as_of, &mut uncollected) {
                (_, Some(uncollected)) => add(uncollected, Labels::new(), allocated_now, live_now),
                (HeapAsOf::LastCollection, None) => add(&mut sums, Labels::new(), allocated, live),
                (HeapAsOf::Now, None) => {
                    add(&mut sums, Labels::new(), allocated, live.min(live_now))?;
                    add(&mut sums, pending.clone(), allocated_now - allocated, live_now.saturating_sub(live))
                }
            }
        })?;
        Ok(uncollected.unwrap_or(sums))
    }

    /// Contentions and their delay in nanoseconds, by the stack that blocked.
    pub(super) fn block(&mut self, ticks_per_second: f64) -> Result<StackSums, Unavailable> {
        let sums = self.contentions(Kind::Block, 1.0, ticks_per_second)?;
        let is_disabled = sums.rows.is_empty() && self.variable("runtime.blockprofilerate")? == 0;
        if is_disabled { Err(Unavailable::Disabled("SetBlockProfileRate")) } else { Ok(sums) }
    }

    /// Contentions and their delay in nanoseconds, by the stack that held the lock.
    pub(super) fn mutex(&mut self, ticks_per_second: f64) -> Result<StackSums, Unavailable> {
        let rate = self.variable("runtime.mutexprofilerate")?;
        let factor = if self.layouts.version < SCALES_MUTEX_FROM { rate as f64 } else { 1.0 };
        let sums = self.contentions(Kind::Mutex, factor, ticks_per_second)?;
        let is_disabled = rate == 0 && (sums.rows.is_empty() || factor == 0.0);
        if is_disabled { Err(Unavailable::Disabled("SetMutexProfileFraction")) } else { Ok(sums) }
    }

    fn contentions(
        &mut self,
        kind: Kind,
        factor: f64,
        ticks_per_second: f64,
    ) -> Result<StackSums, Unavailable> {
        let (layout, mut sums) = (self.layouts.buckets.clone()?, StackSums::default());
        self.buckets(kind, |reader, Bucket { recorded, record, .. }| {
            let count = f64::from_bits(word_at(record, layout.contentions)).trunc() * factor;
            let nanoseconds = word_at(record, layout.ticks) as f64 * factor * 1e9 / ticks_per_second;
            let key = RecordedStack { calls: reader.physical(recorded), labels: Labels::new() };
            sums.add(key, count as u64, &[count as i64, nanoseconds as i64])
        })?;
        Ok(sums)
    }
}

/// The objects and bytes that `count` samples stand for. An object is sampled with a probability of
/// 1 − e^(−size/rate), and always at a rate of 1.
fn scale(count: u64, object_bytes: u64, rate: u64) -> [i64; 2] {
    let (count, size) = (count as f64, object_bytes as f64);
    let factor = if rate == 1 || object_bytes == 0 { 1.0 } else { 1.0 / (1.0 - (-size / rate as f64).exp()) };
    [(count * factor) as i64, (count * size * factor) as i64]
}
