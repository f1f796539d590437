//! Recognises CPython in an executable or a library, whatever that is called.

use std::ops::Range;
use std::sync::Arc;

use object::read::elf::Sym;
use object::{Endianness, elf};

use super::Offsets;
use super::plumbing::PYTHON;
use crate::formats::elf::Elf;
use crate::pipeline::{ElfAddress, ManagedFrame, ManagedStack};
use crate::runtimes::interpreter_loop::{empty_stack, with_cold_part};
use crate::runtimes::memory::loaded;

/// A quick filter: CPython's static types alone take more `.data` than this, and most other files have less.
const MIN_DATA_BYTES: u64 = 96 << 10;

/// Before 3.11 no symbol holds the version, so it is inferred from a function that each version added.
const FIRST_EXPORTED: [(&str, u8); 4] =
    [("Py_NewRef", 10), ("PyObject_CallNoArgs", 9), ("PyConfig_Read", 8), ("PyContext_New", 7)];

/// A binary that holds an interpreter of a known version. Addresses are those of the file.
#[derive(Debug)]
pub(super) struct PythonBuild {
    pub offsets: Offsets,
    /// The address of `_PyRuntime`.
    pub runtime: u64,
    code_type: Option<u64>,
    loops: [Range<u64>; 2],
    pub code: Range<u64>,
}

/// A [`PythonBuild`] where some process has it.
#[derive(Clone, Debug)]
pub(super) struct Interpreter {
    pub build: Arc<PythonBuild>,
    /// The load bias: what the process adds to the file's addresses.
    pub bias: u64,
}

/// The defined symbols of one table whose names begin with `Py` or `_Py`.
struct Symbols(Vec<(Box<[u8]>, Range<u64>)>);

impl Symbols {
    fn read(file: &Elf, table: &str) -> Option<Self> {
        let table = file.section(table)?;
        let (names, table) = (file.read(file.sections.get(table.link)?).ok()?, file.read(table).ok()?);
        let (names, table) = ((*names).as_ref(), (*table).as_ref());
        let symbols = object::slice_from_all_bytes::<elf::Sym64<Endianness>>(table).ok()?;
        let of_python = symbols.iter().filter(|it| !it.is_undefined(file.endian)).filter_map(|symbol| {
            let name = names.get(symbol.st_name(file.endian) as usize..)?;
            let name = Some(name).filter(|it| it.starts_with(b"Py") || it.starts_with(b"_Py"))?;
            let start = symbol.st_value(file.endian);
            let name = name.split(|byte| *byte == 0).next()?;
            let end = start.checked_add(symbol.st_size(file.endian))?;
            Some((name[..name.len().min(64)].into(), start..end))
        });
        Some(Self(of_python.collect())).filter(|all| all.range("Py_GetVersion").is_some())
    }

    fn range(&self, name: &str) -> Option<Range<u64>> {
        self.0.iter().find(|it| *it.0 == *name.as_bytes()).map(|it| it.1.clone())
    }

    fn address(&self, name: &str) -> Option<u64> {
        self.range(name).map(|it| it.start)
    }
}

impl PythonBuild {
    /// `None` if `file` holds no interpreter. For one that cannot be read, the error describes it.
    pub(super) fn recognise(file: &Elf) -> Option<Result<Self, String>> {
        let section = file.section(".PyRuntime").map(|it| it.address.0);
        let data = file.section(".data")?;
        let has_types = data.contains(ElfAddress(data.address.0.wrapping_add(MIN_DATA_BYTES)));
        if file.arch() != crate::pipeline::Arch::HOST || !(has_types || section.is_some()) {
            return None;
        }
        // A program that has the interpreter linked in need not export it.
        let symbols =
            Symbols::read(file, ".dynsym").or_else(|| section.and_then(|_| Symbols::read(file, ".symtab")));
        let symbols = symbols.or(section.map(|_| Symbols(Vec::new())))?;
        Some(Self::of(file, &symbols, symbols.address("_PyRuntime").or(section)))
    }

    fn of(file: &Elf, symbols: &Symbols, runtime: Option<u64>) -> Result<Self, String> {
        let runtime = runtime.ok_or("a Python before 3.7")?;
        let word = |address: u64| file.bytes_at(address).map(u64::from_le_bytes);
        let published = |place: u64| word(runtime.checked_add(place)?);
        let publishes = published(0) == Some(u64::from_le_bytes(*b"xdebugpy"));
        let marked = FIRST_EXPORTED.iter().find(|(name, _)| symbols.range(name).is_some());
        let version = (published(8).filter(|_| publishes))
            .or_else(|| word(symbols.address("Py_Version")?))
            .or(marked.map(|&(_, minor)| u32::from_be_bytes([3, minor, 0, 0xf0]).into()))
            .ok_or("a Python before 3.13 whose symbols were all stripped")?;

        // Structures change until the first release candidate.
        let [major, minor, _, level] = (version as u32).to_be_bytes();
        let name = format!("{}Python {major}.{minor}", if level < 0xc0 { "a pre-release of " } else { "" });
        let offsets = Offsets::of(minor, publishes && published(16) == Some(1))
            .filter(|_| major == 3 && level >= 0xc0 && publishes == (minor >= 13))
            .and_then(|offsets| if publishes { offsets.published(published) } else { Some(offsets) })
            .ok_or(name.clone())?;
        if minor < 13
            && symbols.range("_Py_PrintReferences").or(symbols.range("_Py_ForgetReference")).is_some()
        {
            return Err(format!("a build of {name} that traces references"));
        }
        let loops = with_cold_part(file, symbols.range("_PyEval_EvalFrameDefault").unwrap_or_default());
        let (code_type, code) = (symbols.address("PyCode_Type"), file.code_addresses());
        Ok(Self { offsets, runtime, code_type, loops, code })
    }
}

impl Interpreter {
    /// The address of `_PyRuntime`.
    pub(super) fn runtime(&self) -> u64 {
        loaded(self.build.runtime, self.bias)
    }

    /// The address of `PyCode_Type`. It is wrong if the executable has a copy relocation for that symbol.
    pub(super) fn code_type(&self) -> Option<u64> {
        Some(self.build.code_type?.wrapping_add(self.bias))
    }

    /// Wraps `frames` with the addresses that are needed to merge them among native frames.
    pub(super) fn stack(&self, frames: Vec<ManagedFrame>, is_cut: bool) -> ManagedStack {
        ManagedStack {
            frames,
            is_cut,
            ..empty_stack(&PYTHON, &self.build.code, &self.build.loops, self.bias)
        }
    }

    /// An interpreter without a binary, for tests and fuzzing on made-up memory.
    #[cfg(any(test, fuzzing))]
    pub(super) fn without_binary(offsets: Offsets, runtime: u64) -> Self {
        let build = PythonBuild { offsets, runtime, code_type: None, loops: [0..0, 0..0], code: 0..0 };
        Self { build: Arc::new(build), bias: 0 }
    }
}
