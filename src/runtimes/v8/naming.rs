//! Names one frame.
//!
//! A sample is read some milliseconds after it was taken, so an object may have been moved or replaced. BPF's
//! note of a frame's function is of the instant of the sample, and settles it. Without a note, a function is
//! accepted if it was in the same place both before and after the sample. One that is met for the first time
//! is accepted if both the frame's closure and its bytecode or code lead to it, and there has been no full garbage
//! collection since the sample.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::build::{PAGE_BYTES, PageStart, fingerprint};
use super::cache::{Cache, managed};
use super::code::{Code, Tier};
use super::collections::Collections;
use super::function::{Function, FunctionId, Source, bytecode_of};
use super::heap::{Heap, Object};
use super::stack::{Kind, StackFrame};
use crate::pipeline::{Location, Symbol, Time};

/// Where an address is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Area {
    Builtins,
    /// In the rest of V8's binary.
    Native,
    /// In generated code, or in a library.
    Elsewhere,
}

/// Names the frames of one sample.
pub(super) struct Namer<'a> {
    pub heap: &'a Heap<'a>,
    pub bias: u64,
    /// When the sample was taken.
    pub taken: Time,
    pub collections: &'a Collections,
    /// Set once a frame has been named on the strength of there having been no collection.
    pub relies_on_collections: bool,
    pub cache: &'a mut Cache,
    /// By closure, the function that BPF found for it.
    pub notes: FxHashMap<Object, (Object, FunctionId)>,
}

impl Namer<'_> {
    pub(super) fn area(&mut self, address: u64) -> Area {
        let (build, in_file) = (self.heap.build, address.wrapping_sub(self.bias));
        if build.text.contains(&in_file) {
            return if build.builtins.contains(&in_file) { Area::Builtins } else { Area::Native };
        }
        let page = address - address % PAGE_BYTES;
        if let Some(start) = self.heap.memory.fixed(page).map(|it: PageStart| fingerprint(&it)) {
            self.cache.pages.insert(page, build.builtin_pages.contains(&start));
        }
        if self.cache.pages.get(&page) == Some(&true) { Area::Builtins } else { Area::Elsewhere }
    }

    /// The code at `address` now, or else that which was last there.
    pub(super) fn code(&mut self, address: u64) -> Option<Arc<Code>> {
        let Cache { codes, functions, .. } = self.cache;
        codes.current(self.heap, functions, address).or_else(|| codes.last_known(address).cloned())
    }

    /// The function of `closure`: as BPF noted it, or else as it seems now.
    pub(super) fn function(&mut self, closure: Object) -> Option<Arc<Function>> {
        let (heap, functions) = (self.heap, &mut self.cache.functions);
        match self.notes.get(&closure) {
            Some(&(shared, id)) => functions.get(heap, shared, id),
            None => functions.current(heap, heap.field(closure, heap.build.layout.closure_shared)?),
        }
    }

    /// The function of a frame that is not optimized. Without a note, it is the one that has the frame's bytecode.
    fn unoptimized_function(&mut self, frame: StackFrame<'_>, closure: Object) -> Option<Arc<Function>> {
        if let Some(noted) = self.notes.contains_key(&closure).then(|| self.function(closure)).flatten() {
            return Some(noted);
        }
        // A builtin's frame has no bytecode, but its slot may hold that of an earlier call.
        if let Some(builtin) = self.function(closure).filter(|it| it.source.is_none()) {
            return Some(builtin);
        }
        let bytecode = frame.bytecode()?;
        if self.heap.word(bytecode, 0).is_none() {
            // The process has ended.
            let confirmed = self.cache.confirmed.get(&[closure, bytecode]);
            return confirmed.filter(|_| !self.collections.any_near(self.taken)).cloned();
        }
        let found = self.function_with(bytecode, closure)?;
        self.cache.confirmed.extend((!found.is_evaluated()).then(|| ([closure, bytecode], found.clone())));
        Some(found)
    }

    /// Whether a function that a frame without a note leads to can be taken for the one that ran. A program
    /// that calls `eval` or loads scripts again and again gets new functions at all the addresses of the old.
    fn is_credible(&mut self, function: &Function) -> bool {
        let taken = self.taken;
        if function.read_at <= taken {
            return true;
        }
        !function.is_evaluated()
            && self.has_had_no_collection()
            && (self.cache.functions.turnover.latest(self.heap, taken))
                .is_none_or(|noticed| noticed <= taken && function.was_loaded_by(taken))
    }

    fn has_had_no_collection(&mut self) -> bool {
        self.relies_on_collections = true;
        self.collections.none_since(self.taken)
    }

    /// Likewise for optimized `code` of `function`.
    pub(super) fn is_credible_code(&mut self, code: &Code, function: &Function) -> bool {
        (code.read_at <= self.taken || !code.is_successor) && self.is_credible(function)
    }

    /// Whether `code` was in its place both before and after the sample.
    fn has_stayed(&self, code: &Code) -> bool {
        code.read_at <= self.taken
            && self.cache.codes.unchanged(self.heap, code.start).is_some()
            && !code.is_replaced(self.heap)
    }

    /// The function that has `bytecode`, by `closure`, or if that has been moved by an earlier sample.
    fn function_with(&mut self, bytecode: Object, closure: Object) -> Option<Arc<Function>> {
        let (heap, functions) = (self.heap, &mut self.cache.functions);
        let earlier = functions.by_bytecode.get(&bytecode).copied();
        let mut having_it = |shared: Object| {
            (bytecode_of(heap, shared)? == bytecode).then(|| functions.current(heap, shared))?
        };
        match heap.field(closure, heap.build.layout.closure_shared).and_then(&mut having_it) {
            Some(function) => self.is_credible(&function).then_some(function),
            None => having_it(earlier?).filter(|it| it.read_at <= self.taken),
        }
    }

    /// Whether `code` was compiled from the function of `closure`.
    pub(super) fn is_code_of(&mut self, code: &Code, closure: Object) -> bool {
        match &code.tier {
            Tier::Optimized(optimized) => {
                let id =
                    self.notes.get(&closure).map(|(_, id)| *id).or_else(|| Some(self.function(closure)?.id));
                id == Some(optimized.function.id)
            }
            Tier::Baseline { bytecode, .. } => {
                self.function(closure).is_some_and(|it| has_bytecode(&it, *bytecode))
            }
            Tier::RegularExpression | Tier::Other => false,
        }
    }

    /// The functions in `code` at `address`, if it says which they are.
    pub(super) fn name_by_code(
        &mut self,
        code: &Arc<Code>,
        address: u64,
        is_return: bool,
    ) -> Option<Arc<Location>> {
        let offset = address - code.start;
        match &code.tier {
            Tier::Optimized(optimized) => {
                let key = Some(2 * offset as i64 + i64::from(is_return));
                Some(self.cache.location(code, key, || optimized.symbols(offset as u32, is_return)))
            }
            Tier::RegularExpression => {
                Some(self.cache.location(code, None, || vec![Symbol::new("[regexp]")]))
            }
            Tier::Baseline { .. } | Tier::Other => None,
        }
    }

    /// What to show for `frame`, which stands at `address`. `None` leaves it its native name.
    pub(super) fn name(
        &mut self,
        frame: StackFrame<'_>,
        address: u64,
        is_return: bool,
    ) -> Option<Arc<Location>> {
        let Kind::Function(closure) = frame.kind()? else {
            // A regular expression calls out only to grow its stack or for an interrupt.
            let code = self.cache.codes.unchanged(self.heap, address)?;
            return matches!(code.tier, Tier::RegularExpression)
                .then(|| self.name_by_code(&code, address, true))?;
        };
        let mut code = match self.area(address) {
            Area::Native => return None,
            Area::Builtins => return self.name_unoptimized(frame, closure, None),
            // The search for code is costly, and a library's frame can look like V8's.
            Area::Elsewhere if self.notes.contains_key(&closure) || self.function(closure).is_some() => {
                self.code(address)
            }
            Area::Elsewhere => self.cache.codes.unchanged(self.heap, address),
        };
        if let Some(known) =
            code.as_ref().filter(|it| !self.is_code_of(it, closure) && it.is_replaced(self.heap))
        {
            self.cache.codes.forget(known);
            code = self.code(address);
        }
        match code.as_ref().map(|code| (code, &code.tier)) {
            Some((code, Tier::Optimized(optimized))) => {
                let (is_noted, agrees) = (self.notes.contains_key(&closure), self.is_code_of(code, closure));
                let is_right = match is_noted {
                    true => agrees,
                    false => {
                        (agrees && self.is_credible_code(code, &optimized.function)) || self.has_stayed(code)
                    }
                };
                if is_right {
                    return self.name_by_code(code, address, is_return);
                }
            }
            Some((code, Tier::Baseline { bytecode, offsets })) => {
                if let Some(function) =
                    self.unoptimized_function(frame, closure).filter(|it| has_bytecode(it, *bytecode))
                {
                    let offset = offsets.at((address - code.start) as i32 - i32::from(is_return));
                    return self.name_at_bytecode(&function, offset);
                }
            }
            Some((_, Tier::Other)) => return self.name_unoptimized(frame, closure, None),
            Some((_, Tier::RegularExpression)) | None => {}
        }
        self.name_unoptimized(frame, closure, Some(is_return))
    }

    /// Names a frame by its own slots. `lost_code` is set if it runs generated code that could not be read, and
    /// says whether that has made a call.
    fn name_unoptimized(
        &mut self,
        frame: StackFrame<'_>,
        closure: Object,
        lost_code: Option<bool>,
    ) -> Option<Arc<Location>> {
        let Some(function) = self.unoptimized_function(frame, closure) else {
            return Some(managed(Vec::new()));
        };
        let source = function.source.as_ref()?;
        if lost_code == Some(true) && frame.bytecode() != source.bytecode.map(|(array, _)| array) {
            // The call may have been made by an inlined function.
            return Some(managed(vec![Symbol::new("[unknown]"), source.symbol(None)]));
        }
        let first = self.heap.build.layout.bytecode_start as i32 - 1;
        let offset = frame.bytecode_offset().filter(|_| lost_code.is_none() && frame.bytecode().is_some());
        self.name_at_bytecode(&function, offset.and_then(|it| it.checked_sub(first)))
    }

    pub(super) fn name_at_bytecode(
        &mut self,
        function: &Arc<Function>,
        offset: Option<i32>,
    ) -> Option<Arc<Location>> {
        let source: &Source = function.source.as_ref()?;
        Some(self.cache.location(function, offset.map(i64::from), || vec![source.symbol_at_bytecode(offset)]))
    }
}

fn has_bytecode(function: &Function, fingerprint: u64) -> bool {
    function.source.as_ref().and_then(|it| it.bytecode).is_some_and(|(_, own)| own == fingerprint)
}
