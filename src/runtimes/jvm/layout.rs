//! The fields that a walk needs, as one version of HotSpot has them. An error is the name of one that it lacks.

use super::vm_structs::{Field, VmStructs};
use crate::runtimes::Memory;

type Listed<T> = Result<T, &'static str>;

pub(super) struct Layout {
    /// Static, as is the next. It counts HotSpot's own versions up to JDK 8, and the JDK's from 9 on.
    major_version: Field,
    /// Where `call_stub` goes on after the Java method that it called; null until the JVM has begun.
    pub call_stub_return: Field,
    pub heap: HeapLayout,
    pub blob: BlobLayout,
    pub compiled: CompiledLayout,
    pub method: MethodLayout,
}

/// `CodeCache` and `CodeHeap`.
pub(super) struct HeapLayout {
    /// Static: the one heap of JDK 8, or else a `GrowableArray` of heaps.
    pub heaps: Field,
    /// That array's length and data.
    pub array: Option<(Field, Field)>,
    pub start: Field,
    pub end: Field,
    pub segment_map: Field,
    pub segment_shift: Field,
    pub is_used: Field,
    pub block_header_bytes: u64,
}

/// An address within a blob. Versions differ in whether they store it, or its distance from another.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The field that `field` counts from; without one, that is the blob itself.
    origin: Option<Field>,
    field: Field,
}

/// `CodeBlob`.
pub(super) struct BlobLayout {
    pub name: Field,
    pub size: Field,
    pub frame_words: Field,
    pub code: Place,
    /// From `code`.
    pub frame_complete: Field,
}

/// `nmethod` and `PcDesc`.
pub(super) struct CompiledLayout {
    pub method: Field,
    pub compile_id: Field,
    pub verified_entry: Place,
    pub stubs: Place,
    pub exception_handler: Place,
    pub deopt_handlers: Vec<Place>,
    pub original_pc: Field,
    pub metadata: Place,
    pub scopes: Place,
    pub records: [Place; 2],
    pub record_bytes: u64,
    pub record_pc: Field,
    pub record_scope: Field,
}

/// `Method`, and what leads from it to its names.
pub(super) struct MethodLayout {
    pub const_method: Field,
    pub const_method_bytes: u64,
    pub const_method_words: Field,
    pub flags: Field,
    pub code_size: Field,
    pub name_index: Field,
    pub pool: Field,
    pub pool_bytes: u64,
    pub pool_length: Field,
    pub holder: Field,
    pub class_name: Field,
    pub file_index: Field,
    /// Whether `file_index` is a field of the pool, as from JDK 15 on, and not of the class.
    pub is_file_in_pool: bool,
    pub symbol_length: Field,
    pub symbol_body: Field,
}

impl Place {
    pub(super) fn of(self, memory: &dyn Memory, blob: u64) -> Option<u64> {
        let resolve = |field: Field, origin: u64| match field.bytes {
            8 => field.pointer(memory, blob),
            _ => Some(origin + field.size(memory, blob)?),
        };
        resolve(self.field, self.origin.map_or(Some(blob), |it| resolve(it, blob))?)
    }
}

impl Layout {
    pub(super) fn new(vm: &VmStructs) -> Listed<Self> {
        let code = vm.field(&["CodeBlob::_code_begin", "CodeBlob::_code_offset"])?;
        Ok(Self {
            major_version: vm.field(&["Abstract_VM_Version::_vm_major_version"])?,
            call_stub_return: vm.field(&["StubRoutines::_call_stub_return_address"])?,
            heap: HeapLayout::new(vm)?,
            blob: BlobLayout {
                name: vm.field(&["CodeBlob::_name"])?,
                size: vm.field(&["CodeBlob::_size"])?,
                frame_words: vm.field(&["CodeBlob::_frame_size"])?,
                code: Place { origin: None, field: code },
                frame_complete: vm.field(&["CodeBlob::_frame_complete_offset"])?,
            },
            compiled: CompiledLayout::new(vm, code)?,
            method: MethodLayout::new(vm)?,
        })
    }

    /// The JDK's major version, such as 17.
    pub(super) fn version(&self, memory: &dyn Memory) -> Option<u64> {
        if self.heap.array.is_none() { Some(8) } else { self.major_version.number(memory, 0) }
    }
}

/// The length and the data of any `GrowableArray`.
fn growable_array(vm: &VmStructs) -> Listed<(Field, Field)> {
    let length = vm.field(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?;
    Ok((length, vm.field(&["GrowableArray<int>::_data"])?))
}

impl HeapLayout {
    fn new(vm: &VmStructs) -> Listed<Self> {
        let (memory, low) = (vm.field(&["CodeHeap::_memory"])?, vm.field(&["VirtualSpace::_low_boundary"])?);
        Ok(Self {
            heaps: vm.field(&["CodeCache::_heaps", "CodeCache::_heap"])?,
            array: vm.field(&["CodeCache::_heaps"]).ok().map(|_| growable_array(vm)).transpose()?,
            start: low.within(memory),
            end: vm.field(&["VirtualSpace::_high_boundary"])?.within(memory),
            segment_map: low.within(vm.field(&["CodeHeap::_segmap"])?),
            segment_shift: vm.field(&["CodeHeap::_log2_segment_size"])?,
            is_used: vm.field(&["HeapBlock::Header::_used"])?,
            block_header_bytes: vm.size(&["HeapBlock"])?,
        })
    }
}

impl CompiledLayout {
    fn new(vm: &VmStructs, code: Field) -> Listed<Self> {
        let from = |origin, names: &[&'static str]| vm.field(names).map(|field| Place { origin, field });
        // JDK 23 moved the debug information out of the blob, and 25 the table of methods too.
        let immutable = vm.field(&["nmethod::_immutable_data"]).ok();
        let metadata = match (vm.field(&["CodeBlob::_mutable_data"]), immutable) {
            (Ok(mutable), _) => from(Some(mutable), &["CodeBlob::_relocation_size"])?,
            (_, Some(_)) => {
                from(Some(vm.field(&["CodeBlob::_data_offset"])?), &["nmethod::_metadata_offset"])?
            }
            (_, None) => from(None, &["nmethod::_metadata_offset"])?,
        };
        let scopes =
            from(immutable, &["nmethod::_scopes_data_offset", "CompiledMethod::_scopes_data_begin"])?;
        let records_end =
            if immutable.is_some() { scopes } else { from(None, &["nmethod::_dependencies_offset"])? };
        let deopt = [
            "nmethod::_deopt_handler_offset",
            "CompiledMethod::_deopt_handler_begin",
            "nmethod::_deoptimize_offset",
        ];
        let deopt_of_method_handles = [
            "nmethod::_deopt_mh_handler_offset",
            "CompiledMethod::_deopt_mh_handler_begin",
            "nmethod::_deoptimize_mh_offset",
        ];
        Ok(Self {
            method: vm.field(&["nmethod::_method", "CompiledMethod::_method"])?,
            compile_id: vm.field(&["nmethod::_compile_id"])?,
            verified_entry: from(
                Some(code),
                &["nmethod::_verified_entry_point", "nmethod::_verified_entry_offset"],
            )?,
            stubs: from(None, &["nmethod::_stub_offset"])?,
            exception_handler: from(None, &["nmethod::_exception_offset"])?,
            deopt_handlers: [from(None, &deopt)?]
                .into_iter()
                .chain(from(None, &deopt_of_method_handles))
                .collect(),
            original_pc: vm.field(&["nmethod::_orig_pc_offset"])?,
            metadata,
            scopes,
            records: [from(immutable, &["nmethod::_scopes_pcs_offset"])?, records_end],
            record_bytes: Some(vm.size(&["PcDesc"])?).filter(|it| *it > 0).ok_or("PcDesc")?,
            record_pc: vm.field(&["PcDesc::_pc_offset"])?,
            record_scope: vm.field(&["PcDesc::_scope_decode_offset"])?,
        })
    }
}

impl MethodLayout {
    fn new(vm: &VmStructs) -> Listed<Self> {
        let file_in_pool = "ConstantPool::_source_file_name_index";
        // JDK 12 to 14 keep the length in the upper half of a word.
        let packed =
            vm.field(&["Symbol::_length_and_refcount"]).map(|it| Field { offset: it.offset + 2, bytes: 2 });
        Ok(Self {
            const_method: vm.field(&["Method::_constMethod"])?,
            const_method_bytes: vm.size(&["ConstMethod"])?,
            const_method_words: vm.field(&["ConstMethod::_constMethod_size"])?,
            flags: vm.field(&["ConstMethod::_flags._flags", "ConstMethod::_flags"])?,
            code_size: vm.field(&["ConstMethod::_code_size"])?,
            name_index: vm.field(&["ConstMethod::_name_index"])?,
            pool: vm.field(&["ConstMethod::_constants"])?,
            pool_bytes: vm.size(&["ConstantPool"])?,
            pool_length: vm.field(&["ConstantPool::_length"])?,
            holder: vm.field(&["ConstantPool::_pool_holder"])?,
            class_name: vm.field(&["Klass::_name"])?,
            file_index: vm.field(&[file_in_pool, "InstanceKlass::_source_file_name_index"])?,
            is_file_in_pool: vm.field(&[file_in_pool]).is_ok(),
            symbol_length: packed.or(vm.field(&["Symbol::_length"]))?,
            symbol_body: vm.field(&["Symbol::_body"])?,
        })
    }
}
