//! Frames of generated code that their runtime has unwound itself, from one sample's copied stack.

use std::ops::Range;
use std::sync::Arc;

use super::{Frame, FrameKind, Location, RuntimeAddress, Site, Unnamed};

/// Where a frame stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(clippy::exhaustive_structs, reason = "these tell a stack's frames apart")]
pub struct FramePosition {
    /// Its stack pointer.
    pub stack_pointer: u64,
    /// Its program counter or return address.
    pub address: RuntimeAddress,
    /// Its frame pointer, if that is known. Only a native caller needs it.
    pub frame_pointer: Option<u64>,
}

impl FramePosition {
    /// A caller's frame pointer, if that is still what it was in the frame that it called.
    pub const SAME_FRAME_POINTER: u64 = 1;
}

/// One physical frame of generated code.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "a frame is a place, a name and a caller")]
pub struct WalkedFrame {
    /// Where it stands.
    pub position: FramePosition,
    /// Its functions, inlined ones first; `None` hides it, or outside [`WalkedCode::code`] leaves it its
    /// native name.
    pub location: Option<Arc<Location>>,
    /// Where its caller stands; `None` if the stack is cut here.
    pub caller: Option<FramePosition>,
}

/// What a runtime has found of its generated code in one copied stack.
///
/// A runtime has no unwind tables, so below native code it cannot tell a return address from what an earlier
/// call left behind. It lists every frame that it finds, and only those that the native walk reaches count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WalkedCode {
    code: Range<u64>,
    /// By rising stack pointer and address.
    frames: Vec<WalkedFrame>,
}

impl WalkedCode {
    /// `code` holds all that the runtime has generated. A stack is cut at a frame in it that is not among
    /// `frames`. Elsewhere, `frames` count for any code without unwind tables. In generated code that they lack,
    /// the walk follows the frame pointer, and marks the stack as cut.
    pub fn new(code: Range<u64>, mut frames: Vec<WalkedFrame>) -> Self {
        frames.sort_by_key(|it| (it.position.stack_pointer, it.position.address));
        frames.dedup_by_key(|it| (it.position.stack_pointer, it.position.address));
        Self { code, frames }
    }

    /// The addresses of the runtime's generated code.
    pub fn code(&self) -> &Range<u64> {
        &self.code
    }

    /// The frames, by rising stack pointer.
    pub fn frames(&self) -> &[WalkedFrame] {
        &self.frames
    }

    pub(crate) fn find(&self, stack_pointer: u64, address: RuntimeAddress) -> Option<&WalkedFrame> {
        let key = |it: &WalkedFrame| (it.position.stack_pointer, it.position.address);
        self.frames.get(self.frames.binary_search_by_key(&(stack_pointer, address), key).ok()?)
    }

    /// Gives the native walk's frames in generated code their locations.
    pub(super) fn name(&self, frames: &mut Vec<Frame>, mut site: impl FnMut(&Arc<Location>) -> Site) {
        // A walk by frame pointers does not say where frames are, so only a perf map can name those.
        // Outside `code`, the walk takes the site from the frames that it found here with a location.
        let is_ours = |it: &Frame| {
            let is_found = || self.find(it.stack_pointer, it.address).is_some_and(|it| it.location.is_some());
            it.stack_pointer != 0
                && (self.code.contains(&it.address.0) || (it.site == Site::Unknown && is_found()))
        };
        frames.retain_mut(|frame| {
            if is_ours(frame) {
                frame.site = match self.find(frame.stack_pointer, frame.address).map(|it| &it.location) {
                    Some(Some(location)) => site(location),
                    Some(None) => return false,
                    None => site(&Arc::new(Location {
                        unnamed: Some(Unnamed::Unread),
                        ..Location::new(FrameKind::Native)
                    })),
                };
                frame.address = RuntimeAddress(0);
            }
            true
        });
    }
}
