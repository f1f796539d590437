//! The offsets of the runtime's fields. Those in its
//! [contract descriptor](https://github.com/dotnet/runtime/blob/v10.0.0/docs/design/datacontracts/contract-descriptor.md)
//! come from there, since a patch release may move them. .NET 8 has no descriptor, and that of 9 has few.

use serde_json::Value;

use super::offsets::{OFFSETS, VERSIONS};
use crate::runtimes::Memory;

const MAX_DESCRIPTOR_BYTES: u32 = 256 << 10;

/// Offsets from a structure to a field. Each but the last is that of a pointer to the next structure.
pub(super) struct Field(Vec<u16>);

impl Field {
    pub(super) fn offset(&self) -> u64 {
        self.0[0].into()
    }

    pub(super) fn number(&self, memory: &dyn Memory, base: u64, bytes: usize) -> Option<u32> {
        memory.number(base + self.offset(), bytes)
    }

    pub(super) fn word(&self, memory: &dyn Memory, base: u64) -> Option<u64> {
        memory.word(base + self.offset())
    }

    pub(super) fn pointer(&self, memory: &dyn Memory, base: u64) -> Option<u64> {
        self.0.iter().try_fold(base, |at, offset| memory.pointer(at + u64::from(*offset)))
    }
}

macro_rules! layout {
    ($($field:ident $name:literal)*) => {
        pub(super) struct Layout {
            /// The major version.
            pub version: u32,
            $(pub $field: Field,)*
        }

        impl Layout {
            /// `None` for a version that has no table.
            pub(super) fn new(version: u32, descriptor: &Value) -> Option<Self> {
                let column = VERSIONS.iter().position(|it| *it == version)?;
                Some(Self { version, $($field: field($name, column, descriptor)?,)* })
            }
        }
    };
}

layout! {
    fragment_next "RangeSectionFragment.Next"
    fragment_start "RangeSectionFragment.RangeBegin"
    fragment_end "RangeSectionFragment.RangeEndOpen"
    fragment_section "RangeSectionFragment.RangeSection"
    section_start "RangeSection.RangeBegin"
    section_flags "RangeSection.Flags"
    section_heap "RangeSection.HeapList"
    heap_base "CodeHeapListNode.MapBase"
    heap_nibble_map "CodeHeapListNode.HeaderMap"
    header_method "RealCodeHeader.MethodDesc"
    header_function_count "RealCodeHeader.NumUnwindInfos"
    header_functions "RealCodeHeader.UnwindInfos"
    method_row "MethodDesc.Flags3AndTokenRemainder"
    method_chunk_index "MethodDesc.ChunkIndex"
    method_flags "MethodDesc.Flags"
    dynamic_method_name "DynamicMethodDesc.MethodName"
    chunk_size "MethodDescChunk.!"
    chunk_type "MethodDescChunk.MethodTable"
    chunk_rows "MethodDescChunk.FlagsAndTokenRange"
    type_flags "MethodTable.MTFlags2"
    type_virtuals "MethodTable.NumVirtuals"
    type_module "MethodTable.Module"
    module_image "Module.Base"
    module_path "Module.Path"
    patchpoints_size "PatchpointInfo.!"
    patchpoints_locals "PatchpointInfo.LocalCount"
    global_range_map "DacGlobals.CodeRangeMap"
    global_heap_start "DacGlobals.LowestAddress"
    global_heap_end "DacGlobals.HighestAddress"
}

fn field(name: &str, column: usize, descriptor: &Value) -> Option<Field> {
    let (structure, member) = name.split_once('.')?;
    // A field is described by its offset, or by its offset and its type.
    let described = &descriptor["types"][structure][member];
    Some(Field(match described.as_u64().or(described[0].as_u64()) {
        Some(offset) => vec![offset.try_into().ok()?],
        None => OFFSETS.iter().find(|it| it.0 == name)?.1[column].to_vec(),
    }))
}

/// The descriptor whose header is at `header`.
pub(super) fn descriptor(memory: &dyn Memory, header: u64) -> Option<Value> {
    memory.word(header).filter(|magic| magic.to_le_bytes() == *b"DNCCDAC\0")?;
    let text =
        memory.bytes(memory.pointer(header + 16)?, memory.number(header + 12, 4)?, MAX_DESCRIPTOR_BYTES)?;
    // The length may count a final zero.
    serde_json::from_slice(text.split(|it| *it == 0).next()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_descriptor_overrides_the_table() {
        let descriptor = serde_json::json!({"types": {"Module": {"Base": 1000, "Path": [1008, "pointer"]}}});
        let layout = Layout::new(10, &descriptor).unwrap();
        assert_eq!(
            [layout.module_image, layout.module_path, layout.type_module].map(|it| it.0),
            [[1000], [1008], [24]]
        );
        assert!(Layout::new(11, &descriptor).is_none());
    }
}
