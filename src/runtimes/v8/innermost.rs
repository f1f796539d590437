//! Finds the caller of the interrupted code, which may have no frame.

use std::sync::Arc;

use super::cache::managed;
use super::code::{Code, Tier};
use super::heap::Object;
use super::naming::{Area, Namer};
use super::positions::ENTRY_OFFSET;
use super::stack::{Kind, StackFrame};
use crate::pipeline::{FramePosition, Location, Snapshot, WalkedFrame};
use crate::runtimes::x86_64::{CALL_BYTES, ends_in_call};

/// How many words code without a frame may have pushed above its return address.
const MAX_FRAMELESS_WORDS: usize = 16;
/// The fixed slots of an interpreted frame, below its frame pointer.
const UNOPTIMIZED_FRAME_BYTES: u64 = 40;

impl Namer<'_> {
    /// Whether a call instruction ends at `address`. Once the process has ended, it is enough that code was there.
    fn follows_call(&mut self, address: u64) -> bool {
        let Some(before) = self.heap.memory.fixed::<CALL_BYTES>(address.wrapping_sub(CALL_BYTES as u64))
        else {
            return self.cache.codes.last_known(address).is_some() || self.area(address) == Area::Builtins;
        };
        ends_in_call(&before)
    }

    /// Where `frame` stands, if code that has no frame was called from it, and now has the stack pointer `sp`.
    fn frameless_call(&mut self, frame: StackFrame<'_>, sp: u64) -> Option<FramePosition> {
        let (stack, fp) = (frame.stack, frame.pointer);
        let script_closure = match frame.kind() {
            Some(Kind::Function(closure)) if self.function(closure).is_none_or(|it| it.source.is_some()) => {
                Some(closure)
            }
            _ => None,
        };
        if let Some(closure) = script_closure {
            let slots = (sp..fp.saturating_sub(24)).step_by(8).take(MAX_FRAMELESS_WORDS);
            return slots.filter_map(|slot| frame.returning_from(slot)).find(|position| {
                let address = position.address.0;
                self.follows_call(address)
                    && match self.area(address) {
                        Area::Builtins => true,
                        Area::Native => false,
                        Area::Elsewhere => self.code(address).is_some_and(|code| {
                            matches!(code.tier, Tier::Other)
                                || !self.notes.contains_key(&closure)
                                || self.is_code_of(&code, closure)
                        }),
                    }
            });
        }
        // The frame may be the running builtin's own. V8 does not clear frames, so a return address on top may
        // be left from an earlier call, but then the word below it points into the frame.
        let has_pushed = stack.word(sp) == Some(fp);
        let is_left_over =
            !has_pushed && stack.word(sp.wrapping_sub(8)).is_some_and(|it| (sp..fp).contains(&it));
        let position =
            frame.returning_from(sp + if has_pushed { 8 } else { 0 }).filter(|_| !is_left_over && sp < fp)?;
        let is_wasm = frame.kind() == Some(Kind::Typed(self.heap.build.wasm_frame));
        let address = position.address.0;
        ((is_wasm || self.area(address) == Area::Builtins) && self.follows_call(address)).then_some(position)
    }

    /// The interrupted code, and its caller if that cannot be found by a saved frame pointer. Builtins and
    /// bytecode handlers often have no frame, and neither has any function in its prologue and its epilogue.
    pub(super) fn innermost(&mut self, stack: &Snapshot) -> Option<Vec<WalkedFrame>> {
        let registers = stack.registers();
        let (pc, sp, fp) = (registers.pc().0, registers.stack_pointer()?, registers.frame_pointer()?);
        let frame = StackFrame { stack, pointer: fp };
        let height = stack.word(fp).and(stack.word(sp)).and(fp.checked_sub(sp))?;
        // The slots of a frame that is being built or left hold old values.
        let kind = frame.kind().filter(|it| height >= if matches!(it, Kind::Typed(_)) { 8 } else { 16 });
        let is_wasm = kind == Some(Kind::Typed(self.heap.build.wasm_frame));
        let area = self.area(pc);
        let code = (area == Area::Elsewhere && !is_wasm).then(|| self.code(pc)).flatten();

        let may_be_frameless = code.as_ref().is_none_or(|code| {
            let is_in_prologue = code.frame_setup.is_some_and(|push| pc - code.start <= push + 1);
            let has_popped = stack.word(sp.wrapping_sub(8)) == Some(fp);
            let is_callers = match (kind, &code.tier) {
                // Its prologue is at the end of its code, so only the stack can tell.
                (_, Tier::RegularExpression) => true,
                (_, Tier::Other) | (None, _) => false,
                (Some(Kind::Typed(_)), _) => true,
                (Some(Kind::Function(closure)), _) => {
                    self.notes.contains_key(&closure) && !self.is_code_of(code, closure)
                }
            };
            let has_left = has_popped && stack.word(sp).is_some_and(|it| self.follows_call(it));
            is_in_prologue || has_left || is_callers
        });
        let is_v8 = area == Area::Builtins || code.is_some() || is_wasm;
        let call =
            (may_be_frameless && (is_v8 || kind.is_some())).then(|| self.frameless_call(frame, sp)).flatten();
        let position = FramePosition { stack_pointer: sp, address: registers.pc(), frame_pointer: Some(fp) };
        let own_name = |namer: &mut Self| {
            let code = code.as_ref()?;
            match &code.tier {
                Tier::Baseline { .. } => namer.name_callee(code, stack).or_else(|| Some(managed(Vec::new()))),
                // Code without a frame has no closure to confirm it.
                Tier::Optimized(it)
                    if !namer.is_credible_code(code, &it.function) || code.is_replaced(namer.heap) =>
                {
                    Some(managed(Vec::new()))
                }
                _ => namer.name_by_code(code, pc, false),
            }
        };
        // A builtin that sets an interpreted frame up has not yet filled its slots.
        let runs_function = matches!(kind, Some(Kind::Function(_)))
            && (area != Area::Builtins || height >= UNOPTIMIZED_FRAME_BYTES)
            && !code.as_ref().is_some_and(|it| matches!(it.tier, Tier::RegularExpression));
        let mut frames = Vec::new();
        if let Some(call) = call {
            frames.extend(is_v8.then(|| WalkedFrame {
                position,
                location: own_name(self),
                caller: Some(call),
            }));
            let location = self.name(frame, call.address.0, true);
            frames.push(WalkedFrame { position: call, location, caller: frame.caller() });
        } else if runs_function {
            frames.push(WalkedFrame {
                position,
                location: self.name(frame, pc, false),
                caller: frame.caller(),
            });
        } else if is_v8 {
            frames.push(WalkedFrame { position, location: own_name(self), caller: frame.caller() });
        }
        Some(frames)
    }

    /// Sparkplug's code does not say which function it is of, but until it has a frame, the closure is in `rdi`.
    fn name_callee(&mut self, code: &Code, stack: &Snapshot) -> Option<Arc<Location>> {
        const RDI: u16 = 5;
        let closure =
            stack.registers().get(RDI).and_then(Object::of).filter(|it| self.is_code_of(code, *it))?;
        let function = self.function(closure)?;
        self.name_at_bytecode(&function, Some(ENTRY_OFFSET))
    }
}
