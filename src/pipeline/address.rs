//! One type for each of the three address spaces that a frame passes through.
#![expect(clippy::exhaustive_structs, reason = "each is a number with a type")]

/// An address in a running process, or in the kernel.
#[derive(Clone, Copy, derive_more::Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuntimeAddress(#[debug("{_0:#x}")] pub u64);

/// A position in a mapped file. It is the same in every process that maps the file.
#[derive(Clone, Copy, derive_more::Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(#[debug("{_0:#x}")] pub u64);

/// An address as an ELF file's symbols, DWARF and unwind tables state it.
#[derive(Clone, Copy, derive_more::Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(#[debug("{_0:#x}")] pub u64);
