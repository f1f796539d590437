//! Finds the few modules whose globals are read.

use rustc_hash::FxHashMap;

use super::objects::Objects;

pub(super) const THREADING: &str = "threading";
pub(super) const ASYNCIO: &str = "_asyncio";
pub(super) const GREENLET: &str = "greenlet._greenlet";
const WANTED: [&str; 3] = [THREADING, ASYNCIO, GREENLET];
/// A finished import moves its module to the end of `sys.modules`, so this many old entries are searched too.
const MOVED: usize = 64;

#[derive(Default)]
pub(super) struct Modules {
    /// `sys.modules`, and how many modules it had when it was last searched.
    searched: (u64, u64),
    found: FxHashMap<&'static str, u64>,
    globals: FxHashMap<(&'static str, &'static str), u64>,
}

impl Modules {
    pub(super) fn update(&mut self, objects: &Objects<'_>, interpreter: u64) -> Option<()> {
        let dict = objects.pointer(interpreter + objects.at.interpreter_modules)?;
        let count = objects.word(dict + objects.at.dict_used)?;
        if dict != self.searched.0 {
            *self = Self::default();
        }
        if count != self.searched.1 {
            let new = usize::try_from(count.saturating_sub(self.searched.1)).ok()?;
            // If more have been imported since they were counted, some of the new ones would be passed over.
            let entries = objects.entries(dict).filter(|entries| entries.len() as u64 == count)?;
            for entry in entries.iter().rev().take(new.saturating_add(MOVED)) {
                let name = WANTED.into_iter().find(|name| objects.is_text(entry.key, name));
                self.found.extend(name.map(|name| (name, entry.value)));
            }
            self.searched = (dict, count);
        }
        Some(())
    }

    pub(super) fn has(&self, module: &str) -> bool {
        self.found.contains_key(module)
    }

    /// Looks up a module's global and caches it, so it must be one that is never reassigned.
    pub(super) fn global(
        &mut self,
        objects: &Objects<'_>,
        module: &'static str,
        name: &'static str,
    ) -> Option<u64> {
        if let Some(known) = self.globals.get(&(module, name)) {
            return Some(*known);
        }
        let value = objects.get(objects.first_field(*self.found.get(module)?)?, name)?;
        self.globals.insert((module, name), value);
        Some(value)
    }
}
