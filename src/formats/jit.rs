//! The two files in which JIT compilers list their functions: [perf
//! maps](https://github.com/torvalds/linux/blob/v6.1/tools/perf/Documentation/jit-interface.txt) and
//! [jitdump](https://github.com/torvalds/linux/blob/v6.1/tools/perf/Documentation/jitdump-specification.txt).
//! Both are read while they grow.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use super::perf::Fields;
use crate::pipeline::{Routine, RuntimeAddress, Time};

/// The most bytes in a line or a record.
pub(crate) const MAX_ENTRY_BYTES: usize = 64 << 20;

/// A jitdump never says that code was freed, so only the names of this many recent routines are kept for moves.
const MAX_NAMES: NonZeroUsize = NonZeroUsize::new(1 << 16).unwrap();

const MAGIC: u32 = 0x4a69_5444;
/// `JITDUMP_FLAGS_ARCH_TIMESTAMP`: times count CPU cycles, so they cannot be compared with those of samples.
const HAS_CYCLES: u64 = 1;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;

pub(crate) enum JitList {
    Map,
    /// A jitdump whose header is still to come.
    Dump,
    Records {
        big_endian: bool,
        has_times: bool,
        /// By the number that a move refers to.
        names: LruCache<u64, Arc<str>>,
    },
}

impl JitList {
    /// Appends the routines in `bytes`, and returns how many of those made whole entries.
    pub(crate) fn parse(&mut self, bytes: &[u8], routines: &mut Vec<Routine>) -> Result<usize, &'static str> {
        let mut used = 0;
        while let Some(size) = self.entry(&bytes[used..], routines)? {
            used += size;
        }
        if bytes.len() - used > MAX_ENTRY_BYTES {
            Err("an entry is over the limit of 64 MiB")
        } else {
            Ok(used)
        }
    }

    fn entry(&mut self, bytes: &[u8], routines: &mut Vec<Routine>) -> Result<Option<usize>, &'static str> {
        match self {
            Self::Map => Ok(bytes.iter().position(|byte| *byte == b'\n').map(|end| {
                routines.extend(line(&String::from_utf8_lossy(&bytes[..end])));
                end + 1
            })),
            Self::Dump => {
                let Some(header) = bytes.get(..40) else { return Ok(None) };
                let big_endian = header.starts_with(&MAGIC.to_be_bytes());
                let mut fields = Fields { rest: header, big_endian };
                let (Some(MAGIC), _, Some(size @ 40..)) = (fields.u32(), fields.u32(), fields.u32()) else {
                    return Err("it lacks the header of a jitdump");
                };
                if bytes.len() < size as usize {
                    return Ok(None);
                }
                let flags = Fields { rest: &header[32..], big_endian }.u64().unwrap_or_default();
                *self = Self::Records {
                    big_endian,
                    has_times: flags & HAS_CYCLES == 0,
                    names: LruCache::sparse(MAX_NAMES),
                };
                Ok(Some(size as usize))
            }
            Self::Records { big_endian, has_times, names } => {
                let mut fields = Fields { rest: bytes, big_endian: *big_endian };
                let (Some(kind), Some(size), Some(time)) = (fields.u32(), fields.u32(), fields.u64()) else {
                    return Ok(None);
                };
                let length = size.checked_sub(16).ok_or("a record is shorter than its header")?;
                let Some(rest) = fields.bytes(length.into()) else { return Ok(None) };
                let since = Some(Time(time)).filter(|_| *has_times);
                routines
                    .extend(record(kind, Fields { rest, ..fields }, names).map(|it| Routine { since, ..it }));
                Ok(Some(size as usize))
            }
        }
    }
}

/// `START SIZE NAME`, with numbers in hex. A line that is anything else is skipped, as perf does.
fn line(line: &str) -> Option<Routine> {
    let hex = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok();
    let (start, rest) =
        line.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}').split_once([' ', '\t'])?;
    let (length, name) = rest.trim_start().split_once([' ', '\t'])?;
    Some(Routine::new(RuntimeAddress(hex(start)?), hex(length)?, name.trim_start()))
}

fn record(kind: u32, mut fields: Fields<'_>, names: &mut LruCache<u64, Arc<str>>) -> Option<Routine> {
    // The pid and the tid, a copy of the new address, and in a move the old one.
    fields.words(2 + u64::from(kind == CODE_MOVE))?;
    let (start, length, number) = (RuntimeAddress(fields.u64()?), fields.u64()?, fields.u64()?);
    match kind {
        CODE_LOAD => {
            let routine = Routine::new(start, length, &String::from_utf8_lossy(fields.text()));
            names.put(number, routine.name.clone());
            Some(routine).filter(|routine| !routine.name.is_empty())
        }
        // Code whose name is forgotten must still displace the routine that was at its new address.
        CODE_MOVE => Some(Routine::new(start, length, names.get(&number).map_or("", |name| name))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Fields = (u64, u64, String, Option<u64>);

    fn words(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn parsed(mut list: JitList, bytes: &[u8]) -> (Vec<Fields>, usize) {
        let mut routines = Vec::new();
        let used = list.parse(bytes, &mut routines).unwrap();
        let fields = |it: Routine| (it.start.0, it.length, it.name.to_string(), it.since.map(|it| it.0));
        (routines.into_iter().map(fields).collect(), bytes.len() - used)
    }

    #[test]
    fn a_map_is_read_up_to_its_last_whole_line() {
        let (routines, left) =
            parsed(JitList::Map, b"10 f JS:*a b.js:1\nnoise\n0x0020 0x08\tint b()\r\n30 4 cu");
        assert_eq!(routines, [(16, 15, "JS:*a b.js:1".into(), None), (32, 8, "int b()".into(), None)]);
        assert_eq!(left, 7);
    }

    #[test]
    fn a_jitdump_gives_loads_and_moves_with_their_times() {
        let header = words(&[u64::from(MAGIC) | 1 << 32, 40, 0, 0, 0]);
        let load = [words(&[64 << 32, 5, 0, 16, 16, 2, 9]), b"name\0\xc3\xc3\0".to_vec()].concat();
        let (other, moved) = (words(&[2 | 24 << 32, 6, 0]), words(&[1 | 64 << 32, 7, 0, 32, 16, 32, 2, 9]));
        let (routines, left) =
            parsed(JitList::Dump, &[&header[..], &load, &other, &moved, &load[..20]].concat());
        assert_eq!(routines, [(16, 2, "name".into(), Some(5)), (32, 2, "name".into(), Some(7))]);
        assert_eq!(left, 20);
        assert!(JitList::Dump.parse(&[0; 40], &mut Vec::new()).is_err());
        assert!(JitList::Dump.parse(&[header, vec![0; 16]].concat(), &mut Vec::new()).is_err());
    }

    #[test]
    fn code_that_moves_after_its_name_is_forgotten_has_no_name() {
        let mut bytes = words(&[u64::from(MAGIC) | 1 << 32, 40, 0, 0, 0]);
        for number in 0..=MAX_NAMES.get() as u64 {
            bytes.extend(words(&[64 << 32, 5, 0, 16, 16, 2, number, b'f'.into()]));
        }
        bytes.extend(
            [0, 1].into_iter().flat_map(|number| words(&[1 | 64 << 32, 7, 0, 32, 16, 32, 2, number])),
        );
        let (routines, _) = parsed(JitList::Dump, &bytes);
        assert_eq!(routines[MAX_NAMES.get() + 1..], ["", "f"].map(|name| (32, 2, name.into(), Some(7))));
    }
}
