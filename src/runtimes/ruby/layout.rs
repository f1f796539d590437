//! The layout of Ruby's structures: what is the same in all versions, and the table of the rest.
//! `ruby.h` has its own copy of the constants that it needs.

/// Defines `Offsets` from the version of each column, and a row of values for each field.
macro_rules! offsets {
    ($([$major:literal $minor:literal $patch:literal])*; $($name:ident [$($value:literal)*])*) => {
        /// The first release that each column is for.
        pub(super) const RELEASES: &[[u32; 3]] = &[$([$major, $minor, $patch]),*];

        /// Offsets and sizes in bytes. A field that a version lacks is 0.
        #[derive(Clone, Debug)]
        pub(super) struct Offsets {
            pub release: [u32; 3],
            $(pub $name: u64,)*
        }

        impl Offsets {
            /// Those of a release, if its minor version is known.
            pub(super) fn of(release: [u32; 3]) -> Option<Self> {
                let column = RELEASES.iter().rposition(|it| it[..2] == release[..2] && *it <= release)?;
                Some(Self { release, $($name: [$($value),*][column],)* })
            }
        }
    };
}
pub(super) use offsets;

/// The type of an object is in the first word, its flags. See `include/ruby/internal/value_type.h`.
pub(super) mod kind {
    pub const MASK: u64 = 0x1f;
    pub const CLASS: u64 = 0x02;
    pub const MODULE: u64 = 0x03;
    pub const STRING: u64 = 0x05;
    pub const ARRAY: u64 = 0x07;
    /// The VM's own objects share one type, and have a subtype in these bits. See `internal/imemo.h`.
    pub const INTERNAL_MASK: u64 = 0xf01f;
    /// It holds `$~` and `$_`, and takes the place of the method entry, which moves to its second word.
    pub const SPECIAL_VARIABLES: u64 = 0x201a;
    pub const METHOD_ENTRY: u64 = 0x601a;
    pub const ISEQ: u64 = 0x701a;
}

/// The flags of a frame, which are in its environment. See `VM_FRAME_MAGIC_METHOD` in `vm_core.h`.
pub(super) mod frame {
    pub const KIND_MASK: u64 = 0x7fff_0001;
    pub const METHOD: u64 = 0x1111_0001;
    pub const BLOCK: u64 = 0x2222_0001;
    pub const CLASS: u64 = 0x3333_0001;
    pub const TOP: u64 = 0x4444_0001;
    pub const C_METHOD: u64 = 0x5555_0001;
    pub const C_BLOCK: u64 = 0x6666_0001;
    pub const EVAL: u64 = 0x7777_0001;
    pub const RESCUE: u64 = 0x7888_0001;
    pub const DUMMY: u64 = 0x7999_0001;
    /// The environment is a method's or a file's, and not that of a block in it.
    pub const IS_LOCAL: u64 = 0x02;
    pub const FINISH: u64 = 0x20;
    /// It runs the block that `define_method` was given.
    pub const IS_DEFINED_METHOD: u64 = 0x40;
}

/// The type of a method is in the low bits of its definition. See `rb_method_type_t` in `method.h`.
pub(super) mod method {
    pub const KIND_MASK: u64 = 0xf;
    pub const ISEQ: u64 = 0;
    pub const BLOCK: u64 = 4;
}
