//! Finds an allocator's functions in a binary by their names, and says which probes they take.

use std::collections::BTreeSet;

use super::uprobes::Probe;
use crate::formats::elf::Elf;
use crate::pipeline::{ElfAddress, FileOffset};
use crate::sources::live::uprobes::returns;

/// The prefixes of allocators' own names: jemalloc's, that of Rust's tikv-jemallocator, tcmalloc's and mimalloc's.
const PREFIXES: [&str; 5] = ["je_", "_rjem_", "tc_", "mi_", ""];

/// The functions that are known with any prefix.
#[rustfmt::skip]
const FUNCTIONS: [(Probe, &[&str]); 6] = [
    (Probe::Malloc, &["malloc", "valloc", "pvalloc", "mallocx"]),
    (Probe::Calloc, &["calloc"]),
    (Probe::Realloc, &["realloc", "rallocx"]),
    (Probe::Memalign, &["memalign", "aligned_alloc"]),
    (Probe::PosixMemalign, &["posix_memalign"]),
    (Probe::Free, &["free", "dallocx", "sdallocx"]),
];

/// Those that only mimalloc or tcmalloc has.
#[rustfmt::skip]
const OWN_FUNCTIONS: [(Probe, &[&str]); 5] = [
    (Probe::Malloc, &[
        "mi_malloc_small", "mi_malloc_aligned", "mi_malloc_aligned_at", "tc_malloc_skip_new_handler",
        "mi_zalloc", "mi_zalloc_small", "mi_zalloc_aligned", "mi_zalloc_aligned_at",
    ]),
    (Probe::Calloc, &["mi_mallocn", "mi_calloc_aligned", "mi_calloc_aligned_at"]),
    (Probe::Realloc, &[
        "mi_realloc_aligned", "mi_realloc_aligned_at", "mi_reallocf",
        "mi_rezalloc", "mi_rezalloc_aligned", "mi_rezalloc_aligned_at",
    ]),
    (Probe::New, &[
        "mi_new", "mi_new_nothrow", "mi_new_aligned", "mi_new_aligned_nothrow",
        "tc_new", "tc_new_nothrow", "tc_new_aligned", "tc_new_aligned_nothrow",
        "tc_newarray", "tc_newarray_nothrow", "tc_newarray_aligned", "tc_newarray_aligned_nothrow",
    ]),
    (Probe::Free, &[
        "mi_cfree", "mi_free_size", "mi_free_aligned", "mi_free_size_aligned", "tc_cfree", "tc_free_sized",
        "tc_delete", "tc_delete_nothrow", "tc_delete_sized", "tc_deletearray", "tc_deletearray_nothrow",
        "tc_deletearray_sized", "tc_delete_aligned", "tc_delete_sized_aligned", "tc_deletearray_aligned",
        "tc_deletearray_sized_aligned",
    ]),
];

/// Symbols that identify jemalloc, tcmalloc and mimalloc, whose `new` does not call `malloc`.
const WITH_OWN_NEW: [&str; 3] = ["mallocx", "tc_malloc", "mi_malloc"];

fn probe_for(name: &str) -> Option<Probe> {
    let find =
        |table: &[(Probe, &[&str])], name| Some(table.iter().find(|(_, names)| names.contains(&name))?.0);
    let plain = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?;
    find(&FUNCTIONS, plain).or_else(|| find(&OWN_FUNCTIONS, name).filter(|_| plain != name))
}

/// The probe for one of C++'s global operators `new` and `delete`. A placement form has a pointer as its second
/// argument, and a copy or a part that the compiler made has a dot in its name.
fn probe_for_operator(name: &str) -> Option<Probe> {
    let (operator, rest) =
        [("_Znwm", Probe::New), ("_Znam", Probe::New), ("_ZdlPv", Probe::Free), ("_ZdaPv", Probe::Free)]
            .into_iter()
            .find_map(|(prefix, probe)| Some((probe, name.strip_prefix(prefix)?)))?;
    let rest = rest.strip_prefix('m').filter(|_| operator == Probe::Free).unwrap_or(rest);
    let rest = rest.strip_prefix("St11align_val_t").unwrap_or(rest);
    ["", "RKSt9nothrow_t"].contains(&rest).then_some(operator)
}

/// What the names of a file's functions say of its allocator.
#[derive(Default)]
pub(super) struct Functions {
    entries: BTreeSet<(Probe, ElfAddress)>,
    pub has_malloc: bool,
    pub is_c_library: bool,
    pub is_known_allocator: bool,
}

impl Functions {
    pub(super) fn of(file: &Elf) -> Self {
        let (mut found, mut operators) = (Self::default(), Vec::new());
        file.each_function(|name, address| {
            let Ok(name) = str::from_utf8(name) else { return };
            found.has_malloc |= name == "malloc";
            found.is_c_library |= name == "__libc_malloc";
            found.is_known_allocator |= WITH_OWN_NEW.contains(&name);
            found.entries.extend(probe_for(name).map(|probe| (probe, address)));
            operators.extend(probe_for_operator(name).map(|probe| (probe, address)));
        });
        // Any other `new` calls `malloc`, which may be that of another file.
        if found.is_known_allocator && found.has_malloc {
            found.entries.extend(operators);
        }
        found
    }

    pub(super) fn has(&self, kinds: &[Probe]) -> bool {
        self.entries.iter().any(|(probe, _)| kinds.contains(probe))
    }

    /// The probes at the functions' entries, and those that see them return. A return probe would stop an
    /// exception, so a `new` gets ordinary probes on its `ret` instructions.
    pub(super) fn probes(&self, file: &Elf) -> BTreeSet<(Probe, FileOffset)> {
        let mut probes = BTreeSet::new();
        for &(probe, address) in &self.entries {
            match probe {
                Probe::Free => {}
                // The linker has merged it with a function that does not throw.
                Probe::New if self.entries.contains(&(Probe::Malloc, address)) => continue,
                Probe::New => {
                    probes.extend(returns::reachable(file, address).into_iter().map(|it| (Probe::Ret, it)))
                }
                _ => drop(probes.insert((Probe::Return, address))),
            }
            probes.insert((probe, address));
        }
        probes
            .into_iter()
            .filter_map(|(probe, address)| Some((probe, file.offset_of_code(address)?)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_replaceable_forms_of_new_and_delete_take_probes() {
        let found =
            ["_Znwm", "_ZnamSt11align_val_tRKSt9nothrow_t", "_ZdlPvmSt11align_val_t"].map(probe_for_operator);
        assert_eq!(found, [Some(Probe::New), Some(Probe::New), Some(Probe::Free)]);
        assert_eq!(["_ZnwmPv", "_Znwmm", "_ZdlPvS_", "_Znwm.cold"].map(probe_for_operator), [None; 4]);
    }
}
