//! A program or a library, opened to find the places for probes in it.

use std::cell::OnceCell;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use rustc_hash::FxHashSet;

use super::code::Code;
use crate::formats::elf::{Elf, SlotTarget};
use crate::host::{FileIdentity, HeldFile, LocalSymbols, Located, TargetRoot, descriptor_path};
use crate::pipeline::{Arch, ElfAddress, Segment};
use crate::sources::live::uprobes;
use crate::sources::live::uprobes::instructions::Callee;
use crate::symbolize::{ElfSymbols, FunctionSymbol};
use crate::unwind::FunctionRanges;

/// What it takes to place a probe in a file, and to read its symbols again.
pub(super) struct ProbedFile {
    pub handle: OwnedFd,
    pub identity: FileIdentity,
    pub path: PathBuf,
    pub elf: Elf,
}

impl ProbedFile {
    /// `None` unless it is a binary for this machine.
    pub(super) fn open(located: Located, path: PathBuf) -> Option<Arc<Self>> {
        let (handle, file) = uprobes::open_file(located)?;
        let identity = file.identity;
        let elf = Elf::parse(Arc::new(file)).ok().filter(|it| it.arch() == Arch::HOST)?;
        Some(Arc::new(Self { handle, identity, path, elf }))
    }

    /// Whether it has been written since it was opened, as by `cp`. The places for its probes are then wrong.
    pub(super) fn is_rewritten(&self) -> bool {
        let now = HeldFile::locate(Path::new(&descriptor_path(&self.handle)));
        !now.is_ok_and(|it| it.identity == self.identity)
    }
}

pub(super) struct Binary {
    pub file: Arc<ProbedFile>,
    pub symbols: ElfSymbols,
    /// By rising address.
    pub functions: Vec<FunctionSymbol>,
    /// For code that has no symbols.
    unwind_ranges: OnceCell<FunctionRanges>,
    with_landing_pads: OnceCell<FxHashSet<u64>>,
}

/// The starts of the functions whose unwind tables point to an exception table.
fn with_landing_pads(file: &Elf) -> Option<FxHashSet<u64>> {
    let section = file.section(".eh_frame")?;
    let (bytes, bases) = (file.read(section).ok()?, BaseAddresses::default().set_eh_frame(section.address.0));
    let tables = EhFrame::new((*bytes).as_ref(), LittleEndian);
    let mut entries = tables.entries(&bases);
    let starts = std::iter::from_fn(|| entries.next().ok()?).filter_map(|entry| {
        let CieOrFde::Fde(function) = entry else { return None };
        let function = function.parse(EhFrame::cie_from_offset).ok()?;
        function.lsda().map(|_| function.initial_address())
    });
    Some(starts.collect())
}

impl Binary {
    /// Its debug file is sought in `root` too.
    pub(super) fn read(file: Arc<ProbedFile>, finder: &LocalSymbols, root: Option<TargetRoot>) -> Self {
        let mut symbols = finder.of(file.elf.clone(), &file.path, root);
        let (unwind_ranges, with_landing_pads) = Default::default();
        Self { functions: symbols.functions(), file, symbols, unwind_ranges, with_landing_pads }
    }

    fn function_at(&self, address: u64) -> Option<&FunctionSymbol> {
        let before = &self.functions[..self.functions.partition_point(|it| it.addresses.start <= address)];
        let aliases = before.chunk_by(|a, b| a.addresses.start == b.addresses.start).next_back()?;
        aliases.iter().find(|it| it.addresses.contains(&address))
    }

    fn unwind_range_at(&self, address: u64) -> Option<Range<u64>> {
        let elf = &self.file.elf;
        let ranges = self.unwind_ranges.get_or_init(|| FunctionRanges::of(elf));
        let range = ranges.holding(&[elf.offset_of_code(ElfAddress(address))?]).pop()?;
        let start = Segment::translate(&elf.code, range.start)?.0;
        Some(start..start.checked_add(range.end.0 - range.start.0)?)
    }
}

impl Code for Binary {
    fn arch(&self) -> Arch {
        self.file.elf.arch()
    }

    fn bytes(&self, range: Range<u64>) -> Option<Vec<u8>> {
        self.file.elf.code_in(range)
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.file.elf.bytes_at(address).map(u64::from_le_bytes)
    }

    fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.function_at(address).map(|it| it.addresses.clone()).or_else(|| self.unwind_range_at(address))
    }

    fn is_stub(&self, address: u64) -> bool {
        self.symbols.is_stub(ElfAddress(address))
    }

    fn import(&self, callee: Callee) -> Option<String> {
        match callee {
            Callee::At(stub) => self.symbols.stub_target(ElfAddress(stub)),
            Callee::InSlot(slot) => match self.file.elf.slot_target(ElfAddress(slot))? {
                SlotTarget::Imported(name) => Some(name),
                SlotTarget::Own(_) => None,
            },
            Callee::Unknown => None,
        }
    }

    fn has_landing_pads(&self, start: u64) -> bool {
        let find = || with_landing_pads(&self.file.elf).unwrap_or_default();
        self.with_landing_pads.get_or_init(find).contains(&start)
    }

    fn is_go(&self, address: u64) -> bool {
        self.function_at(address).is_some_and(|it| it.is_of_runtime)
    }
}
