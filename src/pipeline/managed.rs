//! The frames that a language's runtime keeps itself, and how they are merged among the native ones.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::{Frame, Language, Location, RuntimeAddress, Site, WalkedCode};

/// Where a managed frame belongs among the native frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Anchor {
    /// Directly on top of the next managed frame, which called it.
    Caller,
    /// On top of the native frame whose part of the stack holds this address. That is where the
    /// interpreter's loop, which native code called to run this frame, keeps some of its state.
    Stack(u64),
    /// On top of the next native frame that is in [`ManagedStack::loops`]. This is for interpreters
    /// that keep nothing on the native stack.
    Loop,
}

/// A frame that a runtime keeps itself, already named.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "a frame is a name and a place")]
pub struct ManagedFrame {
    /// Its function, file and line.
    pub location: Arc<Location>,
    /// Its place among the native frames.
    pub anchor: Anchor,
}

/// The managed frames of one sample.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ManagedStack {
    /// The language that the process runs.
    pub language: &'static Language,
    /// Innermost first. If there are none, but the native stack passes through one of `loops`, they
    /// were not read, and the sample counts as cut.
    pub frames: Vec<ManagedFrame>,
    /// Whether frames are missing, because there were too many or they changed while being read.
    pub is_cut: bool,
    /// Whether the sample's native stack was taken at another moment than these frames. Only its
    /// frames below the outermost managed one are then kept, since those do not change.
    pub has_stale_native_stack: bool,
    /// Any address in the interpreter's machine code. It tells which binary holds the plumbing.
    pub interpreter: RuntimeAddress,
    /// The machine code of the interpreter's loop, and of the cold part that a compiler split from it.
    pub loops: [Range<u64>; 2],
    /// The runtime's name for the thread, which replaces the kernel's.
    pub thread: Option<Arc<str>>,
    /// The frames of generated code, if the runtime unwinds those itself.
    pub walked: Option<WalkedCode>,
}

impl ManagedStack {
    /// A stack with no frames.
    pub fn new(language: &'static Language) -> Self {
        Self {
            language,
            frames: Vec::new(),
            is_cut: false,
            has_stale_native_stack: false,
            interpreter: RuntimeAddress(0),
            loops: [0..0, 0..0],
            thread: None,
            walked: None,
        }
    }

    /// Whether the innermost frame takes a lock whose waiters may sleep in any system call.
    #[cfg(feature = "live")]
    pub(crate) fn takes_scheduled_lock(&self) -> bool {
        let innermost = self.frames.first().and_then(|it| it.location.symbols.first());
        innermost.and_then(self.language.wait_role) == Some(super::Role::ScheduledLock)
    }

    /// Puts each run of managed frames on top of the native frame that its anchor names. `frames[..base]` are
    /// the kernel's. Runs whose anchor the native walk did not reach go below all native frames.
    ///
    /// Returns whether the result is cut, given whether the native stack is.
    pub(super) fn merge(
        &self,
        frames: &mut Vec<Frame>,
        (base, is_native_cut): (usize, bool),
        mut site: impl FnMut(&Arc<Location>) -> Site,
    ) -> bool {
        let mut native = frames.split_off(base);
        if let Some(walked) = &self.walked {
            walked.name(&mut native, &mut site);
        }
        let mut frame_of = |frame: &ManagedFrame| Frame::new(RuntimeAddress(0), site(&frame.location));
        if self.frames.is_empty() && !self.has_stale_native_stack {
            let has_unread = native.iter().any(|it| self.is_loop(it.address));
            frames.append(&mut native);
            return self.is_cut || is_native_cut || has_unread;
        }
        if self.has_stale_native_stack {
            frames.extend(self.frames.iter().map(frame_of));
            let outermost = self.frames.last().map(|frame| frame.anchor);
            let place =
                outermost.and_then(|it| (0..native.len()).rfind(|at| self.is_loop_of(it, &native[*at..])));
            if let Some(place) = place {
                // The frames that are dropped here were still needed to unwind, so a raw capture must keep
                // their data.
                native[place].follows_addresses = native[..=place].iter().all(|it| it.follows_addresses);
                frames.extend(&native[place..]);
            }
            return self.is_cut || (is_native_cut && place.is_some());
        }
        let runs = || self.frames.split_inclusive(|frame| frame.anchor != Anchor::Caller);
        let loops = || native.iter().positions(|it| self.is_loop(it.address));
        // A loop that is just beginning or ending runs no frame.
        let is_idle = loops().count() == runs().count() + 1
            && self.is_loop(native[0].address)
            && (native[0].stack_pointer == 0 || self.frames.iter().all(|it| it.anchor == Anchor::Loop));
        let (mut taken, mut sought) = (0, usize::from(is_idle));
        let mut without_loop = 0;
        if self.language.counts_loops_from_root && !is_native_cut && !self.is_cut {
            let wanted = self.frames.iter().filter(|it| it.anchor == Anchor::Loop).count();
            without_loop = wanted.saturating_sub(loops().count());
            sought = loops().nth_back(wanted).map_or(0, |idle| idle + 1);
        }
        frames.extend(runs().take(without_loop).flatten().map(&mut frame_of));
        for run in runs().skip(without_loop) {
            let place =
                (sought..native.len()).find(|at| self.is_loop_of(run[run.len() - 1].anchor, &native[*at..]));
            let place = place.unwrap_or(native.len());
            frames.extend(&native[taken..place]);
            frames.extend(run.iter().map(&mut frame_of));
            (taken, sought) = (place, place + 1);
        }
        frames.extend(&native[taken..]);
        self.is_cut || is_native_cut
    }

    /// Whether `address` is in one of [`loops`](Self::loops).
    pub fn is_loop(&self, address: RuntimeAddress) -> bool {
        self.loops.iter().any(|code| code.contains(&address.0))
    }

    /// Whether the first of `native` can be the loop that ran a frame with this `anchor`.
    fn is_loop_of(&self, anchor: Anchor, native: &[Frame]) -> bool {
        match (anchor, native) {
            (Anchor::Stack(state), [own, next, ..]) if own.stack_pointer != 0 => {
                (own.stack_pointer..next.stack_pointer).contains(&state)
            }
            // A walk by frame pointers does not say where frames are.
            (Anchor::Stack(_), [own, ..]) if own.stack_pointer == 0 => self.is_loop(own.address),
            (Anchor::Loop, [own, ..]) => self.is_loop(own.address),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOP: u64 = 0x1000;

    /// Native frames are 100 bytes each and are shown by number, from 0. Managed ones are letters.
    fn merged(addresses: &[u64], anchors: &[Anchor]) -> String {
        merged_as(Language::OTHER, false, addresses, anchors)
    }

    fn merged_as(
        language: &'static Language,
        has_stale_native_stack: bool,
        addresses: &[u64],
        anchors: &[Anchor],
    ) -> String {
        let mut frames: Vec<_> = (addresses.iter().zip(0..))
            .map(|(address, depth)| Frame {
                stack_pointer: 100 * u64::from(depth + 1),
                ..Frame::new(RuntimeAddress(*address), Site::Generated(depth))
            })
            .collect();
        let frame = |anchor: &Anchor| ManagedFrame { location: Location::named("f").into(), anchor: *anchor };
        let managed = ManagedStack {
            frames: anchors.iter().map(frame).collect(),
            loops: [LOOP..LOOP + 1, 0..0],
            has_stale_native_stack,
            ..ManagedStack::new(language)
        };
        let mut letters = b'a'..;
        managed.merge(&mut frames, (0, false), |_| Site::Given(letters.next().unwrap().into()));
        let shown = frames.iter().map(|frame| match frame.site {
            Site::Generated(depth) => char::from_digit(depth, 10),
            Site::Given(letter) => char::from_u32(letter),
            _ => None,
        });
        shown.flatten().collect()
    }

    #[test]
    fn a_run_goes_on_top_of_the_frame_that_holds_its_state() {
        let anchors = [Anchor::Stack(250), Anchor::Caller, Anchor::Stack(410)];
        assert_eq!(merged(&[1; 5], &anchors), "0a12bc34");
    }

    #[test]
    fn runs_beyond_a_cut_native_stack_go_below_it() {
        assert_eq!(merged(&[1; 3], &[Anchor::Stack(150), Anchor::Stack(900)]), "a012b");
        assert_eq!(merged(&[], &[Anchor::Loop, Anchor::Loop]), "ab");
    }

    #[test]
    fn unplaced_runs_go_on_top_of_the_loops_in_turn() {
        assert_eq!(merged(&[1, LOOP, 1, LOOP, 1], &[Anchor::Loop; 2]), "0a12b34");
        assert_eq!(merged(&[LOOP, 1, LOOP, 1], &[Anchor::Loop; 2]), "a01b23");
    }

    #[test]
    fn a_native_stack_of_another_moment_gives_only_its_root() {
        assert_eq!(
            merged_as(Language::OTHER, true, &[1; 5], &[Anchor::Stack(250), Anchor::Stack(410)]),
            "ab34"
        );
        assert_eq!(merged_as(Language::OTHER, true, &[1, LOOP, 1, LOOP, 1], &[Anchor::Loop]), "a34");
        assert_eq!(merged_as(Language::OTHER, true, &[1; 3], &[Anchor::Stack(900)]), "a");
    }

    #[test]
    fn a_stack_through_the_loop_without_its_frames_is_cut() {
        let unread = ManagedStack { loops: [LOOP..LOOP + 1, 0..0], ..ManagedStack::new(Language::OTHER) };
        let is_cut = |addresses: [u64; 3]| {
            let mut frames = addresses.map(|it| Frame::new(RuntimeAddress(it), Site::Unknown)).to_vec();
            let is_cut = unread.merge(&mut frames, (0, false), |_| Site::Unknown);
            assert_eq!(frames.len(), 3);
            is_cut
        };
        assert_eq!([[1, LOOP, 1], [LOOP, 1, 1], [1, 1, 1]].map(is_cut), [true, true, false]);
    }

    #[test]
    fn counted_from_the_root_only_the_innermost_run_or_loop_is_left_over() {
        static FROM_ROOT: Language = Language::OTHER.counting_loops_from_root();
        assert_eq!(merged_as(&FROM_ROOT, false, &[1, LOOP, 1], &[Anchor::Loop; 2]), "a0b12");
        assert_eq!(merged_as(&FROM_ROOT, false, &[1, LOOP, 1, LOOP, 1], &[Anchor::Loop]), "012a34");
        assert_eq!(merged_as(&FROM_ROOT, false, &[1, LOOP, 1], &[Anchor::Loop, Anchor::Stack(9)]), "0a12b");
    }

    #[test]
    fn a_loop_that_has_no_frame_yet_gets_none() {
        assert_eq!(merged(&[LOOP, 1, LOOP, 1], &[Anchor::Loop]), "01a23");
    }
}
