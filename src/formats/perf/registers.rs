//! A sample's dump of registers and stack, as a [`Snapshot`]. The order of registers is that of the kernel's
//! `perf_regs.h` for [x86](https://github.com/torvalds/linux/blob/v6.1/arch/x86/include/uapi/asm/perf_regs.h)
//! and [arm64](https://github.com/torvalds/linux/blob/v6.1/arch/arm64/include/uapi/asm/perf_regs.h).

use perf_event_open_sys::bindings as sys;

use super::{Layout, Sample};
use crate::pipeline::{Arch, MemoryRange, Registers, RuntimeAddress, Snapshot};

const X86_64_REGISTERS: u64 = 0xff_01ff;
const AARCH64_REGISTERS: u64 = (1 << 33) - 1;
/// The mask that asks this machine for the general registers and the program counter.
pub(crate) const HOST_REGISTERS: u64 =
    if matches!(Arch::HOST, Arch::Aarch64) { AARCH64_REGISTERS } else { X86_64_REGISTERS };

/// perf's number for the program counter. That for the stack pointer is DWARF's.
fn pc_number(arch: Arch) -> u32 {
    if arch == Arch::Aarch64 { 32 } else { 8 }
}

fn dwarf_number(arch: Arch, number: u32) -> Option<u16> {
    match (arch, number) {
        (Arch::Aarch64, 0..32) => Some(number as u16),
        // ax, bx, cx, dx, si, di, bp, sp
        (Arch::X86_64, 0..8) => Some([0, 3, 2, 1, 4, 5, 6, 7][number as usize]),
        (Arch::X86_64, 16..24) => Some(number as u16 - 8),
        _ => None,
    }
}

impl Layout {
    /// The architecture, from its name in `uname -m`. A truncated file or an old pipe lacks that name, and
    /// then the mask of registers identifies x86-64.
    pub(crate) fn arch(&self, name: Option<&str>) -> Arch {
        match name {
            Some("x86_64") => Arch::X86_64,
            Some("aarch64" | "arm64") => Arch::Aarch64,
            None if self.user_registers & !0xe00 == X86_64_REGISTERS => Arch::X86_64,
            _ => Arch::Other,
        }
    }
}

impl Sample<'_> {
    /// Where the thread was in user space, on the architecture that `uname -m` calls `arch`.
    pub(crate) fn user_pc(&self, layout: &Layout, arch: Option<&str>) -> Option<RuntimeAddress> {
        let number = match arch.unwrap_or_default() {
            _ if layout.arch(arch) != Arch::Other => pc_number(layout.arch(arch)),
            "i386" | "i486" | "i586" | "i686" => pc_number(Arch::X86_64),
            "ppc" | "ppc64" | "ppc64le" => 32,
            "s390x" => 33,
            "riscv64" | "loongarch64" => 0,
            arm if arm.starts_with("arm") => 15,
            _ => return None,
        };
        self.register(layout, number).filter(|pc| *pc != 0).map(RuntimeAddress)
    }

    fn numbered_registers(&self, layout: &Layout) -> impl Iterator<Item = (u32, u64)> {
        let mask = layout.user_registers;
        (0..64).filter(move |bit| mask >> bit & 1 == 1).zip(self.registers.iter())
    }

    fn register(&self, layout: &Layout, wanted: u32) -> Option<u64> {
        self.numbered_registers(layout).find(|(number, _)| *number == wanted).map(|(_, value)| value)
    }

    pub(crate) fn stack_pointer(&self, layout: &Layout, arch: Arch) -> Option<u64> {
        self.register(layout, arch.stack_pointer().into())
    }

    /// The state of a thread in user space, if it has one.
    pub(crate) fn snapshot(&self, layout: &Layout, arch: Arch) -> Option<Snapshot> {
        let pc = RuntimeAddress(self.register(layout, pc_number(arch)).filter(|pc| *pc != 0)?);
        if self.registers_abi != u64::from(sys::PERF_SAMPLE_REGS_ABI_64) {
            return Some(Snapshot::new(Registers::new(Arch::Other, pc), Vec::new()));
        }
        let mut registers = Registers::new(arch, pc);
        for (number, value) in self.numbered_registers(layout) {
            if let Some(number) = dwarf_number(arch, number) {
                registers.set(number, value);
            }
        }
        let range = |sp| MemoryRange::new(RuntimeAddress(sp), self.stack.to_vec());
        Some(Snapshot::new(registers, self.stack_pointer(layout, arch).map(range).into_iter().collect()))
    }
}
