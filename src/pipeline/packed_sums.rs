//! Sums by key that take about ten bytes each, where a hash table takes seventy or more.
//!
//! A long run makes sums without end, since it has them for each thread, and most are never added to again. So only
//! the latest are in a hash table. When that is full, they are sorted and packed as varints. A key can then be in
//! several such runs, until those are merged.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use prost::encoding::{decode_varint, encode_varint};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

/// As many as a hash table of 16,384 slots holds.
const MAX_RECENT: usize = if cfg!(test) { 7 } else { 14_336 };

/// The sum of the samples that have one key.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sum<const N: usize> {
    pub key: [u32; N],
    pub count: u64,
    pub values: SmallVec<[i64; 4]>,
}

fn add_to((count, values): (&mut u64, &mut SmallVec<[i64; 4]>), more: u64, other: &[i64]) {
    *count = count.saturating_add(more);
    if values.len() < other.len() {
        values.resize(other.len(), 0);
    }
    values.iter_mut().zip(other).for_each(|(sum, value)| *sum = sum.saturating_add(*value));
}

/// Sums in the order of their keys. Each is its key's differences from the key before, its count, the number of its
/// values, and those.
#[derive(Clone, Debug)]
struct Run<const N: usize> {
    bytes: Vec<u8>,
    len: usize,
    last_key: [u32; N],
}

impl<const N: usize> Run<N> {
    fn of(sums: impl Iterator<Item = Sum<N>>) -> Arc<Self> {
        let mut run = Self { bytes: Vec::new(), len: 0, last_key: [0; N] };
        run.extend(sums);
        run.bytes.shrink_to_fit();
        Arc::new(run)
    }

    fn extend(&mut self, sums: impl Iterator<Item = Sum<N>>) {
        for Sum { key, count, values } in sums {
            let mut push = |it: i64| encode_varint(((it << 1) ^ (it >> 63)) as u64, &mut self.bytes);
            key.iter().zip(self.last_key).for_each(|(new, old)| push(i64::from(*new) - i64::from(old)));
            push(count as i64);
            push(values.len() as i64);
            values.iter().for_each(|value| push(*value));
            (self.last_key, self.len) = (key, self.len + 1);
        }
    }
}

/// Reads a run, which it may share with its table.
struct Reader<const N: usize> {
    run: Arc<Run<N>>,
    position: usize,
    key: [u32; N],
}

impl<const N: usize> Iterator for Reader<N> {
    type Item = Sum<N>;

    #[inline]
    fn next(&mut self) -> Option<Sum<N>> {
        let mut rest = Some(&self.run.bytes[self.position..]).filter(|it| !it.is_empty())?;
        let mut next = || decode_varint(&mut rest).map_or(0, |it| (it >> 1) as i64 ^ -((it & 1) as i64));
        self.key.iter_mut().for_each(|part| *part = part.wrapping_add(next() as u32));
        let sum = Sum { key: self.key, count: next() as u64, values: (0..next()).map(|_| next()).collect() };
        self.position = self.run.bytes.len() - rest.len();
        Some(sum)
    }
}

type Recent<const N: usize> = IndexMap<[u32; N], (u64, SmallVec<[i64; 4]>), FxBuildHasher>;

fn sorted<const N: usize>(recent: &Recent<N>) -> impl Iterator<Item = Sum<N>> {
    let sorted = recent.iter().map(|(key, sum)| (*key, sum)).sorted_unstable_by_key(|(key, _)| *key);
    sorted.map(|(key, (count, values))| Sum { key, count: *count, values: SmallVec::from_slice(values) })
}

/// Adds up samples by a key of `N` numbers. A clone shares what is packed.
#[derive(Clone, Debug, Default)]
pub(crate) struct PackedSums<const N: usize> {
    recent: Recent<N>,
    /// The first has what was last merged.
    runs: Vec<Arc<Run<N>>>,
    /// The number of sums in `runs`.
    packed: usize,
}

impl<const N: usize> PackedSums<N> {
    pub(crate) fn add(&mut self, key: [u32; N], count: u64, values: &[i64]) {
        let entry = self.recent.entry(key).and_modify(|sum| add_to((&mut sum.0, &mut sum.1), count, values));
        entry.or_insert_with(|| (count, SmallVec::from_slice(values)));
        if self.recent.len() >= MAX_RECENT {
            self.pack_recent();
        }
    }

    /// Runs are merged each time they have doubled, so each sum is merged twice on average.
    fn pack_recent(&mut self) {
        // A file of sums mostly has them in order, and then one run takes them all.
        match self.runs.last_mut().filter(|run| self.recent.keys().all(|key| *key > run.last_key)) {
            Some(run) => Arc::make_mut(run).extend(sorted(&self.recent)),
            None => self.runs.push(Run::of(sorted(&self.recent))),
        }
        self.packed += self.recent.len();
        self.recent.clear();
        if self.packed > 2 * self.runs[0].len {
            *self = Self { recent: std::mem::take(&mut self.recent), ..Self::of_sorted(self.iter()) };
        }
    }

    /// `sums` must be in the order of their keys. Those with one key are added up.
    pub(crate) fn of_sorted(sums: impl Iterator<Item = Sum<N>>) -> Self {
        let run = Run::of(added_up(sums));
        Self { recent: IndexMap::default(), packed: run.len, runs: vec![run] }
    }

    /// One sum for each key, in the order of the keys.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Sum<N>> + use<N> {
        let runs = self.runs.iter().cloned().chain([Run::of(sorted(&self.recent))]);
        let readers: Vec<_> = runs.map(|run| Reader { run, position: 0, key: [0; N] }).collect();
        added_up(readers.into_iter().kmerge_by(|a: &Sum<N>, b: &Sum<N>| a.key < b.key))
    }

    /// An upper bound on the number of distinct keys, since a key counts for each run that has it.
    pub(crate) fn most_keys(&self) -> usize {
        self.packed + self.recent.len()
    }
}

fn added_up<const N: usize>(sums: impl Iterator<Item = Sum<N>>) -> impl Iterator<Item = Sum<N>> {
    sums.coalesce(|mut first, later| {
        if first.key != later.key {
            return Err((first, later));
        }
        add_to((&mut first.count, &mut first.values), later.count, &later.values);
        Ok(first)
    })
}

impl<const N: usize> PartialEq for PackedSums<N> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_sums_are_those_of_a_plain_map_however_often_they_were_packed() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut sums, mut plain) = (PackedSums::default(), BTreeMap::<_, (u64, [i64; 5])>::new());
            for _ in 0..seed * 20 {
                let key = [random.u32(..4), [0, 1, 300, u32::MAX][random.usize(..4)], random.u32(..5)];
                let (count, values) = (random.u64(..1 << 50), [(); 5].map(|()| random.i64(..) >> 12));
                sums.add(key, count, &values);
                let sum = plain.entry(key).or_default();
                *sum = (sum.0 + count, std::array::from_fn(|it| sum.1[it] + values[it]));
            }
            let plain =
                plain.into_iter().map(|(key, (count, values))| Sum { key, count, values: values[..].into() });
            assert_eq!(sums.iter().collect::<Vec<_>>(), plain.collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_clone_keeps_its_sums_while_the_original_goes_on() {
        let mut sums = PackedSums::default();
        (0..50).for_each(|key| sums.add([key], 1, &[]));
        let clone = sums.clone();
        (50..100).for_each(|key| sums.add([key], 1, &[]));
        assert!(clone.iter().map(|it| it.key[0]).eq(0..50) && sums.iter().map(|it| it.key[0]).eq(0..100));
    }

    #[test]
    fn sums_stop_at_the_ends_of_their_types() {
        let mut sums = PackedSums::default();
        (0..100).for_each(|key| sums.add([key % 20], u64::MAX - 1, &[i64::MAX - 1, i64::MIN + 1]));
        let last = Sum { key: [19], count: u64::MAX, values: [i64::MAX, i64::MIN][..].into() };
        assert_eq!(sums.iter().last(), Some(last));
    }

    #[test]
    fn keys_that_come_again_and_again_take_no_more_room() {
        let mut sums = PackedSums::default();
        for key in 0..10_000 {
            sums.add([key % 100], 1, &[10_000_000]);
            let bytes: usize = sums.runs.iter().map(|run| run.bytes.len()).sum();
            assert!(sums.most_keys() <= 2 * 100 + MAX_RECENT && bytes <= 10 * sums.most_keys());
        }
    }
}
