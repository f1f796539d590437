//! Reads the three encodings of integers that .NET uses, from bytes, and plain ones from memory.

use crate::runtimes::Memory;

const PAGE_BYTES: u64 = 4096;
/// Longer names are cut.
pub(super) const MAX_NAME_BYTES: usize = 1024;

/// The bytes that are still to be read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub(super) fn at(self, offset: usize) -> Option<Self> {
        self.0.get(offset..).map(Self)
    }

    pub(super) fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A little-endian number of up to four bytes.
    pub(super) fn fixed(&mut self, bytes: usize) -> Option<u32> {
        Some(self.take(bytes)?.iter().rfold(0, |sum, byte| sum << 8 | u32::from(*byte)))
    }

    /// A compressed integer of ECMA-335 II.23.2, and how many bits it has.
    fn compressed_bits(&mut self) -> Option<(u32, u32)> {
        let (bytes, bits) = *[(1, 7), (2, 14), (4, 29)].get(self.0.first()?.leading_ones() as usize)?;
        let all = self.take(bytes)?.iter().fold(0, |sum, byte| sum << 8 | u32::from(*byte));
        Some((all % (1 << bits), bits))
    }

    pub(super) fn compressed(&mut self) -> Option<u32> {
        Some(self.compressed_bits()?.0)
    }

    /// Its sign is in its lowest bit.
    pub(super) fn compressed_signed(&mut self) -> Option<i32> {
        let (value, bits) = self.compressed_bits()?;
        Some((value >> 1) as i32 - ((value & 1) << (bits - 1)) as i32)
    }

    /// An integer of ReadyToRun's native format, and how many bits it has. Its lowest bits give its length.
    fn native_bits(&mut self) -> Option<(u32, u32)> {
        match self.0.first()?.trailing_ones() + 1 {
            bytes @ ..=4 => Some((self.fixed(bytes as usize)? >> bytes, 7 * bytes)),
            5 => self.byte().and_then(|_| Some((self.fixed(4)?, 32))),
            _ => None,
        }
    }

    pub(super) fn native(&mut self) -> Option<u32> {
        Some(self.native_bits()?.0)
    }

    pub(super) fn native_signed(&mut self) -> Option<i32> {
        let (value, bits) = self.native_bits()?;
        Some((value << (32 - bits)) as i32 >> (32 - bits))
    }
}

/// Integers in groups of three bits, highest first. The fourth bit of a nibble says that more follow.
pub(super) struct Nibbles<'a> {
    bytes: &'a [u8],
    taken: usize,
}

impl<'a> Nibbles<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, taken: 0 }
    }

    pub(super) fn number(&mut self) -> Option<u32> {
        let mut value = 0u32;
        loop {
            let nibble = self.bytes.get(self.taken / 2)? >> (self.taken % 2 * 4);
            self.taken += 1;
            value = value.checked_mul(8)? | u32::from(nibble & 7);
            if nibble & 8 == 0 {
                return Some(value);
            }
        }
    }

    /// How many bytes have been begun.
    pub(super) fn bytes_taken(&self) -> usize {
        self.taken.div_ceil(2)
    }
}

/// Bytes that we hold, as memory that begins at the address 0.
pub(super) fn as_memory(bytes: &[u8]) -> impl Memory {
    |address: u64, to: &mut [u8]| {
        bytes.get(usize::try_from(address).ok()?..)?.get(..to.len()).map(|from| to.copy_from_slice(from))
    }
}

impl dyn Memory + '_ {
    pub(super) fn numbers<const N: usize>(&self, address: u64) -> Option<[u32; N]> {
        let mut all = [[0; 4]; N];
        self.read(address, all.as_flattened_mut()).map(|()| all.map(u32::from_le_bytes))
    }

    /// The `length` bytes at `address`, unless they are more than `limit`.
    pub(super) fn bytes(&self, address: u64, length: u32, limit: u32) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= limit).then_some(length)? as usize];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// The units of `N` bytes up to one that is zero, or at most `limit`.
    pub(super) fn terminated<const N: usize>(&self, mut address: u64, limit: usize) -> Option<Vec<[u8; N]>> {
        let mut units = Vec::new();
        while units.len() < limit {
            // What follows the text may be unreadable.
            let mut piece = [[0; N]; 32];
            let count = ((PAGE_BYTES - address % PAGE_BYTES) as usize / N).clamp(1, piece.len());
            let count = [count, 1]
                .into_iter()
                .find(|it| self.read(address, piece[..*it].as_flattened_mut()).is_some())?;
            let end = piece[..count].iter().position(|it| *it == [0; N]);
            units.extend(&piece[..end.unwrap_or(count)]);
            if end.is_some() {
                break;
            }
            address += (count * N) as u64;
        }
        Some(units)
    }

    /// A name in UTF-8.
    pub(super) fn text(&self, address: u64) -> Option<String> {
        Some(String::from_utf8_lossy(self.terminated::<1>(address, MAX_NAME_BYTES)?.as_flattened()).into())
    }
}

/// The first of `0..count` for which `is_before` does not hold, by binary search.
pub(super) fn partition_point(count: u32, is_before: impl Fn(u32) -> Option<bool>) -> Option<u32> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if is_before(middle)? { (middle + 1, high) } else { (low, middle) };
    }
    Some(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compressed_integers_are_those_of_the_standard() {
        let unsigned = [&[0x7f][..], &[0xae, 0x57], &[0xc0, 0, 0x40, 0], &[0xe0, 0, 0, 0], &[0x80]];
        assert_eq!(
            unsigned.map(|it| Cursor(it).compressed()),
            [Some(0x7f), Some(0x2e57), Some(0x4000), None, None]
        );
        let signed = [&[6][..], &[0x7b], &[0x80, 0x80], &[1], &[0x80, 1], &[0xc0, 0, 0, 1]];
        assert_eq!(
            signed.map(|it| Cursor(it).compressed_signed().unwrap()),
            [3, -3, 64, -64, -8192, -(1 << 28)]
        );
    }

    #[test]
    fn native_integers_have_their_length_in_their_lowest_bits() {
        let all = [&[24][..], &[0xa1, 0x0f], &[0x0f, 0xff, 0xff, 0xff, 0xff], &[0xfe]];
        assert_eq!(all.map(|it| Cursor(it).native().unwrap()), [12, 1000, u32::MAX, 127]);
        assert_eq!(all.map(|it| Cursor(it).native_signed().unwrap()), [12, 1000, -1, -1]);
    }

    #[test]
    fn nibbles_come_low_one_first() {
        let mut nibbles = Nibbles::new(&[0x89, 0x18, 0x07]);
        assert_eq!([(); 4].map(|()| nibbles.number()), [Some(513), Some(7), Some(0), None]);
    }
}
