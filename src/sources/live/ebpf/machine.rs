//! What differs by instruction set: the objects, and `struct user_registers`.

use crate::linux::bpf::{BpfGeneration, Loading};
use crate::pipeline::{Arch, Registers, RuntimeAddress};

/// The bytes of an object, for each [`BpfGeneration`] that it is built for.
#[derive(Clone, Copy)]
pub(crate) struct Builds {
    pub recent: &'static [u8],
    pub older: Option<&'static [u8]>,
}

impl Builds {
    pub(crate) fn for_kernel(self) -> Loading<&'static [u8]> {
        const TOO_OLD: &str = "this mode needs bpf_loop and maps that allocate in interrupts, which this kernel lacks \
                               and Linux 6.1 has";
        match BpfGeneration::of_kernel() {
            BpfGeneration::Recent => Ok(self.recent),
            BpfGeneration::Older => Ok(self.older.ok_or(TOO_OLD)?),
        }
    }
}

/// The [`Builds`] of `bpf/NAME.bpf.c`, beside the file that uses this. `older` is for those that `build.sh` builds twice.
macro_rules! object {
    ($name:literal) => {
        $crate::sources::live::ebpf::machine::Builds {
            recent: $crate::sources::live::ebpf::machine::object!(@bytes $name, ".o"),
            older: None,
        }
    };
    ($name:literal, older) => {
        $crate::sources::live::ebpf::machine::Builds {
            older: Some($crate::sources::live::ebpf::machine::object!(@bytes $name, ".older.o")),
            ..$crate::sources::live::ebpf::machine::object!($name)
        }
    };
    (@bytes $name:literal, $ending:literal) => {{
        #[cfg(target_arch = "aarch64")]
        let bytes = aya::include_bytes_aligned!(concat!("bpf/", $name, ".aarch64", $ending));
        #[cfg(not(target_arch = "aarch64"))]
        let bytes = aya::include_bytes_aligned!(concat!("bpf/", $name, ".x86_64", $ending));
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
