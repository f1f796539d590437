//! Finds the unit that an address or a reference leads to, and keeps the latest ones parsed.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, DwarfPackage, UnitOffset, UnitRef, constants as dw};
use lru::LruCache;
use rustc_hash::FxHashSet;

use super::index::RangeIndex;
use super::lines::Lines;
use super::scopes::Scopes;
use super::sections::Store;
use super::{Reader, SourceFrame};
use crate::formats::elf::{Elf, ElfError};

/// How many units stay parsed: with their lines and functions, and only to follow references.
const MAX_DESCRIBED: NonZeroUsize = NonZeroUsize::new(512).unwrap();
const MAX_REFERRED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// An inlined call refers to a definition, and that to a declaration. More is a loop.
const MAX_REFERENCES: usize = 8;

struct Unit<'a> {
    dwarf: Arc<Dwarf<Reader<'a>>>,
    unit: gimli::Unit<Reader<'a>>,
}

impl<'a> Unit<'a> {
    fn get(&self) -> UnitRef<'_, Reader<'a>> {
        self.unit.unit_ref(&self.dwarf)
    }
}

struct Described<'a> {
    /// The unit that has the lines, and the one that has the entries. They differ if it is split.
    skeleton: Arc<Unit<'a>>,
    full: Arc<Unit<'a>>,
    lines: Lines,
    scopes: Scopes,
}

/// The units of one `.debug_info`.
struct Section<'a> {
    dwarf: Arc<Dwarf<Reader<'a>>>,
    starts: Vec<usize>,
    parsed: LruCache<usize, Arc<Unit<'a>>>,
}

impl<'a> Section<'a> {
    fn new(dwarf: Arc<Dwarf<Reader<'a>>>) -> gimli::Result<Self> {
        let (mut headers, mut starts) = (dwarf.units(), Vec::new());
        while let Some(header) = headers.next()? {
            starts.extend(header.debug_info_offset().map(|offset| offset.0));
        }
        Ok(Self { dwarf, starts, parsed: LruCache::sparse(MAX_REFERRED) })
    }

    fn parse(&self, start: usize) -> gimli::Result<Unit<'a>> {
        let unit = self.dwarf.unit(self.dwarf.debug_info.header_from_offset(DebugInfoOffset(start))?)?;
        Ok(Unit { dwarf: self.dwarf.clone(), unit })
    }

    /// The unit that holds `offset`, and where in it that is.
    fn holding(&mut self, offset: usize) -> gimli::Result<(Arc<Unit<'a>>, UnitOffset)> {
        let start = self.starts[..self.starts.partition_point(|start| *start <= offset)].last();
        let start = *start.ok_or(gimli::Error::UnsupportedOffset)?;
        let unit = self.parsed.get(&start).cloned().map_or_else(|| self.parse(start).map(Arc::new), Ok)?;
        self.parsed.put(start, unit.clone());
        Ok((unit, UnitOffset(offset - start)))
    }
}

pub(super) struct Units<'a> {
    store: &'a Store,
    own: Section<'a>,
    supplement: Option<Section<'a>>,
    /// Looked for when the first split unit is met.
    package: Option<Option<DwarfPackage<Reader<'a>>>>,
    /// The units that `.debug_aranges` lists.
    listed: RangeIndex<usize>,
    /// The others, which clang and Go leave out. They are read only once an address is not listed.
    unlisted: Result<RangeIndex<usize>, Vec<usize>>,
    described: LruCache<usize, Described<'a>>,
}

impl<'a> Units<'a> {
    pub(super) fn new(store: &'a Store, file: &Elf) -> Result<Self, ElfError> {
        let own = Section::new(Arc::new(store.dwarf(file)?))?;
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
            supplement: own.dwarf.sup.clone().map(Section::new).transpose()?,
            package: None,
            listed: RangeIndex::new(listed),
            unlisted: Err(own.starts.iter().copied().filter(|start| !is_listed.contains(start)).collect()),
            described: LruCache::sparse(MAX_DESCRIBED),
            own,
        })
    }

    fn units_at(&mut self, address: u64) -> Vec<usize> {
        let listed: Vec<_> = self.listed.find(address).copied().collect();
        if let (Err(starts), true) = (&self.unlisted, listed.is_empty()) {
            let mut ranges = Vec::new();
            for &start in starts {
                let Ok(mut list) = self.own.parse(start).and_then(|unit| unit.get().unit_ranges()) else {
                    continue;
                };
                ranges.extend(std::iter::from_fn(|| list.next().ok()?).map(|range| (range, start)));
            }
            self.unlisted = Ok(RangeIndex::new(ranges));
        }
        match &self.unlisted {
            Ok(unlisted) if listed.is_empty() => unlisted.find(address).copied().collect(),
            _ => listed,
        }
    }

    /// The functions at `address`, innermost first.
    pub(super) fn frames(&mut self, address: u64) -> Result<Vec<SourceFrame<'a>>, ElfError> {
        for start in self.units_at(address) {
            let mut unit = self.described.pop(&start).map_or_else(|| self.describe(start), Ok)?;
            let frames = self.frames_in(&mut unit, address);
            self.described.put(start, unit);
            if !frames.as_ref().is_ok_and(Vec::is_empty) {
                return Ok(frames?);
            }
        }
        Ok(Vec::new())
    }

    fn describe(&mut self, start: usize) -> Result<Described<'a>, ElfError> {
        let (skeleton, _) = self.own.holding(start)?;
        let full = self.split_part(&skeleton)?.map_or_else(|| skeleton.clone(), Arc::new);
        Ok(Described {
            lines: Lines::parse(skeleton.get())?,
            scopes: Scopes::parse(full.get())?,
            skeleton,
            full,
        })
    }

    fn split_part(&mut self, skeleton: &Unit<'a>) -> Result<Option<Unit<'a>>, ElfError> {
        let Some(id) = skeleton.unit.dwo_id else { return Ok(None) };
        if self.package.is_none() {
            self.package = Some(self.store.package()?);
        }
        let mut dwarf =
            self.package.iter().flatten().next().map_or(Ok(None), |it| it.find_cu(id, &skeleton.dwarf))?;
        if let (None, Some(name)) = (&dwarf, skeleton.unit.dwo_name()?) {
            let parts = [skeleton.unit.comp_dir, Some(skeleton.get().attr_string(name)?)];
            let path: PathBuf = parts.iter().flatten().map(|part| OsStr::from_bytes(part.slice())).collect();
            dwarf = self.store.split(&path, id, &skeleton.dwarf)?;
        }
        let Some(dwarf) = dwarf else { return Ok(None) };
        let Some(header) = dwarf.units().next()? else { return Ok(None) };
        let mut unit = dwarf.unit(header)?;
        unit.copy_relocated_attributes(&skeleton.unit);
        Ok(Some(Unit { dwarf: Arc::new(dwarf), unit }))
    }

    fn frames_in(&mut self, unit: &mut Described<'a>, address: u64) -> gimli::Result<Vec<SourceFrame<'a>>> {
        let scopes = unit.scopes.find(unit.full.get(), address)?;
        let (mut position, mut frames) = (unit.lines.find(address), Vec::new());
        let mut frame = |function, position: Option<(u64, u32)>| SourceFrame {
            function,
            file: position.and_then(|(file, _)| unit.lines.path(unit.skeleton.get(), file)),
            line: position.map_or(0, |(_, line)| line),
        };
        for scope in scopes.iter().rev() {
            frames.push(frame(self.name(unit.full.clone(), scope.entry)?, position));
            position = scope.call;
        }
        // Assembly has lines but no functions.
        frames.extend((scopes.is_empty() && position.is_some()).then(|| frame(None, position)));
        Ok(frames)
    }

    fn name(
        &mut self,
        mut unit: Arc<Unit<'a>>,
        mut offset: UnitOffset,
    ) -> gimli::Result<Option<Cow<'a, str>>> {
        let mut plain = None;
        for _ in 0..MAX_REFERENCES {
            let (entry, mut next) = (unit.unit.entry(offset)?, None);
            for attribute in entry.attrs() {
                let text = || unit.get().attr_string(attribute.value()).ok().map(|it| it.to_string_lossy());
                match attribute.name() {
                    dw::DW_AT_linkage_name | dw::DW_AT_MIPS_linkage_name if text().is_some() => {
                        return Ok(text());
                    }
                    dw::DW_AT_name => plain = plain.or_else(text),
                    dw::DW_AT_abstract_origin | dw::DW_AT_specification => next = Some(attribute.value()),
                    _ => {}
                }
            }
            let is_in = |section: &Section<'a>| Arc::ptr_eq(&section.dwarf, &unit.dwarf);
            (unit, offset) = match (next, &mut self.supplement) {
                (Some(AttributeValue::UnitRef(next)), _) => (unit, next),
                (Some(AttributeValue::DebugInfoRef(next)), _) if is_in(&self.own) => {
                    self.own.holding(next.0)?
                }
                (Some(AttributeValue::DebugInfoRef(next)), Some(common)) if is_in(common) => {
                    common.holding(next.0)?
                }
                (Some(AttributeValue::DebugInfoRefSup(next)), Some(common)) => common.holding(next.0)?,
                _ => break,
            };
        }
        Ok(plain)
    }
}
