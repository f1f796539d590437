//! Turns the frames that either walk has read into a stack: which are shown, and where among the native ones.

use super::build::PhpBuild;
use super::names::Source;
use super::offsets::{CALL_CODE, CALL_TOP, EVAL_CODE, INTERNAL_FUNCTION, USER_FUNCTION};
use crate::pipeline::{Anchor, ManagedFrame, ManagedStack};

/// The frames that resumed a fiber ran on another native stack, so no native frame of the sample holds this address.
const ON_OTHER_STACK: Anchor = Anchor::Stack(u64::MAX);

/// How a frame was called.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub function_type: u64,
    /// The flags `ZEND_CALL_*`.
    pub info: u64,
    /// Whether it is a generator that waits in `yield from`. A chain of those comes outermost first.
    pub is_delegating: bool,
}

pub(super) struct StackBuilder<'a> {
    build: &'a PhpBuild,
    /// Innermost first.
    frames: Vec<ManagedFrame>,
    /// The number of frames before the current chain of delegating generators.
    before_delegating: usize,
    /// The number of frames in the running fiber, once its end is passed.
    in_fiber: Option<usize>,
    /// The number of frames up to the outermost that is written in PHP.
    to_outermost: usize,
}

impl<'a> StackBuilder<'a> {
    pub(super) fn new(build: &'a PhpBuild) -> Self {
        Self { build, frames: Vec::new(), before_delegating: 0, in_fiber: None, to_outermost: 0 }
    }

    /// Adds the next frame. `None` if it cannot be one.
    pub(super) fn push(&mut self, call: Call, source: &Source) -> Option<()> {
        let is_internal = match call.function_type {
            INTERNAL_FUNCTION => true,
            USER_FUNCTION | EVAL_CODE => false,
            _ => return None,
        };
        // The engine makes up nameless functions: for a missing constructor, for the place of an attribute, and for
        // the start of a fiber. Of the internal ones, only the last calls anything.
        if source.function.is_empty() && (is_internal || call.info & CALL_CODE == 0) {
            if is_internal && !self.frames.is_empty() {
                self.in_fiber.get_or_insert(self.frames.len());
            }
            return Some(());
        }
        if is_internal != source.file.is_empty() {
            return None;
        }
        let location = self.build.names.lock().locate(source);
        if call.is_delegating {
            self.frames.insert(self.before_delegating, ManagedFrame { location, anchor: Anchor::Caller });
        } else {
            // An internal function that native code calls has the flag too, but needs no loop.
            let has_loop = call.info & CALL_TOP != 0 && !is_internal;
            self.frames.push(ManagedFrame {
                location,
                anchor: if has_loop { Anchor::Loop } else { Anchor::Caller },
            });
            self.before_delegating = self.frames.len();
        }
        if !is_internal {
            self.to_outermost = self.frames.len();
        }
        Some(())
    }

    /// `is_complete` says that the walk came to the end of the chain.
    pub(super) fn finish(self, bias: u64, is_complete: bool) -> ManagedStack {
        let Self { build, mut frames, in_fiber, to_outermost, .. } = self;
        // An internal function that no script called, as at the end of a request, has no loop to stand on.
        frames.truncate(if is_complete { to_outermost } else { frames.len() });
        let is_cut = !is_complete || frames.last().is_some_and(|it| it.anchor != Anchor::Loop);
        let resumers = in_fiber.and_then(|count| frames.get_mut(count..)).unwrap_or_default();
        resumers.iter_mut().for_each(|it| it.anchor = Anchor::Caller);
        let outermost = if resumers.is_empty() { Anchor::Loop } else { ON_OTHER_STACK };
        frames.last_mut().into_iter().for_each(|it| it.anchor = outermost);
        ManagedStack { frames, is_cut, ..build.empty_stack(bias) }
    }
}
