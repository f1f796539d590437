//! A profile's functions, as its tables list them.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::namesakes::{Build, Definition, Sources};
use super::{Cost, Profile};
use crate::pipeline::{Location, Symbol};

pub(crate) struct Functions<'a> {
    /// Their sums are still 0.
    pub all: Vec<Cost<'a>>,
    /// For each of the profile's locations, the indices of its functions, innermost first.
    pub by_location: Vec<SmallVec<[u32; 4]>>,
}

impl Location {
    /// Whether it differs from `other` only in its address and its lines.
    fn has_same_functions(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Symbol, &Symbol)| {
            (&a.function, &a.file, &a.start_file, a.start_line)
                == (&b.function, &b.file, &b.start_file, b.start_line)
        };
        let start = |it: &Self| it.symbols.is_empty().then(|| it.function_start.unwrap_or(it.offset));
        (start(self), self.symbols.len(), self.kind) == (start(other), other.symbols.len(), other.kind)
            && self.symbols.iter().zip(&other.symbols).all(is_same)
            && self.binary == other.binary
    }

    /// The name of its binary's file, unless its placeholder has that already.
    fn binary_beside_name(&self) -> &str {
        self.binary.as_deref().filter(|_| !self.symbols.is_empty()).map_or("", |binary| binary.file_name())
    }
}

impl Profile {
    pub(crate) fn functions<'a>(&'a self) -> Functions<'a> {
        // Each name in each binary, with the indices of its `definitions`.
        let mut names = IndexMap::<_, SmallVec<[u32; 2]>, FxBuildHasher>::default();
        let mut definitions = IndexSet::<_, FxBuildHasher>::default();
        let mut numbers = |location: &'a Location| -> SmallVec<[u32; 4]> {
            let (binary, build) = (location.binary_beside_name(), Build::of(location, 0));
            let each = location.function_names().enumerate().map(|(index, name)| {
                let definition = location.symbols.get(index).map(|symbol| Definition::of(location, symbol));
                let name = names.entry((name, binary));
                let (number, is_new) =
                    definitions.insert_full((name.index(), build, definition.unwrap_or_default()));
                name.or_default().extend(is_new.then_some(number as u32));
                number as u32
            });
            each.collect()
        };
        // Locations are sorted by address, so most are in the same functions as the one before.
        let mut by_location = Vec::with_capacity(self.locations.len());
        for alike in self.locations.chunk_by(Location::has_same_functions) {
            by_location.extend(std::iter::repeat_n(numbers(&alike[0]), alike.len()));
        }

        let (mut all, mut function_of) = (Vec::with_capacity(names.len()), vec![0; definitions.len()]);
        for ((name, binary), numbers) in names {
            let own = numbers.iter().map(|it| &definitions[*it as usize]).map(|(_, build, it)| (*build, it));
            let texts = Sources::where_needed(&own.collect::<SmallVec<[_; 2]>>());
            let mut each: SmallVec<[_; 2]> = texts.into_iter().zip(numbers).collect();
            each.sort_unstable();
            for alike in each.chunk_by(|a, b| a.0 == b.0) {
                alike.iter().for_each(|(_, number)| function_of[*number as usize] = all.len() as u32);
                let definition = alike.iter().map(|(_, number)| &definitions[*number as usize].2).max();
                let definition = definition.cloned().unwrap_or_default();
                let (name, source) = (name.clone(), alike[0].0.clone());
                all.push(Cost { name, binary, source, definition, ..Cost::default() });
            }
        }
        by_location.iter_mut().flatten().for_each(|number| *number = function_of[*number as usize]);
        Functions { all, by_location }
    }
}
