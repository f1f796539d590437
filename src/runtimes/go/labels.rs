//! The labels that `runtime/pprof` gives a goroutine. A set never changes once a goroutine has it.
//! See <https://go.dev/src/runtime/pprof/label.go>. `go_labels.h` copies the same layouts in the kernel.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Unavailable;
use super::reader::{Reader, bytes, word_at, words};
use crate::pipeline::{LabelValue, Labels, Origin};
use crate::runtimes::Memory;

/// Goroutines with further sets, as when each has a request's id, are counted under `[other]`.
const MAX_SETS: usize = 2048;
const MAX_PAIRS: u64 = 256;
/// Longer keys and values are cut.
const MAX_TEXT_BYTES: u64 = 1024;

/// A string is an address and a length.
type Text = [u64; 2];

/// What `g.labels` points to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LabelLayout {
    /// A `map[string]string`.
    Map,
    /// A slice of pairs.
    Slice,
}

/// The sets that have been read, by address.
#[derive(Default)]
pub(super) struct LabelSets {
    sets: IndexSet<Labels, FxBuildHasher>,
    by_address: FxHashMap<u64, usize>,
}

impl LabelSets {
    pub(super) fn get(&mut self, reader: &Reader<'_>, address: u64) -> Labels {
        if address == 0 {
            return Labels::new();
        }
        if let Some(known) = self.by_address.get(&address) {
            return self.sets[*known].clone();
        }
        match LabelLayout::of_version(reader.layouts.version).read(reader.memory, address) {
            Ok(labels) if self.sets.len() < MAX_SETS => {
                self.by_address.insert(address, self.sets.insert_full(labels.clone()).0);
                labels
            }
            Ok(labels) if self.sets.contains(&labels) => labels,
            _ => Labels::from([(Origin::OTHER.into(), LabelValue::Text(Origin::OTHER.into()))]),
        }
    }
}

impl LabelLayout {
    pub(super) fn of_version(version: u32) -> Self {
        if version < 24 { Self::Map } else { Self::Slice }
    }

    /// The set at `address`, which is 0 for a goroutine without labels.
    pub(super) fn read(self, memory: &dyn Memory, address: u64) -> Result<Labels, Unavailable> {
        let pairs = match self {
            _ if address == 0 => Vec::new(),
            Self::Slice => Self::slice(memory, address)?,
            Self::Map => Self::map(memory, words(memory, address, 1)?[0])?,
        };
        let text = |[address, length]: Text| {
            let bytes = bytes(memory, address, length.min(MAX_TEXT_BYTES) as usize)?;
            Ok(String::from_utf8_lossy(&bytes).into())
        };
        pairs.into_iter().map(|[key, value]| Ok((text(key)?, LabelValue::Text(text(value)?)))).collect()
    }

    fn slice(memory: &dyn Memory, address: u64) -> Result<Vec<[Text; 2]>, Unavailable> {
        let header = bytes(memory, address, 16)?;
        let count = Some(word_at(&header, 8)).filter(|count| *count <= MAX_PAIRS);
        let words = words(memory, word_at(&header, 0), 4 * count.ok_or(Unavailable::TooLarge)? as usize)?;
        Ok(words.as_chunks().0.as_chunks().0.to_vec())
    }

    /// An `hmap` has 2^B buckets, and while it grows, older ones whose pairs have not all moved.
    fn map(memory: &dyn Memory, address: u64) -> Result<Vec<[Text; 2]>, Unavailable> {
        const SAME_SIZE_GROWTH: u8 = 8;
        // A bucket has eight `tophash` bytes, eight keys, eight values and an overflow pointer.
        const BUCKET_WORDS: usize = 1 + 16 + 16 + 1;
        // A lower `tophash` marks a slot that is empty or evacuated.
        const MIN_HASH: u8 = 5;
        if address == 0 {
            return Ok(Vec::new());
        }
        let header = bytes(memory, address, 32)?;
        let (flags, size) = (header[8], 1u64 << header[9].min(32));
        let old_size = if flags & SAME_SIZE_GROWTH == 0 { size / 2 } else { size };
        let (mut pairs, mut allowance) = (Vec::new(), MAX_PAIRS);
        for (first, count) in [(word_at(&header, 16), size), (word_at(&header, 24), old_size)] {
            for index in (0..count).take_while(|_| first != 0) {
                let mut next = first.wrapping_add(index * 8 * BUCKET_WORDS as u64);
                while next != 0 {
                    allowance = allowance.checked_sub(1).ok_or(Unavailable::TooLarge)?;
                    let words = words(memory, next, BUCKET_WORDS)?;
                    let (keys, values) = words[1..].as_chunks().0.split_at(8);
                    let slots = words[0].to_le_bytes().into_iter().zip(keys.iter().zip(values));
                    pairs.extend(slots.filter(|(hash, _)| *hash >= MIN_HASH).map(|(_, it)| [*it.0, *it.1]));
                    next = words[BUCKET_WORDS - 1];
                }
            }
        }
        if pairs.len() as u64 > MAX_PAIRS { Err(Unavailable::TooLarge) } else { Ok(pairs) }
    }
}
