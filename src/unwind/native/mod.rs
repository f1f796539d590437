//! The unwinder for machine code.
//!
//! Each address is classified once, which gives its [`Strategy`](classify::Strategy). Most frames need only
//! the stack and frame pointers, and a stack of such frames takes the fast walk. Any other frame restarts the
//! sample in the full walk, which restores every register from the innermost frame on.
//!
//! Throughout, `is_exact` means that an address is that of an interrupted instruction. Otherwise it is a
//! return address, and its frame is looked up one byte earlier, inside the call.

mod aarch64;
mod cfi;
mod classify;
mod code;
mod expression;
mod fast;
mod frame_pointers;
mod isa;
mod ranges;
mod rule;
mod runtimes;
mod walk;
mod x86_64;

use crate::pipeline::{
    AddressSpace, Arch, Event, Frame, ModuleId, RawSample, Stack, UnwindMethod, Unwinder, Unwound,
};
use classify::Classifier;
pub(crate) use ranges::{FunctionRanges, leaves_code_out};
use walk::Walk;

/// Unwinds by `.eh_frame` and `.debug_frame`. Where they say nothing, it reads the machine code,
/// and as a last resort follows the frame pointer.
///
/// A stack is whole only if it ends in a frame that is known to be a root.
#[derive(Default)]
pub struct NativeUnwinder {
    method: UnwindMethod,
    classifier: Classifier,
}

impl Unwinder for NativeUnwinder {
    fn observe(&mut self, event: &Event) {
        match event {
            Event::Start(run) => *self = Self { method: run.unwind, classifier: Classifier::default() },
            Event::End(_) => self.classifier = Classifier::default(),
            Event::Answer(answer) => self.classifier.add_answer(answer),
            _ => {}
        }
    }

    fn retain(&mut self, is_needed: &dyn Fn(ModuleId) -> bool) {
        self.classifier.retain(is_needed);
    }

    fn unwind(&mut self, stack: &Stack, space: &AddressSpace, frames: &mut Vec<Frame>) -> Unwound {
        Walk::new(&mut self.classifier, space, frames).run(stack, self.method)
    }

    fn unwind_sample(
        &mut self,
        sample: &RawSample,
        space: &AddressSpace,
        frames: &mut Vec<Frame>,
    ) -> Unwound {
        let mut walk = Walk::new(&mut self.classifier, space, frames);
        walk.managed = sample.managed.as_deref();
        walk.run(&sample.stack, self.method)
    }
}

impl Walk<'_> {
    fn run(&mut self, stack: &Stack, method: UnwindMethod) -> Unwound {
        let result = match (stack, method) {
            (Stack::Raw(snapshot), _) if snapshot.registers().arch() == Arch::Other => {
                let pc = snapshot.registers().pc();
                self.frames.push(Frame::new(pc, self.space.site_of(pc)));
                Ok(Unwound::Truncated)
            }
            // A runtime's own frames are found by their stack pointers, which only this walk has.
            (Stack::Raw(snapshot), _) if self.managed.is_some_and(|it| it.walked.is_some()) => {
                self.by_tables(snapshot)
            }
            (Stack::Raw(snapshot), UnwindMethod::Dwarf) => self.by_tables(snapshot),
            (Stack::Raw(snapshot), UnwindMethod::FramePointers) => self.by_frame_pointers(snapshot),
            (Stack::Chain(addresses), _) => self.by_chain(addresses.iter().copied(), true),
            (Stack::Calls(addresses), _) => self.by_calls(addresses),
            (Stack::Absent | Stack::Named(_) | Stack::Unwound(_), _) => Ok(Unwound::Whole),
        };
        result.unwrap_or_else(Unwound::Waiting)
    }
}
