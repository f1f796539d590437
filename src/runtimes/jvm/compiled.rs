//! A compiled method, and what its compiler recorded of the methods that it inlined. See
//! [`pcDesc.hpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/code/pcDesc.hpp) and
//! [`scopeDesc.cpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/code/scopeDesc.cpp).

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::JAVA;
use super::layout::{BlobLayout, CompiledLayout};
use super::methods::Methods;
use super::unloading::Reading;
use super::unsigned5::Unsigned5;
use super::vm_structs::Field;
use crate::pipeline::Location;
use crate::runtimes::Memory;
use crate::runtimes::locations::managed_location;

const MAX_RECORD_BYTES: u64 = 1 << 20;
/// C2 inlines 15 deep by default, and further through method handles.
const MAX_INLINED: usize = 256;
/// A scope begins with three numbers: its caller's scope, its method and its bytecode's index.
const SCOPE_BYTES: usize = 15;

pub(super) struct Compiled {
    method: u64,
    code: u64,
    /// From the entry that skips the check of the receiver's class, to where the frame is complete.
    pub prologue: Range<u64>,
    /// The stubs through which it calls interpreted methods.
    pub call_stubs: Range<u64>,
    /// When a frame is deoptimized, its return address is replaced by one of these.
    pub deopt_handlers: Vec<u64>,
    /// The true one is then this far above the stack pointer.
    pub original_pc: u64,
    /// The offset in the code and the scope of each record, by rising offset.
    records: Vec<(u32, u32)>,
    /// The addresses of the scopes and of the table of methods. A native method's wrapper has neither.
    tables: Option<(u64, u64)>,
    /// By scope, or by 0 for the method itself.
    locations: FxHashMap<u32, Arc<Location>>,
}

impl Compiled {
    pub(super) fn read(
        memory: &dyn Memory,
        blob: u64,
        header: &BlobLayout,
        at: &CompiledLayout,
    ) -> Option<Self> {
        let (code, entry) = (header.code.of(memory, blob)?, at.verified_entry.of(memory, blob)?);
        // It is -1, in 16 bits or in 32, if the code never has a frame.
        let complete = header.frame_complete.number(memory, blob).filter(|it| *it < 1 << 15).unwrap_or(0);
        let [start, end] = at.records.map(|it| it.of(memory, blob).unwrap_or(0));
        let table = match end.checked_sub(start)? {
            0 => Vec::new(),
            length => memory.bytes(start, length, MAX_RECORD_BYTES)?,
        };
        let records = table.chunks_exact(at.record_bytes as usize).filter_map(|record| {
            let number =
                |field: Field| Some(u32::from_le_bytes(*record.get(field.offset as usize..)?.first_chunk()?));
            // The first and the last record are mere bounds, with no scope.
            Some((number(at.record_pc)?, number(at.record_scope).filter(|it| *it != 0)?))
        });
        let stubs = at.stubs.of(memory, blob).zip(at.exception_handler.of(memory, blob));
        Some(Self {
            method: at.method.pointer(memory, blob)?,
            code,
            prologue: entry..code + complete,
            call_stubs: stubs.map_or(0..0, |(start, end)| start..end),
            deopt_handlers: at.deopt_handlers.iter().filter_map(|it| it.of(memory, blob)).collect(),
            original_pc: at.original_pc.size(memory, blob).unwrap_or(0),
            records: records.collect(),
            tables: at.scopes.of(memory, blob).zip(at.metadata.of(memory, blob)),
            locations: FxHashMap::default(),
        })
    }

    pub(super) fn footprint(&self) -> usize {
        self.records.capacity() * size_of::<(u32, u32)>()
    }

    /// A record describes the code that ends at it. By default only calls and safepoints have one.
    fn record(&self, address: u64) -> Option<(u64, u32)> {
        let absolute = |(offset, scope): &(u32, u32)| (self.code + u64::from(*offset), *scope);
        self.records.get(self.records.partition_point(|it| absolute(it).0 < address)).map(absolute)
    }

    pub(super) fn has_record_at(&self, address: u64) -> bool {
        self.record(address).is_some_and(|(at, _)| at == address)
    }

    /// The methods at `address`, inlined ones first. `is_in_body` is false where no record applies, as in an
    /// epilogue.
    pub(super) fn location(
        &mut self,
        reading: &Reading<'_>,
        methods: &mut Methods,
        (address, is_in_body): (u64, bool),
    ) -> Option<Arc<Location>> {
        if address < self.prologue.end {
            return Some(methods.get(reading, self.method)?.location(Some(0)));
        }
        let Some((_, first)) = self.record(address).filter(|_| is_in_body) else {
            return Some(methods.get(reading, self.method)?.location(None));
        };
        if let Some(known) = self.locations.get(&first) {
            return Some(known.clone());
        }
        let ((scopes, metadata), mut scope, mut symbols) = (self.tables?, first, Vec::new());
        while scope != 0 {
            let mut bytes = [0; SCOPE_BYTES];
            reading
                .memory
                .read(scopes + u64::from(scope), &mut bytes)
                .filter(|()| symbols.len() < MAX_INLINED)?;
            let mut numbers = Unsigned5::new(&bytes, methods.version);
            // Methods count from 1, and bytecodes from -1, which stands for the method's entry.
            let (caller, method, index) = (numbers.unsigned()?, numbers.unsigned()?, numbers.unsigned()?);
            let method = reading.memory.pointer(metadata + 8 * u64::from(method.checked_sub(1)?))?;
            symbols.push(methods.get(reading, method)?.symbol(Some(index.saturating_sub(1))));
            // The outermost scope is of the compiled method itself, unless this code was replaced just now.
            (caller != 0 || method == self.method).then_some(())?;
            scope = caller;
        }
        Some(self.locations.entry(first).or_insert(managed_location(&JAVA, symbols)).clone())
    }
}
