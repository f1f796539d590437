//! All that the heap's reader knows of the machine: `struct caller` of `c/x86_64.h`.

use crate::pipeline::Arch;

pub(super) const ARCH: Arch = Arch::X86_64;

/// The DWARF numbers of the registers that a call preserves, in the order in which they are recorded.
pub(super) const SAVED: [u16; 6] = [3, 6, 12, 13, 14, 15];
pub(super) const SP: u16 = 7;

pub(super) const ELF_MACHINE: u16 = object::elf::EM_X86_64;
