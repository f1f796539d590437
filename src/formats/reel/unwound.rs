//! The unwound stacks of a capture.
//!
//! A call site mostly leads to one of a few addresses, all in one function. So a frame is written as its place among
//! the callees that its caller has had, or else as its distance from the latest of those. Both are small numbers.

use std::io;
use std::sync::Arc;

use prost::Message;
use rustc_hash::FxHashMap;

use super::ReelError::{self, Invalid};
use crate::pipeline::{Location, MAX_DEPTH, RuntimeAddress, UnwoundFrame, UnwoundStack};

/// How many callees are kept for one caller, and how many may be added before all are forgotten.
const MAX_CALLEES: usize = 64;
const MAX_ADDED: usize = 1 << 16;

const MALFORMED: ReelError = Invalid("an unwound stack is malformed, or over the limit of 65,536 frames");

const INSTRUCTION: u64 = 0;
const RETURN_ADDRESS: u64 = 1;
const LOCATION: u64 = 2;
const UNKNOWN: u64 = 3;
const CUT: u64 = 4;

/// A frame's kind, and its address or the number of its location.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Step {
    kind: u64,
    number: u64,
}

impl Step {
    /// Stands for the caller of an outermost frame.
    const ROOT: Self = Self { kind: u64::MAX, number: 0 };

    fn of(
        frame: &UnwoundFrame,
        number_of: impl FnOnce(&Arc<Location>) -> io::Result<u64>,
    ) -> io::Result<Self> {
        let (kind, number) = match frame {
            UnwoundFrame::At(address) => (INSTRUCTION, address.0),
            UnwoundFrame::After(address) => (RETURN_ADDRESS, address.0),
            UnwoundFrame::Given(location) => (LOCATION, number_of(location)?),
            UnwoundFrame::Unknown => (UNKNOWN, 0),
            UnwoundFrame::Cut => (CUT, 0),
        };
        Ok(Self { kind, number })
    }

    fn frame(self, locations: &[Arc<Location>]) -> Result<UnwoundFrame, ReelError> {
        match self.kind {
            INSTRUCTION => Ok(UnwoundFrame::At(RuntimeAddress(self.number))),
            RETURN_ADDRESS => Ok(UnwoundFrame::After(RuntimeAddress(self.number))),
            LOCATION => super::numbered(locations, self.number).map(UnwoundFrame::Given),
            UNKNOWN => Ok(UnwoundFrame::Unknown),
            CUT => Ok(UnwoundFrame::Cut),
            _ => Err(Invalid("a frame is of an unknown kind")),
        }
    }

    /// Its distance from `base` in zigzag form, with its kind as the lowest bit. `None` if those do not fit.
    fn relative_to(self, base: Self) -> Option<u64> {
        let distance = self.number.wrapping_sub(base.number) as i64;
        let zigzag = ((distance << 1) ^ (distance >> 63)) as u64;
        (self.kind <= RETURN_ADDRESS && zigzag < 1 << 62).then_some(zigzag << 1 | self.kind)
    }

    /// The reverse of [`relative_to`](Self::relative_to).
    fn from_relative(code: u64, base: Self) -> Self {
        let distance = (code >> 2) ^ (code >> 1 & 1).wrapping_neg();
        Self { kind: code & 1, number: base.number.wrapping_add(distance) }
    }
}

/// A stack in full, innermost frame first, as versions 1 and 2 have it.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Steps {
    #[prost(bytes, tag = "1")]
    kinds: Vec<u8>,
    #[prost(uint64, repeated, tag = "2")]
    numbers: Vec<u64>,
}

impl Steps {
    pub(super) fn decode(self, locations: &[Arc<Location>]) -> Result<UnwoundStack, ReelError> {
        if self.kinds.len() != self.numbers.len() || self.kinds.len() > MAX_DEPTH + 1 {
            return Err(MALFORMED);
        }
        let steps = self.kinds.into_iter().zip(self.numbers);
        let frames = steps.map(|(kind, number)| Step { kind: kind.into(), number }.frame(locations));
        frames.collect::<Result<_, _>>().map(UnwoundStack)
    }
}

/// The frames that each frame has called so far, the latest first. A writer and its reader keep equal copies.
#[derive(Default)]
pub(super) struct Callees {
    by_caller: FxHashMap<Step, Vec<Step>>,
    added: usize,
}

/// Moves `callee` to the front from its `place`, or adds it there if it has none.
fn move_to_front(callees: &mut Vec<Step>, callee: Step, place: Option<usize>) {
    match place {
        Some(place) => callees[..=place].rotate_right(1),
        None => {
            callees.truncate(MAX_CALLEES - 1);
            callees.insert(0, callee);
        }
    }
}

impl Callees {
    fn begin_stack(&mut self) {
        if self.added >= MAX_ADDED {
            *self = Self::default();
        }
    }

    pub(super) fn encode(
        &mut self,
        stack: &UnwoundStack,
        mut number_of: impl FnMut(&Arc<Location>) -> io::Result<u64>,
    ) -> io::Result<Vec<u64>> {
        self.begin_stack();
        let (mut codes, mut caller) = (Vec::with_capacity(stack.0.len()), Step::ROOT);
        for frame in stack.0.iter().rev() {
            let (step, callees) =
                (Step::of(frame, &mut number_of)?, self.by_caller.entry(caller).or_default());
            let (place, known) = (callees.iter().position(|it| *it == step), callees.len() as u64);
            match (place, step.relative_to(*callees.first().unwrap_or(&caller))) {
                (Some(place), _) => codes.push(place as u64),
                (None, Some(relative)) => codes.push(known + 1 + relative),
                (None, None) => codes.extend([known, step.kind, step.number]),
            }
            move_to_front(callees, step, place);
            self.added += usize::from(place.is_none());
            caller = step;
        }
        Ok(codes)
    }

    pub(super) fn decode(
        &mut self,
        codes: Vec<u64>,
        locations: &[Arc<Location>],
    ) -> Result<UnwoundStack, ReelError> {
        self.begin_stack();
        let (mut frames, mut caller) = (Vec::with_capacity(codes.len().min(MAX_DEPTH)), Step::ROOT);
        let mut codes = codes.into_iter();
        while let Some(code) = codes.next() {
            if frames.len() > MAX_DEPTH {
                return Err(MALFORMED);
            }
            let callees = self.by_caller.entry(caller).or_default();
            let (step, place) = match code.checked_sub(callees.len() as u64) {
                None => (callees[code as usize], Some(code as usize)),
                Some(0) => {
                    let (kind, number) = codes.next().zip(codes.next()).ok_or(MALFORMED)?;
                    (Step { kind, number }, None)
                }
                Some(past) => (Step::from_relative(past - 1, *callees.first().unwrap_or(&caller)), None),
            };
            frames.push(step.frame(locations)?);
            move_to_front(callees, step, place);
            self.added += usize::from(place.is_none());
            caller = step;
        }
        frames.reverse();
        Ok(UnwoundStack(frames))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(outermost_first: &[u64]) -> UnwoundStack {
        UnwoundStack(
            outermost_first.iter().rev().map(|it| UnwoundFrame::After(RuntimeAddress(*it))).collect(),
        )
    }

    /// This is the example in `docs/capture-format.md`.
    #[test]
    fn a_frame_is_its_place_among_known_callees_or_its_distance_from_the_latest() {
        let mut callees = Callees::default();
        let mut encode = |addresses| callees.encode(&stack(addresses), |_| unreachable!()).unwrap();
        assert_eq!([&[100, 90], &[100, 93], &[100, 90]].map(|it| encode(it)), [[402, 40], [0, 15], [0, 1]]);
    }

    #[test]
    fn any_stacks_come_back_equal_and_the_table_stays_bounded() {
        let locations = [Arc::new(Location::named("given"))];
        let (mut random, [mut writer, mut reader]) = (fastrand::Rng::with_seed(1), <[Callees; 2]>::default());
        let mut frame = || match random.u8(..10) {
            0 => UnwoundFrame::Given(locations[0].clone()),
            1 => [UnwoundFrame::Unknown, UnwoundFrame::Cut][random.usize(..2)].clone(),
            2..5 => UnwoundFrame::At(RuntimeAddress(random.u64(..))),
            _ => UnwoundFrame::After(RuntimeAddress(random.u64(..200).wrapping_sub(100))),
        };
        for depth in (0..20).cycle().take(MAX_ADDED / 4) {
            let stack = UnwoundStack(std::iter::repeat_with(&mut frame).take(depth).collect());
            let codes = writer.encode(&stack, |_| Ok(0)).unwrap();
            assert_eq!(reader.decode(codes, &locations).unwrap(), stack);
        }
        assert!(reader.by_caller.values().all(|callees| callees.len() <= MAX_CALLEES));
        assert!(reader.added < MAX_ADDED + 20);
    }

    #[test]
    fn malformed_codes_are_refused() {
        for codes in [vec![0, RETURN_ADDRESS], vec![0, 9, 0], vec![0, LOCATION, 0], vec![99; MAX_DEPTH + 2]] {
            assert!(Callees::default().decode(codes, &[]).is_err());
        }
    }
}
