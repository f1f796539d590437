//! The tables and heaps of an assembly or a portable PDB. See sections II.22 and II.24 of
//! [ECMA-335](https://ecma-international.org/publications-and-standards/standards/ecma-335/).

use std::ops::Range;

use super::cursor::{Cursor, partition_point};
use crate::runtimes::Memory;

pub(super) const MODULE: usize = 0x00;
pub(super) const TYPE_DEF: usize = 0x02;
pub(super) const METHOD_DEF: usize = 0x06;
pub(super) const NESTED_CLASS: usize = 0x29;
pub(super) const GENERIC_PARAM: usize = 0x2a;
pub(super) const DOCUMENT: usize = 0x30;
pub(super) const METHOD_DEBUG_INFORMATION: usize = 0x31;

/// Longer names are cut.
pub(super) const MAX_NAME_BYTES: usize = 1024;
/// A token has 24 bits for its row.
const MAX_ROWS: u32 = 1 << 24;
const MAX_STREAMS: u32 = 16;
const MAX_BLOB_BYTES: u32 = 1 << 20;

#[derive(Clone, Copy)]
enum Column {
    Bytes(u8),
    /// An index into the heap that has this bit in the tables' header.
    Heap(u8),
    /// A row of one of these tables, above so many bits that say which.
    Row(u32, &'static [usize]),
}
use Column::{Bytes, Heap, Row};

const TEXT: Column = Heap(1);
const GUID: Column = Heap(2);
const BLOB: Column = Heap(4);
const TYPE: Column = Row(0, &[TYPE_DEF]);
const FIELD: Column = Row(0, &[0x04]);
const METHOD: Column = Row(0, &[METHOD_DEF]);
const PARAM: Column = Row(0, &[0x08]);
const EVENT: Column = Row(0, &[0x14]);
const PROPERTY: Column = Row(0, &[0x17]);
const ASSEMBLY_REF: Column = Row(0, &[0x23]);
const TYPE_DEF_OR_REF: Column = Row(2, &[0x02, 0x01, 0x1b]);
const METHOD_DEF_OR_REF: Column = Row(1, &[0x06, 0x0a]);
const IMPLEMENTATION: Column = Row(2, &[0x26, 0x23, 0x27]);
#[rustfmt::skip]
const HAS_CUSTOM_ATTRIBUTE: Column = Row(5, &[
    0x00, 0x01, 0x02, 0x04, 0x06, 0x08, 0x09, 0x0a, 0x0e, 0x11, 0x14, 0x17, 0x1a, 0x1b, 0x20, 0x23, 0x26, 0x27, 0x28,
    0x2a, 0x2b, 0x2c,
]);

/// The columns of each table, up to the last that is read. A table's place follows from the sizes of all before it.
#[rustfmt::skip]
const TABLES: [&[Column]; METHOD_DEBUG_INFORMATION + 1] = [
    &[Bytes(2), TEXT, GUID, GUID, GUID],                             // Module
    &[Row(2, &[0x00, 0x1a, 0x23, 0x01]), TEXT, TEXT],                // TypeRef
    &[Bytes(4), TEXT, TEXT, TYPE_DEF_OR_REF, FIELD, METHOD],         // TypeDef
    &[FIELD],                                                        // FieldPtr
    &[Bytes(2), TEXT, BLOB],                                         // Field
    &[METHOD],                                                       // MethodPtr
    &[Bytes(4), Bytes(2), Bytes(2), TEXT, BLOB, PARAM],              // MethodDef
    &[PARAM],                                                        // ParamPtr
    &[Bytes(4), TEXT],                                               // Param
    &[TYPE, TYPE_DEF_OR_REF],                                        // InterfaceImpl
    &[Row(3, &[0x02, 0x01, 0x1a, 0x06, 0x1b]), TEXT, BLOB],          // MemberRef
    &[Bytes(2), Row(2, &[0x04, 0x08, 0x17]), BLOB],                  // Constant
    &[HAS_CUSTOM_ATTRIBUTE, Row(3, &[0x06, 0x0a]), BLOB],            // CustomAttribute
    &[Row(1, &[0x04, 0x08]), BLOB],                                  // FieldMarshal
    &[Bytes(2), Row(2, &[0x02, 0x06, 0x20]), BLOB],                  // DeclSecurity
    &[Bytes(6), TYPE],                                               // ClassLayout
    &[Bytes(4), FIELD],                                              // FieldLayout
    &[BLOB],                                                         // StandAloneSig
    &[TYPE, EVENT],                                                  // EventMap
    &[EVENT],                                                        // EventPtr
    &[Bytes(2), TEXT, TYPE_DEF_OR_REF],                              // Event
    &[TYPE, PROPERTY],                                               // PropertyMap
    &[PROPERTY],                                                     // PropertyPtr
    &[Bytes(2), TEXT, BLOB],                                         // Property
    &[Bytes(2), METHOD, Row(1, &[0x14, 0x17])],                      // MethodSemantics
    &[TYPE, METHOD_DEF_OR_REF, METHOD_DEF_OR_REF],                   // MethodImpl
    &[TEXT],                                                         // ModuleRef
    &[BLOB],                                                         // TypeSpec
    &[Bytes(2), Row(1, &[0x04, 0x06]), TEXT, Row(0, &[0x1a])],       // ImplMap
    &[Bytes(4), FIELD],                                              // FieldRVA
    &[Bytes(8)],                                                     // EncLog
    &[Bytes(4)],                                                     // EncMap
    &[Bytes(16), BLOB, TEXT, TEXT],                                  // Assembly
    &[Bytes(4)],                                                     // AssemblyProcessor
    &[Bytes(12)],                                                    // AssemblyOS
    &[Bytes(12), BLOB, TEXT, TEXT, BLOB],                            // AssemblyRef
    &[Bytes(4), ASSEMBLY_REF],                                       // AssemblyRefProcessor
    &[Bytes(12), ASSEMBLY_REF],                                      // AssemblyRefOS
    &[Bytes(4), TEXT, BLOB],                                         // File
    &[Bytes(8), TEXT, TEXT, IMPLEMENTATION],                         // ExportedType
    &[Bytes(8), TEXT, IMPLEMENTATION],                               // ManifestResource
    &[TYPE, TYPE],                                                   // NestedClass
    &[Bytes(2), Bytes(2), Row(1, &[0x02, 0x06]), TEXT],              // GenericParam
    &[], &[], &[], &[], &[],                                         // A PDB has none of these.
    &[BLOB, GUID, BLOB, GUID],                                       // Document
    &[Row(0, &[DOCUMENT]), BLOB],                                    // MethodDebugInformation
];

struct Table {
    start: u64,
    rows: u32,
    widths: Vec<u8>,
}

/// Where the parts of some metadata are. Its methods take the memory in which it was found.
pub(super) struct Metadata {
    tables: Vec<Table>,
    strings: Range<u64>,
    blobs: Range<u64>,
    guids: Range<u64>,
    /// The stream that only a PDB has, which begins with its id.
    pub pdb: Range<u64>,
}

impl Table {
    fn width(&self, columns: usize) -> u64 {
        self.widths.iter().take(columns).map(|it| u64::from(*it)).sum()
    }
}

impl Metadata {
    pub(super) fn parse(memory: &dyn Memory, root: u64) -> Option<Self> {
        let [magic, _, _, version_bytes] = memory.numbers(root)?;
        (magic.to_le_bytes() == *b"BSJB").then_some(())?;
        let mut at = root + 20 + u64::from(version_bytes);
        let [mut tables, mut strings, mut blobs, mut guids, mut pdb] = [const { 0..0 }; 5];
        for _ in 0..memory.number(at - 2, 2)?.min(MAX_STREAMS) {
            let ([offset, size], name) =
                (memory.numbers(at)?.map(u64::from), memory.c_string(at + 8, MAX_NAME_BYTES)?);
            at += 8 + (name.len() as u64 + 1).next_multiple_of(4);
            *match &*name {
                "#~" => &mut tables,
                "#Strings" => &mut strings,
                "#Blob" => &mut blobs,
                "#GUID" => &mut guids,
                "#Pdb" => &mut pdb,
                _ => continue,
            } = root + offset..root + offset + size;
        }
        let tables = read_tables(memory, (!tables.is_empty()).then_some(tables.start)?)?;
        Some(Self { tables, strings, blobs, guids, pdb })
    }

    /// Rows count from 1.
    pub(super) fn cell(&self, memory: &dyn Memory, table: usize, row: u32, column: usize) -> Option<u32> {
        let table = &self.tables[table];
        let index = row.checked_sub(1).filter(|it| *it < table.rows)?;
        let address = table.start + u64::from(index) * table.width(usize::MAX) + table.width(column);
        memory.number(address, table.widths[column].into())
    }

    /// In a table that is sorted by `column`, the last row that has at most `value` there, or 0.
    pub(super) fn last_up_to(
        &self,
        memory: &dyn Memory,
        table: usize,
        column: usize,
        value: u32,
    ) -> Option<u32> {
        partition_point(self.tables[table].rows, |index| {
            Some(self.cell(memory, table, index + 1, column)? <= value)
        })
    }

    pub(super) fn text(&self, memory: &dyn Memory, table: usize, row: u32, column: usize) -> Option<String> {
        memory.c_string(within(&self.strings, self.cell(memory, table, row, column)?)?, MAX_NAME_BYTES)
    }

    pub(super) fn blob(&self, memory: &dyn Memory, index: u32) -> Option<Vec<u8>> {
        let start = within(&self.blobs, index)?;
        let prefix = memory.bytes(start, (self.blobs.end - start).min(4) as u32, 4)?;
        let mut rest = Cursor(&prefix);
        let length = rest.compressed()?;
        memory.bytes(start + (prefix.len() - rest.0.len()) as u64, length, MAX_BLOB_BYTES)
    }

    /// The GUID that tells builds of an assembly apart.
    pub(super) fn module_id(&self, memory: &dyn Memory) -> Option<[u32; 4]> {
        let index = self.cell(memory, MODULE, 1, 2)?.checked_sub(1)?;
        memory.numbers(within(&self.guids, index.checked_mul(16)?)?)
    }
}

fn within(heap: &Range<u64>, index: u32) -> Option<u64> {
    Some(heap.start + u64::from(index)).filter(|it| *it < heap.end)
}

fn read_tables(memory: &dyn Memory, header: u64) -> Option<Vec<Table>> {
    let (wide_heaps, present) = (memory.number(header + 6, 1)? as u8, memory.word(header + 8)?);
    let (mut rows, mut at) = ([0; 64], header + 24);
    for table in (0..64).filter(|it| present >> it & 1 == 1) {
        rows[table] = memory.number(at, 4).filter(|it| *it < MAX_ROWS)?;
        at += 4;
    }
    let width = |column: &Column| match *column {
        Bytes(bytes) => bytes,
        Heap(bit) if wide_heaps & bit != 0 => 4,
        Row(bits, tables) if tables.iter().any(|it| rows[*it] >= 1 << (16 - bits)) => 4,
        _ => 2,
    };
    let tables = TABLES.iter().zip(rows).map(|(columns, rows)| {
        let table = Table { start: at, rows, widths: columns.iter().map(width).collect() };
        at += u64::from(rows) * table.width(usize::MAX);
        table
    });
    Some(tables.collect())
}
