//! Maps each entry of a unit to the namespace, class or function that holds it, since DWARF has no links to
//! parents.

use gimli::{DwTag, UnitOffset, UnitRef, constants as dw};
use rustc_hash::FxHashMap;

use super::Reader;

#[derive(Default)]
pub(super) struct Nesting {
    /// Each entry that is in a scope, with that scope, by rising offset.
    parents: Vec<(UnitOffset, UnitOffset)>,
    /// The classes that have functions but no name, as those of lambdas do, by their scope.
    unnamed_classes: FxHashMap<Option<UnitOffset>, Vec<UnitOffset>>,
    /// If not, the unit was built for backtraces only, and leaves scopes and parameters out.
    pub has_types: bool,
}

pub(super) fn is_class(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

impl Nesting {
    pub(super) fn parse(unit: UnitRef<'_, Reader<'_>>) -> gimli::Result<Self> {
        let (mut entries, mut nesting) = (unit.entries_raw(None)?, Self::default());
        // The scopes around an entry: depth, offset, and whether it is an unnamed class not yet listed.
        let mut open = Vec::<(isize, UnitOffset, bool)>::new();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            while open.pop_if(|(opened, ..)| *opened >= depth).is_some() {}

            let tag = abbreviation.tag();
            nesting.has_types |= is_class(tag)
                || matches!(tag, dw::DW_TAG_base_type | dw::DW_TAG_formal_parameter | dw::DW_TAG_namespace);
            let is_scope = is_class(tag) || matches!(tag, dw::DW_TAG_namespace | dw::DW_TAG_subprogram);
            if is_scope || matches!(tag, dw::DW_TAG_enumeration_type | dw::DW_TAG_typedef) {
                nesting.parents.extend(open.last().map(|(_, parent, _)| (offset, *parent)));
            }
            if let [around @ .., (_, class, is_unlisted)] = &mut open[..]
                && tag == dw::DW_TAG_subprogram
                && std::mem::take(is_unlisted)
            {
                nesting.unnamed_classes.entry(around.last().map(|it| it.1)).or_default().push(*class);
            }
            if is_scope && abbreviation.has_children() {
                let has_name = || abbreviation.attributes().iter().any(|it| it.name() == dw::DW_AT_name);
                open.push((depth, offset, is_class(tag) && !has_name()));
            }
        }
        nesting.parents.shrink_to_fit();
        Ok(nesting)
    }

    pub(super) fn parent(&self, entry: UnitOffset) -> Option<UnitOffset> {
        let index = self.parents.binary_search_by_key(&entry, |(entry, _)| *entry).ok()?;
        Some(self.parents[index].1)
    }

    pub(super) fn unnamed_classes_in(&self, scope: Option<UnitOffset>) -> &[UnitOffset] {
        self.unnamed_classes.get(&scope).map_or(&[], Vec::as_slice)
    }
}
