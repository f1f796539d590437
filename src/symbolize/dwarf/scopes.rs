//! One unit's functions, and the calls that were inlined into them.

use gimli::{Abbreviation, AttributeValue, EntriesRaw, Range, UnitOffset, UnitRef, constants as dw};
use rustc_hash::FxHashMap;

use super::Reader;
use super::index::RangeIndex;

/// A function's body, inlined or not.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub entry: UnitOffset,
    /// Where it was called, if it was inlined: a file's number and a line.
    pub call: Option<(u64, u32)>,
}

/// Some of an inlined call's code. A call comes before those that were inlined into it.
struct Inlined {
    range: Range,
    depth: isize,
    scope: Scope,
}

pub(super) struct Scopes {
    functions: RangeIndex<UnitOffset>,
    inlined: FxHashMap<UnitOffset, Vec<Inlined>>,
}

impl Scopes {
    pub(super) fn parse(unit: UnitRef<'_, Reader<'_>>) -> gimli::Result<Self> {
        let (mut entries, mut functions) = (unit.entries_raw(None)?, Vec::new());
        while !entries.is_empty() {
            let entry = entries.next_offset();
            match entries.read_abbreviation()? {
                Some(it) if it.tag() == dw::DW_TAG_subprogram && has_code(it) => {
                    functions.extend(
                        read_scope(unit, &mut entries, it)?.0.into_iter().map(|range| (range, entry)),
                    );
                }
                Some(other) => entries.skip_attributes(other.attributes())?,
                None => {}
            }
        }
        Ok(Self { functions: RangeIndex::new(functions), inlined: FxHashMap::default() })
    }

    /// The scopes that hold `address`, outermost first.
    pub(super) fn find(&mut self, unit: UnitRef<'_, Reader<'_>>, address: u64) -> gimli::Result<Vec<Scope>> {
        let Some(&entry) = self.functions.find(address).next() else { return Ok(Vec::new()) };
        if let std::collections::hash_map::Entry::Vacant(slot) = self.inlined.entry(entry) {
            slot.insert(inlined_into(unit, entry)?);
        }
        let (mut scopes, mut depth) = (vec![Scope { entry, call: None }], 0);
        for inlined in &self.inlined[&entry] {
            if inlined.depth > depth && (inlined.range.begin..inlined.range.end).contains(&address) {
                scopes.push(inlined.scope);
                depth = inlined.depth;
            }
        }
        Ok(scopes)
    }
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    abbreviation.attributes().iter().any(|it| matches!(it.name(), dw::DW_AT_low_pc | dw::DW_AT_ranges))
}

fn inlined_into(unit: UnitRef<'_, Reader<'_>>, function: UnitOffset) -> gimli::Result<Vec<Inlined>> {
    let (mut entries, mut inlined) = (unit.entries_raw(Some(function))?, Vec::new());
    // The depth of a function that is declared within this one, and has its own code.
    let mut nested = None;
    while !entries.is_empty() && (entries.next_depth() > 0 || entries.next_offset() == function) {
        let (entry, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        nested = nested.filter(|nested| depth > *nested);
        if abbreviation.tag() == dw::DW_TAG_inlined_subroutine && nested.is_none() {
            let (ranges, call) = read_scope(unit, &mut entries, abbreviation)?;
            inlined.extend(ranges.into_iter().map(|range| Inlined {
                range,
                depth,
                scope: Scope { entry, call },
            }));
        } else {
            nested = nested.or((abbreviation.tag() == dw::DW_TAG_subprogram && depth > 0).then_some(depth));
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    Ok(inlined)
}

type RangesAndCall = (Vec<Range>, Option<(u64, u32)>);

fn read_scope<'a>(
    unit: UnitRef<'_, Reader<'a>>,
    entries: &mut EntriesRaw<'_, Reader<'a>>,
    abbreviation: &Abbreviation,
) -> gimli::Result<RangesAndCall> {
    let (mut low, mut high, mut size, mut file, mut line) = (None, None, None, None, 0);
    let mut ranges = Vec::new();
    for specification in abbreviation.attributes() {
        let attribute = entries.read_attribute(*specification)?;
        match (attribute.name(), attribute.value()) {
            (dw::DW_AT_low_pc, value) => low = unit.attr_address(value)?,
            (dw::DW_AT_high_pc, AttributeValue::Udata(value)) => size = Some(value),
            (dw::DW_AT_high_pc, value) => high = unit.attr_address(value)?,
            (dw::DW_AT_call_file, AttributeValue::FileIndex(value)) => file = Some(value),
            (dw::DW_AT_call_line, _) => line = attribute.udata_value().unwrap_or(0) as u32,
            (dw::DW_AT_ranges, value) => {
                let Some(mut list) = unit.attr_ranges(value)? else { continue };
                while let Some(range) = list.next()? {
                    ranges.push(range);
                }
            }
            _ => {}
        }
    }
    ranges.extend(low.and_then(|begin| Some(Range { begin, end: high.or(begin.checked_add(size?))? })));
    Ok((ranges, file.map(|file| (file, line))))
}
