//! Zeroes the words of a stack snapshot that are not addresses, for a raw capture.
//!
//! Unwinding follows return addresses and saved stack pointers. The rest of a stack is the
//! program's data, which is most of a capture's size and all of its secrets.

use std::num::NonZeroUsize;

use lru::LruCache;
use rustc_hash::FxHashMap;
use smart_default::SmartDefault;

use crate::pipeline::{
    Change, Event, MAX_STACK_BYTES, MemoryRange, Processes, RawSample, Registers, Site, Snapshot, Stack,
    Task, UnwoundSample,
};

/// How many ranges are cached with their redacted form, and up to what size.
const CACHED_RANGES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_CACHED_BYTES: usize = 16 << 10;

#[derive(SmartDefault)]
pub(super) struct StackRedactor {
    /// By pid, the bounds of executable memory, rising: a start, an end, a start and so on.
    code: FxHashMap<u32, Vec<u64>>,
    /// By pid and end address, since the outer part of a stack is the same from sample to sample.
    #[default(LruCache::new(CACHED_RANGES))]
    cache: LruCache<(u32, u64), (MemoryRange, MemoryRange)>,
}

impl StackRedactor {
    /// The redacted form of a sample, if its unwinding followed nothing but addresses.
    pub(super) fn sample(&mut self, sample: &UnwoundSample<'_>) -> Option<RawSample> {
        let UnwoundSample { raw, frames, processes, .. } = *sample;
        let Stack::Raw(snapshot) = &raw.stack else { return None };
        let mut native = frames.iter().filter(|frame| matches!(frame.site, Site::Native(..)));
        native.all(|frame| frame.follows_addresses).then(|| {
            let redacted = self.redact(raw.task.unwrap_or_default(), snapshot, processes);
            RawSample { stack: Stack::Raw(Box::new(redacted)), ..raw.clone() }
        })
    }

    pub(super) fn observe(&mut self, event: &Event) {
        match event {
            Event::Start(_) => *self = Self::default(),
            Event::Task(event) => {
                let keeps_code = matches!(
                    event.change,
                    Change::Named(_) | Change::Exited | Change::Compiled(_) | Change::Labelled(_)
                ) || matches!(event.change, Change::BornOf(parent) if parent.pid == event.task.pid);
                if !keeps_code && self.code.remove(&event.task.pid).is_some() {
                    self.cache.clear();
                }
            }
            _ => {}
        }
    }

    fn redact(&mut self, Task { pid, .. }: Task, snapshot: &Snapshot, processes: &Processes) -> Snapshot {
        if self.code.len() > 2 * processes.len() {
            self.code.retain(|pid, _| processes.contains(*pid));
            self.cache.clear();
        }
        let code = self.code.entry(pid).or_insert_with(|| {
            // A function that ends in a call leaves a return address just past its last byte.
            let mut bounds: Vec<u64> = Vec::new();
            for mapping in processes.space(pid).iter() {
                if bounds.pop_if(|end| *end >= mapping.start.0).is_none() {
                    bounds.push(mapping.start.0);
                }
                bounds.push(mapping.end.0.saturating_add(1));
            }
            bounds
        });
        let mask = snapshot.registers().arch().address_mask(processes.space(pid));
        let redact = |word: u64, stack: u64| {
            let is_code =
                |word| word >= *code.first().unwrap_or(&0) && code.partition_point(|it| *it <= word) % 2 == 1;
            if word.abs_diff(stack) <= MAX_STACK_BYTES as u64 {
                word
            } else if is_code(word & mask) {
                word & mask
            } else {
                0
            }
        };

        let all = snapshot.registers();
        let Some((innermost, outermost)) = snapshot.memory().first().zip(snapshot.memory().last()) else {
            return snapshot.clone();
        };
        // A signal stack has pointers into the distant one that was interrupted.
        if outermost.start().0 - innermost.start().0 > (MAX_STACK_BYTES / 2) as u64 {
            return snapshot.clone();
        }
        let mut registers = Registers::new(all.arch(), all.pc());
        all.iter().for_each(|(number, value)| registers.set(number, redact(value, innermost.start().0)));

        let memory = snapshot.memory().iter().map(|range| {
            let end = range.start().0.wrapping_add(range.bytes().len() as u64);
            let earlier = self.cache.get(&(pid, end));
            if let Some((_, redacted)) = earlier.filter(|(whole, _)| whole.is_shared_with(range)) {
                return redacted.clone();
            }
            let (whole, redacted) = earlier.map_or((&[][..], &[][..]), |(a, b)| (words(a), words(b)));
            let mut earlier = whole.iter().zip(redacted).rev();
            let mut bytes = range.bytes().to_vec();
            let aligned = bytes.len().saturating_sub(end as usize % 8);
            for word in bytes[..aligned].as_rchunks_mut().1.iter_mut().rev() {
                *word = match earlier.next() {
                    Some((whole, redacted)) if whole == word => *redacted,
                    _ => redact(u64::from_le_bytes(*word), end).to_le_bytes(),
                };
            }
            let redacted = MemoryRange::new(range.start(), bytes);
            if range.bytes().len() <= MAX_CACHED_BYTES {
                self.cache.put((pid, end), (range.clone(), redacted.clone()));
            }
            redacted
        });
        Snapshot::new(registers, memory.collect())
            .with_coroutine(snapshot.coroutine)
            .after_call(snapshot.is_after_call)
    }
}

/// The aligned words of `range`.
fn words(range: &MemoryRange) -> &[[u8; 8]] {
    let end = range.start().0.wrapping_add(range.bytes().len() as u64);
    range.bytes()[..range.bytes().len().saturating_sub(end as usize % 8)].as_rchunks().1
}
