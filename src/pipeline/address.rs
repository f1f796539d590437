//! One type for each of the three address spaces that a frame passes through.

use std::fmt;

macro_rules! address {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[allow(clippy::exhaustive_structs, reason = "a number with a type")]
        pub struct $name(pub u64);

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:#x})", stringify!($name), self.0)
            }
        }
    };
}

address! {
    /// An address in a running process, or in the kernel.
    RuntimeAddress
}

address! {
    /// A position in a mapped file. It is the same in every process that maps the file.
    FileOffset
}

address! {
    /// An address as an ELF file's symbols, DWARF and unwind tables state it.
    ElfAddress
}
