//! Finds an assembly's [portable PDB](https://github.com/dotnet/runtime/blob/v10.0.0/docs/design/specs/PortablePdb-Metadata.md),
//! and in it the line of an offset in a method's IL.

use std::io::Read;
use std::path::Path;

use flate2::read::DeflateDecoder;

use super::cursor::Cursor;
use super::image::Directory;
use super::metadata::{DOCUMENT, METHOD_DEBUG_INFORMATION, Metadata};
use crate::runtimes::Memory;
use crate::runtimes::bounded::memory_at;

pub(super) const MAX_PDB_BYTES: u32 = 64 << 20;
const MAX_DEBUG_ENTRIES: u32 = 16;
const MAX_PATH_BYTES: usize = 4096;
const ENTRY_BYTES: u32 = 28;
/// The types of [debug directory entries](https://github.com/dotnet/runtime/blob/v10.0.0/docs/design/specs/PE-COFF.md).
const CODE_VIEW: u32 = 2;
const EMBEDDED_PDB: u32 = 17;

pub(super) struct Pdb {
    pub bytes: Vec<u8>,
    metadata: Metadata,
}

impl Pdb {
    /// The PDB of at most `limit` bytes that is embedded in `image`, or else lies in `folder` and is of the same build.
    pub(super) fn find(
        (image, [directory, size]): (&dyn Memory, Directory),
        (process, folder): (&dyn Memory, Option<&Path>),
        limit: u32,
    ) -> Option<Self> {
        let addresses = (0..MAX_DEBUG_ENTRIES.min(size / ENTRY_BYTES)).map(|it| u64::from(it * ENTRY_BYTES));
        let entries = addresses.filter_map(|it| image.numbers::<6>(u64::from(directory) + it));
        let embedded = entries.clone().filter(|it| it[3] == EMBEDDED_PDB).find_map(|[.., size, address]| {
            let packed = image.bytes(address.into(), size, limit)?;
            let mut packed = Cursor(packed.strip_prefix(b"MPDB")?);
            let (size, mut bytes) = (packed.fixed(4).filter(|it| *it <= limit)?, Vec::new());
            DeflateDecoder::new(packed.0).take(size.into()).read_to_end(&mut bytes).ok()?;
            Self::parse(bytes)
        });
        embedded.or_else(|| {
            entries.filter(|it| it[3] == CODE_VIEW).find_map(|[_, stamp, .., address]| {
                let ([_, a, b, c, d], path) = (
                    image.numbers(address.into())?,
                    image.c_string(u64::from(address) + 24, MAX_PATH_BYTES)?,
                );
                let name = path.rsplit(['/', '\\']).next().filter(|it| it.ends_with(".pdb"))?;
                let pdb = Self::parse(process.file(&folder?.join(name), limit.into())?)?;
                (pdb.id()? == [a, b, c, d, stamp]).then_some(pdb)
            })
        })
    }

    pub(super) fn parse(bytes: Vec<u8>) -> Option<Self> {
        let metadata = Metadata::parse(&memory_at(0, &bytes), 0).filter(|it| !it.pdb.is_empty())?;
        Some(Self { bytes, metadata })
    }

    fn id(&self) -> Option<[u32; 5]> {
        <dyn Memory>::numbers(&memory_at(0, &self.bytes), self.metadata.pdb.start)
    }

    /// The file and line of the IL at `offset` in the method in `row`.
    pub(super) fn line(&self, row: u32, offset: u32) -> Option<(String, u32)> {
        let memory = &memory_at(0, &self.bytes);
        let cell = |column| self.metadata.cell(memory, METHOD_DEBUG_INFORMATION, row, column);
        let (document, line) = sequence_point(&self.metadata.blob(memory, cell(1)?)?, cell(0)?, offset)?;
        let name = self.metadata.blob(memory, self.metadata.cell(memory, DOCUMENT, document, 0)?)?;
        let (mut parts, mut path) = (Cursor(&name), Vec::new());
        // A PDB from Windows has backslashes.
        let separator = parts.byte().map(|it| if it == b'\\' { b'/' } else { it })?;
        for index in 0..MAX_PATH_BYTES {
            let Some(part) = parts.compressed() else { break };
            path.extend((index > 0 && separator != 0).then_some(separator));
            path.extend(self.metadata.blob(memory, part)?);
            (path.len() <= MAX_PATH_BYTES).then_some(())?;
        }
        Some((String::from_utf8_lossy(&path).into(), line))
    }
}

/// The document and line of the last visible sequence point up to `offset`, or else of the first. `document` is
/// 0 for a method that is in several.
pub(super) fn sequence_point(blob: &[u8], mut document: u32, offset: u32) -> Option<(u32, u32)> {
    let mut points = Cursor(blob);
    let _local_signature = points.compressed()?;
    if document == 0 {
        document = points.compressed()?;
    }
    let (mut at, mut found): (Option<u32>, Option<(u32, u32)>) = (None, None);
    while let Some(step) = points.compressed() {
        if step == 0 && at.is_some() {
            document = points.compressed()?;
            continue;
        }
        if *at.insert(at.unwrap_or(0).checked_add(step)?) > offset && found.is_some() {
            break;
        }
        // A point that spans no lines and no columns is hidden.
        if [points.compressed()?, points.compressed()?] == [0, 0] {
            continue;
        }
        let line = match found {
            Some((_, previous)) => previous.checked_add_signed(points.compressed_signed()?)?,
            None => points.compressed()?,
        };
        let _column = points.compressed()?;
        found = Some((document, line));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_has_the_line_of_the_last_visible_point() {
        #[rustfmt::skip]
        let blob = [
            0, 1,               // no local signature; document 1
            0, 0, 0,            // IL 0 is hidden
            2, 0, 5, 10, 9,     // IL 2 is on line 10
            4, 0, 0,            // IL 6 is hidden
            0, 2,               // document 2
            3, 1, 0, 0x7b, 0,   // IL 9 is on line 7
        ];
        let found = [0, 2, 8, 9, 99].map(|offset| sequence_point(&blob, 0, offset).unwrap());
        assert_eq!(found, [(1, 10), (1, 10), (1, 10), (2, 7), (2, 7)]);
    }
}
