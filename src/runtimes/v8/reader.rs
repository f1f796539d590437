//! Implements `Instance`: lists and names the frames of one process's samples.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::build::V8Build;
use super::cache::Cache;
use super::chunks::Chunks;
use super::collections::Collections;
use super::function::FunctionId;
use super::heap::{Heap, Object};
use super::naming::Namer;
use super::plumbing::JAVASCRIPT;
use super::stack::{self, Kind, StackFrame};
use crate::pipeline::{FramePosition, RawSample, Routine, Snapshot, Stack, Time, WalkedCode, WalkedFrame};
use crate::runtimes::walking::{attach, last_on_stack};
use crate::runtimes::{Instance, Memory};

const UNREADABLE: &str = "V8's memory could not be read, so some JavaScript frames have no names; the process \
                          had ended, or this user may not trace it";

/// All are forgotten when there are more.
const MAX_THREADS: usize = 4096;
/// How many of a stack's outermost frames are searched for one of Node's own functions.
const OUTER_FRAMES: usize = 16;

type Call<'a> = (StackFrame<'a>, FramePosition);

pub(super) struct Reader {
    build: Arc<V8Build>,
    bias: u64,
    cache: Cache,
    chunks: Chunks,
    /// By thread, since each worker has a heap of its own.
    collections: FxHashMap<u32, Collections>,
    has_read_memory: bool,
}

impl Reader {
    pub(super) fn new(build: Arc<V8Build>, bias: u64) -> Self {
        let (cache, chunks, collections) = Default::default();
        Self { build, bias, cache, chunks, collections, has_read_memory: false }
    }

    fn code_address(&self) -> u64 {
        self.build.text.start.wrapping_add(self.bias)
    }

    /// The frames of `sample`, whose copy of its thread's stack is `stack`.
    fn read(
        &mut self,
        memory: &dyn Memory,
        now: Time,
        sample: &RawSample,
        stack: &Snapshot,
    ) -> Vec<WalkedFrame> {
        self.cache.trim();
        if self.collections.len() >= MAX_THREADS {
            self.collections.clear();
        }
        let calls = stack::calls(stack);
        let taken = if calls.is_empty() { sample.time } else { last_on_stack(memory, sample, stack, now) };
        let heap = &Heap::new(&self.build, memory, now);
        let collections = self.collections.entry(sample.task.unwrap_or_default().tid).or_default();
        if !calls.is_empty() && collections.checked <= taken {
            collections.check(heap, || closure_of_node(heap, &mut self.cache, &calls));
        }
        let name = |collections: &Collections, cache: &mut Cache| {
            let (bias, notes) = (self.bias, notes(&sample.bpf_notes));
            let mut namer =
                Namer { heap, bias, taken, collections, relies_on_collections: false, cache, notes };
            (name_all(&mut namer, stack, &calls), namer.relies_on_collections)
        };
        let (frames, relies_on_collections) = name(collections, &mut self.cache);
        // One may have run while the frames were being named.
        if relies_on_collections && collections.none_since(taken) {
            memory.refresh();
            collections.check(heap, || None);
            if !collections.none_since(taken) {
                return name(collections, &mut self.cache).0;
            }
        }
        frames
    }
}

/// `bytes` are a list of `struct v8_note`.
fn notes(bytes: &[u8]) -> FxHashMap<Object, (Object, FunctionId)> {
    let notes = bytes.as_chunks().0.as_chunks().0.iter().filter_map(|note: &[[u8; 8]; 3]| {
        let [closure, shared, id] = note.map(u64::from_ne_bytes);
        let id = FunctionId { script: (id >> 32) as u32, literal: id as u32 };
        Some((Object::of(closure)?, (Object::of(shared)?, id)))
    });
    notes.collect()
}

fn closure_of_node(heap: &Heap<'_>, cache: &mut Cache, calls: &[Call<'_>]) -> Option<Object> {
    calls.iter().rev().take(OUTER_FRAMES).find_map(|(frame, _)| {
        let Kind::Function(closure) = frame.kind()? else { return None };
        let function =
            cache.functions.current(heap, heap.field(closure, heap.build.layout.closure_shared)?)?;
        function.is_of_node().then_some(closure)
    })
}

fn name_all(namer: &mut Namer<'_>, stack: &Snapshot, calls: &[Call<'_>]) -> Vec<WalkedFrame> {
    let mut frames = namer.innermost(stack).unwrap_or_default();
    // Recursion repeats the same call many times.
    let mut named = FxHashMap::default();
    for &(frame, position) in calls {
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

impl Instance for Reader {
    fn complete(
        &mut self,
        memory: &dyn Memory,
        now: Time,
        _: Option<u32>,
        sample: &mut RawSample,
    ) -> Vec<Routine> {
        self.has_read_memory = self.has_read_memory || memory.word(self.code_address()).is_some();
        if let Stack::Raw(stack) = &sample.stack {
            let frames = self.read(memory, now, sample, stack);
            attach(sample, &JAVASCRIPT, self.code_address(), Some(WalkedCode::new(0..0, frames)));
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
