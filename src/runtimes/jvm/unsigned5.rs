//! HotSpot's encoding of numbers in one to five bytes. See
//! [`unsigned5.hpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/utilities/unsigned5.hpp).

/// A byte from this on is followed by another.
const FIRST_HIGH_BYTE: u8 = 192;

pub(super) struct Unsigned5<'a> {
    bytes: &'a [u8],
    /// From JDK 20 on, the byte 0 is never used, and the others stand for one less.
    excluded: u8,
}

impl<'a> Unsigned5<'a> {
    pub(super) fn new(bytes: &'a [u8], version: u64) -> Self {
        Self { bytes, excluded: u8::from(version >= 20) }
    }

    pub(super) fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub(super) fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excluded)?) << shift);
            if byte < FIRST_HIGH_BYTE {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    pub(super) fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|it| (it >> 1) as i32 ^ -((it & 1) as i32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_read() {
        let read = |bytes: &[u8], version| Unsigned5::new(bytes, version).unsigned();
        assert_eq!([read(&[191], 17), read(&[192, 0], 17), read(&[193, 2], 17)], [191, 192, 321].map(Some));
        assert_eq!([read(&[191], 21), read(&[192, 1], 21), read(&[193, 2], 21)], [190, 191, 256].map(Some));
        assert_eq!([read(&[0], 21), read(&[200], 17)], [None; 2]);
        assert_eq!([[5], [6]].map(|it| Unsigned5::new(&it, 17).signed()), [Some(-3), Some(3)]);
    }
}
