//! What the frames without names cost, by binary and reason.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexSet;

use super::{Profile, SelectError, Selection};
use crate::pipeline::{Binary, StackId, Unnamed};

/// The frames of one binary that lack their names for one reason.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct UnnamedCode {
    /// The binary, if they are in one.
    pub binary: Option<Arc<Binary>>,
    /// Why they have no names.
    pub reason: Unnamed,
    /// The share of the whole whose innermost frame is one of them.
    pub own: f64,
    /// The share of the whole whose stack has one of them.
    pub total: f64,
}

impl Profile {
    /// The code that has no names, the costliest first.
    pub fn unnamed(&self, selection: &Selection) -> Result<Vec<UnnamedCode>, SelectError> {
        let column = selection.column(self)?;
        let mut keys = IndexSet::new();
        let key_of = self.locations.iter().map(|it| Some(keys.insert_full((&it.binary, it.unnamed?)).0));
        let key_of: Vec<_> = key_of.collect();
        if keys.is_empty() {
            return Ok(Vec::new());
        }

        let (mut sums, mut totals) = (vec![(0u128, 0u128); keys.len()], vec![0; self.stacks.len()]);
        for row in &column.table.rows {
            let value = u128::from(column.value(row).unsigned_abs());
            totals[row.stack.index()] += value;
            if let Some(key) = self.stacks.pop(row.stack).and_then(|(_, leaf)| key_of[leaf as usize]) {
                sums[key].0 += value;
            }
        }
        for (stack, caller, _) in self.stacks.iter().rev() {
            totals[caller.index()] += totals[stack.index()];
        }
        // Stacks are numbered depth first, so all that begin with one follow it, up to its end.
        let mut below = vec![usize::MAX; keys.len()];
        let mut ends: Vec<_> = (0..self.stacks.len()).map(StackId::at).collect();
        self.stacks.iter().rev().for_each(|(stack, caller, _)| {
            ends[caller.index()] = ends[caller.index()].max(ends[stack.index()]);
        });
        for (stack, _, location) in self.stacks.iter() {
            if let Some(key) = key_of[location as usize]
                && ends.get(below[key]).is_none_or(|end| stack > *end)
            {
                (below[key], sums[key].1) = (stack.index(), sums[key].1 + totals[stack.index()]);
            }
        }

        let mut all: Vec<_> = sums.into_iter().zip(keys).filter(|((_, total), _)| *total > 0).collect();
        all.sort_by_key(|(sums, key)| (Reverse(*sums), *key));
        let share = |part: u128| part as f64 / totals[0] as f64;
        let all = all.into_iter().map(|((own, total), (binary, reason))| UnnamedCode {
            binary: binary.clone(),
            reason,
            own: share(own),
            total: share(total),
        });
        Ok(all.collect())
    }
}
