//! The instruction sets, as far as more than the unwinder must know them.

use object::elf;

use super::AddressSpace;

/// The instruction set that a thread was running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arch {
    /// 64-bit x86.
    #[default]
    X86_64,
    /// 64-bit Arm.
    Aarch64,
    /// One that cannot be unwound. Only the program counter means anything.
    Other,
}

impl Arch {
    /// Its name in `uname -m`.
    pub(crate) fn name(self) -> Option<&'static str> {
        match self {
            Self::X86_64 => Some("x86_64"),
            Self::Aarch64 => Some("aarch64"),
            Self::Other => None,
        }
    }

    /// That of this program.
    pub(crate) const HOST: Self = match (cfg!(target_arch = "x86_64"), cfg!(target_arch = "aarch64")) {
        (true, _) => Self::X86_64,
        (_, true) => Self::Aarch64,
        _ => Self::Other,
    };

    pub(crate) fn of_elf_machine(machine: u32) -> Self {
        let known = [Self::X86_64, Self::Aarch64];
        known.into_iter().find(|it| it.elf_machine() == machine).unwrap_or(Self::Other)
    }

    pub(crate) const fn elf_machine(self) -> u32 {
        (match self {
            Self::X86_64 => elf::EM_X86_64,
            Self::Aarch64 => elf::EM_AARCH64,
            Self::Other => elf::EM_NONE,
        }) as u32
    }

    /// The register's DWARF number.
    pub(crate) const fn stack_pointer(self) -> u16 {
        if matches!(self, Self::Aarch64) { 31 } else { 7 }
    }

    /// The register's DWARF number.
    pub(crate) const fn frame_pointer(self) -> u16 {
        if matches!(self, Self::Aarch64) { 29 } else { 6 }
    }

    /// The bits of a saved return address that are the address. Arm's pointer authentication signs it in
    /// the bits that the kernel leaves unused, and the vdso is mapped near the top of the rest.
    pub(crate) fn address_mask(self, space: &AddressSpace) -> u64 {
        match self {
            Self::Aarch64 => {
                u64::MAX.unbounded_shr(space.end().0.saturating_sub(1).leading_zeros()) | u64::from(u32::MAX)
            }
            _ => u64::MAX,
        }
    }
}
