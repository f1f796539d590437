//! Recognises a binary that holds V8, and reads its version, its constants and the place of its builtins.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use gimli::{BaseAddresses, EhFrameHdr, LittleEndian};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::layout::{LAYOUTS, Layout};
use super::reader::Reader;
use crate::formats::elf::Elf;
use crate::pipeline::Arch;
use crate::runtimes::{Build, ElfFile, Instance};

pub(super) const PAGE_BYTES: u64 = 4096;
/// The first bytes of a page of machine code, which are enough to tell it from any other.
pub(super) type PageStart = [u8; 256];

/// The builtins take from 1.4 to 2.2 MB, and the largest C++ function 0.4 MB.
const BUILTINS_BYTES: Range<u64> = 1 << 20..16 << 20;

const EXPORTED: [&str; 12] = [
    "v8dbg_TaggedSize",
    "_ZN2v88internal7Version6major_E",
    "_ZN2v88internal7Version6minor_E",
    "v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE",
    "v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE",
    "v8dbg_type_Script__SCRIPT_TYPE",
    "v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE",
    "v8dbg_type_InterpreterData__INTERPRETER_DATA_TYPE",
    "v8dbg_type_Code__CODE_TYPE",
    "v8dbg_type_InstructionStream__INSTRUCTION_STREAM_TYPE",
    "v8dbg_CodeKindBaseline",
    "v8dbg_frametype_WasmFrame",
];

/// The values of `InstanceType` that are needed.
#[derive(Clone, Copy)]
pub(super) struct Types {
    pub shared: u32,
    pub scope: u32,
    pub script: u32,
    pub bytecode: u32,
    pub interpreter_data: u32,
    pub code: u32,
    /// That of the object that precedes machine code.
    pub code_header: u32,
}

pub(super) struct V8Build {
    pub layout: Layout,
    pub types: Types,
    /// `CodeKind::BASELINE`. The kinds above it are those of the optimizing compilers.
    pub baseline_kind: u32,
    /// `StackFrame::WASM`.
    pub wasm_frame: u32,
    /// The size of each bytecode at each of the three operand scales. A stripped Node.js 24 lacks it.
    pub bytecode_sizes: Vec<u8>,
    /// The addresses of all machine code in the file, and of the builtins among it.
    pub text: Range<u64>,
    pub builtins: Range<u64>,
    /// The [`fingerprint`]s of the builtins' pages. V8 maps those again near the code that it generates.
    pub builtin_pages: FxHashSet<u64>,
}

pub(super) fn fingerprint(bytes: &[u8]) -> u64 {
    FxBuildHasher.hash_one(bytes)
}

impl V8Build {
    /// `None` if `file` holds no V8. An error says what it holds instead of one that can be read.
    pub(super) fn recognise(file: &Elf) -> Option<Result<Self, String>> {
        file.may_export(EXPORTED[0]).then_some(())?;
        let values = file.addresses_of(".dynsym", EXPORTED).ok()?;
        values[0]?;
        let [pointer_bytes, major, minor, constants @ ..] =
            values.map(|address| file.bytes_at(address?.0).map(u32::from_le_bytes));
        let Some(version) = major.zip(minor).map(<[u32; 2]>::from) else {
            return Some(Err("a V8 that does not state its version".into()));
        };
        let name = format!("V8 {}.{}", version[0], version[1]);
        Some(match LAYOUTS.iter().find(|(known, _)| *known == version) {
            None => Err(name),
            Some(_) if file.arch() != Arch::X86_64 => Err(format!("{name} for another machine")),
            Some(_) if pointer_bytes != Some(8) => Err(format!("{name} with compressed pointers")),
            Some((_, layout)) => Self::read(file, *layout, constants)
                .ok_or_else(|| format!("{name} without its constants or its unwind tables")),
        })
    }

    fn read(file: &Elf, layout: Layout, constants: [Option<u32>; 9]) -> Option<Self> {
        let [shared, scope, script, bytecode, interpreter_data, code, stream, baseline_kind, wasm_frame] =
            constants;
        let text = file.section(".text")?.addresses();
        let builtins = builtins(file, &text)?;
        let pages =
            (builtins.start.checked_next_multiple_of(PAGE_BYTES)?..builtins.end).step_by(PAGE_BYTES as usize);
        let sizes = ElfFile(file).symbol("_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE");
        let sizes = sizes.and_then(|address| file.bytes_at::<{ 3 * 256 }>(address));
        Some(Self {
            layout,
            types: Types {
                shared: shared?,
                scope: scope?,
                script: script?,
                bytecode: bytecode?,
                interpreter_data: interpreter_data?,
                code: code?,
                code_header: if layout.has_instruction_stream { stream? } else { code? },
            },
            baseline_kind: baseline_kind?,
            // A build without WebAssembly has no such frames.
            wasm_frame: wasm_frame.unwrap_or(0),
            bytecode_sizes: sizes.map(|it| it[..3 * layout.bytecode_count].to_vec()).unwrap_or_default(),
            builtin_pages: pages
                .filter_map(|it| file.bytes_at(it))
                .map(|it: PageStart| fingerprint(&it))
                .collect(),
            text,
            builtins,
        })
    }
}

/// The builtins have no unwind tables, so they are in the one wide gap between the functions that have. Their
/// symbols would say the same, but distributions strip those.
fn builtins(file: &Elf, text: &Range<u64>) -> Option<Range<u64>> {
    let section = file.section(".eh_frame_hdr")?;
    let (bytes, bases) =
        (file.read(section).ok()?, BaseAddresses::default().set_eh_frame_hdr(section.address.0));
    let header = EhFrameHdr::new((*bytes).as_ref(), LittleEndian).parse(&bases, 8).ok()?;
    let table = header.table()?;
    let (mut entries, mut previous) = (table.iter(&bases), None);
    while let Some((start, _)) = entries.next().ok()? {
        let start = start.direct().ok().filter(|it| text.contains(it));
        if let Some((from, to)) = std::mem::replace(&mut previous, start).zip(start)
            && BUILTINS_BYTES.contains(&to.wrapping_sub(from))
        {
            return Some(from..to);
        }
    }
    None
}

impl Build for V8Build {
    fn instance(self: Arc<Self>, _: u32, bias: u64) -> Box<dyn Instance> {
        Box::new(Reader::new(self, bias))
    }

    /// `struct v8_offsets` in `v8.h`.
    fn bpf_value(&self, _: u32, _: u64) -> Option<Vec<u8>> {
        let Layout { closure_shared, shared_script, shared_literal_id, .. } = self.layout;
        Some([closure_shared, shared_script, shared_literal_id].map(u64::to_ne_bytes).concat())
    }
}

#[cfg(all(feature = "live", any(fuzzing, test)))]
impl V8Build {
    /// A build whose types are numbered from 128, and whose builtins are the second page of memory.
    pub(super) fn made_up(layout: Layout) -> Self {
        let [shared, scope, script, bytecode, interpreter_data, code, stream] =
            std::array::from_fn(|it| 128 + it as u32);
        let code_header = if layout.has_instruction_stream { stream } else { code };
        Self {
            layout,
            types: Types { shared, scope, script, bytecode, interpreter_data, code, code_header },
            baseline_kind: 10,
            wasm_frame: 4,
            bytecode_sizes: vec![2; 3 * layout.bytecode_count],
            text: PAGE_BYTES..3 * PAGE_BYTES,
            builtins: PAGE_BYTES..2 * PAGE_BYTES,
            builtin_pages: FxHashSet::default(),
        }
    }
}
