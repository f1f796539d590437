//! Finds the unit that covers an address (section 6.1.2), and caches the parsed units.

use std::collections::hash_map::Entry as Slot;
use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use gimli::{Dwarf, DwarfPackage, DwoId};
use lru::LruCache;
use rustc_hash::{FxHashMap, FxHashSet};

use super::entries::{Declaration, Entries, Entry, Unit};
use super::index::RangeIndex;
use super::lines::Lines;
use super::scopes::Scopes;
use super::sections::SectionStore;
use super::{Reader, SourceFrame, cpp};
use crate::formats::elf::{Elf, ElfError};
use crate::symbolize::closures;

/// How many units stay parsed with their lines and functions.
const MAX_PARSED_UNITS: NonZeroUsize = NonZeroUsize::new(512).unwrap();

struct ParsedUnit<'a> {
    /// The unit that has the lines, and the one that has the entries. They differ if it is split.
    skeleton: Arc<Unit<'a>>,
    full: Arc<Unit<'a>>,
    lines: Lines,
    scopes: Scopes,
    /// By [`Entry::id`].
    qualified_names: FxHashMap<(usize, usize), Option<Arc<str>>>,
}

pub(super) struct Units<'a> {
    store: &'a SectionStore,
    entries: Entries<'a>,
    /// Looked for when the first split unit is met.
    package: Option<Option<DwarfPackage<Reader<'a>>>>,
    /// What has been loaded from `.dwo` files. The store keeps their sections, so none is loaded twice.
    splits: FxHashMap<DwoId, Option<Arc<Dwarf<Reader<'a>>>>>,
    /// The units that `.debug_aranges` lists.
    listed: RangeIndex<usize>,
    /// The others, which clang and Go leave out. They are read only once an address is not listed.
    unlisted: Result<RangeIndex<usize>, Vec<usize>>,
    parsed_units: LruCache<usize, ParsedUnit<'a>>,
}

impl<'a> Units<'a> {
    pub(super) fn new(store: &'a SectionStore, file: &Elf) -> Result<Self, ElfError> {
        let entries = Entries::new(store.dwarf(file)?)?;
        let own = &entries.own;
        let (mut headers, mut listed) = (own.dwarf.debug_aranges.headers(), Vec::new());
        while let Some(header) = headers.next()? {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                listed.push((entry.range(), header.debug_info_offset().0));
            }
        }
        let is_listed: FxHashSet<_> = listed.iter().map(|(_, start)| *start).collect();
        Ok(Self {
            store,
            package: None,
            splits: FxHashMap::default(),
            listed: RangeIndex::new(listed),
            unlisted: Err(own.starts.iter().copied().filter(|start| !is_listed.contains(start)).collect()),
            parsed_units: LruCache::sparse(MAX_PARSED_UNITS),
            entries,
        })
    }

    fn units_at(&mut self, address: u64) -> Vec<usize> {
        let listed: Vec<_> = self.listed.find(address).copied().collect();
        if let (Err(starts), true) = (&self.unlisted, listed.is_empty()) {
            let ranges_of = |&start: &usize| {
                let mut list = self.entries.own.parse(start).and_then(|it| it.get().unit_ranges()).ok()?;
                Some(std::iter::from_fn(move || Some((list.next().ok()??, start))))
            };
            self.unlisted = Ok(RangeIndex::new(starts.iter().filter_map(ranges_of).flatten().collect()));
        }
        match &self.unlisted {
            Ok(unlisted) if listed.is_empty() => unlisted.find(address).copied().collect(),
            _ => listed,
        }
    }

    /// The functions at `address`, innermost first. The outermost is not spelled out if it `has_symbol`.
    pub(super) fn frames(
        &mut self,
        address: u64,
        has_symbol: bool,
    ) -> Result<Vec<SourceFrame<'a>>, ElfError> {
        for start in self.units_at(address) {
            let mut unit = self.parsed_units.pop(&start).map_or_else(|| self.parse_unit(start), Ok)?;
            let frames = self.frames_in(&mut unit, address, has_symbol);
            self.parsed_units.put(start, unit);
            if !frames.as_ref().is_ok_and(Vec::is_empty) {
                return Ok(frames?);
            }
        }
        Ok(Vec::new())
    }

    /// The abstract instances (section 3.3.8.1) whose names have `word`. A damaged unit adds those before the damage.
    #[cfg(feature = "live")]
    pub(super) fn inlined_functions(&mut self, word: &str) -> Vec<String> {
        let mut names = Vec::new();
        for start in self.entries.own.starts.clone() {
            let Ok(root) = self.entries.own.entry(start) else { continue };
            let Ok(mut entries) = root.unit.unit.entries_raw(None) else { continue };
            while let (offset, Ok(abbreviation)) = (entries.next_offset(), entries.read_abbreviation()) {
                let attributes = abbreviation.map_or(&[][..], |it| it.attributes());
                if attributes.iter().any(|it| it.name() == gimli::DW_AT_inline)
                    && let Ok(found) = self.entries.declaration(root.at(offset))
                    && found.name.as_ref().is_some_and(|it| it.contains(word))
                {
                    names.extend(found.linkage_name.or(found.name).map(String::from));
                }
                if entries.skip_attributes(attributes).is_err() {
                    break;
                }
            }
        }
        names
    }

    fn parse_unit(&mut self, start: usize) -> Result<ParsedUnit<'a>, ElfError> {
        let skeleton = self.entries.own.entry(start)?.unit;
        let full = self.split_part(&skeleton)?.map_or_else(|| skeleton.clone(), Arc::new);
        Ok(ParsedUnit {
            lines: Lines::parse(skeleton.get())?,
            scopes: Scopes::parse(full.get())?,
            qualified_names: FxHashMap::default(),
            skeleton,
            full,
        })
    }

    fn split_part(&mut self, skeleton: &Unit<'a>) -> Result<Option<Unit<'a>>, ElfError> {
        let Some(id) = skeleton.unit.dwo_id else { return Ok(None) };
        if self.package.is_none() {
            self.package = Some(self.store.package()?);
        }
        let packed =
            self.package.iter().flatten().next().map_or(Ok(None), |it| it.find_cu(id, &skeleton.dwarf))?;
        let mut dwarf = packed.map(Arc::new);
        if let (None, Some(name)) = (&dwarf, skeleton.unit.dwo_name()?) {
            let parts = [skeleton.unit.comp_dir, Some(skeleton.get().attr_string(name)?)];
            let path: PathBuf = parts.iter().flatten().map(|part| OsStr::from_bytes(part.slice())).collect();
            if let Slot::Vacant(slot) = self.splits.entry(id) {
                let loaded = slot.insert(None);
                *loaded = self.store.split(&path, id, &skeleton.dwarf)?.map(Arc::new);
            }
            dwarf = self.splits[&id].clone();
        }
        let Some(dwarf) = dwarf else { return Ok(None) };
        let Some(header) = dwarf.units().next()? else { return Ok(None) };
        let mut unit = dwarf.unit(header)?;
        unit.copy_relocated_attributes(&skeleton.unit);
        Ok(Some(Unit::new(dwarf, unit)))
    }

    fn frames_in(
        &mut self,
        unit: &mut ParsedUnit<'a>,
        address: u64,
        has_symbol: bool,
    ) -> gimli::Result<Vec<SourceFrame<'a>>> {
        let scopes = unit.scopes.find(unit.full.get(), address)?;
        let (mut position, mut frames) = (unit.lines.find(address), Vec::new());
        let at = |skeleton: &Unit<'a>, position: Option<(u64, u32)>| SourceFrame {
            file: position.and_then(|(file, _)| skeleton.path(file)),
            line: position.map_or(0, |(_, line)| line),
            ..SourceFrame::default()
        };
        let mut follows_closure = false;
        for (depth, scope) in scopes.iter().enumerate().rev() {
            let function =
                self.entries.declaration(Entry { unit: unit.full.clone(), offset: scope.entry })?;
            let mut frame = at(&unit.skeleton, std::mem::replace(&mut position, scope.call));
            if function.linkage_name.is_none() && (depth > 0 || !has_symbol) {
                frame.qualified_name = self.qualified_name(unit, &function);
            }
            // A split unit numbers its files as its skeleton does.
            frame.start_file = function.file.and_then(|(owner, file)| {
                if Arc::ptr_eq(&owner, &unit.full) { unit.skeleton.path(file) } else { owner.path(file) }
            });
            frame.start_line = function.line.and_then(|line| line.try_into().ok()).unwrap_or(0);
            (frame.linkage_name, frame.plain_name) = (function.linkage_name, function.name);

            follows_closure |= depth > 0 && frame.name().is_some_and(closures::lacks_scope);
            if (follows_closure || frame.start_file.is_none())
                && let Some((file, lines)) = unit.scopes.own_lines(scopes[0].entry, scope.entry, &unit.lines)
            {
                frame.start_file = frame.start_file.or_else(|| unit.skeleton.path(file));
                let first = if frame.start_line == 0 { *lines.start() } else { frame.start_line };
                frame.lines = Some(first..=*lines.end());
            }
            frames.push(frame);
        }
        // Assembly has lines but no functions.
        frames.extend((scopes.is_empty() && position.is_some()).then(|| at(&unit.skeleton, position)));
        Ok(frames)
    }

    fn qualified_name(&mut self, unit: &mut ParsedUnit<'a>, function: &Declaration<'a>) -> Option<Arc<str>> {
        let spell = || {
            let is_cpp = function.entry.unit.is_cpp().or_else(|| unit.full.is_cpp())?;
            is_cpp.then(|| cpp::qualified_name(&mut self.entries, function))?.map(Arc::from)
        };
        unit.qualified_names.entry(function.entry.id()).or_insert_with(spell).clone()
    }
}

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "the test builds a program")]
mod tests {
    use std::path::Path;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::symbolize::dwarf::Companions;

    fn read(path: &Path) -> Option<Elf> {
        Elf::parse(Arc::new(std::fs::read(path).ok()?)).ok()
    }

    /// Counts the searches for a `.dwo`.
    #[derive(Default)]
    struct Searches(AtomicUsize);

    impl Companions for Searches {
        fn supplement(&self, _: &Path, _: &[u8]) -> Option<Elf> {
            None
        }

        fn package(&self) -> Option<Elf> {
            None
        }

        fn split(&self, path: &Path) -> Vec<Elf> {
            self.0.fetch_add(1, Relaxed);
            read(path).into_iter().collect()
        }
    }

    #[test]
    fn a_dwo_is_sought_once_however_often_its_unit_is_parsed_and_even_if_it_is_missing() {
        let folder = tempfile::tempdir().unwrap();
        let script = "echo 'void only(void) {}' >a.c && cc -g -gsplit-dwarf -c a.c && cc -shared -nostdlib -o a.so a.o";
        assert!(
            std::process::Command::new("sh")
                .args(["-c", script])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        let file = read(&folder.path().join("a.so")).unwrap();
        let address = file.section(".text").unwrap().addresses().start;
        for expected in [Some("only"), None] {
            let searches = Arc::new(Searches::default());
            let store = SectionStore::new(searches.clone());
            let mut units = Units::new(&store, &file).unwrap();
            for _ in 0..3 {
                assert_eq!(units.frames(address, false).unwrap()[0].name(), expected);
                units.parsed_units.clear();
            }
            assert_eq!(searches.0.load(Relaxed), 1);
            let _ = std::fs::remove_file(folder.path().join("a.dwo"));
        }
    }
}
