//! Symbolizers: from places in code to functions, files and lines.
//!
//! [`NameTable`] is the stage. It asks for the names of each distinct site once, and the edge
//! answers from the ELF and DWARF readers here.

mod closures;
mod demangle;
mod dwarf;
mod elf;
#[cfg(feature = "live")]
mod elf_functions;
mod locks;
mod plt;
pub(crate) mod short_names;
pub(crate) mod spelling;
mod symtab;
mod table;

pub(crate) use demangle::demangle;
pub(crate) use dwarf::Companions;
pub(crate) use elf::ElfSymbols;
#[cfg(feature = "live")]
pub(crate) use elf_functions::FunctionSymbol;
pub(crate) use locks::lock_symbols;
pub use table::NameTable;
