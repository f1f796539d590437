//! Reads Ruby's strings and arrays, within a limit on the work of one reading.

use super::layout::kind;
use super::offsets::Offsets;
use crate::runtimes::Memory;
use crate::runtimes::bounded::Budgeted;
use crate::runtimes::memory::ADDRESSES;

/// The most that one reading may read: enough for the deepest stack. Each read counts as some bytes more.
const MAX_BYTES: u64 = 64 << 20;
const BYTES_PER_READ: u64 = 32;
/// A longer name or path is cut.
const MAX_TEXT_BYTES: u64 = 4096;

/// In a string's flags it says that the bytes are elsewhere, and in an array's that the elements are not.
const PLACE_FLAG: u64 = 1 << 13;
/// `STR_NOFREE`: the string's bytes are a constant of some binary.
const IS_STATIC: u64 = 1 << 30;
/// What follows the flags and the class, which all objects begin with.
const CONTENT: u64 = 16;

/// A process's memory during one reading.
pub(super) struct Objects<'a> {
    pub memory: Budgeted<'a>,
    pub at: &'a Offsets,
}

pub(super) fn as_pointer(word: u64) -> Option<u64> {
    Some(word).filter(|it| ADDRESSES.contains(it) && it.is_multiple_of(8))
}

/// Adds `word` to a hash, as `mix_ruby_id` in `ruby.h` does.
pub(super) fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ hash >> 32 ^ word).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// The number in the bits of `flags` that `mask` selects.
fn field(flags: u64, mask: u64) -> u64 {
    (flags & mask) >> mask.trailing_zeros()
}

impl<'a> Objects<'a> {
    pub(super) fn new(memory: &'a dyn Memory, at: &'a Offsets) -> Self {
        Self { memory: Budgeted::new(memory, MAX_BYTES, BYTES_PER_READ), at }
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.memory.words(address).map(|[word]| word)
    }

    pub(super) fn int(&self, address: u64) -> Option<u32> {
        self.memory.fixed(address).map(u32::from_le_bytes)
    }

    pub(super) fn pointer(&self, address: u64) -> Option<u64> {
        as_pointer(self.word(address)?)
    }

    /// The flags of `object`, if it has the type `kind`.
    fn flags(&self, object: u64, kind: u64) -> Option<u64> {
        self.word(as_pointer(object)?).filter(|flags| flags & kind::MASK == kind)
    }

    /// The type and the subtype of one of the VM's own objects.
    pub(super) fn internal_kind(&self, object: u64) -> Option<u64> {
        Some(self.word(as_pointer(object)?)? & kind::INTERNAL_MASK)
    }

    /// The address and the length of a string's bytes.
    fn text_place(&self, string: u64, flags: u64) -> Option<(u64, u64)> {
        let ([length, elsewhere], embedded) =
            (self.memory.words(string + CONTENT)?, string + self.at.string_embedded);
        Some(match self.at.string_length_mask {
            _ if flags & PLACE_FLAG != 0 => (elsewhere, length),
            0 => (embedded, length),
            mask => (embedded, field(flags, mask)),
        })
    }

    pub(super) fn text(&self, string: u64) -> Option<String> {
        let (start, length) = self.text_place(string, self.flags(string, kind::STRING)?)?;
        Some(String::from_utf8_lossy(&self.memory.bytes(start, length.min(MAX_TEXT_BYTES))?).into_owned())
    }

    /// A hash of a frozen string's length, first bytes and last bytes, as `ruby_text_id` in `ruby.h`.
    pub(super) fn text_id(&self, string: u64) -> Option<u64> {
        let flags = self.flags(string, kind::STRING)?;
        let (start, length) = self.text_place(string, flags)?;
        // Short strings of 3.1 fit in the three words. A constant's page may be out of BPF's reach, and its
        // address says enough.
        let is_covered =
            flags & IS_STATIC != 0 || (flags & PLACE_FLAG == 0 && self.at.string_length_mask != 0);
        let end = if is_covered || length < 8 { 0 } else { self.word(start.wrapping_add(length - 8))? };
        Some(self.memory.words::<3>(string + CONTENT)?.into_iter().fold(end, mix))
    }

    pub(super) fn element(&self, array: u64, index: u64) -> Option<u64> {
        let flags = self.flags(array, kind::ARRAY)?;
        let (start, length) = if flags & PLACE_FLAG != 0 {
            (array + CONTENT, field(flags, self.at.array_length_mask))
        } else {
            let [length, _capacity, start] = self.memory.words(array + CONTENT)?;
            (as_pointer(start)?, length)
        };
        (index < length).then(|| self.word(start.wrapping_add(index.wrapping_mul(8))))?
    }

    /// The string of an iseq's path. Where the real path differs, the iseq has an array of both.
    pub(super) fn path_of(&self, body: u64) -> Option<u64> {
        let path = self.word(body + self.at.body_path)?;
        Some(self.element(path, 0).unwrap_or(path))
    }
}
