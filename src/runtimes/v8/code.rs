//! Finds and reads the [`Code`](https://github.com/v8/v8/blob/main/src/objects/code.h) that holds an address.
//!
//! A closure's own pointer to its code is of no use: it is wrong after on-stack replacement or a
//! deoptimization, and absent from Node.js 24 on.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::build::{PAGE_BYTES, fingerprint};
use super::cache::MAX_OTHER_BYTES;
use super::function::{Functions, bytecode_in, bytecodes};
use super::heap::{Heap, Object};
use super::optimized::Optimized;
use super::positions::{Table, bytecode_offsets};
use crate::pipeline::Time;

const ALIGNMENT: u64 = 64;
/// How far before an address the start of its code is sought.
const MAX_CODE_BYTES: u64 = 1 << 20;
/// `push rbp; mov rbp, rsp`.
const FRAME_SETUP: [u8; 4] = [0x55, 0x48, 0x89, 0xe5];

/// The bytes by which code is told from other code at the same address. They end its header and begin its
/// instructions.
type Signature = [u8; 128];

pub(super) struct Code {
    pub start: u64,
    size: u64,
    signature: u64,
    pub read_at: Time,
    /// Whether other code was seen at its addresses before.
    pub is_successor: bool,
    origin: Option<u64>,
    /// The offset of the instruction that pushes the frame pointer, if the code has one.
    pub frame_setup: Option<u64>,
    pub tier: Tier,
}

pub(super) enum Tier {
    /// Sparkplug's code, with the [`fingerprint`] of the bytecode that it was made from.
    Baseline {
        bytecode: u64,
        offsets: Table<i32>,
    },
    /// Maglev's or TurboFan's.
    Optimized(Optimized),
    RegularExpression,
    /// A copy of the interpreter's entry, or a wrapper.
    Other,
}

impl Code {
    fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }

    fn signature(heap: &Heap<'_>, start: u64) -> Option<u64> {
        heap.memory.fixed(start - heap.build.layout.code_header).map(|it: Signature| fingerprint(&it))
    }

    fn object(heap: &Heap<'_>, start: u64) -> Option<Object> {
        let header = Object::of(start - heap.build.layout.code_header + 1)?;
        match heap.build.layout.has_instruction_stream {
            true => heap.typed(heap.field(header, 8)?, heap.build.types.code),
            false => Some(header),
        }
    }

    /// The fingerprint of the bytecode of Sparkplug's code, or else the number of the optimization that made it.
    fn origin(heap: &Heap<'_>, start: u64) -> Option<u64> {
        let (code, layout) = (Self::object(heap, start)?, &heap.build.layout);
        match bytecode_in(heap, code) {
            Some(array) => Some(fingerprint(&bytecodes(heap, array)?)),
            None => heap.element(heap.field(code, layout.code_data)?, layout.function_index - 1),
        }
    }

    /// Whether other code has taken its place. This takes more reads than its signature, which similar code can share.
    pub(super) fn is_replaced(&self, heap: &Heap<'_>) -> bool {
        Self::origin(heap, self.start).is_some_and(|origin| Some(origin) != self.origin)
    }

    fn footprint(&self) -> usize {
        size_of::<Self>()
            + match &self.tier {
                Tier::Baseline { offsets, .. } => offsets.footprint(),
                Tier::Optimized(optimized) => optimized.footprint(),
                Tier::RegularExpression | Tier::Other => 0,
            }
    }

    /// Reads the code whose instructions begin at `start`, if it reaches to `address`.
    fn read(heap: &Heap<'_>, functions: &mut Functions, start: u64, address: u64) -> Option<Self> {
        let (build, layout) = (heap.build, &heap.build.layout);
        let code = Self::object(heap, start)?;
        let size = i32::try_from(heap.int(code, layout.code_size)?).ok()? as u64;
        (address - start < size).then_some(())?;
        let tier = match heap.int(code, layout.code_flags)? & 15 {
            kind if kind > build.baseline_kind => {
                let is_maglev = kind == build.baseline_kind + 1;
                Tier::Optimized(Optimized::read(heap, functions, code, start + size, is_maglev)?)
            }
            kind if kind == build.baseline_kind => {
                let bytecode = bytecodes(heap, bytecode_in(heap, code)?)?;
                let lengths = heap.byte_array(heap.field(code, layout.code_data + 8)?)?;
                let offsets =
                    bytecode_offsets(&lengths, &bytecode, &build.bytecode_sizes).unwrap_or_default();
                Tier::Baseline { bytecode: fingerprint(&bytecode), offsets }
            }
            kind if kind == layout.regexp_kind => Tier::RegularExpression,
            _ => Tier::Other,
        };
        let frame_setup =
            memchr::memmem::find(&heap.memory.bytes(start, size.min(128))?, &FRAME_SETUP).map(|it| it as u64);
        let (signature, origin) = (Self::signature(heap, start)?, Self::origin(heap, start));
        Some(Self {
            start,
            size,
            signature,
            read_at: heap.now,
            is_successor: false,
            origin,
            frame_setup,
            tier,
        })
    }
}

/// Searches back from `address` for the header of an object that holds machine code, and returns where its
/// instructions begin.
fn find_start(heap: &Heap<'_>, address: u64) -> Option<u64> {
    let header_bytes = heap.build.layout.code_header;
    let mut header = (address - address % ALIGNMENT).checked_sub(header_bytes)?;
    while address - header < MAX_CODE_BYTES {
        let page = header - header % PAGE_BYTES;
        let bytes: [u8; PAGE_BYTES as usize] = heap.memory.fixed(page)?;
        while header >= page {
            let map = Object::of(u64::from_le_bytes(*bytes[(header - page) as usize..].first_chunk()?));
            if map.is_some_and(|it| heap.type_in(it) == Some(heap.build.types.code_header)) {
                return Some(header + header_bytes);
            }
            header = header.checked_sub(ALIGNMENT)?;
        }
    }
    None
}

/// The code that has been read, by its start.
#[derive(Default)]
pub(super) struct Codes {
    known: BTreeMap<u64, Arc<Code>>,
    /// The blocks of [`Signature`]'s size that no header precedes, as in a library, with their fingerprints.
    foreign: FxHashSet<(u64, u64)>,
    /// The start of the code that was last found to have been replaced.
    forgotten: Option<u64>,
    pub footprint: usize,
}

impl Codes {
    /// The code that was at `address` when that was last read.
    pub(super) fn last_known(&self, address: u64) -> Option<&Arc<Code>> {
        Some(self.known.range(..=address).next_back()?.1).filter(|it| it.contains(address))
    }

    /// The code that was read at `address` before, if it is still there.
    pub(super) fn unchanged(&self, heap: &Heap<'_>, address: u64) -> Option<Arc<Code>> {
        self.last_known(address).filter(|it| Code::signature(heap, it.start) == Some(it.signature)).cloned()
    }

    pub(super) fn forget(&mut self, code: &Code) {
        self.known.remove(&code.start);
        self.forgotten = Some(code.start);
    }

    /// The code that is at `address` now.
    pub(super) fn current(
        &mut self,
        heap: &Heap<'_>,
        functions: &mut Functions,
        address: u64,
    ) -> Option<Arc<Code>> {
        if let Some(known) = self.unchanged(heap, address) {
            return Some(known);
        }
        (self.footprint <= 2 * MAX_OTHER_BYTES).then_some(())?;
        let block = address - address % size_of::<Signature>() as u64;
        let block = (block, heap.memory.fixed(block).map(|it: Signature| fingerprint(&it))?);
        let Some(start) = (!self.foreign.contains(&block)).then(|| find_start(heap, address)).flatten()
        else {
            self.footprint += if self.foreign.insert(block) { 2 * size_of_val(&block) } else { 0 };
            return None;
        };
        let code = Code::read(heap, functions, start, address)?;
        let covered = self.known.extract_if(start..start + code.size, |_, _| true);
        let is_successor = covered.filter(|(_, old)| old.origin != code.origin).count() > 0
            || self.forgotten.take_if(|it| *it == start).is_some();
        let code = Arc::new(Code { is_successor, ..code });
        self.known.insert(start, code.clone());
        self.footprint += code.footprint();
        Some(code)
    }
}
