//! What differs by instruction set: the objects, and `struct user_registers`.

use crate::pipeline::{Arch, Registers, RuntimeAddress};

/// The bytes of the object that is built from `bpf/NAME.bpf.c`, beside the file that uses this.
macro_rules! object {
    ($name:literal) => {{
        #[cfg(target_arch = "aarch64")]
        let bytes = aya::include_bytes_aligned!(concat!("bpf/", $name, ".aarch64.o"));
        #[cfg(not(target_arch = "aarch64"))]
        let bytes = aya::include_bytes_aligned!(concat!("bpf/", $name, ".x86_64.o"));
        bytes
    }};
}
pub(crate) use object;

pub(crate) type SavedRegisters = [u64; if cfg!(target_arch = "aarch64") { 36 } else { 21 }];

pub(crate) fn registers(saved: &SavedRegisters) -> Registers {
    /// The DWARF numbers of r15 to r12, bp, bx, r11 to r8, ax, cx, dx, si and di.
    const X86_64: [u16; 15] = [15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5];
    let (numbers, pc, sp, is_64_bit): (&mut dyn Iterator<Item = u16>, _, _, _) = match saved[..] {
        [.., sp, pc, state, _, _] if Arch::HOST == Arch::Aarch64 => (&mut (0..31), pc, sp, state & 0x10 == 0),
        [.., pc, segment, _, sp, _] => (&mut X86_64.into_iter(), pc, sp, segment as u16 == 0x33),
        _ => unreachable!("there are more registers"),
    };
    let mut registers = Registers::new(if is_64_bit { Arch::HOST } else { Arch::Other }, RuntimeAddress(pc));
    if is_64_bit {
        numbers.zip(*saved).for_each(|(number, value)| registers.set(number, value));
        registers.set(Arch::HOST.stack_pointer(), sp);
    }
    registers
}
