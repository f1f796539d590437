//! The header of a perf.data file, and the sections that it points to.

use std::ops::Range;

use super::features::MAX_EVENTS;
use super::{Damage, Fields, Metadata};
use crate::pipeline::{Bytes, Contents};

pub(crate) const MAGIC: &[u8; 8] = b"PERFILE2";
const SWAPPED_MAGIC: &[u8; 8] = b"2ELIFREP";
pub(crate) const HEADER_BYTES: u64 = 104;
pub(crate) const PIPE_HEADER_BYTES: u64 = 16;

/// What the version of a file that stackreel wrote begins with.
pub(crate) const WRITER: &str = "stackreel ";

/// The most that is read of the attributes, of all events' ids, or of one feature.
const MAX_SECTION_BYTES: u64 = 64 << 20;

// The records that perf adds to the kernel's.
pub(crate) const FIRST_OWN_RECORD: u32 = 64;
pub(super) const RECORD_ATTRIBUTES: u32 = 64;
pub(super) const RECORD_EVENT_TYPE: u32 = 65;
pub(super) const RECORD_TRACING_DATA: u32 = 66;
pub(super) const RECORD_BUILD_ID: u32 = 67;
pub(crate) const RECORD_FINISHED_ROUND: u32 = 68;
pub(super) const RECORD_AUXTRACE: u32 = 71;
pub(super) const RECORD_EVENT_UPDATE: u32 = 78;
pub(super) const RECORD_FEATURE: u32 = 80;
pub(super) const RECORD_COMPRESSED: u32 = 81;
pub(super) const RECORD_COMPRESSED_2: u32 = 83;

pub(crate) const HAS_BUILD_ID_SIZE: u16 = 1 << 15;

pub(crate) mod feature {
    pub(crate) const BUILD_ID: u64 = 2;
    pub(super) const HOSTNAME: u64 = 3;
    pub(crate) const RELEASE: u64 = 4;
    pub(crate) const VERSION: u64 = 5;
    pub(crate) const ARCH: u64 = 6;
    pub(crate) const EVENT_DESCRIPTIONS: u64 = 12;
    pub(super) const FOLDER: u64 = 24;
}

/// What the first bytes of perf.data say: its byte order, and whether it is in the pipe format.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FileStart {
    pub big_endian: bool,
    pub is_pipe: bool,
}

impl FileStart {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let (magic, rest) =
            bytes.split_first_chunk().filter(|(magic, _)| [MAGIC, SWAPPED_MAGIC].contains(magic))?;
        let big_endian = magic == SWAPPED_MAGIC;
        Some(Self { big_endian, is_pipe: Fields { rest, big_endian }.u64() == Some(PIPE_HEADER_BYTES) })
    }
}

/// What the header and the feature sections say, and where the records are.
pub(crate) struct FileIndex {
    pub metadata: Metadata,
    pub records: Range<u64>,
    /// perf was killed: it writes the size of the records, and the features, only when it exits.
    pub is_unfinished: bool,
    /// It is from `perf record --threads`, so most records are in other files of its folder.
    pub is_of_folder: bool,
    /// What was wrong but did not stop the reading.
    pub damage: Option<Damage>,
}

fn section(fields: &mut Fields<'_>) -> Option<Range<u64>> {
    let start = fields.u64()?;
    Some(start..start.saturating_add(fields.u64()?))
}

fn read(file: &dyn Contents, range: Range<u64>, what: &str) -> Result<Bytes, Damage> {
    let start = range.start.min(file.size());
    match range.end - range.start {
        _ if range.end > file.size() => Err(Damage::new(start, format!("the file ends before {what} do"))),
        size if size > MAX_SECTION_BYTES => {
            Err(Damage::new(start, format!("{what} are over the limit of 64 MiB")))
        }
        _ => file.read(range).map_err(|error| Damage::new(start, error)),
    }
}

impl FileIndex {
    pub(crate) fn read(file: &dyn Contents, big_endian: bool) -> Result<Self, Damage> {
        let mut metadata = Metadata::new(big_endian);
        let header = read(file, 0..HEADER_BYTES, "the header's fields")?;
        let header = (*header).as_ref();
        let word = |index: usize| metadata.fields(header).iter().nth(index).unwrap_or_default();
        let range = |index| word(index)..word(index).saturating_add(word(index + 1));
        let (header_size, entry_size, attributes, records) = (word(1), word(2), range(3), range(5));
        let has_features = header_size >= HEADER_BYTES;
        let features =
            if has_features { feature_numbers(metadata.fields(&header[72..])) } else { Vec::new() };

        read_events(file, &mut metadata, attributes, entry_size)?;
        if records.start > file.size() {
            return Err(Damage::new(40, "the records are said to begin past the end of the file"));
        }
        let is_of_folder = features.contains(&feature::FOLDER);
        let is_unfinished =
            records.is_empty() && records.end < file.size() && !is_sound_table(file, &metadata, records.end);
        let mut index = Self { metadata, records, is_unfinished, is_of_folder, damage: None };
        if is_unfinished || index.records.end > file.size() {
            (index.is_unfinished, index.records.end) = (true, file.size());
        } else {
            index.damage = index.read_features(file, &features).err();
        }
        Ok(index)
    }

    /// A table of their sections follows the records.
    fn read_features(&mut self, file: &dyn Contents, numbers: &[u64]) -> Result<(), Damage> {
        use feature::{ARCH, BUILD_ID, EVENT_DESCRIPTIONS, RELEASE, VERSION};
        let table =
            read(file, self.records.end..self.records.end + 16 * numbers.len() as u64, "the features")?;
        let (mut table, mut result) = (self.metadata.fields((*table).as_ref()), Ok(()));
        for (&number, range) in numbers.iter().zip(std::iter::from_fn(|| section(&mut table))) {
            if [BUILD_ID, RELEASE, VERSION, ARCH, EVENT_DESCRIPTIONS].contains(&number) && !range.is_empty() {
                let malformed = Damage::new(range.start, format!("feature {number} is malformed"));
                let bytes = read(file, range, "the features");
                result = result.and(
                    bytes.and_then(|it| self.metadata.add_feature(number, (*it).as_ref()).ok_or(malformed)),
                );
            }
        }
        result
    }
}

/// Whether what lies at `offset` points into the file, as a table of features does. A record's
/// header, read as an offset, is 2^48 or more.
fn is_sound_table(file: &dyn Contents, metadata: &Metadata, offset: u64) -> bool {
    let first = file.read(offset..offset + 8).ok().and_then(|bytes| metadata.fields((*bytes).as_ref()).u64());
    first.is_some_and(|start| start <= file.size())
}

/// The features are bits in an array of `unsigned long`, whose size the file does not state. That
/// matters in big-endian files, where the host name, which perf always writes, settles it.
fn feature_numbers(bitmap: Fields<'_>) -> Vec<u64> {
    let first = bitmap.iter().next().unwrap_or_default();
    let has_short_words =
        bitmap.big_endian && first >> feature::HOSTNAME & 1 == 0 && first >> 32 >> feature::HOSTNAME & 1 == 1;
    let words: Vec<_> =
        bitmap.iter().map(|word| if has_short_words { word.rotate_left(32) } else { word }).collect();
    (0..64 * words.len() as u64).filter(|bit| words[*bit as usize / 64] >> (bit % 64) & 1 == 1).collect()
}

/// Each entry is a `perf_event_attr`, and then the section of its ids.
fn read_events(
    file: &dyn Contents,
    metadata: &mut Metadata,
    range: Range<u64>,
    entry_size: u64,
) -> Result<(), Damage> {
    let entries = read(file, range.clone(), "the events' attributes")?;
    let entries = (*entries).as_ref();
    if !(64 + 16..=entries.len() as u64).contains(&entry_size) {
        let cause = format!("an event's attributes cannot have {entry_size} of {} bytes", entries.len());
        return Err(Damage::new(16, cause));
    }
    let mut budget = MAX_SECTION_BYTES;
    for entry in entries.chunks_exact(entry_size as usize) {
        let (attributes, ids) = entry.split_at(entry.len() - 16);
        let ids = section(&mut metadata.fields(ids)).unwrap_or_default();
        let too_many = || {
            Damage::new(range.start, format!("there are over {MAX_EVENTS} events, or 64 MiB of their ids"))
        };
        let ids = read(file, ids, "an event's ids")?;
        budget = budget.checked_sub((*ids).as_ref().len() as u64).ok_or_else(too_many)?;
        metadata.add_event(attributes, (*ids).as_ref()).ok_or_else(too_many)?;
    }
    Ok(())
}
