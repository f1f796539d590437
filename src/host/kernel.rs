//! The kernel that runs here: its symbols, its modules and their build ids.

use std::collections::BTreeMap;
use std::fs;

use crate::formats::kallsyms::{Kallsyms, parse_modules};
use crate::formats::perf::Fields;
use crate::pipeline::{FileOffset, Module, Symbol};

pub(crate) struct Kernel {
    pub symbols: Kallsyms,
    /// The address of each module's code.
    pub modules: BTreeMap<String, u64>,
}

fn text(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

impl Kernel {
    pub(crate) fn running() -> Self {
        Self {
            symbols: Kallsyms::new(text("/proc/kallsyms")),
            modules: parse_modules(&text("/proc/modules")),
        }
    }

    /// The function at `offset` in the module `owner`, or with no owner in the kernel itself.
    pub(super) fn symbol(&self, owner: &str, offset: FileOffset) -> Option<Symbol> {
        let base = if owner.is_empty() { self.symbols.start? } else { *self.modules.get(owner)? };
        let found = self.symbols.find(base.checked_add(offset.0)?).filter(|symbol| symbol.owner == owner)?;
        Some(Symbol::new(&crate::symbolize::demangle(found.name)))
    }
}

/// What kallsyms calls a module whose path is `[name]` or `…/name.ko`; empty for the kernel itself.
pub(super) fn owner(module: &Module) -> String {
    let name = module.path.rsplit('/').next().filter(|_| &*module.path != Module::KERNEL).unwrap_or_default();
    name.trim_matches(['[', ']']).split('.').next().unwrap_or_default().replace('-', "_")
}

/// The build id of the running module `owner`, or of the kernel; empty if it has none.
pub(crate) fn build_id(owner: &str) -> Vec<u8> {
    let path = match owner {
        "" => "/sys/kernel/notes".into(),
        module => format!("/sys/module/{module}/notes/.note.gnu.build-id"),
    };
    let notes = fs::read(path).unwrap_or_default();
    let mut fields = Fields { rest: &notes, big_endian: cfg!(target_endian = "big") };
    let mut note = || {
        let (name_size, size, kind) = (u64::from(fields.u32()?), u64::from(fields.u32()?), fields.u32()?);
        let (name, content) =
            (fields.bytes(name_size.next_multiple_of(4))?, fields.bytes(size.next_multiple_of(4))?);
        Some(
            (name == b"GNU\0" && kind == object::elf::NT_GNU_BUILD_ID)
                .then(|| content[..size as usize].to_vec()),
        )
    };
    std::iter::from_fn(&mut note).flatten().next().unwrap_or_default()
}
