//! The frames that an interpreter was running, and their places among the native ones.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::{Frame, LabelValue, Location, RawSample, RuntimeAddress, Site};

/// The label that says whether a thread held Python's global lock, and its two values.
pub(crate) const GIL: &str = "gil";
pub(crate) const GIL_HELD: &str = "held";
const GIL_RELEASED: &str = "released";

/// What called an interpreted frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    /// The next frame, in the same run of the interpreter's loop.
    Interpreted,
    /// Native code, which began a run of the loop. That keeps some state at this place on the stack.
    Native(u64),
    /// Native code, in an interpreter that keeps nothing on the stack.
    Unplaced,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct InterpretedFrame {
    pub location: Arc<Location>,
    pub caller: Caller,
}

/// What a source read of an interpreter for one sample.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interpreted {
    /// Innermost first. If there are none, but the native stack passes through one of `loops`, they
    /// were not read, and the sample counts as cut.
    pub frames: Vec<InterpretedFrame>,
    /// Whether frames are missing, because there were too many or they changed while being read.
    pub is_cut: bool,
    /// Whether the sample's native stack is of another moment. Then only its part below all these
    /// frames, which stays the same, is kept.
    pub is_apart: bool,
    /// Some address in the interpreter's machine code.
    pub interpreter: RuntimeAddress,
    /// The machine code of its loop and of that one's cold part, for when the stack does not tell.
    pub loops: [Range<u64>; 2],
    /// The interpreter's name for the thread, if the sample is to go by that.
    pub thread: Option<Arc<str>>,
}

impl RawSample {
    /// Gives it Python frames, and the label `gil` if it is known whether its thread held that.
    pub(crate) fn interpret(&mut self, interpreted: Arc<Interpreted>, holds_gil: Option<bool>) {
        static TEXTS: LazyLock<[Arc<str>; 3]> =
            LazyLock::new(|| [GIL_RELEASED, GIL_HELD, GIL].map(Arc::from));
        self.interpreted = Some(interpreted);
        if let Some(holds_gil) = holds_gil {
            self.labels.insert(TEXTS[2].clone(), LabelValue::Text(TEXTS[usize::from(holds_gil)].clone()));
        }
    }
}

impl Interpreted {
    /// Puts each run of frames on top of the native frame of the loop that ran it. `frames[..base]`
    /// are the kernel's. Runs whose loop was not reached go below all native frames.
    ///
    /// Returns whether the result is cut, given whether the native stack is.
    pub(super) fn merge(
        &self,
        frames: &mut Vec<Frame>,
        (base, is_native_cut): (usize, bool),
        mut site: impl FnMut(&Arc<Location>) -> Site,
    ) -> bool {
        let mut native = frames.split_off(base);
        let mut frame_of = |frame: &InterpretedFrame| Frame::new(RuntimeAddress(0), site(&frame.location));
        if self.frames.is_empty() && !self.is_apart {
            let has_unread = native.iter().any(|it| self.is_loop(it.address));
            frames.append(&mut native);
            return self.is_cut || is_native_cut || has_unread;
        }
        if self.is_apart {
            frames.extend(self.frames.iter().map(frame_of));
            let outermost = self.frames.last().map(|frame| frame.caller);
            let place =
                outermost.and_then(|it| (0..native.len()).rfind(|at| self.is_loop_of(it, &native[*at..])));
            if let Some(place) = place {
                // A capture must keep whatever it took to get there.
                native[place].follows_addresses = native[..=place].iter().all(|it| it.follows_addresses);
                frames.extend(&native[place..]);
            }
            return self.is_cut || (is_native_cut && place.is_some());
        }
        let runs = || self.frames.split_inclusive(|frame| frame.caller != Caller::Interpreted);
        // A loop that is just beginning or ending runs no frame.
        let is_idle = native.iter().filter(|it| self.is_loop(it.address)).count() == runs().count() + 1
            && self.is_loop(native[0].address)
            && (native[0].stack_pointer == 0 || self.frames.iter().all(|it| it.caller == Caller::Unplaced));
        let (mut taken, mut sought) = (0, usize::from(is_idle));
        for run in runs() {
            let place =
                (sought..native.len()).find(|at| self.is_loop_of(run[run.len() - 1].caller, &native[*at..]));
            let place = place.unwrap_or(native.len());
            frames.extend(&native[taken..place]);
            frames.extend(run.iter().map(&mut frame_of));
            (taken, sought) = (place, place + 1);
        }
        frames.extend(&native[taken..]);
        self.is_cut || is_native_cut
    }

    pub(crate) fn is_loop(&self, address: RuntimeAddress) -> bool {
        self.loops.iter().any(|code| code.contains(&address.0))
    }

    /// Whether the first of `native` can be the loop that ran a frame with this `caller`.
    fn is_loop_of(&self, caller: Caller, native: &[Frame]) -> bool {
        match (caller, native) {
            (Caller::Native(state), [own, next, ..]) if own.stack_pointer != 0 => {
                (own.stack_pointer..next.stack_pointer).contains(&state)
            }
            // A walk by frame pointers does not say where frames are.
            (Caller::Native(_), [own, ..]) if own.stack_pointer == 0 => self.is_loop(own.address),
            (Caller::Unplaced, [own, ..]) => self.is_loop(own.address),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOP: u64 = 0x1000;

    /// Native frames are 100 bytes each and are shown by number, from 0. Interpreted ones are letters.
    fn merged(addresses: &[u64], callers: &[Caller]) -> String {
        merged_as(false, addresses, callers)
    }

    fn merged_as(is_apart: bool, addresses: &[u64], callers: &[Caller]) -> String {
        let mut frames: Vec<_> = (addresses.iter().zip(0..))
            .map(|(address, depth)| Frame {
                stack_pointer: 100 * u64::from(depth + 1),
                ..Frame::new(RuntimeAddress(*address), Site::Generated(depth))
            })
            .collect();
        let frame =
            |caller: &Caller| InterpretedFrame { location: Location::named("f").into(), caller: *caller };
        let interpreted = Interpreted {
            frames: callers.iter().map(frame).collect(),
            loops: [LOOP..LOOP + 1, 0..0],
            is_apart,
            ..Interpreted::default()
        };
        let mut letters = b'a'..;
        interpreted.merge(&mut frames, (0, false), |_| Site::Given(letters.next().unwrap().into()));
        let shown = frames.iter().map(|frame| match frame.site {
            Site::Generated(depth) => char::from_digit(depth, 10),
            Site::Given(letter) => char::from_u32(letter),
            _ => None,
        });
        shown.flatten().collect()
    }

    #[test]
    fn a_run_goes_on_top_of_the_frame_that_holds_its_state() {
        let callers = [Caller::Native(250), Caller::Interpreted, Caller::Native(410)];
        assert_eq!(merged(&[1; 5], &callers), "0a12bc34");
    }

    #[test]
    fn runs_beyond_a_cut_native_stack_go_below_it() {
        assert_eq!(merged(&[1; 3], &[Caller::Native(150), Caller::Native(900)]), "a012b");
        assert_eq!(merged(&[], &[Caller::Unplaced, Caller::Unplaced]), "ab");
    }

    #[test]
    fn unplaced_runs_go_on_top_of_the_loops_in_turn() {
        assert_eq!(merged(&[1, LOOP, 1, LOOP, 1], &[Caller::Unplaced; 2]), "0a12b34");
        assert_eq!(merged(&[LOOP, 1, LOOP, 1], &[Caller::Unplaced; 2]), "a01b23");
    }

    #[test]
    fn a_native_stack_of_another_moment_gives_only_its_root() {
        assert_eq!(merged_as(true, &[1; 5], &[Caller::Native(250), Caller::Native(410)]), "ab34");
        assert_eq!(merged_as(true, &[1, LOOP, 1, LOOP, 1], &[Caller::Unplaced]), "a34");
        assert_eq!(merged_as(true, &[1; 3], &[Caller::Native(900)]), "a");
    }

    #[test]
    fn a_stack_through_the_loop_without_its_frames_is_cut() {
        let unread = Interpreted { loops: [LOOP..LOOP + 1, 0..0], ..Interpreted::default() };
        let is_cut = |addresses: [u64; 3]| {
            let mut frames = addresses.map(|it| Frame::new(RuntimeAddress(it), Site::Unknown)).to_vec();
            let is_cut = unread.merge(&mut frames, (0, false), |_| Site::Unknown);
            assert_eq!(frames.len(), 3);
            is_cut
        };
        assert_eq!([[1, LOOP, 1], [LOOP, 1, 1], [1, 1, 1]].map(is_cut), [true, true, false]);
    }

    #[test]
    fn a_loop_that_has_no_frame_yet_gets_none() {
        assert_eq!(merged(&[LOOP, 1, LOOP, 1], &[Caller::Unplaced]), "01a23");
    }
}
