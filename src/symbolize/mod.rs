//! Symbolizers: from places in code to functions, files and lines.
//!
//! [`NameTable`] is the stage. It asks for the names of each distinct site once, and the edge
//! answers from the ELF and DWARF readers here.

mod closures;
mod cython;
mod demangle;
mod dwarf;
mod elf;
mod go;
mod plt;
mod symtab;
mod table;

#[cfg(any(test, fuzzing))]
pub(crate) use cython::Cython;
pub(crate) use demangle::demangle;
pub(crate) use dwarf::Companions;
pub(crate) use elf::ElfSymbols;
pub use table::NameTable;
