//! Units, their debugging information entries (DIEs), and the references between those (section 2.13).

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, DebugInfoOffset, DwTag, Dwarf, UnitOffset, UnitRef, constants as dw};
use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::nesting::Nesting;
use super::{Reader, lines};

/// How many units stay parsed to follow references.
const MAX_REFERRED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// How many references are followed. An inlined call refers to a definition and that to a declaration, so a
/// long chain is a loop.
const MAX_REFERENCES: usize = 8;

pub(super) struct Unit<'a> {
    pub dwarf: Arc<Dwarf<Reader<'a>>>,
    pub unit: gimli::Unit<Reader<'a>>,
    paths: Mutex<FxHashMap<u64, Option<Arc<str>>>>,
    nesting: OnceLock<Nesting>,
}

impl<'a> Unit<'a> {
    pub(super) fn new(dwarf: Arc<Dwarf<Reader<'a>>>, unit: gimli::Unit<Reader<'a>>) -> Self {
        Self { dwarf, unit, paths: Mutex::default(), nesting: OnceLock::new() }
    }

    pub(super) fn get(&self) -> UnitRef<'_, Reader<'a>> {
        self.unit.unit_ref(&self.dwarf)
    }

    /// The path of the file that has this number in its table of lines.
    pub(super) fn path(&self, file: u64) -> Option<Arc<str>> {
        self.paths.lock().entry(file).or_insert_with(|| lines::path(self.get(), file)).clone()
    }

    pub(super) fn nesting(&self) -> &Nesting {
        self.nesting.get_or_init(|| Nesting::parse(self.get()).unwrap_or_default())
    }

    /// Whether it is of C++; `None` if it does not say, as the units that dwz makes do not.
    pub(super) fn is_cpp(&self) -> Option<bool> {
        let root = self.unit.entry(self.unit.header.root_offset()).ok()?;
        let AttributeValue::Language(language) = root.attr_value(dw::DW_AT_language)? else { return None };
        Some(language.static_string().is_some_and(|name| name.contains("C_plus_plus")))
    }
}

#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub unit: Arc<Unit<'a>>,
    pub offset: UnitOffset,
}

impl Entry<'_> {
    /// Another entry of its unit.
    pub(super) fn at(&self, offset: UnitOffset) -> Self {
        Self { unit: self.unit.clone(), offset }
    }

    /// Tells entries apart for as long as their files stay loaded.
    pub(super) fn id(&self) -> (usize, usize) {
        let start = self.unit.unit.header.debug_info_offset().map_or(0, |start| start.0);
        (Arc::as_ptr(&self.unit.dwarf).addr(), start.wrapping_add(self.offset.0))
    }
}

/// The attributes of a function or type, with those inherited through `DW_AT_abstract_origin` and
/// `DW_AT_specification`.
pub(super) struct Declaration<'a> {
    /// The last of those entries, which stands in the scope that declares it.
    pub entry: Entry<'a>,
    pub tag: DwTag,
    pub name: Option<Cow<'a, str>>,
    pub linkage_name: Option<Cow<'a, str>>,
    /// A file's number, and the unit in which it has that number.
    pub file: Option<(Arc<Unit<'a>>, u64)>,
    pub line: Option<u64>,
    pub column: Option<u64>,
    pub is_external: bool,
}

/// The units of one `.debug_info`.
pub(super) struct Section<'a> {
    pub dwarf: Arc<Dwarf<Reader<'a>>>,
    pub starts: Vec<usize>,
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

    pub(super) fn parse(&self, start: usize) -> gimli::Result<Unit<'a>> {
        let unit = self.dwarf.unit(self.dwarf.debug_info.header_from_offset(DebugInfoOffset(start))?)?;
        Ok(Unit::new(self.dwarf.clone(), unit))
    }

    /// The entry at `offset`, in the unit that holds it.
    pub(super) fn entry(&mut self, offset: usize) -> gimli::Result<Entry<'a>> {
        let start = self.starts[..self.starts.partition_point(|start| *start <= offset)].last();
        let start = *start.ok_or(gimli::Error::UnsupportedOffset)?;
        let unit = self.parsed.get(&start).cloned().map_or_else(|| self.parse(start).map(Arc::new), Ok)?;
        self.parsed.put(start, unit.clone());
        Ok(Entry { unit, offset: UnitOffset(offset - start) })
    }
}

/// The entries of a file, and those of its supplement.
pub(super) struct Entries<'a> {
    pub own: Section<'a>,
    supplement: Option<Section<'a>>,
}

impl<'a> Entries<'a> {
    pub(super) fn new(dwarf: Dwarf<Reader<'a>>) -> gimli::Result<Self> {
        let supplement = dwarf.sup.clone().map(Section::new).transpose()?;
        Ok(Self { own: Section::new(Arc::new(dwarf))?, supplement })
    }

    /// The entry that an attribute of `from` refers to, unless it is in a unit of types.
    pub(super) fn follow(
        &mut self,
        from: &Entry<'a>,
        reference: AttributeValue<Reader<'a>>,
    ) -> gimli::Result<Option<Entry<'a>>> {
        let is_in = |section: &Section<'a>| Arc::ptr_eq(&section.dwarf, &from.unit.dwarf);
        Ok(Some(match (reference, &mut self.supplement) {
            (AttributeValue::UnitRef(next), _) => from.at(next),
            (AttributeValue::DebugInfoRef(next), _) if is_in(&self.own) => self.own.entry(next.0)?,
            (AttributeValue::DebugInfoRef(next), Some(common)) if is_in(common) => common.entry(next.0)?,
            (AttributeValue::DebugInfoRefSup(next), Some(common)) => common.entry(next.0)?,
            _ => return Ok(None),
        }))
    }

    pub(super) fn declaration(&mut self, entry: Entry<'a>) -> gimli::Result<Declaration<'a>> {
        let mut found = Declaration {
            entry,
            tag: dw::DW_TAG_null,
            name: None,
            linkage_name: None,
            file: None,
            line: None,
            column: None,
            is_external: false,
        };
        for _ in 0..MAX_REFERENCES {
            let unit = &found.entry.unit;
            let (entry, mut next) = (unit.unit.entry(found.entry.offset)?, None);
            found.tag = entry.tag();
            for attribute in entry.attrs() {
                let text = || unit.get().attr_string(attribute.value()).ok().map(|it| it.to_string_lossy());
                match attribute.name() {
                    dw::DW_AT_linkage_name | dw::DW_AT_MIPS_linkage_name => {
                        found.linkage_name = found.linkage_name.or_else(text);
                    }
                    dw::DW_AT_name => found.name = found.name.or_else(text),
                    dw::DW_AT_decl_file => {
                        found.file = found.file.or_else(|| Some((unit.clone(), attribute.udata_value()?)));
                    }
                    dw::DW_AT_decl_line => found.line = found.line.or(attribute.udata_value()),
                    dw::DW_AT_decl_column => found.column = found.column.or(attribute.udata_value()),
                    dw::DW_AT_external => found.is_external = true,
                    dw::DW_AT_abstract_origin | dw::DW_AT_specification => next = Some(attribute.value()),
                    _ => {}
                }
            }
            match next.map(|next| self.follow(&found.entry, next)).transpose()?.flatten() {
                Some(next) => found.entry = next,
                None => break,
            }
        }
        Ok(found)
    }
}
