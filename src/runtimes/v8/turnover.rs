//! Notices when the garbage collector frees or moves functions, since others then get their addresses.
//!
//! This backs up `collections`, which cannot count beyond three. The functions that were read last are watched: they
//! ran lately, as did that of the frame in question, and a collection that takes one away tends to take others too.

use std::time::Duration;

use super::function::{FunctionId, id_of};
use super::heap::{Heap, Object};
use crate::pipeline::Time;

/// How many functions are kept after a check, and how many may gather until the next.
const KEPT: usize = 64;
const MAX_WATCHED: usize = 256;
/// One check serves the samples that are read within this time.
const CHECK_LASTS: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Turnover {
    watched: Vec<(Object, FunctionId)>,
    checked: Time,
    /// When a function was last found to have left its address.
    noticed: Option<Time>,
}

impl Turnover {
    pub(super) fn watch(&mut self, shared: Object, id: FunctionId) {
        self.watched.extend((self.watched.len() < MAX_WATCHED).then_some((shared, id)));
    }

    pub(super) fn notice(&mut self, now: Time) {
        self.noticed = Some(now);
    }

    /// When it was last noticed, by a check that is later than `taken`.
    pub(super) fn latest(&mut self, heap: &Heap<'_>, taken: Time) -> Option<Time> {
        if self.checked < taken || self.checked.after(CHECK_LASTS) < heap.now {
            let is_gone = |(shared, id): &mut (Object, FunctionId)| id_of(heap, *shared) != Some(*id);
            if self.watched.extract_if(.., is_gone).count() > 0 {
                self.notice(heap.now);
            }
            self.watched.drain(..self.watched.len().saturating_sub(KEPT));
            self.checked = heap.now;
        }
        self.noticed
    }
}
