//! Takes the parts that unwinding needs out of an ELF file.

use std::sync::Arc;

use gimli::{BaseAddresses, EhFrameHdr, LittleEndian, UnwindSection};

use super::native::{FunctionRanges, leaves_code_out};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{Arch, ElfAddress, Section, UnwindTables};
use crate::runtimes::BUILT_IN;

/// The file's tables, or `None` if it holds code for an architecture that cannot be unwound.
/// Stripping moves `.debug_frame` to the `debug` file, which may take long to find while samples
/// wait. So it is asked for only if `.eh_frame` leaves code out.
pub(crate) fn unwind_tables(
    elf: &Elf,
    debug: impl FnOnce() -> Option<Elf>,
) -> Result<Option<UnwindTables>, ElfError> {
    let Some(mut tables) = own_tables(elf)? else { return Ok(None) };
    if tables.frame_table.bytes.is_empty()
        && tables.debug_frame.bytes.is_empty()
        && elf.section(".text").is_some_and(|text| leaves_code_out(&tables, text.addresses()))
    {
        tables.debug_frame = debug().as_ref().map(debug_frame).unwrap_or_default();
    }
    Ok(Some(tables))
}

impl FunctionRanges {
    /// Those that the file's own tables give; none if they cannot be read.
    pub(crate) fn of(elf: &Elf) -> Self {
        own_tables(elf).ok().flatten().as_ref().map(Self::new).unwrap_or_default()
    }
}

fn own_tables(elf: &Elf) -> Result<Option<UnwindTables>, ElfError> {
    let arch = elf.arch();
    if arch == Arch::Other {
        return Ok(None);
    }
    let eh_frame = match section(elf, ".eh_frame") {
        Ok(Some(eh_frame)) => eh_frame,
        missing => match eh_frame_by_segments(elf) {
            Some(eh_frame) => eh_frame,
            None => missing?.unwrap_or_default(),
        },
    };
    let (segments, entry) = (elf.code.clone(), elf.entry);
    let mut tables = UnwindTables { arch, segments, entry, eh_frame, ..UnwindTables::default() };
    match BUILT_IN.iter().find_map(|it| it.frame_table(elf)) {
        Some(frame_table) => tables.frame_table = frame_table,
        None => tables.debug_frame = debug_frame(elf),
    }
    Ok(Some(tables))
}

fn debug_frame(elf: &Elf) -> Section {
    section(elf, ".debug_frame").ok().flatten().unwrap_or_default()
}

fn section(elf: &Elf, name: &str) -> Result<Option<Section>, ElfError> {
    let Some(section) = elf.section(name) else { return Ok(None) };
    // A large program has megabytes of tables, so they are read straight into the memory that keeps them.
    let (contents, range) = elf.unread(section)?;
    let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, (range.end - range.start) as usize).collect();
    contents.read_into(range.start, Arc::make_mut(&mut bytes))?;
    Ok(Some(Section { address: section.address, bytes }))
}

/// Finds `.eh_frame` as the loader does, for files whose section headers were stripped too.
fn eh_frame_by_segments(elf: &Elf) -> Option<Section> {
    let segment = elf.eh_frame_hdr?;
    let header = elf.contents.read(segment.offset.0..segment.offset.0.checked_add(segment.size)?).ok()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address.0);
    let header = EhFrameHdr::new((*header).as_ref(), LittleEndian).parse(&bases, 8).ok()?;
    let address = header.eh_frame_ptr().direct().ok()?;

    let load = elf.loads.iter().find(|load| address.wrapping_sub(load.address.0) < load.size)?;
    let start = load.offset.0.checked_add(address.checked_sub(load.address.0)?)?;
    let rest = elf.contents.read(start..load.offset.0.checked_add(load.size)?).ok()?;
    let rest = (*rest).as_ref();

    // Nothing states its size, but it ends where its entries do.
    let bases = bases.set_eh_frame(address);
    let eh_frame = gimli::EhFrame::new(rest, LittleEndian);
    let (mut entries, mut end) = (eh_frame.entries(&bases), 0);
    while let Ok(Some(entry)) = entries.next() {
        if let gimli::CieOrFde::Fde(fde) = entry {
            end = fde.offset() + size_of::<u32>() + fde.entry_len();
        }
    }
    Some(Section { address: ElfAddress(address), bytes: rest.get(..end)?.into() })
}
