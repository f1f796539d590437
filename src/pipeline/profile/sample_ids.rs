//! Which row of a profile each recording's samples went into, for sinks that kept their ids.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Origin, Profile};
use crate::pipeline::memory_history::{Held, MemoryHistory};
use crate::pipeline::{Location, OriginId, StackId, StackMap, ViewId};

/// What one recording's ids stand for: its views' tables, its origins and its stacks.
#[derive(Clone, Debug)]
pub(super) struct SampleIds {
    pub tables: Vec<usize>,
    pub origins: FxHashMap<OriginId, Origin>,
    pub stacks: StackMap,
    /// By slot, the locations of generated code.
    pub generated: Arc<FxHashMap<u32, Location>>,
    /// It refers to rows by these ids.
    pub memory: Option<Arc<MemoryHistory>>,
}

/// Follows the recordings' stacks to their `new` ids.
pub(super) fn renumber(mut all: Vec<SampleIds>, new: &StackMap) -> Vec<SampleIds> {
    all.iter_mut().for_each(|it| it.stacks = it.stacks.then(new));
    all
}

impl Profile {
    /// Memory over time. A merge of several recordings has none.
    pub(crate) fn memory_history(&self) -> Option<&MemoryHistory> {
        match &self.sample_ids[..] {
            [only] => only.memory.as_deref(),
            _ => None,
        }
    }

    /// The most bytes that the view `resident` had, and how long after the start, if that is well above what it has
    /// in the end. A replay [until](crate::pipeline::Filter::until) that time has their stacks.
    pub fn resident_peak(&self) -> Option<(i64, std::time::Duration)> {
        self.memory_history()?.resident_peak()
    }

    /// The table and the row that a part of [`Self::memory_history`] is in, unless that has been dropped or emptied.
    pub(crate) fn row_of_held(&self, held: &Held) -> Option<(usize, usize)> {
        let ids = self.sample_ids.first()?;
        let (number, table) = self.tables.iter().enumerate().find(|(_, it)| it.view.name == held.view)?;
        let key = (ids.origins.get(&held.origin)?, ids.stacks.get(held.stack));
        let row = table.rows.binary_search_by(|row| (&*row.origin, row.stack).cmp(&key)).ok()?;
        (table.rows[row].values[table.view.default_value] != 0).then_some((number, row))
    }

    /// The final location of a slot of generated code, in the recording that `later` others follow.
    pub(crate) fn generated_location(&self, later: usize, slot: u32) -> Option<&Location> {
        self.sample_ids.iter().nth_back(later)?.generated.get(&slot)
    }

    /// Finds the table and the row of the samples that had these ids in a recording, which counts from 0.
    pub(crate) fn row_finder(
        &self,
    ) -> impl FnMut(usize, ViewId, OriginId, StackId) -> Option<(usize, usize)> {
        let mut of_origin = FxHashMap::default();
        move |recording, view, origin_id, stack| {
            let ids = self.sample_ids.get(recording)?;
            let table = *ids.tables.get(view.0 as usize)?;
            let (rows, origin) = (&self.tables.get(table)?.rows, ids.origins.get(&origin_id)?);
            let &mut (first, end) = of_origin.entry((recording, table, origin_id)).or_insert_with(|| {
                let first = rows.partition_point(|it| *it.origin < *origin);
                (first, rows.partition_point(|it| *it.origin <= *origin))
            });
            let found = rows[first..end].binary_search_by_key(&ids.stacks.get(stack), |row| row.stack);
            Some((table, first + found.ok()?))
        }
    }
}
