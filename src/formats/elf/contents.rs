//! Reads an ELF file's sections, which may be
//! [compressed](https://www.sco.com/developers/gabi/latest/ch4.sheader.html#compression_header).

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use object::read::elf::CompressionHeader;
use object::{CompressedData, CompressionFormat, Endianness, elf};

use super::{Elf, ElfError, SectionInfo};
use crate::pipeline::{BoxError, Bytes, Contents};

/// The most that one compressed section may claim to hold.
const MAX_SECTION_BYTES: u64 = 4 << 30;
/// The most that is unpacked of `.gnu_debugdata`.
const MAX_MINI_BYTES: u64 = 256 << 20;

impl Elf {
    /// The name and the CRC-32 of its debug file, from `.gnu_debuglink`.
    pub(crate) fn debug_link(&self) -> Option<(Vec<u8>, u32)> {
        let bytes = self.read(self.section(".gnu_debuglink")?).ok()?;
        let name = std::ffi::CStr::from_bytes_until_nul((*bytes).as_ref()).ok()?.to_bytes();
        let checksum = (*bytes).as_ref().get((name.len() + 1).next_multiple_of(4)..)?.first_chunk()?;
        Some((name.to_vec(), object::Endian::read_u32(self.endian, *checksum)))
    }

    /// The [MiniDebugInfo](https://sourceware.org/gdb/current/onlinedocs/gdb.html/MiniDebugInfo.html) that
    /// Fedora and Android pack into a stripped binary.
    pub(crate) fn mini_debug_info(&self) -> Result<Option<Self>, ElfError> {
        let Some(section) = self.section(".gnu_debugdata") else { return Ok(None) };
        let (packed, mut bytes) = (self.read(section)?, Vec::new());
        let unpacked =
            lzma_rust2::XzReader::new((*packed).as_ref(), true).take(MAX_MINI_BYTES).read_to_end(&mut bytes);
        unpacked
            .map_err(|error| ElfError::Damaged(format!("section .gnu_debugdata does not unpack: {error}")))?;
        Self::parse(Arc::new(bytes)).map(Some)
    }

    /// The source and the byte range of a section, for reading on demand. A compressed one is unpacked first.
    pub(crate) fn unread(&self, section: &SectionInfo) -> Result<(Arc<dyn Contents>, Range<u64>), ElfError> {
        if !section.compressed
            && !section.name.starts_with(b".zdebug_")
            && section.range.end <= self.contents.size()
        {
            return Ok((self.contents.clone(), section.range.clone()));
        }
        let bytes = (*self.read(section)?).as_ref().to_vec();
        let range = 0..bytes.len() as u64;
        Ok((Arc::new(bytes), range))
    }

    /// A section's bytes, uncompressed.
    pub(crate) fn read(&self, section: &SectionInfo) -> Result<Bytes, ElfError> {
        let damaged = |cause: &str| {
            ElfError::Damaged(format!("section {} {cause}", String::from_utf8_lossy(&section.name)))
        };
        if section.range.end > self.contents.size() {
            return Err(damaged("runs past the end of the file"));
        }
        let bytes = self.contents.read(section.range.clone())?;
        let raw = (*bytes).as_ref();
        let compressed = match (section.compressed, self.is_64) {
            (true, true) => compressed::<elf::CompressionHeader64<Endianness>>(raw, self.endian),
            (true, false) => compressed::<elf::CompressionHeader32<Endianness>>(raw, self.endian),
            (false, _) if section.name.starts_with(b".zdebug_") => compressed_by_name(raw),
            (false, _) => return Ok(bytes),
        };
        match compressed {
            None => Err(damaged("is compressed in an unknown way")),
            Some(data) if data.uncompressed_size > MAX_SECTION_BYTES => Err(damaged("unpacks to over 4 GiB")),
            Some(data) => match unpack(data) {
                Ok(bytes) => Ok(Box::new(bytes)),
                Err(error) => Err(damaged(&format!("does not unpack: {error}"))),
            },
        }
    }
}

/// Bounds zstd's output, since `object` would unpack the whole stream before it checks the size.
fn unpack(data: CompressedData<'_>) -> Result<Vec<u8>, BoxError> {
    Ok(match data.format {
        CompressionFormat::Zstandard => zstd::bulk::decompress(data.data, data.uncompressed_size as usize)?,
        _ => data.decompress()?.into_owned(),
    })
}

fn compressed<H: CompressionHeader<Endian = Endianness>>(
    raw: &[u8],
    endian: Endianness,
) -> Option<CompressedData<'_>> {
    let (header, data) = object::from_bytes::<H>(raw).ok()?;
    let format = match header.ch_type(endian) {
        elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
        elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
        _ => return None,
    };
    Some(CompressedData { format, data, uncompressed_size: header.ch_size(endian).into() })
}

fn compressed_by_name(raw: &[u8]) -> Option<CompressedData<'_>> {
    let (size, data) = raw.strip_prefix(b"ZLIB")?.split_first_chunk()?;
    Some(CompressedData {
        format: CompressionFormat::Zlib,
        data,
        uncompressed_size: u64::from_be_bytes(*size),
    })
}
