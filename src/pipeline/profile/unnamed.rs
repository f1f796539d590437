//! What the frames without names cost, by binary and reason.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;

use super::{Profile, SelectError, Selection};
use crate::pipeline::{Binary, Unnamed};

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
        // Frames with names share the key `None`.
        let key_of = self.locations.iter().map(|it| it.unnamed.map(|reason| (&it.binary, reason)));
        let key_of: Vec<_> = key_of.map(|key| [keys.insert_full(key).0 as u32]).collect();
        if keys.iter().all(Option::is_none) {
            return Ok(Vec::new());
        }

        let sizes = || column.values().map(|(stack, value)| (stack, value.unsigned_abs()));
        let whole: u128 = sizes().map(|(_, size)| size).sum();
        let sums = self.stacks.sums_by_key(sizes(), keys.len(), |location| &key_of[location as usize]);
        let all = sums.into_iter().zip(keys).filter_map(|(sums, key)| Some((sums, key?)));
        let all =
            all.filter(|((_, total), _)| *total > 0).sorted_by_key(|(sums, key)| (Reverse(*sums), *key));
        let share = |part: u128| part as f64 / whole as f64;
        let all = all.map(|((own, total), (binary, reason))| UnnamedCode {
            binary: binary.clone(),
            reason,
            own: share(own),
            total: share(total),
        });
        Ok(all.collect())
    }
}
