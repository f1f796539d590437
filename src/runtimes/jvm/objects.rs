//! Reads objects in Java's heap. The collector moves them meanwhile, so each one's class is checked.

use rustc_hash::FxHashMap;

use super::methods::Methods;
use super::unsigned5::Unsigned5;
use super::vm_structs::{Field, VmStructs};
use crate::runtimes::Memory;
use crate::runtimes::memory::ADDRESSES;

/// A JVM has about 1,300.
const MAX_FLAGS: u64 = 8192;
const MAX_SUPERCLASSES: usize = 64;
const MAX_FIELD_TABLE_BYTES: u64 = 16 << 10;
const MAX_STRING_BYTES: u64 = 512;
/// Where a compact header has its class.
const COMPACT_CLASS_SHIFT: u32 = 42;

/// How 32 bits stand for an address.
#[derive(Clone, Copy)]
struct Compression {
    base: u64,
    shift: u64,
}

impl Compression {
    fn read(memory: &dyn Memory, vm: &VmStructs, [base, shift]: [[&'static str; 3]; 2]) -> Option<Self> {
        let value = |names: [_; 3]| vm.field(&names).ok()?.number(memory, 0);
        Some(Self { base: value(base)?, shift: value(shift).filter(|it| *it < 32)? })
    }

    fn expand(self, narrow: u64) -> u64 {
        self.base.wrapping_add(narrow << self.shift)
    }
}

const REFERENCES: [[&str; 3]; 2] = [
    ["CompressedOops::_base", "CompressedOops::_narrow_oop._base", "Universe::_narrow_oop._base"],
    ["CompressedOops::_shift", "CompressedOops::_narrow_oop._shift", "Universe::_narrow_oop._shift"],
];
const CLASSES: [[&str; 3]; 2] = [
    [
        "CompressedKlassPointers::_base",
        "CompressedKlassPointers::_narrow_klass._base",
        "Universe::_narrow_klass._base",
    ],
    [
        "CompressedKlassPointers::_shift",
        "CompressedKlassPointers::_narrow_klass._shift",
        "Universe::_narrow_klass._shift",
    ],
];

pub(super) struct Objects {
    references: Option<Compression>,
    classes: Option<Compression>,
    has_compact_headers: bool,
    /// Whether references are shifted left to make room for colours, as generational ZGC has them.
    has_shifted_references: bool,
    superclass: Field,
    pool: Field,
    field_table: Field,
    /// By the name of a class and of its field.
    offsets: FxHashMap<(&'static str, &'static str), u64>,
}

/// The JVM's options that are among `names`, and whether each is on.
pub(super) fn flags<const N: usize>(
    memory: &dyn Memory,
    vm: &VmStructs,
    names: [&str; N],
) -> Option<[Option<bool>; N]> {
    let field = |names: [&'static str; 2]| vm.field(&names).ok();
    let (name, value) =
        (field(["JVMFlag::_name", "Flag::_name"])?, field(["JVMFlag::_addr", "Flag::_addr"])?);
    let start = field(["JVMFlag::flags", "Flag::flags"])?.pointer(memory, 0)?;
    let count = field(["JVMFlag::numFlags", "Flag::numFlags"])?.size(memory, 0)?.min(MAX_FLAGS);
    let (stride, mut found) = (vm.size(&["JVMFlag", "Flag"]).ok()?, [None; N]);
    for flag in (0..count).map(|index| start + index * stride) {
        if let Some(index) = name.text(memory, flag).and_then(|text| names.iter().position(|it| *it == text))
        {
            found[index] =
                value.pointer(memory, flag).and_then(|it| Field::BYTE.number(memory, it)).map(|it| it != 0);
        }
    }
    Some(found)
}

/// Drops the fields that [`Objects::read`] does not need, so that the rest can be kept until there is a heap.
pub(super) fn retain_object_fields(vm: &mut VmStructs) {
    let prefixes = ["Compressed", "Universe::", "JVMFlag::", "Flag::", "Klass::", "InstanceKlass::"];
    vm.fields.retain(|name, _| prefixes.iter().any(|it| name.starts_with(it)));
    vm.fields.shrink_to_fit();
}

impl Objects {
    /// The heap must exist by now, since how references are compressed depends on where it is.
    pub(super) fn read(memory: &dyn Memory, vm: &VmStructs, version: u64) -> Option<Self> {
        let names = [
            "UseCompressedOops",
            "UseCompressedClassPointers",
            "UseCompactObjectHeaders",
            "UseZGC",
            "ZGenerational",
        ];
        let [references, classes, compact, zgc, generational] = flags(memory, vm, names)?;
        let compression = |flag: Option<bool>, names| match flag? {
            true => Compression::read(memory, vm, names).map(Some),
            false => Some(None),
        };
        Some(Self {
            references: compression(references, REFERENCES)?,
            classes: compression(classes, CLASSES)?,
            has_compact_headers: compact == Some(true),
            has_shifted_references: zgc == Some(true) && (version >= 24 || generational == Some(true)),
            superclass: vm.field(&["Klass::_super"]).ok()?,
            pool: vm.field(&["InstanceKlass::_constants"]).ok()?,
            field_table: vm.field(&["InstanceKlass::_fieldinfo_stream", "InstanceKlass::_fields"]).ok()?,
            offsets: FxHashMap::default(),
        })
    }

    /// The object that a reference of full width stands for. The lowest of four colour bits that is set gives
    /// the shift; see [`zAddress.hpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/gc/z/zAddress.hpp).
    pub(super) fn uncoloured(&self, reference: u64) -> Option<u64> {
        let shift = if self.has_shifted_references {
            13 + ((reference >> 12) as u8 | 16).trailing_zeros()
        } else {
            0
        };
        Some(reference >> shift).filter(|it| ADDRESSES.contains(it))
    }

    /// The object that the field at `address` refers to.
    pub(super) fn reference(&self, memory: &dyn Memory, address: u64) -> Option<u64> {
        self.uncoloured(match self.references {
            Some(compression) => {
                compression.expand(Field::INT.number(memory, address).filter(|it| *it != 0)?)
            }
            None => memory.word(address)?,
        })
    }

    fn class(&self, memory: &dyn Memory, object: u64) -> Option<u64> {
        let class = match self.classes {
            Some(compression) if self.has_compact_headers => {
                compression.expand(memory.word(object)? >> COMPACT_CLASS_SHIFT)
            }
            Some(compression) => compression.expand(Field::INT.number(memory, object + 8)?),
            None => memory.word(object + 8)?,
        };
        ADDRESSES.contains(&class).then_some(class)
    }

    /// The address of a field of `object`, if that is of the class that `name` begins with, or extends it.
    pub(super) fn field(
        &mut self,
        memory: &dyn Memory,
        methods: &Methods,
        object: u64,
        name: (&'static str, &'static str),
    ) -> Option<u64> {
        let classes =
            std::iter::successors(self.class(memory, object), |it| self.superclass.pointer(memory, *it));
        let class = classes
            .take(MAX_SUPERCLASSES)
            .find(|it| methods.layout.class_name(memory, *it).is_some_and(|it| it == name.0))?;
        if !self.offsets.contains_key(&name) {
            let pool = self.pool.pointer(memory, class)?;
            let is_it = |(index, _): &(u64, u64)| {
                methods.layout.pool_symbol(memory, pool, *index).is_some_and(|it| it == name.1)
            };
            let (_, offset) = self.fields(memory, class, methods.version)?.into_iter().find(is_it)?;
            self.offsets.insert(name, offset);
        }
        Some(object + self.offsets[&name])
    }

    /// For each field, the index of its name in the constant pool, and its offset. The fields that the JVM
    /// adds itself come last. See
    /// [`fieldInfo.hpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/oops/fieldInfo.hpp).
    fn fields(&self, memory: &dyn Memory, class: u64, version: u64) -> Option<Vec<(u64, u64)>> {
        let array = self.field_table.pointer(memory, class)?;
        let length = Field::INT.size(memory, array)?;
        if version < 21 {
            // Six numbers of 16 bits: flags, name, type, initial value, and the offset above two bits of tag.
            let table = memory.bytes(array + 4, 2 * length, MAX_FIELD_TABLE_BYTES)?;
            let fields = table.as_chunks().0.iter().map(|&[_, _, a, b, _, _, _, _, c, d, e, f]| {
                (u16::from_le_bytes([a, b]).into(), u64::from(u32::from_le_bytes([c, d, e, f]) >> 2))
            });
            return Some(fields.collect());
        }
        /// The flags that are each followed by one more number: initialized, generic and contended.
        const WITH_NUMBER: u32 = 0b1_0101;
        let table = memory.bytes(array + 4, length, MAX_FIELD_TABLE_BYTES)?;
        let mut numbers = Unsigned5::new(&table, version);
        let (count, _injected) = (numbers.unsigned()?, numbers.unsigned()?);
        let fields = (0..count).map_while(|_| {
            let [name, _signature, offset, _access, flags] = [(); 5].map(|()| numbers.unsigned());
            (0..(flags? & WITH_NUMBER).count_ones()).try_for_each(|_| numbers.unsigned().map(drop))?;
            Some((name?.into(), offset?.into()))
        });
        Some(fields.collect())
    }

    /// The text of a `String`, or of the `char[]` that early updates of JDK 8 name threads by. It is cut at
    /// 512 bytes.
    pub(super) fn text(&mut self, memory: &dyn Memory, methods: &Methods, object: u64) -> Option<String> {
        const STRING: &str = "java/lang/String";
        let value = self.field(memory, methods, object, (STRING, "value"));
        let array = value.map_or(Some(object), |it| self.reference(memory, it))?;
        let (element_bytes, is_wide) =
            match &*methods.layout.class_name(memory, self.class(memory, array)?)? {
                "[C" => (2, true),
                "[B" => (
                    1,
                    Field::BYTE.number(memory, self.field(memory, methods, object, (STRING, "coder"))?)? != 0,
                ),
                _ => return None,
            };
        let length_at = match self.classes {
            Some(_) if self.has_compact_headers => 8,
            Some(_) => 12,
            None => 16,
        };
        // Before JDK 23, elements begin at a multiple of 8.
        let start =
            if methods.version < 23 { u64::next_multiple_of(length_at + 4, 8) } else { length_at + 4 };
        let length = (element_bytes * Field::INT.size(memory, array + length_at)?).min(MAX_STRING_BYTES);
        let text = memory.bytes(array + start, length, MAX_STRING_BYTES)?;
        Some(match is_wide {
            true => encoding_rs::UTF_16LE.decode_without_bom_handling(&text).0.into(),
            false => encoding_rs::mem::decode_latin1(&text).into(),
        })
    }
}
