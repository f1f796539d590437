//! Finds `pclntab` in a file that may have no symbols, and the runtime's `moduledata`, which has the base
//! addresses for the table's offsets.

use object::{Endianness, elf};

use super::{MAGIC_1_18, MAGIC_1_20, NAMES, Pclntab, TEXT_START, u32_at, word};
use crate::formats::elf::{Elf, ElfError, SectionInfo};

// Word indices in `moduledata`. Go 1.20 added two fields before `gofunc`, the base of the funcdata.
const MODULE_WORDS: usize = 48;
const MODULE_TEXT: usize = 22;
const MODULE_DATA_1_18: usize = 38;
const MODULE_DATA_1_20: usize = 40;

fn is_header(bytes: &[u8]) -> bool {
    matches!(u32_at(bytes, 0), Some(MAGIC_1_18 | MAGIC_1_20))
        && matches!(bytes.get(4..8), Some([0, 0, 1 | 2 | 4, 8]))
        && word(bytes, NAMES).is_some_and(|offset| (72..=256).contains(&offset))
}

impl Pclntab {
    /// The file's table, if it has one in a known layout.
    pub(crate) fn read(file: &Elf) -> Result<Option<Pclntab>, ElfError> {
        // Before Go 1.26, an external linker merges the table of a PIE into `.data.rel.ro`.
        let names = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
        let section = names.iter().find_map(|name| file.section(name)).filter(|_| super::is_go(file));
        let Some(section) = section else { return Ok(None) };
        let bytes = file.read(section)?;
        let all = (*bytes).as_ref();
        let Some(start) = (0..all.len()).step_by(8).find(|start| is_header(&all[*start..])) else {
            return Ok(None);
        };

        let (address, end) =
            (section.address.0.wrapping_add(start as u64), section.address.0.wrapping_add(all.len() as u64));
        let header = |index| word(&all[start..], index).unwrap_or_default();
        let module = module_data(file, [address, address.wrapping_add(header(NAMES))])?;
        let Some(text) =
            module.map(|it| it[MODULE_TEXT]).or(Some(header(TEXT_START))).filter(|text| *text != 0)
        else {
            return Err(ElfError::Damaged("its Go module data is missing".into()));
        };
        let data = module.map(|module| match u32_at(all, start) {
            Some(MAGIC_1_18) => module[MODULE_DATA_1_18],
            // From Go 1.26, `gofunc` is followed by the table's end, so the pair is found even if it moves.
            _ => {
                let is_it = |pair: &&[u64]| pair[1] == end && (address..end).contains(&pair[0]);
                module[MODULE_DATA_1_20..].windows(2).find(is_it).map_or(module[MODULE_DATA_1_20], |it| it[0])
            }
        });
        Ok(Some(Pclntab { start, text, data: data.map(|data| (file.clone(), data)), bytes }))
    }
}

/// Finds `moduledata` by its first two words, the addresses of the table and of its function names.
fn module_data(file: &Elf, begins: [u64; 2]) -> Result<Option<[u64; MODULE_WORDS]>, ElfError> {
    for section in [".go.module", ".noptrdata", ".data"].iter().filter_map(|name| file.section(name)) {
        if let Some(found) =
            relocated(file, section)?.windows(MODULE_WORDS).find(|it| it.starts_with(&begins))
        {
            return Ok(found.try_into().ok());
        }
    }
    Ok(None)
}

/// A section's words with relative relocations applied, since some linkers leave those pointers 0.
fn relocated(file: &Elf, section: &SectionInfo) -> Result<Vec<u64>, ElfError> {
    let bytes = file.read(section)?;
    let mut words: Vec<_> = (*bytes).as_ref().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    for list in [".rela", ".rela.dyn"].iter().filter_map(|name| file.section(name)) {
        let bytes = file.read(list)?;
        for it in
            object::slice_from_all_bytes::<elf::Rela64<Endianness>>((*bytes).as_ref()).unwrap_or_default()
        {
            let index = it.r_offset.get(file.endian).wrapping_sub(section.address.0) / 8;
            if let (Some(word), 0) = (words.get_mut(index as usize), it.r_sym(file.endian, false)) {
                *word = it.r_addend.get(file.endian) as u64;
            }
        }
    }
    Ok(words)
}
