//! What a Go binary says of its runtime: its version, where its variables are, and its code.

use std::ops::Range;
use std::sync::Arc;

use super::Unavailable;
use super::layout::{BucketLayout, SchedulerLayout, ThreadLayout, Types};
use super::pclntab::{MAX_INLINING, Pclntab};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::ElfAddress;

/// The variables that are read.
pub(super) const SYMBOLS: [&str; 9] = [
    "runtime.mbuckets",
    "runtime.bbuckets",
    "runtime.xbuckets",
    "runtime.MemProfileRate",
    "runtime.blockprofilerate",
    "runtime.mutexprofilerate",
    "runtime.allgptr",
    "runtime.allglen",
    "runtime.allm",
];

/// All that it takes to find the runtime's records.
pub(super) struct Layouts {
    /// 26 for Go 1.26.
    pub version: u32,
    /// The addresses of [`SYMBOLS`].
    pub variables: [Option<ElfAddress>; SYMBOLS.len()],
    pub buckets: Result<BucketLayout, Unavailable>,
    pub scheduler: Result<SchedulerLayout, Unavailable>,
    pub threads: Result<ThreadLayout, Unavailable>,
    /// See [`pointer_variables`].
    pub pointer_variables: Range<u64>,
}

/// What is known of one instruction.
pub(super) struct Instruction {
    /// The innermost function, which may be an inlined one.
    pub function: Arc<str>,
    /// Where the outermost one begins.
    pub start: ElfAddress,
    /// The instructions that stand for the inlined calls around it, innermost first.
    pub inlined_at: Vec<ElfAddress>,
    /// How far the stack pointer is below the return address.
    pub frame_bytes: Option<u32>,
}

impl Instruction {
    pub(super) fn is_of_runtime(&self) -> bool {
        ["runtime.", "internal/runtime/"].iter().any(|package| self.function.starts_with(package))
    }
}

pub(super) struct Program {
    pub layouts: Layouts,
    code: Pclntab,
}

impl Program {
    pub(super) fn read(file: &Elf) -> Result<Self, Unavailable> {
        let damaged = |error: ElfError| Unavailable::Damaged(error.to_string());
        let version = version(file).ok_or(Unavailable::TooOld)?;
        let variables = file.addresses_of(".symtab", SYMBOLS).map_err(damaged)?;
        let types = Types::read(file).map_err(damaged)?;
        let no_layout = if types.is_empty() { Unavailable::NoDwarf } else { Unavailable::Unknown(version) };
        let usual = BucketLayout::USUAL_IN.contains(&version).then_some(BucketLayout::USUAL);
        let layouts = Layouts {
            version,
            variables,
            buckets: BucketLayout::of(&types).or(usual).ok_or(no_layout.clone()),
            scheduler: SchedulerLayout::of(&types)
                .or(SchedulerLayout::of_version(version))
                .ok_or(no_layout.clone()),
            threads: ThreadLayout::of(&types).ok_or(no_layout),
            pointer_variables: pointer_variables(file),
        };
        let code = Pclntab::read(file).map_err(damaged)?.ok_or(Unavailable::Unknown(version))?;
        Ok(Self { layouts, code })
    }

    pub(super) fn instruction_at(&self, address: ElfAddress) -> Option<Instruction> {
        let function = self.code.function_at(address)?;
        let distance = u32::try_from(address.0 - function.start.0).ok()?;
        let calls = std::iter::successors(function.inlined(distance), |it| function.inlined(it.call));
        let calls: Vec<_> = calls.take(MAX_INLINING).collect();
        let name = calls.first().map(|it| it.name).or(function.name())?;
        let size = function.frame_sizes().find(|(range, _)| range.contains(&distance));
        let at = |distance: u32| ElfAddress(function.start.0.wrapping_add(distance.into()));
        Some(Instruction {
            function: String::from_utf8_lossy(name).into(),
            start: function.start,
            inlined_at: calls.iter().map(|it| at(it.call)).collect(),
            frame_bytes: size.and_then(|(_, size)| size.try_into().ok()),
        })
    }
}

/// The addresses of the variables that hold pointers and begin as zero, such as the list of goroutines.
pub(super) fn pointer_variables(file: &Elf) -> Range<u64> {
    file.bss_addresses().unwrap_or(0..0)
}

/// From Go 1.18 on, a text such as `go1.26.3` follows the 32 bytes of the build information's header.
pub(super) fn version(file: &Elf) -> Option<u32> {
    const FLAGS: usize = 15;
    const IS_INLINE: u8 = 2;
    let bytes = file.read(file.section(".go.buildinfo")?).ok()?;
    let (header, mut rest) = (*bytes).as_ref().split_first_chunk::<32>()?;
    let length = prost::encoding::decode_varint(&mut rest).ok().filter(|_| header[FLAGS] & IS_INLINE != 0)?;
    let (_, minor) = str::from_utf8(rest.get(..length.try_into().ok()?)?).ok()?.split_once("go1.")?;
    minor.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}
