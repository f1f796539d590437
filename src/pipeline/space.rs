//! A process's executable mappings.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{FileOffset, FrameLayout, Module, Routine, RuntimeAddress, Site};

/// A stretch of executable memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mapping {
    /// Its first address.
    pub start: RuntimeAddress,
    /// The address after its last.
    pub end: RuntimeAddress,
    /// Where in the module `start` is.
    pub offset: FileOffset,
    /// What is mapped.
    pub module: Arc<Module>,
}

impl Mapping {
    /// `length` bytes of `module` from `offset` on, mapped at `start`.
    pub fn new(start: RuntimeAddress, length: u64, offset: FileOffset, module: Arc<Module>) -> Self {
        Self { start, end: RuntimeAddress(start.0.saturating_add(length)), offset, module }
    }

    /// Whether it covers `address`.
    pub fn contains(&self, address: RuntimeAddress) -> bool {
        self.start <= address && address < self.end
    }

    /// Where in the module `address` is.
    pub fn offset_of(&self, address: RuntimeAddress) -> FileOffset {
        FileOffset(self.offset.0.wrapping_add(address.0.wrapping_sub(self.start.0)))
    }

    /// The site at `address`.
    pub fn site_of(&self, address: RuntimeAddress) -> Site {
        let site = if self.module.is_kernel { Site::Kernel } else { Site::Native };
        site(self.module.id, self.offset_of(address))
    }
}

/// The executable mappings of one process, none overlapping.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace {
    by_start: BTreeMap<RuntimeAddress, Mapping>,
    /// The generated code that has frame layouts, by its start. None overlap.
    routines: BTreeMap<RuntimeAddress, Routine>,
}

impl AddressSpace {
    /// Adds `mapping` as `mmap` does: older mappings keep only their parts outside it.
    pub fn insert(&mut self, mapping: Mapping) {
        if mapping.start >= mapping.end {
            return;
        }
        while let Some((&start, old)) = self.by_start.range_mut(..mapping.end).next_back()
            && old.end > mapping.start
        {
            let tail = (old.end > mapping.end).then(|| Mapping {
                start: mapping.end,
                offset: old.offset_of(mapping.end),
                ..old.clone()
            });
            if start < mapping.start {
                old.end = mapping.start;
            } else {
                self.by_start.remove(&start);
            }
            self.by_start.extend(tail.map(|tail| (tail.start, tail)));
        }
        self.remove_routines(mapping.start, mapping.end);
        self.by_start.insert(mapping.start, mapping);
    }

    /// Whether adding `routine` can change any frame layout.
    pub(super) fn is_changed_by(&self, routine: &Routine) -> bool {
        !self.routines.is_empty() || !routine.parts.is_empty()
    }

    /// Adds the frame layouts of `routine`, and drops those of the code that it replaces.
    pub(super) fn add_routine(&mut self, routine: &Routine) {
        if routine.length == 0 {
            return;
        }
        self.remove_routines(routine.start, RuntimeAddress(routine.start.0.saturating_add(routine.length)));
        if routine.parts.iter().any(|part| part.layout.is_some()) {
            self.routines.insert(routine.start, routine.clone());
        }
    }

    fn remove_routines(&mut self, start: RuntimeAddress, end: RuntimeAddress) {
        while let Some((&old, routine)) = self.routines.range(..end).next_back()
            && old.0.saturating_add(routine.length) > start.0
        {
            self.routines.remove(&old);
        }
    }

    /// The frame of the generated code at `address`, if its routine gives that.
    pub fn frame_layout(&self, address: RuntimeAddress) -> Option<FrameLayout> {
        self.routines.range(..=address).next_back()?.1.part(address.0)?.layout
    }

    /// The mapping that covers `address`.
    pub fn find(&self, address: RuntimeAddress) -> Option<&Mapping> {
        let (_, mapping) = self.by_start.range(..=address).next_back()?;
        mapping.contains(address).then_some(mapping)
    }

    /// The site at `address`.
    pub fn site_of(&self, address: RuntimeAddress) -> Site {
        self.find(address).map_or(Site::Unknown, |mapping| mapping.site_of(address))
    }

    /// The address after the highest mapping.
    pub(super) fn end(&self) -> RuntimeAddress {
        self.by_start.last_key_value().map_or(RuntimeAddress(0), |(_, it)| it.end)
    }

    /// All mappings, by rising address.
    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.by_start.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::RoutinePart;

    #[test]
    fn an_empty_routine_replaces_no_frame_layout() {
        let layout = Some(FrameLayout { size: 16, return_address: Some(8), frame_pointer: None });
        let parts = [RoutinePart { layout, ..RoutinePart::default() }].into();
        let mut space = AddressSpace::default();
        space.add_routine(&Routine { parts, ..Routine::new(RuntimeAddress(0x100), 64, "whole") });
        space.add_routine(&Routine::new(RuntimeAddress(0x110), 0, "empty"));
        assert_eq!(space.frame_layout(RuntimeAddress(0x120)), layout);
    }
}
