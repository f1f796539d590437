//! One unit's functions, and the calls that were inlined into them (section 3.3.8).

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, Range, UnitOffset, UnitRef, constants as dw};
use rustc_hash::FxHashMap;

use super::Reader;
use super::index::RangeIndex;
use super::lines::Lines;

/// A function's body, inlined or not.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub entry: UnitOffset,
    /// Where it was called, if it was inlined: a file's number and a line.
    pub call: Option<(u64, u32)>,
}

/// A file's number, and the first and the last line in it.
type Span = (u64, RangeInclusive<u32>);

/// One address range of a scope. A scope comes before the calls that were inlined into it.
struct Inlined {
    range: Range,
    /// How many scopes hold it.
    depth: usize,
    scope: Scope,
}

pub(super) struct Scopes {
    functions: RangeIndex<UnitOffset>,
    inlined: FxHashMap<UnitOffset, Vec<Inlined>>,
    spans: FxHashMap<UnitOffset, Option<Span>>,
}

impl Scopes {
    pub(super) fn parse(unit: UnitRef<'_, Reader<'_>>) -> gimli::Result<Self> {
        let (mut entries, mut functions) = (unit.entries_raw(None)?, Vec::new());
        while !entries.is_empty() {
            let entry = entries.next_offset();
            match entries.read_abbreviation()? {
                Some(it) if it.tag() == dw::DW_TAG_subprogram && has_code(it) => {
                    let (ranges, _) = read_scope(unit, &mut entries, it)?;
                    functions.extend(ranges.into_iter().map(|range| (range, entry)));
                }
                Some(other) => entries.skip_attributes(other.attributes())?,
                None => {}
            }
        }
        let functions = RangeIndex::new(functions);
        Ok(Self { functions, inlined: FxHashMap::default(), spans: FxHashMap::default() })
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

    /// The lines of a `scope` that was found in `function`, without those of the calls that were inlined
    /// into it. Of several files, it is the one with the most rows, or else the last: a scope
    /// can begin within the row of its caller's prologue.
    pub(super) fn own_lines(
        &mut self,
        function: UnitOffset,
        scope: UnitOffset,
        lines: &Lines,
    ) -> Option<Span> {
        let all = self.inlined.get(&function)?;
        self.spans.entry(scope).or_insert_with(|| own_lines(all, scope, lines)).clone()
    }
}

fn own_lines(all: &[Inlined], scope: UnitOffset, lines: &Lines) -> Option<Span> {
    let rest = &all[all.partition_point(|it| it.scope.entry < scope)..];
    let (own, rest) = rest.split_at(rest.partition_point(|it| it.scope.entry == scope));
    let depth = own.first()?.depth;
    let calls = rest.iter().take_while(|it| it.depth > depth).filter(|it| it.depth == depth + 1);
    let of_calls = RangeIndex::new(calls.clone().map(|it| (it.range, ())).collect());
    let rows = own.iter().flat_map(|it| lines.within(it.range));
    let rows = rows.filter(|(address, _)| of_calls.find(*address).next().is_none()).map(|(_, row)| row);

    let positions = rows.chain(calls.filter_map(|it| it.scope.call)).filter(|(_, line)| *line != 0);
    let mut files = BTreeMap::new();
    for (index, (file, line)) in positions.enumerate() {
        let ((count, _), first, last) = files.remove(&file).unwrap_or(((0, 0), line, line));
        files.insert(file, ((count + 1, index), line.min(first), line.max(last)));
    }
    let (file, (_, first, last)) = files.into_iter().max_by_key(|(_, (rank, ..))| *rank)?;
    Some((file, first..=last))
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    abbreviation.attributes().iter().any(|it| matches!(it.name(), dw::DW_AT_low_pc | dw::DW_AT_ranges))
}

fn inlined_into(unit: UnitRef<'_, Reader<'_>>, function: UnitOffset) -> gimli::Result<Vec<Inlined>> {
    let (mut entries, mut inlined) = (unit.entries_raw(Some(function))?, Vec::new());
    // The depth of a function that is declared within this one, and has its own code.
    let mut nested = None;
    // The depths of the entries of the scopes around this entry.
    let mut open = Vec::new();
    while !entries.is_empty() && (entries.next_depth() > 0 || entries.next_offset() == function) {
        let (entry, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        nested = nested.filter(|nested| depth > *nested);
        while open.pop_if(|opened| *opened >= depth).is_some() {}
        if entry == function || abbreviation.tag() == dw::DW_TAG_inlined_subroutine && nested.is_none() {
            let (ranges, call) = read_scope(unit, &mut entries, abbreviation)?;
            let scope = Scope { entry, call };
            inlined.extend(ranges.into_iter().map(|range| Inlined { range, depth: open.len(), scope }));
            open.push(depth);
        } else {
            nested = nested.or((abbreviation.tag() == dw::DW_TAG_subprogram).then_some(depth));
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
