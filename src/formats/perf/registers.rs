//! A sample's dump of registers and stack, as a [`Snapshot`].

use perf_event_open_sys::bindings as sys;

use super::{Layout, Sample};
use crate::pipeline::{Arch, MemoryRange, Registers, RuntimeAddress, Snapshot};

/// The mask that asks for the general registers and the program counter.
pub(crate) const X86_64_REGISTERS: u64 = 0xff_01ff;

// perf's numbers for x86 registers.
const SP: u32 = 7;
const IP: u32 = 8;

fn dwarf_number(number: u32) -> Option<u16> {
    match number {
        // ax, bx, cx, dx, si, di, bp, sp
        0..8 => Some([0, 3, 2, 1, 4, 5, 6, 7][number as usize]),
        16..24 => Some(number as u16 - 8),
        _ => None,
    }
}

impl Layout {
    /// A file that was cut, or an old pipe, names no architecture, but perf asks each for other registers.
    pub(crate) fn is_x86_64(&self, arch: Option<&str>) -> bool {
        arch.map_or(self.user_registers & !0xe00 == X86_64_REGISTERS, |arch| arch == "x86_64")
    }
}

impl Sample<'_> {
    /// Where the thread was in user space, on the architecture that `uname -m` calls `arch`.
    pub(crate) fn user_pc(&self, layout: &Layout, arch: Option<&str>) -> Option<RuntimeAddress> {
        let number = match arch.unwrap_or_default() {
            _ if layout.is_x86_64(arch) => IP,
            "i386" | "i486" | "i586" | "i686" => IP,
            "aarch64" | "arm64" | "ppc" | "ppc64" | "ppc64le" => 32,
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

    pub(crate) fn x86_stack_pointer(&self, layout: &Layout) -> Option<u64> {
        self.register(layout, SP)
    }

    /// The state of an x86 thread in user space, if it has one.
    pub(crate) fn x86_snapshot(&self, layout: &Layout) -> Option<Snapshot> {
        let pc = RuntimeAddress(self.register(layout, IP).filter(|pc| *pc != 0)?);
        if self.registers_abi != u64::from(sys::PERF_SAMPLE_REGS_ABI_64) {
            return Some(Snapshot::new(Registers::new(Arch::Other, pc), Vec::new()));
        }
        let mut registers = Registers::new(Arch::X86_64, pc);
        for (number, value) in self.numbered_registers(layout) {
            if let Some(number) = dwarf_number(number) {
                registers.set(number, value);
            }
        }
        let range = |sp| MemoryRange::new(RuntimeAddress(sp), self.stack.to_vec());
        Some(Snapshot::new(registers, self.x86_stack_pointer(layout).map(range).into_iter().collect()))
    }
}
