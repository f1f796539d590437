//! What a `MethodDesc` says of where its method is defined. See
//! [`RuntimeTypeSystem.md`](https://github.com/dotnet/runtime/blob/v10.0.0/docs/design/datacontracts/RuntimeTypeSystem.md).

use super::layout::Layout;
use super::metadata::MAX_NAME_BYTES;
use crate::runtimes::Memory;

/// The classification, in the lowest three bits of the flags, of a method that has no metadata.
const DYNAMIC: u32 = 7;
/// A method has the lower 12 bits of its row, and its chunk the upper 12.
const ROW_BITS: u32 = 12;
/// How the names begin of the methods that the runtime writes for itself.
const IL_STUB: &str = "IL_STUB_";

pub(super) enum MethodDesc {
    /// It is in `row` of a module's metadata, and its type in `type_row`, if that is known.
    Defined { module: u64, row: u32, type_row: Option<u32> },
    /// A `DynamicMethod`, or one of the runtime's own stubs.
    Dynamic { name: String, can_be_freed: bool },
}

impl MethodDesc {
    pub(super) fn read(memory: &dyn Memory, layout: &Layout, method: u64) -> Option<Self> {
        if layout.method_flags.number(memory, method, 2)? & 7 == DYNAMIC {
            let name =
                memory.c_string(layout.dynamic_method_name.pointer(memory, method)?, MAX_NAME_BYTES)?;
            return Some(Self::Dynamic { can_be_freed: !name.starts_with(IL_STUB), name });
        }
        let distance = 8 * u64::from(layout.method_chunk_index.number(memory, method, 1)?);
        let chunk = method.checked_sub(distance + layout.chunk_size.offset())?;
        let (upper, lower) =
            (layout.chunk_rows.number(memory, chunk, 2)?, layout.method_row.number(memory, method, 2)?);
        let row = ((upper % (1 << ROW_BITS)) << ROW_BITS) | (lower % (1 << ROW_BITS));
        let class = layout.chunk_type.pointer(memory, chunk)?;
        let flags = layout.type_flags.number(memory, class, 4)?;
        Some(match layout.version {
            8 => {
                let type_row = Some(flags >> 16).filter(|it| *it != 0xffff);
                Self::Defined { module: module_in_8(memory, layout, class, flags)?, row, type_row }
            }
            _ => Self::Defined {
                module: layout.type_module.pointer(memory, class)?,
                row,
                type_row: Some(flags >> 8),
            },
        })
    }
}

/// In .NET 8, a type's field has the module that loaded it, which for `List<Item>` is that of `Item`. If another
/// module defines it, that is in the last of five optional slots, each of which has a flag. Two slots end the
/// `MethodTable`, and the others follow its virtual methods, which take a word for each eight. See
/// [`methodtable.h`](https://github.com/dotnet/runtime/blob/v8.0.0/src/coreclr/vm/methodtable.h).
fn module_in_8(memory: &dyn Memory, layout: &Layout, class: u64, flags: u32) -> Option<u64> {
    const HAS_MODULE_OVERRIDE: u32 = 0x10;
    const FIRST_SLOT: u64 = 48;
    if flags & HAS_MODULE_OVERRIDE == 0 {
        return layout.type_module.pointer(memory, class);
    }
    let slot = (flags % HAS_MODULE_OVERRIDE).count_ones();
    let virtuals = if slot < 2 { 0 } else { layout.type_virtuals.number(memory, class, 2)?.div_ceil(8) };
    memory.pointer(class + FIRST_SLOT + 8 * u64::from(slot + virtuals))
}
