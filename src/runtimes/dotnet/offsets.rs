//! The offsets of the runtime's fields on x86-64. `offsets.py` writes this file.

pub(super) const VERSIONS: [u32; 3] = [8, 9, 10];

/// By the descriptor's names, each version's offset. With several, each but the last is that of a pointer.
#[rustfmt::skip]
pub(super) const OFFSETS: [(&str, [&[u16]; 3]); 29] = [
    ("RangeSectionFragment.Next", [&[0], &[0], &[0]]),
    ("RangeSectionFragment.RangeBegin", [&[8], &[8], &[8]]),
    ("RangeSectionFragment.RangeEndOpen", [&[16], &[16], &[16]]),
    ("RangeSectionFragment.RangeSection", [&[24], &[24], &[24]]),
    ("RangeSection.RangeBegin", [&[0], &[0], &[0]]),
    ("RangeSection.Flags", [&[16], &[16], &[16]]),
    ("RangeSection.HeapList", [&[40], &[40], &[40]]),
    ("CodeHeapListNode.MapBase", [&[32], &[32], &[32]]),
    ("CodeHeapListNode.HeaderMap", [&[40], &[40], &[40]]),
    ("RealCodeHeader.MethodDesc", [&[24], &[24], &[24]]),
    ("RealCodeHeader.NumUnwindInfos", [&[32], &[32], &[32]]),
    ("RealCodeHeader.UnwindInfos", [&[36], &[36], &[36]]),
    ("MethodDesc.Flags3AndTokenRemainder", [&[0], &[0], &[0]]),
    ("MethodDesc.ChunkIndex", [&[2], &[2], &[2]]),
    ("MethodDesc.Flags", [&[6], &[6], &[6]]),
    ("MethodDescChunk.!", [&[24], &[24], &[24]]),
    ("MethodDescChunk.MethodTable", [&[0], &[0], &[0]]),
    ("MethodDescChunk.FlagsAndTokenRange", [&[18], &[18], &[18]]),
    ("MethodTable.MTFlags2", [&[8], &[8], &[8]]),
    ("MethodTable.NumVirtuals", [&[12], &[12], &[12]]),
    ("MethodTable.Module", [&[24], &[24], &[24]]),
    ("Module.Base", [&[272, 8, 112, 8], &[288], &[224]]),
    ("Module.Path", [&[272, 8, 16], &[272], &[200]]),
    ("DynamicMethodDesc.MethodName", [&[24], &[32], &[32]]),
    ("PatchpointInfo.LocalCount", [&[8], &[8], &[16]]),
    ("PatchpointInfo.!", [&[32], &[32], &[40]]),
    ("DacGlobals.LowestAddress", [&[272], &[304], &[296]]),
    ("DacGlobals.HighestAddress", [&[280], &[312], &[304]]),
    ("DacGlobals.CodeRangeMap", [&[0], &[0], &[0]]),
];
