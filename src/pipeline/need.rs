//! What a stage asks of the world outside, and the answers that come back.

use std::ops::Range;
use std::sync::Arc;

use super::{Arch, ElfAddress, FileOffset, LockSymbols, Module, Symbol, Unnamed};

/// The size and alignment of the blocks in which machine code is asked for.
pub const CODE_BLOCK_BYTES: u64 = 4096;

/// Something that a stage lacks. Each need gets exactly one [`Answer`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Need {
    /// A module's unwind tables. Samples are held back until they come.
    Tables(Arc<Module>),
    /// The block of a module's file at this offset, to unwind code that has no tables.
    Code(Arc<Module>, FileOffset),
    /// The names at these offsets in a module, whose executable segments follow if they are known.
    /// With no offsets, it asks only whether the reason for missing names has changed.
    Names(Arc<Module>, Vec<FileOffset>, Vec<Segment>),
    /// The ranges of the functions at these offsets, for which there were no names.
    Ranges(Arc<Module>, Vec<FileOffset>),
    /// The symbols that tell a module's locks from its other waits. Samples are held back until they come.
    LockSymbols(Arc<Module>),
}

impl Need {
    /// The module that it is about.
    pub(crate) fn module(&self) -> &Arc<Module> {
        match self {
            Self::Tables(it)
            | Self::Code(it, _)
            | Self::Names(it, ..)
            | Self::Ranges(it, _)
            | Self::LockSymbols(it) => it,
        }
    }

    /// The answer when there is nothing to be had.
    pub fn not_found(&self) -> Answer {
        match self {
            Self::Tables(module) => Answer::Tables(module.clone(), None),
            Self::Code(module, offset) => Answer::Code(module.clone(), *offset, Arc::default()),
            Self::Names(module, ..) => Answer::Names(module.clone(), Vec::new(), None),
            Self::Ranges(module, _) => Answer::Ranges(module.clone(), Vec::new()),
            Self::LockSymbols(module) => Answer::LockSymbols(module.clone(), Arc::default()),
        }
    }
}

/// The reply to a [`Need`] of the same name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Answer {
    /// The tables, or `None` if the file cannot be read.
    Tables(Arc<Module>, Option<Arc<UnwindTables>>),
    /// The block: short at the end of the file, and empty if it cannot be read.
    Code(Arc<Module>, FileOffset, Arc<[u8]>),
    /// The functions at each offset that has any, innermost first, and why the others have none.
    Names(Arc<Module>, Vec<(FileOffset, Vec<Symbol>)>, Option<Unnamed>),
    /// Those ranges of the module's unwind tables that hold any of the offsets.
    Ranges(Arc<Module>, Vec<Range<FileOffset>>),
    /// The symbols. Only the pipeline sees this answer, and no stage.
    LockSymbols(Arc<Module>, Arc<LockSymbols>),
}

impl Answer {
    /// What stays of it once stacks are unwound: no unwind tables and no machine code. The segments are kept, so
    /// that a debug file alone can name the frames later.
    pub(crate) fn without_code(&self) -> Option<Self> {
        match self {
            Self::Tables(module, Some(tables)) => {
                let (arch, segments) = (tables.arch, tables.segments.clone());
                let tables = UnwindTables { arch, segments, ..UnwindTables::default() };
                Some(Self::Tables(module.clone(), Some(Arc::new(tables))))
            }
            Self::Code(..) => None,
            _ => Some(self.clone()),
        }
    }
}

/// Answers needs at the edge, where files may be read. It is called from several threads.
pub trait Resolver: Send + Sync {
    /// The answer to `need`. Problems that the user should hear of go into `warnings`.
    fn resolve(&self, need: &Need, warnings: &mut Vec<String>) -> Answer;
}

/// An executable `PT_LOAD` segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "ELF has no more to say of where code is")]
pub struct Segment {
    /// Where it begins in the file.
    pub offset: FileOffset,
    /// Where it begins in the ELF address space.
    pub address: ElfAddress,
    /// Its size in the file.
    pub size: u64,
}

impl Segment {
    /// The ELF address of `offset`, by the one of `segments` that covers it.
    ///
    /// Linkers differ in how far addresses run ahead of offsets, from segment to segment, so
    /// one bias for a whole file would be wrong.
    pub fn translate(segments: &[Self], offset: FileOffset) -> Option<ElfAddress> {
        segments.iter().find_map(|segment| {
            let within = offset.0.checked_sub(segment.offset.0).filter(|at| *at < segment.size)?;
            segment.address.0.checked_add(within).map(ElfAddress)
        })
    }

    /// The reverse of [`translate`](Self::translate).
    pub(crate) fn offset_of(segments: &[Self], address: ElfAddress) -> Option<FileOffset> {
        segments.iter().find_map(|segment| {
            let within = address.0.checked_sub(segment.address.0).filter(|at| *at < segment.size)?;
            segment.offset.0.checked_add(within).map(FileOffset)
        })
    }
}

/// The uncompressed bytes of an ELF section; empty if the file lacks it.
#[derive(Clone, derive_more::Debug, Default, PartialEq, Eq)]
#[debug("Section({address:?}, {} bytes)", bytes.len())]
#[non_exhaustive]
pub struct Section {
    /// Its address, which relative pointers in it count from.
    pub address: ElfAddress,
    /// Its bytes.
    pub bytes: Arc<[u8]>,
}

/// The parts of an ELF file that unwinding needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnwindTables {
    /// The instruction set of its code.
    pub arch: Arch,
    /// The executable segments.
    pub segments: Vec<Segment>,
    /// The entry point; 0 if there is none.
    pub entry: ElfAddress,
    /// `.eh_frame`.
    pub eh_frame: Section,
    /// `.debug_frame`.
    pub debug_frame: Section,
    /// The frame sizes of code that a runtime describes by itself, as in `docs/capture-format.md`.
    pub frame_table: Section,
}
