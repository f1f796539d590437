//! One unit's line table (section 6.2).

use std::path::PathBuf;
use std::sync::Arc;

use gimli::{AttributeValue, Range, UnitRef};

use super::Reader;
use super::index::RangeIndex;

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
}

pub(super) struct Lines {
    rows: Vec<Row>,
    /// Each sequence's part of `rows`.
    sequences: RangeIndex<std::ops::Range<usize>>,
}

impl Lines {
    pub(super) fn parse(unit: UnitRef<'_, Reader<'_>>) -> gimli::Result<Self> {
        let (mut rows, mut sequences, mut first) = (Vec::<Row>::new(), Vec::new(), 0);
        let mut program = unit.line_program.clone().map(|program| program.rows());
        while let Some((_, row)) = program.as_mut().map(|program| program.next_row()).transpose()?.flatten() {
            if row.end_sequence() {
                let range = rows.get(first).map(|begins| Range { begin: begins.address, end: row.address() });
                sequences.extend(range.map(|range| (range, first..rows.len())));
                first = rows.len();
                continue;
            }
            let (file, line) = (row.file_index() as u32, row.line().map_or(0, |line| line.get() as u32));
            let new = Row { address: row.address(), file, line };
            match rows[first..].last_mut() {
                Some(last) if last.address == new.address => *last = new,
                Some(last) if (last.file, last.line) == (file, line) => {}
                _ => rows.push(new),
            }
        }
        rows.shrink_to_fit();
        Ok(Self { rows, sequences: RangeIndex::new(sequences) })
    }

    /// The file's number and the line at `address`.
    pub(super) fn find(&self, address: u64) -> Option<(u64, u32)> {
        let rows = &self.rows[self.sequences.find(address).next()?.clone()];
        let row = rows[..rows.partition_point(|row| row.address <= address)].last()?;
        Some((row.file.into(), row.line))
    }

    /// The address, the file's number and the line of each row for the code in `range`.
    pub(super) fn within(&self, range: Range) -> impl Iterator<Item = (u64, (u64, u32))> {
        let rows = self.sequences.find(range.begin).next().map_or(&[][..], |rows| &self.rows[rows.clone()]);
        let first = rows.partition_point(|row| row.address <= range.begin).saturating_sub(1);
        let rows = rows[first..].iter().take_while(move |row| row.address < range.end);
        rows.map(move |row| (row.address.max(range.begin), (row.file.into(), row.line)))
    }
}

pub(super) fn path(unit: UnitRef<'_, Reader<'_>>, file: u64) -> Option<Arc<str>> {
    let header = unit.line_program.as_ref()?.header();
    let entry = header.file(file)?;
    // Folder 0 is the unit's own, and a part that is absolute replaces those before it.
    let folder = entry.directory(header).filter(|_| entry.directory_index() != 0);
    let parts = [unit.comp_dir.map(AttributeValue::String), folder, Some(entry.path_name())];
    let parts = parts.into_iter().flatten().filter_map(|part| unit.attr_string(part).ok());
    let path: PathBuf = parts.map(|part| part.to_string_lossy().into_owned()).collect();
    Some(path.to_string_lossy().into())
}
