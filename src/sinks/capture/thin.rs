//! Blanks the words of a snapshot that no unwinder follows.
//!
//! Unwinding follows return addresses and saved stack pointers. The rest of a stack is the
//! program's data, which is most of a capture's size and all of its secrets.

use std::num::NonZeroUsize;

use lru::LruCache;
use rustc_hash::FxHashMap;

use crate::pipeline::{Event, MAX_STACK_BYTES, MemoryRange, Processes, Registers, Snapshot, Task};

/// How many large ranges are remembered with their thinned form.
const REMEMBERED_RANGES: NonZeroUsize = NonZeroUsize::new(128).unwrap();
const LARGE_RANGE_BYTES: usize = 16 << 10;

pub(super) struct Thinner {
    processes: Processes,
    /// By pid, the bounds of executable memory, rising: a start, an end, a start and so on.
    code: FxHashMap<u32, Vec<u64>>,
    /// By pid and address. The outer part of a deep stack is the same from sample to sample.
    remembered: LruCache<(u32, u64), (MemoryRange, MemoryRange)>,
}

impl Default for Thinner {
    fn default() -> Self {
        let remembered = LruCache::new(REMEMBERED_RANGES);
        Self { processes: Processes::default(), code: FxHashMap::default(), remembered }
    }
}

impl Thinner {
    pub(super) fn observe(&mut self, event: &Event) {
        match event {
            Event::Start(_) => *self = Self::default(),
            Event::Tick(now) => {
                self.processes.expire(*now);
                self.code.retain(|pid, _| self.processes.contains(*pid));
            }
            Event::Task(event) => {
                self.processes.apply(event);
                if self.code.remove(&event.task.pid).is_some() {
                    self.remembered.clear();
                }
            }
            _ => {}
        }
    }

    pub(super) fn thin(&mut self, Task { pid, .. }: Task, snapshot: &Snapshot) -> Snapshot {
        let code = self.code.entry(pid).or_insert_with(|| {
            // A function that ends in a call leaves a return address just past its last byte.
            let mut bounds: Vec<u64> = Vec::new();
            for mapping in self.processes.space(pid).iter() {
                if bounds.pop_if(|end| *end >= mapping.start.0).is_none() {
                    bounds.push(mapping.start.0);
                }
                bounds.push(mapping.end.0.saturating_add(1));
            }
            bounds
        });
        let thin = |word: u64, stack: u64| {
            let is_code =
                || word >= *code.first().unwrap_or(&0) && code.partition_point(|it| *it <= word) % 2 == 1;
            if word.abs_diff(stack) <= MAX_STACK_BYTES as u64 || is_code() { word } else { 0 }
        };

        let all = snapshot.registers();
        let Some(innermost) = snapshot.memory().first() else { return snapshot.clone() };
        let mut registers = Registers::new(all.arch(), all.pc());
        all.iter().for_each(|(number, value)| registers.set(number, thin(value, innermost.start().0)));

        let memory = snapshot.memory().iter().map(|range| {
            let key = (pid, range.start().0);
            if let Some((_, thinned)) =
                self.remembered.get(&key).filter(|(whole, _)| whole.is_shared_with(range))
            {
                return thinned.clone();
            }
            let mut bytes = range.bytes().to_vec();
            let first_word = (key.1.wrapping_neg() % 8) as usize;
            for word in bytes.get_mut(first_word..).unwrap_or_default().as_chunks_mut().0 {
                *word = thin(u64::from_le_bytes(*word), key.1).to_le_bytes();
            }
            let thinned = MemoryRange::new(range.start(), bytes);
            if (LARGE_RANGE_BYTES..=4 * LARGE_RANGE_BYTES).contains(&range.bytes().len()) {
                self.remembered.put(key, (range.clone(), thinned.clone()));
            }
            thinned
        });
        Snapshot::new(registers, memory.collect())
    }
}
