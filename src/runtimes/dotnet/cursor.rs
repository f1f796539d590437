//! Reads the three encodings of integers that .NET uses.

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
