//! The fast path: framehop, for the rules that it is known to get right.
//!
//! On any failure framehop steps by frame pointer without saying so. It is therefore asked only
//! about addresses whose rule has been read and found to be within its means.

use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use gimli::{DW_EH_PE_udata4, DW_EH_PE_udata8};

use super::{FP, SP, keeps_frame_pointer, may_return_elsewhere};
use crate::pipeline::{ElfAddress, Snapshot};
use crate::unwind::native::cfi::Cfi;
use crate::unwind::native::rule::{Base, Recover, Rule};

/// One of framehop's caches has 509 slots. A module gets one for this many functions.
const FUNCTIONS_PER_CACHE: usize = 512;
const MAX_CACHES: usize = 128;

/// The registers that framehop tracks, and the memory that it reads.
pub(in crate::unwind) struct FastState<'a> {
    registers: UnwindRegsX86_64,
    memory: &'a Snapshot,
}

impl<'a> FastState<'a> {
    pub(in crate::unwind) fn new(memory: &'a Snapshot) -> Option<Self> {
        let all = memory.registers();
        Some(Self { registers: UnwindRegsX86_64::new(all.pc().0, all.get(SP)?, all.get(FP)?), memory })
    }
}

/// framehop for one module, working in ELF addresses so that all processes share it.
///
/// Its caches are its own and its module never changes, so framehop's process-wide 16-bit
/// generation number may wrap without harm.
pub(in crate::unwind) struct Stepper {
    unwinder: UnwinderX86_64<Arc<[u8]>>,
    caches: Vec<Option<CacheX86_64>>,
}

impl Stepper {
    pub(in crate::unwind) fn new(cfi: &Cfi) -> Option<Self> {
        let (first, last) = (cfi.fdes.first()?, cfi.fdes.last()?);
        let ends = cfi.fdes.iter().map(|fde| fde.start.saturating_add(fde.length.into()));
        let addresses = first.start..ends.max()?.max(last.start);
        let section = cfi.section.address.0;
        let section = section..section.checked_add(cfi.section.bytes.len() as u64)?;
        // framehop keeps addresses as 32 bits past the module's base.
        u32::try_from(addresses.end - addresses.start).ok()?;

        // Our index in the form of `.eh_frame_hdr`, so that both sides pick the same entries.
        let mut header = vec![1, DW_EH_PE_udata8.0, DW_EH_PE_udata4.0, DW_EH_PE_udata8.0];
        header.extend(section.start.to_le_bytes());
        header.extend((cfi.fdes.len() as u32).to_le_bytes());
        for fde in &cfi.fdes {
            header.extend(fde.start.to_le_bytes());
            header.extend((section.start + u64::from(fde.offset)).to_le_bytes());
        }
        let sections = ExplicitModuleSectionInfo {
            base_svma: addresses.start,
            eh_frame_svma: Some(section),
            eh_frame: Some(cfi.section.bytes.clone()),
            eh_frame_hdr: Some(header.into()),
            ..Default::default()
        };
        let mut unwinder = UnwinderX86_64::new();
        unwinder.add_module(Module::new(String::new(), addresses.clone(), addresses.start, sections));
        let caches = (cfi.fdes.len() / FUNCTIONS_PER_CACHE).next_power_of_two().min(MAX_CACHES);
        Some(Self { unwinder, caches: std::iter::repeat_with(|| None).take(caches).collect() })
    }

    /// Whether framehop's compact form of `rule` loses nothing of the three registers it tracks.
    pub(in crate::unwind) fn is_exact_for(rule: &Rule) -> bool {
        if may_return_elsewhere(rule)
            || rule.is_signal_frame
            || rule.return_address != Recover::At(Base::Cfa, -8)
            || rule.register(SP).is_some()
        {
            return false;
        }
        // It stores offsets in words, as 16 bits.
        let fits = |offset: i64| offset % 8 == 0 && (-(1 << 16)..1 << 16).contains(&offset);
        match (&rule.cfa, rule.register(FP)) {
            (Recover::Is(Base::Register(SP), size), None) => *size > 0 && fits(*size),
            (Recover::Is(Base::Register(SP), size), Some(Recover::At(Base::Cfa, slot))) => {
                *size > 0 && fits(*size) && fits(*slot)
            }
            _ => keeps_frame_pointer(rule),
        }
    }

    /// Moves `state` to the caller of the frame at `address`, and returns the return address.
    /// `None` means that memory was missing.
    #[inline]
    pub(in crate::unwind) fn step(&mut self, address: ElfAddress, state: &mut FastState<'_>) -> Option<u64> {
        let index = (address.0 >> 4) as usize & (self.caches.len() - 1);
        let cache = self.caches[index].get_or_insert_with(CacheX86_64::new);
        let mut read = |address| state.memory.word(address).ok_or(());
        let address = FrameAddress::InstructionPointer(address.0);
        self.unwinder
            .unwind_frame(address, &mut state.registers, cache, &mut read)
            .ok()
            .map(Option::unwrap_or_default)
    }
}
