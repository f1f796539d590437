//! Picks the functions that take locks, and the global variables, out of a binary's symbol table.

use std::sync::LazyLock;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB, STT_FUNC, STT_OBJECT};
use regex::bytes::{RegexSet, RegexSetBuilder};

use super::demangle;
use super::symtab::SymbolSection;
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{LockSymbols, Role};

/// Patterns for symbols as they are in the table, so mangled. Both of Rust's schemes put a name's length before it.
const ROLES: &[(&str, Role)] = &[
    // glibc and musl. C++'s mutexes call these.
    (r"^(__GI)?_*pthread_mutex_(cond_|timed|clock)?lock", Role::Lock),
    (r"^(__GI)?_*pthread_rwlock_(timed|clock)?(rd|wr)lock", Role::Lock),
    (r"^(__GI)?_*lll_lock_wait", Role::Lock),
    // These two can wait for the value that a contended mutex has.
    (r"^(__GI)?_*pthread_(barrier_wait|[a-z]*join)", Role::Idle),
    (r"^syscall$", Role::Helper),
    // Rust's standard library.
    (r"^_(ZN|R).*(5Mutex14lock|6RwLock14read|6RwLock15write)_contended", Role::Lock),
    (r"^_(ZN|R).*8RawMutex9lock_slow", Role::ParkingLot { alignment: 1 }),
    (
        r"^_(ZN|R).*9RawRwLock[0-9]+(lock_[a-z]+_slow|upgrade_slow|wait_for_readers|lock_common)",
        Role::ParkingLot { alignment: 8 },
    ),
    // HotSpot's `synchronized`.
    (r"^_ZN13ObjectMonitor[0-9]+(enter|EnterI)", Role::ParkingLock),
    // CPython. Its `SimpleQueue` waits for an item by taking a lock.
    (r"^take_gil", Role::Gil),
    (r"^(PyThread_acquire_lock|acquire_timed)", Role::PythonLock { parks: false }),
    (r"^_?Py(Recursive|RW)?Mutex_R?Lock", Role::PythonLock { parks: true }),
    (r"^_queue_SimpleQueue_get", Role::Idle),
    // PostgreSQL's lightweight locks, and the locks within Go's runtime.
    (r"^LWLockAcquire", Role::ParkingLock),
    (r"^runtime\.lock2$", Role::ParkingLock),
];

/// The sections of writable variables. CPython has one for its state.
const VARIABLE_SECTIONS: &[&[u8]] = &[b".data", b".bss", b".ldata", b".lbss", b".PyRuntime"];

/// `SimpleQueue`'s module, if it is a file of its own, is known by its one export even when stripped.
const QUEUE_MODULE: &[u8] = b"PyInit__queue";
const INTERPRETER: &[u8] = b"PyThread_acquire_lock";

fn role_of(name: &[u8]) -> Option<Role> {
    static PATTERNS: LazyLock<RegexSet> =
        LazyLock::new(|| RegexSetBuilder::new(ROLES.iter().map(|it| it.0)).unicode(false).build().unwrap());
    // Hardly any name matches, and this check allocates nothing.
    PATTERNS.is_match(name).then(|| PATTERNS.matches(name).iter().next()).flatten().map(|it| ROLES[it].1)
}

/// Reads the fullest symbol table of `binary` and its `debug` file.
pub(crate) fn lock_symbols(binary: &Elf, debug: Option<&Elf>) -> Result<LockSymbols, ElfError> {
    let is_glibc = binary.section(".note.ABI-tag").is_some();
    let mut found = LockSymbols { segments: binary.code.clone(), is_glibc, ..LockSymbols::default() };
    let tables = [(debug, SHT_SYMTAB), (Some(binary), SHT_SYMTAB), (Some(binary), SHT_DYNSYM)];
    let table = tables
        .into_iter()
        .find_map(|(file, kind)| file.zip(file?.sections.iter().find(|it| it.kind == kind)));
    let Some((file, table)) = table else { return Ok(found) };
    let writable = binary.sections.iter().filter(|it| VARIABLE_SECTIONS.contains(&&it.name[..]));
    let writable: Vec<_> = writable.map(|it| it.address.0..it.address.0.saturating_add(it.size)).collect();

    let (mut has_queue, mut is_interpreter) = (false, false);
    SymbolSection::read(file, table)?.each_defined(|kind, range, name| match kind {
        STT_FUNC => {
            found.functions.extend(role_of(name).map(|role| (range, role)));
            has_queue |= name == QUEUE_MODULE;
            is_interpreter |= name == INTERPRETER;
        }
        STT_OBJECT if writable.iter().any(|it| it.contains(&range.start)) => {
            let name = String::from_utf8_lossy(name);
            found.variables.push((range, demangle(name.split('@').next().unwrap_or_default()).into()));
        }
        _ => {}
    })?;
    if has_queue && !is_interpreter {
        found.functions = vec![(0..u64::MAX, Role::Idle)];
    }
    found.functions.sort_by_key(|(range, _)| range.start);
    // Of a variable's aliases, the shortest is kept.
    found.variables.sort_by_key(|(range, name)| (range.start, name.len()));
    found.variables.dedup_by_key(|(range, _)| range.start);
    Ok(found)
}
