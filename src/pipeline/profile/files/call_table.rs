//! The sums of file calls by thread, stack, operation and paths. An entry takes only some 20 bytes, since
//! a walk of a large directory tree makes hundreds of thousands.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::pipeline::{Origin, PackedSums, Sum};

/// How many distinct paths a profile keeps apart. Later ones count under `FOLDER/[other]`, and once
/// there is an eighth more of those, under `[other]`.
pub const MAX_PATHS: usize = 131_072;
/// The same holds once the paths are this long together, or have this many entries.
const MAX_PATH_BYTES: usize = 16 << 20;
const MAX_ENTRIES: usize = 4 * MAX_PATHS;

pub(super) const NO_PATH: u32 = u32::MAX;

type Paths<'a> = [Option<&'a Arc<str>>; 2];

/// What many files have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Operation {
    pub call: Arc<str>,
    pub flags: Option<Arc<str>>,
    pub error: Option<Arc<str>>,
    pub has_borrowed_stack: bool,
    /// Keeps calls of unlike duration apart, so that their percentiles can be told.
    pub latency_class: u8,
}

/// Numbers of a context, an operation and two paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key {
    pub paths: [u32; 2],
    pub operation: u32,
    pub context: u32,
}

impl Key {
    fn numbers(self) -> [u32; 4] {
        [self.paths[0], self.paths[1], self.operation, self.context]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub key: Key,
    /// Those of the view `io`.
    pub values: [i64; 4],
}

impl From<Sum<4>> for Entry {
    fn from(Sum { key: [first, second, operation, context], values, .. }: Sum<4>) -> Self {
        let key = Key { paths: [first, second], operation, context };
        Self { key, values: std::array::from_fn(|index| values[index]) }
    }
}

#[derive(Clone, Debug, Default, derive_more::PartialEq)]
pub(super) struct CallTable {
    pub paths: IndexSet<Arc<str>, FxBuildHasher>,
    pub operations: IndexSet<Operation, FxBuildHasher>,
    entries: PackedSums<4>,
    /// The hashes of the keys that count toward the limit. A key that shares one with another is merely let in.
    #[partial_eq(skip)]
    admitted: FxHashSet<u32>,
    /// How many keys there were at the last `sort`, which empties `admitted`.
    #[partial_eq(skip)]
    sorted_keys: usize,
    #[partial_eq(skip)]
    path_bytes: usize,
    /// How many calls count under another path than their own.
    pub pooled: u64,
}

impl CallTable {
    pub(super) fn add(&mut self, context: u32, operation: Operation, paths: Paths<'_>, values: [i64; 4]) {
        let operation = self.operations.insert_full(operation).0 as u32;
        let key = Key { paths: [NO_PATH; 2], operation, context };
        if self.try_add(key, paths, values, self.has_room(8)) {
            return;
        }
        self.pooled = self.pooled.saturating_add(values[0].unsigned_abs());
        let in_folder =
            |path: &Arc<str>| format!("{}{}", &path[..path.rfind('/').map_or(0, |it| it + 1)], Origin::OTHER);
        let folders = paths.map(|path| path.map(|it| in_folder(it).into()));
        if !self.try_add(key, folders.each_ref().map(Option::as_ref), values, self.has_room(9)) {
            self.try_add(key, [Some(&Origin::OTHER.into()), None], values, true);
        }
    }

    fn has_room(&self, eighths: usize) -> bool {
        let fits = |used: usize, most: usize| used < most / 8 * eighths;
        fits(self.paths.len(), MAX_PATHS)
            && fits(self.path_bytes, MAX_PATH_BYTES)
            && fits(self.keys(), MAX_ENTRIES)
    }

    fn keys(&self) -> usize {
        self.sorted_keys + self.admitted.len()
    }

    /// Adds `values` under `key` with these `paths`. Returns `false` if that needs room and there is none.
    fn try_add(&mut self, key: Key, paths: Paths<'_>, values: [i64; 4], has_room: bool) -> bool {
        let mut number = |path: &Arc<str>| {
            let known = self.paths.get_index_of(path).or_else(|| {
                self.path_bytes += if has_room { path.len() } else { return None };
                Some(self.paths.insert_full(path.clone()).0)
            });
            known.map(|it| it as u32)
        };
        let [Some(first), Some(second)] = paths.map(|path| path.map_or(Some(NO_PATH), &mut number)) else {
            return false;
        };
        let key = Key { paths: [first, second], ..key }.numbers();
        let hash = FxBuildHasher.hash_one(key) as u32;
        // A path that is already known may use the spare eighth, so that it keeps its name.
        if self.keys() < MAX_ENTRIES / 8 * 9 {
            self.admitted.insert(hash);
        } else if !has_room && !self.admitted.contains(&hash) {
            return false;
        }
        self.entries.add(key, 0, &values);
        true
    }

    /// In the order of their paths' numbers.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        self.entries.iter().map(Entry::from)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.most_keys() == 0
    }

    pub(super) fn retain(&mut self, keeps: impl Fn(&Entry) -> bool) {
        self.entries = PackedSums::of_sorted(self.entries.iter().filter(|sum| keeps(&sum.clone().into())));
    }

    pub(super) fn path(&self, number: u32) -> Option<&Arc<str>> {
        self.paths.get_index(number as usize)
    }

    /// Numbers everything by content, given the new number of each context.
    pub(super) fn sort(&mut self, contexts: &[u32]) {
        self.admitted = FxHashSet::default();
        let (paths, operations) = (sort(&mut self.paths), sort(&mut self.operations));
        for Entry { key, values } in std::mem::take(&mut self.entries).iter().map(Entry::from) {
            let key = Key {
                paths: key.paths.map(|it| paths.get(it as usize).copied().unwrap_or(NO_PATH)),
                operation: operations[key.operation as usize],
                context: contexts[key.context as usize],
            };
            self.entries.add(key.numbers(), 0, &values);
        }
        self.entries = PackedSums::of_sorted(self.entries.iter());
        self.sorted_keys = self.entries.most_keys();
    }
}

/// Returns the new index for each old one.
pub(super) fn sort<T: Ord + Hash>(items: &mut IndexSet<T, FxBuildHasher>) -> Vec<u32> {
    let mut order: Vec<_> = (0..items.len() as u32).collect();
    order.sort_unstable_by_key(|old| &items[*old as usize]);
    let mut ranks = vec![0; order.len()];
    order.into_iter().zip(0..).for_each(|(old, new)| ranks[old as usize] = new);
    items.sort_unstable();
    ranks
}
