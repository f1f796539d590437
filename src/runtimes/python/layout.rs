//! The offsets of the fields that are read, for each version of CPython.

/// Defines `Offsets` from a row for each field: its value in each build, and where 3.13 and 3.14
/// publish it.
macro_rules! offsets {
    ($($name:ident [$($value:literal)*] [$($place:literal)*])*) => {
        /// Offsets and sizes in bytes. A field that a version lacks is 0.
        #[derive(Clone, Debug)]
        pub(super) struct Offsets {
            /// The minor version: 12 for 3.12.
            pub minor: u8,
            $(pub $name: u64,)*
        }

        impl Offsets {
            pub(super) fn column(minor: u8, column: usize) -> Self {
                Self { minor, $($name: [$($value),*][column],)* }
            }

            /// Each field that `_Py_DebugOffsets` may hold, with its place there or 0.
            pub(super) fn places(&mut self, column: usize) -> impl Iterator<Item = (&mut u64, u64)> {
                [$((&mut self.$name, [$($place),*][column]),)*].into_iter()
            }
        }
    };
}
pub(super) use offsets;

use super::Offsets;

/// No structure is this large, so sums of an address and offsets cannot overflow.
const MAX_OFFSET: u64 = 1 << 24;

impl Offsets {
    /// Those of the headers of 3.`minor`, if that is a known version.
    pub(super) fn of(minor: u8, is_free_threaded: bool) -> Option<Self> {
        let column = match (minor, is_free_threaded) {
            (8..=14, false) => minor - 8,
            (13..=14, true) => minor - 6,
            _ => return None,
        };
        Some(Self::column(minor, column.into()))
    }

    /// Overrides offsets with those in `_Py_DebugOffsets`, which are exact for this patch release and
    /// configuration. `word` reads at an offset in that structure.
    pub(super) fn published(mut self, word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let column = self.minor.checked_sub(13)?;
        for (field, place) in self.places(column.into()).filter(|(_, place)| *place != 0) {
            *field = word(place).filter(|it| *it < MAX_OFFSET)?;
        }
        Some(self)
    }

    pub(super) fn is_free_threaded(&self) -> bool {
        self.thread_attached != 0
    }
}
