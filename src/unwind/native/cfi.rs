//! Call frame information (CFI): indexes the frame description entries (FDEs) of one section, and turns their
//! rows into rules. `.debug_frame` is section 6.4 of [DWARF 5](https://dwarfstd.org/doc/DWARF5.pdf), and
//! `.eh_frame` is in the [Linux Standard
//! Base](https://refspecs.linuxfoundation.org/LSB_5.0.0/LSB-Core-generic/LSB-Core-generic/ehframechpt.html).

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection,
};
use rustc_hash::FxHashMap;

use super::isa;
use super::rule::{Base, Recover, Rule};
use crate::pipeline::{Arch, ElfAddress, Section, Segment, UnwindTables};

type Reader<'a> = EndianSlice<'a, LittleEndian>;

pub(super) type Context = UnwindContext<usize, Storage>;

/// gimli copies whole rows, and by default they have room for the 192 registers of any machine.
pub(super) struct Storage;

impl gimli::UnwindContextStorage<usize> for Storage {
    type Rules = [(gimli::Register, RegisterRule<usize>); 32];
    type Stack = [gimli::UnwindTableRow<usize, Self>; 4];
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CfiKind {
    EhFrame,
    DebugFrame,
}

/// Where a frame description entry is, and the addresses that it describes.
#[derive(Clone, Copy)]
pub(super) struct Fde {
    pub start: u64,
    length: u32,
    offset: u32,
}

pub(super) struct Cfi {
    section: Section,
    kind: CfiKind,
    arch: Arch,
    /// By rising address. `.eh_frame_hdr` would do where it exists, but a capture would have to
    /// store it, and it compresses badly.
    fdes: Vec<Fde>,
    /// The start of every [`STRIDE`]th entry: few enough to stay in the CPU's caches.
    coarse_index: Vec<u64>,
}

const STRIDE: usize = 16;

/// How compilers write an FDE's address: in 4 bytes, as its signed distance from those bytes.
const USUAL_ENCODING: gimli::DwEhPe = gimli::DwEhPe(gimli::DW_EH_PE_pcrel.0 | gimli::DW_EH_PE_sdata4.0);

impl Cfi {
    /// The file's `.eh_frame`, and then its `.debug_frame`.
    pub(super) fn both(tables: &UnwindTables) -> [Self; 2] {
        [(&tables.eh_frame, CfiKind::EhFrame), (&tables.debug_frame, CfiKind::DebugFrame)]
            .map(|(section, kind)| Self::new(section.clone(), kind, tables.arch, &tables.segments))
    }

    fn new(section: Section, kind: CfiKind, arch: Arch, code: &[Segment]) -> Self {
        let mut cfi = Self { section, kind, arch, fdes: Vec::new(), coarse_index: Vec::new() };
        let mut fdes = match kind {
            CfiKind::EhFrame => cfi.index(&cfi.eh_frame()),
            CfiKind::DebugFrame => cfi.index(&cfi.debug_frame()),
        };
        // Entries of functions that the linker dropped stay in `.debug_frame`, at address 0.
        let is_code = |start: u64| code.iter().any(|it| start.wrapping_sub(it.address.0) < it.size);
        fdes.retain(|fde| fde.start != 0 && fde.length != 0 && is_code(fde.start));
        fdes.sort_by_key(|fde| fde.start);
        fdes.dedup_by_key(|fde| fde.start);
        cfi.coarse_index = fdes.iter().step_by(STRIDE).map(|fde| fde.start).collect();
        cfi.fdes = fdes;
        cfi
    }

    /// The addresses of each entry, by rising start.
    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.fdes.iter().map(|fde| fde.start..fde.start.saturating_add(fde.length.into()))
    }

    fn eh_frame(&self) -> EhFrame<Reader<'_>> {
        let mut section = EhFrame::new(&self.section.bytes, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(self.vendor());
        section
    }

    fn debug_frame(&self) -> DebugFrame<Reader<'_>> {
        let mut section = DebugFrame::new(&self.section.bytes, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(self.vendor());
        section
    }

    /// Opcode 0x2d is `DW_CFA_AARCH64_negate_ra_state` on arm64, and `DW_CFA_GNU_window_save` on SPARC, so
    /// gimli accepts it only when told the architecture.
    fn vendor(&self) -> gimli::Vendor {
        if self.arch == Arch::Aarch64 { gimli::Vendor::AArch64 } else { gimli::Vendor::Default }
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.section.address.0)
    }

    /// Lists the FDEs. A malformed one is skipped, so only its own function loses its CFI.
    fn index<'a, S: UnwindSection<Reader<'a>>>(&self, section: &S) -> Vec<Fde> {
        let (bases, mut cies) = (self.bases(), FxHashMap::default());
        let (mut entries, mut fdes) = (section.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(partial) = entry else { continue };
            let cie = cies.entry(gimli::UnwindOffset::into(partial.cie_offset()));
            let Ok(cie) = cie.or_insert_with(|| section.cie_from_offset(&bases, partial.cie_offset())) else {
                continue;
            };
            let is_usual =
                self.kind == CfiKind::EhFrame && cie.fde_address_encoding() == Some(USUAL_ENCODING);
            let parsed = || {
                let fde = partial.parse(|_, _, _| Ok(cie.clone())).ok()?;
                let (length, offset) = (fde.len().try_into().ok()?, fde.offset().try_into().ok()?);
                Some(Fde { start: fde.initial_address(), length, offset })
            };
            fdes.extend(is_usual.then(|| self.usual_fde(partial.offset())).flatten().or_else(parsed));
        }
        fdes
    }

    /// The FDE at `offset` in `.eh_frame`, whose addresses have the [`USUAL_ENCODING`], unless it has the 64-bit
    /// format. A large program has 100,000 of them, and this is several times faster than parsing each in full.
    fn usual_fde(&self, offset: usize) -> Option<Fde> {
        let words: &[[u8; 4]; 4] = self.section.bytes.get(offset..)?.as_chunks().0.first_chunk()?;
        let [size, _cie, distance, length] = words.map(i32::from_le_bytes);
        let start =
            self.section.address.0.wrapping_add(offset as u64 + 8).wrapping_add_signed(distance.into());
        (size >= 12).then_some(Fde {
            start,
            length: length.try_into().ok()?,
            offset: offset.try_into().ok()?,
        })
    }

    /// The index in `fdes` of the entry that describes `address`.
    fn find(&self, address: ElfAddress) -> Option<usize> {
        let first = self.coarse_index.partition_point(|start| *start <= address.0).checked_sub(1)? * STRIDE;
        let index = first + self.fdes[first + 1..].iter().take_while(|fde| fde.start <= address.0).count();
        (address.0 - self.fdes[index].start < u64::from(self.fdes[index].length)).then_some(index)
    }

    /// The entry that describes `address`.
    pub(super) fn fde(&self, address: ElfAddress) -> Option<Fde> {
        self.find(address).map(|index| self.fdes[index])
    }

    /// The rule at `address`, with the addresses around it that have the same, unless there is none or it is
    /// malformed.
    pub(super) fn row(&self, address: ElfAddress, context: &mut Context) -> Option<(Range<u64>, Rule)> {
        let index = self.find(address)?;
        let Fde { start, length, offset } = self.fdes[index];
        let (row, rule) = match self.kind {
            CfiKind::EhFrame => self.evaluate(&self.eh_frame(), offset as usize, address, context),
            CfiKind::DebugFrame => self.evaluate(&self.debug_frame(), offset as usize, address, context),
        }?;
        // Where entries overlap, the one that begins later holds.
        let next = self.fdes.get(index + 1).map_or(u64::MAX, |fde| fde.start);
        Some((row.start..row.end.min(start.saturating_add(length.into())).min(next), rule))
    }

    fn evaluate<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        section: &S,
        offset: usize,
        address: ElfAddress,
        context: &mut Context,
    ) -> Option<(Range<u64>, Rule)> {
        let (bases, arch) = (&self.bases(), self.arch);
        let fde = section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
        let row = fde.unwind_info_for_address(section, bases, context, address.0).ok()?;
        let code =
            |expression: &UnwindExpression<usize>| Some(expression.get(section).ok()?.0.slice().into());
        let recover = |number: u16, rule: &RegisterRule<usize>| {
            Some(match rule {
                RegisterRule::Undefined => Recover::Undefined,
                RegisterRule::SameValue => Recover::Is(Base::Register(number), 0),
                RegisterRule::Offset(offset) => Recover::At(Base::Cfa, *offset),
                RegisterRule::ValOffset(offset) => Recover::Is(Base::Cfa, *offset),
                RegisterRule::Register(other) => Recover::Is(Base::Register(other.0), 0),
                RegisterRule::Expression(expression) => Recover::AtExpression(code(expression)?),
                RegisterRule::ValExpression(expression) => Recover::IsExpression(code(expression)?),
                _ => return None,
            })
        };
        let (column, link) = (isa::of(arch).return_column(), isa::of(arch).link_register());
        // Some assembly for Arm keeps the return address in another register than the usual one.
        let return_column =
            Some(fde.cie().return_address_register()).filter(|it| it.0 == column || link.is_some())?;
        let general =
            row.registers().filter(|(register, _)| register.0 < column || register.0 == arch.stack_pointer());
        let registers = general.map(|(register, rule)| Some((register.0, recover(register.0, rule)?)));
        // The caller's own call has overwritten its link register.
        let registers = registers.chain(link.map(|link| Some((link, Recover::Undefined))));
        // Only an explicit `DW_CFA_undefined` marks a root. With no rule, arm64's return address is still in x30.
        let return_address = row.register(return_column).or(link.map(|_| RegisterRule::SameValue))?;
        let rule = Rule {
            arch,
            cfa: match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    Recover::Is(Base::Register(register.0), *offset)
                }
                CfaRule::Expression(expression) => Recover::IsExpression(code(expression)?),
            },
            return_address: recover(return_column.0, &return_address)?,
            registers: registers.collect::<Option<_>>()?,
            is_signal_frame: fde.is_signal_trampoline(),
        };
        Some((row.start_address()..row.end_address(), rule))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::elf::Elf;

    fn own_cfi() -> Cfi {
        #[expect(clippy::disallowed_methods, reason = "the test's own binary has real tables")]
        let elf = Elf::parse(std::sync::Arc::new(std::fs::read("/proc/self/exe").unwrap())).unwrap();
        let [eh_frame, _] = Cfi::both(&crate::unwind::unwind_tables(&elf, || None).unwrap().unwrap());
        assert!(eh_frame.fdes.len() > 1000);
        eh_frame
    }

    #[test]
    fn the_index_has_the_addresses_that_gimli_parses() {
        let cfi = own_cfi();
        for listed in cfi.fdes.iter().step_by(7) {
            let offset = (listed.offset as usize).into();
            let parsed =
                cfi.eh_frame().fde_from_offset(&cfi.bases(), offset, EhFrame::cie_from_offset).unwrap();
            assert_eq!((listed.start, listed.length.into()), (parsed.initial_address(), parsed.len()));
        }
    }

    #[test]
    fn a_rule_holds_from_the_first_address_of_its_row_to_the_last() {
        let (cfi, mut context) = (own_cfi(), Box::<Context>::default());
        for function in cfi.ranges().step_by(101) {
            let mut row = |address| cfi.row(ElfAddress(address), &mut context);
            let Some((addresses, rule)) = row(function.start.midpoint(function.end)) else { continue };
            assert!(function.start <= addresses.start && addresses.end <= function.end);
            for address in [addresses.start, addresses.end - 1] {
                assert_eq!(row(address), Some((addresses.clone(), rule.clone())));
            }
        }
    }
}
