//! Reduces each stack to its most telling frames, and charges the library code below them to their innermost.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::pipeline::{Column, FrameKind, Functions, Profile, StackId, StackTree};
use crate::sinks::CodeKind;
use crate::sinks::common::code_kind::is_of_language;

/// A line of a function, by the function's index among [`Functions::all`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Site<'a> {
    pub function: u32,
    pub line: Option<(&'a str, u32)>,
}

/// What is left of one of the profile's stacks.
#[derive(Clone, Copy, Default)]
pub(super) struct Folded {
    /// The most telling kind among its frames; `None` if it has no frames.
    pub kind: Option<CodeKind>,
    /// Its frames of that kind.
    pub stack: StackId,
    /// If other code ran below the last of them: the function that was called, and the innermost one.
    pub below: Option<(u32, u32)>,
    /// The highest among all its frames.
    standing: Standing,
}

/// A library's path seldom shows that it came with the runtime. So in a stack with a language's frames, native
/// code counts only if it is the program's own and has lines.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    #[default]
    OtherNative,
    OwnNative,
    Language,
}

pub(super) struct Folding<'a> {
    /// Its frames are indices of `sites`. A function that calls itself is one frame.
    pub tree: StackTree,
    pub sites: IndexSet<Site<'a>, FxBuildHasher>,
    /// The profile's stacks that were folded, sorted.
    originals: Vec<StackId>,
    /// What is left of each of those.
    folded: Vec<Folded>,
}

impl<'a> Folding<'a> {
    /// Folds the stacks that `columns` have.
    pub(super) fn new(
        profile: &'a Profile,
        columns: &[&Column<'_>],
        functions: &Functions<'_>,
        kinds: &[CodeKind],
    ) -> Self {
        let mut sites = IndexSet::<_, FxBuildHasher>::default();
        let by_location =
            profile.locations().iter().zip(&functions.by_location).map(|(location, numbers)| {
                let is_code = !matches!(location.kind, FrameKind::Truncated | FrameKind::Task(_));
                let each = numbers.iter().enumerate().rev().filter(|_| is_code).map(|(depth, &function)| {
                    let symbol = location.symbols.get(depth).filter(|it| it.line != 0);
                    let line = symbol.and_then(|it| Some((it.file.as_deref()?, it.line)));
                    let standing = match kinds[function as usize] {
                        kind if is_of_language(location, kind) => Standing::Language,
                        CodeKind::Own if line.is_some() => Standing::OwnNative,
                        _ => Standing::OtherNative,
                    };
                    (function, sites.insert_full(Site { function, line }).0 as u32, standing)
                });
                each.collect::<smallvec::SmallVec<[_; 2]>>()
            });
        let by_location: Vec<_> = by_location.collect();

        let mut tree = StackTree::with_room_for([profile.stacks()].into_iter());
        let mut call = |caller: Folded, &(function, site, standing): &(u32, u32, Standing)| {
            let kind = kinds[function as usize];
            let both = (caller.standing, standing);
            let (is_outranked, standing) =
                (both == (Standing::Language, Standing::OtherNative), standing.max(caller.standing));
            let outer = match caller.kind {
                _ if both == (Standing::OtherNative, Standing::Language) => StackId::EMPTY,
                Some(best) if kind > best || is_outranked => {
                    let called = caller.below.map_or(function, |(called, _)| called);
                    return Folded { below: Some((called, function)), standing, ..caller };
                }
                Some(best) if kind == best => match tree.pop(caller.stack) {
                    Some((outer, last)) if sites[last as usize].function == function => outer,
                    _ => caller.stack,
                },
                _ => StackId::EMPTY,
            };
            Folded { kind: Some(kind), stack: tree.push(outer, site), below: None, standing }
        };
        let mut originals: Vec<_> =
            columns.iter().flat_map(|it| &it.table.rows).map(|row| row.stack).collect();
        originals.sort();
        originals.dedup();
        let fold = (profile.stacks()).deriver(Folded::default(), |caller, at| {
            by_location[at as usize].iter().fold(*caller, &mut call)
        });
        let folded = originals.iter().copied().map(fold).collect();
        Self { tree, sites, originals, folded }
    }

    /// What is left of one of the columns' stacks.
    pub(super) fn of(&self, stack: StackId) -> Folded {
        self.originals.binary_search(&stack).map(|index| self.folded[index]).unwrap_or_default()
    }

    /// What is left of each stack of `column` whose sum is not 0, with that sum.
    pub(super) fn weighed(&self, column: &Column<'_>) -> Vec<(Folded, i128)> {
        let mut weighed: Vec<_> = self.folded.iter().map(|folded| (*folded, 0)).collect();
        let mut index = 0;
        for (stack, value) in column.values() {
            // A thread's rows are in the order of their stacks.
            if self.originals.get(index) != Some(&stack) {
                index = self.originals.partition_point(|it| *it < stack);
            }
            weighed[index].1 += value;
            index += 1;
        }
        weighed.retain(|(_, value)| *value != 0);
        weighed
    }

    /// The innermost frame of one of [`Self::tree`]'s stacks.
    pub(super) fn site(&self, stack: StackId) -> Option<Site<'a>> {
        self.tree.pop(stack).map(|(_, site)| self.sites[site as usize])
    }
}
