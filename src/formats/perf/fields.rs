//! Reads the fields of a record in turn, in either byte order.

/// The bytes that are left. Every read gives `None` past their end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fields<'a> {
    pub rest: &'a [u8],
    pub big_endian: bool,
}

macro_rules! number {
    ($name:ident) => {
        pub(crate) fn $name(&mut self) -> Option<$name> {
            let (bytes, rest) = self.rest.split_first_chunk()?;
            self.rest = rest;
            Some(if self.big_endian { $name::from_be_bytes(*bytes) } else { $name::from_le_bytes(*bytes) })
        }
    };
}

impl<'a> Fields<'a> {
    number!(u16);
    number!(u32);
    number!(u64);

    pub(crate) fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(length).ok()?)
    }

    /// The next `count` 64-bit words, still unread.
    pub(crate) fn words(&mut self, count: u64) -> Option<Self> {
        Some(Self { rest: self.bytes(count.checked_mul(8)?)?, ..*self })
    }

    /// A count, and then so many words.
    pub(crate) fn counted_words(&mut self) -> Option<Self> {
        self.u64().and_then(|count| self.words(count))
    }

    /// All that is left, as 64-bit words.
    pub(crate) fn iter(mut self) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || self.u64())
    }

    /// The next word if `present`.
    pub(crate) fn optional(&mut self, present: bool) -> Option<Option<u64>> {
        if present { self.u64().map(Some) } else { Some(None) }
    }

    /// All that is left, up to the first zero byte.
    pub(crate) fn text(self) -> &'a [u8] {
        self.rest.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}
