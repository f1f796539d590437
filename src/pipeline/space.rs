//! A process's executable mappings.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{FileOffset, Module, RuntimeAddress, Site};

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
        self.by_start.insert(mapping.start, mapping);
    }

    /// The mapping that covers `address`.
    pub fn find(&self, address: RuntimeAddress) -> Option<&Mapping> {
        self.at_or_below(address).filter(|mapping| mapping.contains(address))
    }

    /// The last mapping that begins at `address` or before it.
    pub(super) fn at_or_below(&self, address: RuntimeAddress) -> Option<&Mapping> {
        self.by_start.range(..=address).next_back().map(|(_, mapping)| mapping)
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
