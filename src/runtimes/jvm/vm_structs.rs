//! Reads the tables in which HotSpot lists its own fields and types, and reads fields by them. See
//! [`vmStructs.hpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/runtime/vmStructs.hpp).

use rustc_hash::FxHashMap;

use crate::runtimes::Memory;
use crate::runtimes::memory::ADDRESSES;

/// The exported variables that lead to the tables, and give the form of their entries.
pub(super) const SYMBOLS: [&str; 12] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryTypeStringOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

/// Each table has about a thousand entries.
const MAX_ENTRIES: u64 = 8192;
pub(super) const MAX_C_STRING_BYTES: usize = 128;
const MAX_TYPE_BYTES: u64 = 1 << 16;

/// A field of a C++ class. A static one has its address for an offset, and is read at the base 0.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    pub offset: u64,
    pub bytes: usize,
}

impl Field {
    pub(super) const WORD: Self = Self { offset: 0, bytes: 8 };
    pub(super) const INT: Self = Self { offset: 0, bytes: 4 };
    pub(super) const BYTE: Self = Self { offset: 0, bytes: 1 };

    /// This field of the object that is embedded as `outer`.
    pub(super) fn within(self, outer: Self) -> Self {
        Self { offset: outer.offset + self.offset, ..self }
    }

    pub(super) fn number(self, memory: &dyn Memory, base: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        memory.read(base.checked_add(self.offset)?, &mut bytes[..self.bytes])?;
        Some(u64::from_le_bytes(bytes))
    }

    /// Its value, unless that is null or cannot be an address.
    pub(super) fn pointer(self, memory: &dyn Memory, base: u64) -> Option<u64> {
        self.number(memory, base).filter(|it| ADDRESSES.contains(it))
    }

    /// Its value as a size or an offset, unless that is negative or huge.
    pub(super) fn size(self, memory: &dyn Memory, base: u64) -> Option<u64> {
        self.number(memory, base).filter(|it| *it < 1 << 31)
    }

    /// The C string that it points to, cut at 128 bytes.
    pub(super) fn text(self, memory: &dyn Memory, base: u64) -> Option<String> {
        memory.c_string(self.pointer(memory, base)?, MAX_C_STRING_BYTES)
    }
}

#[derive(Default)]
pub(super) struct VmStructs {
    /// By `Class::field`, with the name of its type.
    pub fields: FxHashMap<String, (u64, String)>,
    pub sizes: FxHashMap<String, u64>,
}

impl VmStructs {
    /// `variables` are the values of [`SYMBOLS`]. The tables end at an entry with no name.
    pub(super) fn read(memory: &dyn Memory, variables: [u64; SYMBOLS.len()]) -> Self {
        let [
            fields,
            stride,
            class,
            name,
            of_type,
            is_static,
            offset,
            address,
            types,
            type_stride,
            type_name,
            size,
        ] = variables;
        let word = |offset| Field { offset, ..Field::WORD };
        let entries = |start: u64, stride: u64| {
            (0..MAX_ENTRIES).map(move |it| start.wrapping_add(stride.wrapping_mul(it)))
        };
        let fields = entries(fields, stride).map_while(|entry| {
            let name = format!("{}::{}", word(class).text(memory, entry)?, word(name).text(memory, entry)?);
            let place = match (Field { offset: is_static, ..Field::INT }).number(memory, entry)? {
                0 => word(offset).number(memory, entry).filter(|it| *it < MAX_TYPE_BYTES),
                _ => word(address).pointer(memory, entry),
            };
            Some(place.map(|place| (name, (place, word(of_type).text(memory, entry).unwrap_or_default()))))
        });
        let sizes = entries(types, type_stride).map_while(|entry| {
            Some((word(type_name).text(memory, entry)?, word(size).number(memory, entry)?))
        });
        Self {
            fields: fields.flatten().collect(),
            sizes: sizes.filter(|(_, size)| *size < MAX_TYPE_BYTES).collect(),
        }
    }

    /// The first of `names` that is listed. Fields are renamed and moved between versions.
    pub(super) fn field(&self, names: &[&'static str]) -> Result<Field, &'static str> {
        let (offset, of_type) = names.iter().find_map(|it| self.fields.get(*it)).ok_or(names[0])?;
        let bytes = self.sizes.get(of_type.trim_start_matches("const ")).filter(|it| matches!(it, 1 | 2 | 4));
        let bytes = if of_type == "int16_t" { 2 } else { bytes.map_or(8, |it| *it as usize) };
        Ok(Field { offset: *offset, bytes })
    }

    pub(super) fn has_type(&self, name: &str, of_type: &str) -> bool {
        self.fields.get(name).is_some_and(|(_, it)| it == of_type)
    }

    pub(super) fn size(&self, names: &[&'static str]) -> Result<u64, &'static str> {
        names.iter().find_map(|it| self.sizes.get(*it)).copied().ok_or(names[0])
    }
}
