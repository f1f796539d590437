//! The addresses of Java's heap, for the view `resident`.

use std::ops::Range;

use super::objects::flags;
use super::vm_structs::VmStructs;
use crate::runtimes::Memory;

/// `None` until the JVM has reserved its heap.
pub(super) fn addresses(memory: &dyn Memory, vm: &VmStructs) -> Option<Range<u64>> {
    let field = |name| vm.field(&[name]).ok();
    let heap = field("Universe::_collectedHeap")?.pointer(memory, 0)?;
    let [zgc, generational] = flags(memory, vm, ["UseZGC", "ZGenerational"])?;
    if zgc != Some(true) {
        let reserved = heap + field("CollectedHeap::_reserved")?.offset;
        let start = field("MemRegion::_start")?.pointer(memory, reserved)?;
        let words = field("MemRegion::_word_size")?.pointer(memory, reserved)?;
        return Some(start..start + 8 * words);
    }
    // An address of ZGC's is an offset and one more bit above that. Before it had generations, that was one of
    // three bits, each for a view of the same memory. Its older form has the letter X in JDK 21 to 23.
    let version = field("Abstract_VM_Version::_vm_major_version")?.number(memory, 0)?;
    let is_generational = version >= 24 || generational == Some(true);
    let names = match is_generational || version < 21 {
        true => ["ZGlobalsForVMStructs::_instance_p", "ZGlobalsForVMStructs::_ZAddressOffsetMask"],
        false => ["XGlobalsForVMStructs::_instance_p", "XGlobalsForVMStructs::_XAddressOffsetMask"],
    };
    let size = match field(names[1]) {
        Some(mask) => memory.pointer(mask.pointer(memory, field(names[0])?.pointer(memory, 0)?)?)? + 1,
        None if version < 13 => 1 << 42,
        None => return None,
    };
    Some(size..size * if is_generational { 2 } else { 5 })
}
