//! Keeps functions of one name apart by their binaries and files, as far as those match between profiles.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::names::library_name;
use crate::pipeline::{Build, Cost, Definition, Location, Sources, Symbol};
use crate::sinks::field;

/// A function as one of the two profiles has it.
#[derive(PartialEq, Eq, Hash)]
struct Seen<'a> {
    name: usize,
    side: usize,
    binary: &'a str,
    build: Build<'a>,
    definition: Definition,
}

#[derive(Default)]
pub(super) struct Namesakes<'a> {
    /// Each name, with the indices in `seen` of the functions that have it.
    names: IndexMap<String, Vec<usize>, FxBuildHasher>,
    seen: IndexSet<Seen<'a>, FxBuildHasher>,
}

impl<'a> Namesakes<'a> {
    /// Notes a function at `location`, and returns its index in [`finish`](Self::finish)'s list.
    pub(super) fn add(
        &mut self,
        name: String,
        side: usize,
        location: &'a Location,
        symbol: Option<&Symbol>,
    ) -> usize {
        let file = location.binary.as_deref().filter(|_| symbol.is_some()).map_or("", |it| it.file_name());
        let binary = library_name(file).unwrap_or(file);
        let definition = symbol.map(|symbol| Definition::of(location, symbol)).unwrap_or_default();
        let name = self.names.entry(name);
        let seen = Seen { name: name.index(), side, binary, build: Build::of(location, side), definition };
        let (index, is_new) = self.seen.insert_full(seen);
        name.or_default().extend(is_new.then_some(index));
        index
    }

    /// The name of each, followed by what sets it apart if anything must: `process  (a.c, libx.so)`.
    pub(super) fn finish(self) -> Vec<String> {
        let mut texts = vec![String::new(); self.seen.len()];
        for (name, indices) in &self.names {
            let binaries = indices.iter().map(|index| self.seen[*index].binary.into()).collect();
            let mut by_binary: Vec<_> = self.matching(indices, binaries).into_iter().zip(indices).collect();
            by_binary.sort_unstable();
            for alike in by_binary.chunk_by(|a, b| a.0 == b.0) {
                let indices: Vec<_> = alike.iter().map(|(_, index)| **index).collect();
                let all =
                    indices.iter().map(|index| (self.seen[*index].build, &self.seen[*index].definition));
                // Line numbers are left out, since they shift from one build to the next.
                let Sources { texts: files, are_needed } = Sources::new(&all.collect::<Vec<_>>(), false);
                for (file, index) in self.matching(&indices, files).iter().zip(indices) {
                    let place = Cost::place_of(if are_needed { file } else { "" }, &alike[0].0);
                    texts[index] = field(&format!("{name}{place}")).into();
                }
            }
        }
        texts
    }

    /// Empties those `places` of the functions at `indices` that would make a false difference, or none.
    ///
    /// If each profile has a place that the other lacks, the one may have been renamed to the other, or
    /// be unknown there. Such places count as one, unless both profiles are of the same builds.
    fn matching(&self, indices: &[usize], mut places: Vec<String>) -> Vec<String> {
        let of_side =
            |side| indices.iter().zip(&places).filter(move |(index, _)| self.seen[**index].side == side);
        let [base, new] = [0, 1].map(|side| of_side(side).map(|it| it.1.clone()).collect::<BTreeSet<_>>());
        let builds =
            [0, 1].map(|side| of_side(side).map(|it| self.seen[*it.0].build).collect::<BTreeSet<_>>());
        let has_source = [0, 1].map(|side| of_side(side).any(|it| !it.1.is_empty()));
        let are_comparable = builds[0] == builds[1] && has_source[0] == has_source[1];
        if !are_comparable && !base.is_subset(&new) && !new.is_subset(&base) {
            places.iter_mut().filter(|it| !base.contains(*it) || !new.contains(*it)).for_each(String::clear);
        }
        if places.iter().all(|place| *place == places[0]) {
            places.iter_mut().for_each(String::clear);
        }
        places
    }
}
