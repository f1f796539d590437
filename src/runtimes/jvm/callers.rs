//! One step of the walk: where the caller of a frame may stand, with the likeliest place first.
//!
//! A method that has made a call has one answer. An interrupted frame may be half made or half gone, and a
//! stub's has no recorded size, so those have several, of which the walk keeps one that leads on.

use std::sync::Arc;

use smallvec::SmallVec;

use super::instructions::{Ahead, Call};
use super::sites::{Shape, Site};
use super::walk::Walk;
use crate::pipeline::{FramePosition, Location, Registers, RuntimeAddress};
use crate::runtimes::locations::UNREAD;
use crate::runtimes::memory::ADDRESSES;

// DWARF register numbers. On entry to the interpreter, rbx has the method and r13 the caller's stack pointer.
// After that, r13 has the bytecode pointer.
const RAX: u16 = 0;
const RBX: u16 = 3;
const R13: u16 = 13;

/// How far above the stack pointer a return address or a frame is sought. 255 arguments take half of this.
const SEARCH_BYTES: u64 = 4096;
/// An interpreted frame has at most 65,535 locals, and as many words on its expression stack.
const MAX_FRAME_BYTES: u64 = 8 << 16;

// Bytes below an interpreted frame's rbp. JDK 8 has one slot less between the method and the last two.
const SENDER_SP: u64 = 8;
const METHOD: u64 = 24;
const BYTECODE_POINTER: u64 = 64;
/// Below `call_stub`'s rbp, the address of its caller's `JavaCallWrapper`.
const CALL_WRAPPER: u64 = 48;

pub(super) type Callers = SmallVec<[FramePosition; 4]>;

pub(super) struct Step {
    pub location: Option<Arc<Location>>,
    pub callers: Callers,
    /// Whether the walk is right to end here although there is no caller, since the rest is out of reach.
    pub is_last: bool,
}

pub(super) fn position(
    stack_pointer: u64,
    address: u64,
    frame_pointer: Option<u64>,
) -> Option<FramePosition> {
    let frame_pointer = frame_pointer.map(|it| if ADDRESSES.contains(&it) { it } else { 0 });
    (ADDRESSES.contains(&stack_pointer) && ADDRESSES.contains(&address)).then_some(FramePosition {
        stack_pointer,
        address: RuntimeAddress(address),
        frame_pointer,
    })
}

impl Walk<'_> {
    /// `registers` are those of an interrupted frame. `None` if no frame can stand at `at`.
    pub(super) fn step(&mut self, at: FramePosition, registers: Option<&Registers>) -> Option<Step> {
        let mut site = self.sites.get(&self.reading, at.address.0, registers.is_some())?;
        let (sp, fp) = (at.stack_pointer, at.frame_pointer);
        if let Shape::Deoptimized(slot) = site.shape {
            let original = self.stack.word(sp + slot).filter(|it| site.blob.contains(it))?;
            site = self.sites.get(&self.reading, original, false)?;
        }
        let end = sp + site.frame_bytes;
        let mut callers = Callers::new();
        match site.shape {
            Shape::Interpreted => return self.step_interpreted(at, registers),
            Shape::Complete => callers.extend(self.java(self.below(end))),
            Shape::Compiled(ahead) => {
                let by_code = match ahead {
                    Ahead::Return { depth, saved } => self.returning(at, depth, saved),
                    Ahead::Rise(rise @ 1..) => self.below(end + rise as u64),
                    _ => None,
                };
                let likely = [by_code, self.below(end), self.returning(at, 0, None)];
                callers.extend(likely.into_iter().filter_map(|it| self.java(it)));
                // A garbage collector's barrier, or an intrinsic, may have pushed more. But if the frame does end
                // in a return address, those above it would skip its caller.
                if self.java(self.below(end)).is_none() {
                    callers.extend(self.search(end, None));
                }
            }
            Shape::Frameless => {
                // An adapter moves the return address through rax, and leaves the caller's stack pointer in r13.
                let [rax, r13] = [RAX, R13].map(|it| registers.and_then(|all| all.get(it)));
                let sender = r13.filter(|it| (sp..sp + SEARCH_BYTES).contains(it));
                let top = self.stack.word(sp);
                let pairs = [(sender, top), (Some(sp + 8), top), (sender, rax), (Some(sp), rax)];
                callers.extend(pairs.into_iter().filter_map(|(sp, pc)| self.java(position(sp?, pc?, fp))));
                if registers.is_none() {
                    callers.extend(self.below_saved_registers(sp));
                }
                callers.extend(self.search(sp, fp));
            }
            Shape::Stub(ahead) => callers = self.leave_stub(at, &site, ahead),
            Shape::Entry => callers.extend(self.leave_call_stub(at)),
            Shape::Upcall => callers.extend(fp.filter(|it| *it > sp).and_then(|fp| self.below(fp + 16))),
            Shape::Deoptimized(_) | Shape::ReturnBarrier => {}
        }
        let is_last = site.shape == Shape::ReturnBarrier || self.is_past_copy(end);
        Some(Step { location: site.location, callers, is_last })
    }

    /// The caller of a complete frame that ends at `end`, with the return address and the saved rbp.
    fn below(&self, end: u64) -> Option<FramePosition> {
        position(end, self.stack.word(end - 8)?, self.stack.word(end - 16))
    }

    fn returning(&self, at: FramePosition, depth: u64, saved: Option<u64>) -> Option<FramePosition> {
        let fp = saved.map_or(at.frame_pointer, |it| self.stack.word(at.stack_pointer + it));
        position(at.stack_pointer + depth + 8, self.stack.word(at.stack_pointer + depth)?, fp)
    }

    /// `caller`, if it is in generated code.
    fn java(&self, caller: Option<FramePosition>) -> Option<FramePosition> {
        caller.filter(|it| self.is_generated(it.address.0))
    }

    /// The nearest words from `start` up that may be return addresses. `fp` is the frame pointer that an
    /// interpreted caller has if the callee left it alone.
    fn search(&self, start: u64, fp: Option<u64>) -> impl Iterator<Item = FramePosition> {
        const MAX_FOUND: usize = 4;
        let slots = (start..start + SEARCH_BYTES).step_by(8);
        let found = slots.filter_map(move |slot| self.java(position(slot + 8, self.stack.word(slot)?, fp)));
        found.take(MAX_FOUND)
    }

    /// The caller of an adapter that has called the JVM. It has saved all registers, and had set one of them
    /// to the address of its return address.
    fn below_saved_registers(&self, sp: u64) -> Option<FramePosition> {
        const GENERAL_REGISTER_BYTES: u64 = 33 * 8;
        (sp..sp + SEARCH_BYTES).step_by(8).find_map(|saved| {
            let slot = self
                .stack
                .word(saved)
                .filter(|it| (saved + 64..saved + GENERAL_REGISTER_BYTES).contains(it))?;
            let address = self.stack.word(slot).filter(|it| self.is_generated(*it))?;
            // It has a copy of the return address in rax.
            (saved..slot).step_by(8).find(|it| self.stack.word(*it) == Some(address))?;
            position(slot + 8, address, None)
        })
    }

    fn leave_stub(&mut self, at: FramePosition, site: &Site, ahead: Ahead) -> Callers {
        let sp = at.stack_pointer;
        let mut callers = Callers::new();
        let by_code = match ahead {
            Ahead::Return { depth, saved } => self.returning(at, depth, saved),
            _ => None,
        };
        let by_size = (site.frame_bytes > 0).then(|| self.below(sp + site.frame_bytes)).flatten();
        // A native callee mostly pushes rbp first.
        let fp =
            at.frame_pointer.or(self.stack.word(sp - 16)).filter(|fp| (sp..sp + SEARCH_BYTES).contains(fp));
        let by_pointer = fp.and_then(|fp| self.below(fp + 16));
        callers.extend([by_code, by_size].into_iter().filter_map(|it| self.java(it)));
        // If the stub has made no frame, rbp may be that of an older one, which did not call the stub.
        let searched: Callers = self.java(by_pointer).into_iter().chain(self.search(sp, None)).collect();
        let calls: SmallVec<[_; 5]> =
            searched.iter().map(|it| self.sites.call_before(&self.reading, it.address.0)).collect();
        let is_sure = |index: usize| match calls[index] {
            Some(Call::To(target)) => site.blob.contains(&target),
            call => call == Some(Call::Unknown) && index == 0,
        };
        callers.extend((0..searched.len()).filter(|it| is_sure(*it)).map(|it| searched[it]));
        // Native code calls a few stubs itself.
        let native = by_code.or_else(|| {
            self.leave_call_stub(at).filter(|_| site.blob.contains(&self.sites.call_stub_return))
        });
        let native = native.or(by_pointer.filter(|_| ahead == Ahead::FramePointer));
        callers.extend(native.filter(|it| !self.is_generated(it.address.0) && site.frame_bytes == 0));
        // A stub may also have been reached by a jump from another.
        callers.extend(self.search(sp, None).take(1));
        callers
    }

    /// The frame pointer that the frame at `at` has, or else each that it can have.
    fn frame_pointers(at: FramePosition) -> impl Iterator<Item = u64> {
        let (sp, given) = (at.stack_pointer, at.frame_pointer);
        let all = given.map_or(sp..sp + SEARCH_BYTES, |fp| fp..fp + 1);
        all.step_by(8).filter(move |fp| (sp..sp + MAX_FRAME_BYTES).contains(fp))
    }

    fn leave_call_stub(&self, at: FramePosition) -> Option<FramePosition> {
        Self::frame_pointers(at).find_map(|fp| {
            self.stack.word(fp - CALL_WRAPPER).filter(|wrapper| (fp..fp + SEARCH_BYTES).contains(wrapper))?;
            self.below(fp + 16).filter(|caller| !self.is_generated(caller.address.0))
        })
    }

    /// The caller of the interpreted frame at `fp`.
    fn sender(&self, fp: u64) -> Option<FramePosition> {
        // A method handle's linker pops its last argument, so the return address may be in that one's slot.
        let sp = self.stack.word(fp - SENDER_SP).filter(|sp| (fp + 8..fp + MAX_FRAME_BYTES).contains(sp))?;
        self.java(position(sp, self.stack.word(fp + 8)?, self.stack.word(fp)))
    }

    fn step_interpreted(&mut self, at: FramePosition, registers: Option<&Registers>) -> Option<Step> {
        let pointer_slot =
            if self.sites.methods.version == 8 { BYTECODE_POINTER - 8 } else { BYTECODE_POINTER };
        if let Some(step) = registers.and_then(|it| self.step_incomplete(at, it, pointer_slot + 8)) {
            return Some(step);
        }
        let live_pointer = registers.and_then(|it| it.get(R13));
        for fp in Self::frame_pointers(at).filter(|fp| *fp > at.stack_pointer + pointer_slot) {
            // The last slot points at itself, or below at the frame's monitors. From JDK 22 on it has the
            // distance in words.
            let last_slot = fp - pointer_slot - 8;
            let is_frame = |end: &u64| {
                (at.stack_pointer..=last_slot).contains(end)
                    || (pointer_slot / 8 + 1..SEARCH_BYTES).contains(&end.wrapping_neg())
            };
            let Some(caller) = self.stack.word(last_slot).filter(is_frame).and_then(|_| self.sender(fp))
            else {
                continue;
            };
            let location =
                self.name_interpreted(fp - METHOD, [live_pointer, self.stack.word(fp - pointer_slot)]);
            let location = location.unwrap_or_else(|| UNREAD.clone());
            return Some(Step {
                location: Some(location),
                callers: Callers::from_elem(caller, 1),
                is_last: false,
            });
        }
        let is_last = Self::frame_pointers(at).last().is_some_and(|fp| self.is_past_copy(fp + 16));
        is_last.then(|| Step { location: Some(UNREAD.clone()), callers: Callers::new(), is_last })
    }

    /// The method in `slot`, at the first of `pointers` that is in its bytecode.
    fn name_interpreted(&mut self, slot: u64, pointers: [Option<u64>; 2]) -> Option<Arc<Location>> {
        let method = self.sites.methods.get(&self.reading, self.stack.word(slot)?)?;
        let bytecode = method.bytecode();
        let index =
            pointers.into_iter().flatten().find(|it| bytecode.contains(it)).map(|it| it - bytecode.start);
        // During a garbage collection, JDK 8 has the index itself in the frame.
        let index = index.or(pointers[1].filter(|it| *it < bytecode.end - bytecode.start));
        (index.is_some() || bytecode.is_empty()).then(|| method.location(index.map(|it| it as u32)))
    }

    /// The step from an interpreted frame whose `fixed_bytes` are still being pushed, or have been popped.
    fn step_incomplete(
        &mut self,
        at: FramePosition,
        registers: &Registers,
        fixed_bytes: u64,
    ) -> Option<Step> {
        let (sp, fp) = (at.stack_pointer, at.frame_pointer?);
        let [rax, rbx, r13] = [RAX, RBX, R13].map(|it| registers.get(it));
        let on_stack = |value: Option<u64>| value.filter(|it| (sp..sp + MAX_FRAME_BYTES).contains(it));
        let with = |sp: Option<u64>, pc: Option<u64>, fp: Option<u64>| self.java(position(sp?, pc?, fp));
        let (top, sender) = (self.stack.word(sp), on_stack(r13));
        let entering = match (sp..sp + fixed_bytes).contains(&fp) {
            true if fp > sp => self.sender(fp),
            true => with(sender, self.stack.word(fp + 8), top),
            false if top == Some(fp) => with(sender, self.stack.word(sp + 8), top),
            false => with(sender, top, Some(fp)).or(with(sender, rax, Some(fp))),
        };
        let leaving = with(on_stack(rbx), top, Some(fp)).or(with(on_stack(rbx), r13, Some(fp)));
        let caller = entering.or(leaving)?;
        // Until the callee is known, the time is its caller's.
        let method = entering.and(rbx).and_then(|it| self.sites.methods.get(&self.reading, it));
        let location = method.map(|it| it.location(Some(0)));
        Some(Step { location, callers: Callers::from_elem(caller, 1), is_last: false })
    }
}
