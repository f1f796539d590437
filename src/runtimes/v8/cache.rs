//! What has been read of one process for earlier samples, within a bound on its size.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::code::Codes;
use super::function::{Function, Functions};
use super::heap::Object;
use super::plumbing::JAVASCRIPT;
use crate::pipeline::{Location, Symbol};
use crate::runtimes::locations::managed_location;

/// Past these sizes a cache is emptied before the next sample. At twice the size, it takes no more until then.
pub(super) const MAX_SCRIPTS_BYTES: usize = 128 << 20;
pub(super) const MAX_OTHER_BYTES: usize = 32 << 20;

/// A location, and what keeps the address in its key from being reused.
type Held = (Arc<Location>, Arc<dyn Send + Sync>);

#[derive(Default)]
pub(super) struct Cache {
    pub functions: Functions,
    pub codes: Codes,
    /// By address, whether a page outside the binary was a copy of the builtins when it was last read.
    pub pages: FxHashMap<u64, bool>,
    /// The functions of frames without a note, by closure and bytecode. They serve once the process has ended.
    pub confirmed: FxHashMap<[Object; 2], Arc<Function>>,
    /// By the address of a function or of code in our own memory, and an offset in it.
    locations: FxHashMap<(usize, Option<i64>), Held>,
}

impl Cache {
    pub(super) fn trim(&mut self) {
        let has_many_scripts = self.functions.scripts.footprint > MAX_SCRIPTS_BYTES;
        if has_many_scripts {
            self.functions.scripts.clear();
        }
        let rest =
            48 * (self.pages.len() + self.confirmed.len()) + 4 * size_of::<Location>() * self.locations.len();
        if has_many_scripts || self.functions.footprint + self.codes.footprint + rest > MAX_OTHER_BYTES {
            self.functions.clear();
            (self.codes, self.pages, self.confirmed, self.locations) = Default::default();
        }
    }

    pub(super) fn location<T: Send + Sync + 'static>(
        &mut self,
        owner: &Arc<T>,
        offset: Option<i64>,
        symbols: impl FnOnce() -> Vec<Symbol>,
    ) -> Arc<Location> {
        let entry = self.locations.entry((Arc::as_ptr(owner).addr(), offset));
        entry.or_insert_with(|| (managed(symbols()), owner.clone())).0.clone()
    }
}

/// With no `symbols`, it is a frame that could not be read.
pub(super) fn managed(symbols: Vec<Symbol>) -> Arc<Location> {
    managed_location(&JAVASCRIPT, symbols)
}
