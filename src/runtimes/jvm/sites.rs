//! What is known of one address in generated code: the shape of its frame, and its names.

use std::ops::Range;
use std::sync::Arc;

use super::CALL_STUB;
use super::code_cache::{Blob, CodeCache, Kind};
use super::instructions::{self, Ahead, CALL_BYTES, Call};
use super::methods::Methods;
use super::unloading::Reading;
use super::vm_structs::MAX_C_STRING_BYTES;
use crate::pipeline::{Location, Symbol};
use crate::runtimes::Memory;
use crate::runtimes::locations::UNREAD;

/// How many instructions are followed in a method, and in a stub, whose frame has no recorded size.
const METHOD_STEPS: usize = 48;
const STUB_STEPS: usize = 256;
const LOOK_AHEAD_BYTES: u64 = 2048;
/// A JVM has a few hundred.
const MAX_STUBS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Interpreted,
    /// A compiled method at a call or a safepoint, where its frame has just the recorded size.
    Complete,
    /// A compiled method anywhere else.
    Compiled(Ahead),
    /// A compiled method whose true address is this far above the stack pointer.
    Deoptimized(u64),
    Frameless,
    Stub(Ahead),
    /// `call_stub`, through which native code called Java.
    Entry,
    Upcall,
    /// What stands for the frames of a virtual thread that are still in the heap.
    ReturnBarrier,
}

#[derive(Clone)]
pub(super) struct Site {
    pub shape: Shape,
    /// What precedes it, if it is a return address.
    pub call: Call,
    pub blob: Range<u64>,
    pub frame_bytes: u64,
    /// `None` in the interpreter, whose frames name themselves, and for what is not shown.
    pub location: Option<Arc<Location>>,
}

/// All that has been read of a JVM's generated code.
pub(super) struct Sites {
    pub code_cache: CodeCache,
    pub methods: Methods,
    pub call_stub_return: u64,
    /// The address of `StubCodeDesc::_list`, if the library has its symbols.
    pub stub_list: Option<u64>,
}

impl Sites {
    /// The call that returns to `address`. Unlike [`get`](Self::get), it reads no names.
    pub(super) fn call_before(&mut self, reading: &Reading<'_>, address: u64) -> Option<Call> {
        let blob = self.code_cache.blob(reading, address)?;
        let known = blob.sites.get(&(address, false)).map(|it| it.call);
        Some(known.or_else(|| read_call(reading.memory, address)).unwrap_or(Call::Unknown))
    }

    /// `None` if `address` is in no blob, or cannot be a return address though it has to be.
    pub(super) fn get(&mut self, reading: &Reading<'_>, address: u64, is_exact: bool) -> Option<Site> {
        let blob = self.code_cache.blob(reading, address)?;
        let is_current = blob.was_there(reading);
        let mut site = match blob.sites.get(&(address, is_exact)) {
            Some(known) => known.clone(),
            None => {
                let (mut site, is_lasting) =
                    describe(reading, blob, (address, is_exact), self.call_stub_return)?;
                let location = match (&mut blob.kind, site.shape) {
                    (_, Shape::Interpreted | Shape::Deoptimized(_) | Shape::ReturnBarrier) => Some(None),
                    (Kind::Compiled(method), Shape::Frameless) if method.call_stubs.contains(&address) => {
                        Some(None)
                    }
                    (Kind::Compiled(method), shape) => {
                        let is_leaving = matches!(shape, Shape::Compiled(Ahead::Return { depth, .. }) if depth + 8 < site.frame_bytes);
                        method.location(reading, &mut self.methods, (address, !is_leaving)).map(Some)
                    }
                    (_, Shape::Entry) => Some(Some(Location::named(CALL_STUB).into())),
                    _ => {
                        let listed = self
                            .stub_list
                            .and_then(|it| stub_name(reading.memory, it, self.methods.version, address));
                        Some(Some(Location::named(&listed.unwrap_or_else(|| blob.name.clone())).into()))
                    }
                };
                site.location = location.clone().unwrap_or(Some(UNREAD.clone()));
                if is_lasting && location.is_some() {
                    blob.sites.insert((address, is_exact), site.clone());
                    blob.changed = reading.now;
                    let symbols = site.location.as_ref().map_or(0, |it| it.symbols.len());
                    self.code_cache.cached_bytes +=
                        2 * size_of::<Site>() + size_of::<Location>() + symbols * size_of::<Symbol>();
                }
                site
            }
        };
        if !is_current && site.location.is_some() {
            site.location = Some(UNREAD.clone());
        }
        Some(site)
    }
}

fn read_call(memory: &dyn Memory, return_address: u64) -> Option<Call> {
    let mut before = [0; CALL_BYTES];
    memory.read(return_address - CALL_BYTES as u64, &mut before)?;
    Some(instructions::call_before(&before, return_address))
}

/// The site without its location, and whether the code could be read for it.
fn describe(
    &Reading { memory, .. }: &Reading<'_>,
    blob: &Blob,
    (address, is_exact): (u64, bool),
    call_stub_return: u64,
) -> Option<(Site, bool)> {
    let read = read_call(memory, address);
    let call = read.filter(|_| !is_exact).unwrap_or(Call::Unknown);
    let code_until = |end: u64| {
        let length = end.min(blob.addresses.end).saturating_sub(address).min(LOOK_AHEAD_BYTES);
        memory.bytes(address, length, LOOK_AHEAD_BYTES)
    };
    let ahead = |steps, follows_jumps| {
        instructions::ahead(&code_until(u64::MAX).unwrap_or_default(), steps, follows_jumps)
    };
    let shape = match &blob.kind {
        Kind::Interpreter => Shape::Interpreted,
        Kind::Compiled(method) if !is_exact && method.deopt_handlers.contains(&address) => {
            Shape::Deoptimized(method.original_pc)
        }
        Kind::Compiled(method) if !is_exact && method.has_record_at(address) => Shape::Complete,
        Kind::Stubs if address == call_stub_return => Shape::Entry,
        Kind::Stubs if call == Call::None && blob.name.starts_with("StubRoutines") => Shape::ReturnBarrier,
        _ if call == Call::None => return None,
        Kind::Compiled(method)
            if blob.frame_bytes == 0 || (is_exact && method.call_stubs.contains(&address)) =>
        {
            Shape::Frameless
        }
        Kind::Compiled(method) if address <= method.prologue.start && is_exact => {
            Shape::Compiled(Ahead::Return { depth: 0, saved: None })
        }
        Kind::Compiled(method) if method.prologue.contains(&address) => {
            let found = code_until(method.prologue.end)
                .and_then(|rest| instructions::in_prologue(&rest, blob.frame_bytes));
            Shape::Compiled(found.unwrap_or(Ahead::Rise(0)))
        }
        Kind::Compiled(_) => Shape::Compiled(ahead(METHOD_STEPS, false)),
        Kind::Frameless => Shape::Frameless,
        Kind::Upcall => Shape::Upcall,
        Kind::Stubs => Shape::Stub(ahead(STUB_STEPS, true)),
    };
    let site =
        Site { shape, call, blob: blob.addresses.clone(), frame_bytes: blob.frame_bytes, location: None };
    Some((site, read.is_some()))
}

/// The name of the stub at `address`, among the many in one blob. The list is not in the tables of fields; see
/// [`stubCodeGenerator.hpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/runtime/stubCodeGenerator.hpp).
fn stub_name(memory: &dyn Memory, list: u64, version: u64, address: u64) -> Option<String> {
    // An entry has the next one, a group, a name, in JDK 8 a number, and then its bounds.
    let bounds = if version == 8 { 32 } else { 24 };
    let holds_it = |entry: &u64| {
        memory.words(entry + bounds).is_some_and(|[start, end]| (start..end).contains(&address))
    };
    let entry = memory.list(list, 0, MAX_STUBS).find(holds_it)?;
    memory.c_string(memory.pointer(entry + 16)?, MAX_C_STRING_BYTES)
}
