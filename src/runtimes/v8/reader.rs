//! Implements `Instance`: lists and names the frames of one process's samples.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::build::V8Build;
use super::cache::Cache;
use super::chunks::Chunks;
use super::function::FunctionId;
use super::heap::{Heap, Object};
use super::naming::Namer;
use super::plumbing::JAVASCRIPT;
use super::stack::{self, Kind};
use crate::pipeline::{
    ManagedStack, RawSample, Routine, RuntimeAddress, Snapshot, Stack, Time, WalkedCode, WalkedFrame,
};
use crate::runtimes::{Instance, Memory};

const UNREADABLE: &str = "V8's memory could not be read, so some JavaScript frames have no names; the process \
                          had ended, or this user may not trace it";

pub(super) struct Reader {
    build: Arc<V8Build>,
    bias: u64,
    cache: Cache,
    chunks: Chunks,
    has_read_memory: bool,
}

impl Reader {
    pub(super) fn new(build: Arc<V8Build>, bias: u64) -> Self {
        Self { build, bias, cache: Cache::default(), chunks: Chunks::default(), has_read_memory: false }
    }

    /// `notes` is a list of `struct v8_note`.
    pub(super) fn read(
        &mut self,
        memory: &dyn Memory,
        stack: &Snapshot,
        notes: &[u8],
        [taken, now]: [Time; 2],
    ) -> Vec<WalkedFrame> {
        self.cache.trim();
        let notes = notes.as_chunks().0.as_chunks().0.iter().filter_map(|note: &[[u8; 8]; 3]| {
            let [closure, shared, id] = note.map(u64::from_ne_bytes);
            let id = FunctionId { script: (id >> 32) as u32, literal: id as u32 };
            Some((Object::of(closure)?, (Object::of(shared)?, id)))
        });
        let heap = &Heap::new(&self.build, memory, now);
        let mut namer =
            Namer { heap, bias: self.bias, taken, cache: &mut self.cache, notes: notes.collect() };
        let mut frames = namer.innermost(stack).unwrap_or_default();
        // Recursion repeats the same call many times.
        let mut named = FxHashMap::default();
        for (frame, position) in stack::calls(stack) {
            let location = match frame.kind() {
                Some(Kind::Function(closure)) => {
                    let key = (closure, position.address, frame.bytecode(), frame.bytecode_offset());
                    named.entry(key).or_insert_with(|| namer.name(frame, position.address.0, true)).clone()
                }
                _ => namer.name(frame, position.address.0, true),
            };
            frames.push(WalkedFrame { position, location, caller: frame.caller() });
        }
        frames
    }
}

impl Instance for Reader {
    fn complete(
        &mut self,
        memory: &dyn Memory,
        now: Time,
        _: Option<u32>,
        sample: &mut RawSample,
    ) -> Vec<Routine> {
        let interpreter = self.build.text.start.wrapping_add(self.bias);
        self.has_read_memory = self.has_read_memory || memory.word(interpreter).is_some();
        if let Stack::Raw(stack) = &sample.stack {
            // A sample that was taken on no CPU is of a sleeping thread, which collects no garbage.
            let taken = if sample.cpu.is_some() { sample.time } else { now };
            let frames = self.read(memory, stack, &sample.bpf_notes, [taken, now]);
            sample.managed = Some(Arc::new(ManagedStack {
                interpreter: RuntimeAddress(interpreter),
                walked: Some(WalkedCode::new(0..0, frames)),
                ..ManagedStack::new(&JAVASCRIPT)
            }));
        }
        Vec::new()
    }

    fn heap_at(&mut self, memory: &dyn Memory, address: u64) -> Option<&'static str> {
        self.chunks.contains(memory, address).then_some("[js heap]")
    }

    fn warning(&mut self) -> Option<String> {
        (!self.has_read_memory)
            .then(|| UNREADABLE.into())
            .or_else(|| self.cache.functions.scripts.warning.take())
    }
}
