//! Walks a chain of frames. `python.h` does the same in the kernel, with the same result.

use super::code::code_id;
use super::objects::{Kind, Objects};

/// A deeper stack keeps its innermost frames and is marked.
pub(super) const MAX_FRAMES: usize = 8192;

/// Values of [`RawFrame::caller`] that are no addresses.
pub(super) const INTERPRETED: u64 = 0;
pub(super) const UNPLACED: u64 = 1;

/// A frame as it is in memory, before its code object is read for names and lines.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "live", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub(super) struct RawFrame {
    /// 0 for the entry frame, which from 3.12 marks where native code called the loop.
    pub code: u64,
    /// A hash of some of the code object's fields, which tells it from others that have had its address.
    pub code_id: u64,
    /// Bytes into the code; negative before the first instruction.
    pub instruction: i64,
    /// If native code called it: an address in the eval loop's native frame, or `UNPLACED`.
    pub caller: u64,
    pub address: u64,
    /// Only before 3.11.
    pub globals: u64,
}

/// Merges the frames that one thread has in several subinterpreters, by the native stack address of each eval
/// loop. Before 3.10 no such address is known, and the order stays.
pub(super) fn interleave(frames: &[RawFrame]) -> Vec<RawFrame> {
    let mut runs: Vec<_> = frames.split_inclusive(|it| it.caller != INTERPRETED).collect();
    runs.sort_by_key(|run| {
        run.last().map(|it| it.caller).filter(|it| *it != INTERPRETED).unwrap_or(u64::MAX)
    });
    runs.concat()
}

impl Objects<'_> {
    /// The innermost frame of the thread `state` or 0, and in 3.10 and 3.11 the eval loop's `CFrame`.
    pub(super) fn top_of(&self, state: u64) -> Option<(u64, Option<u64>)> {
        let at = self.at;
        let run = Some(at.thread_loop).filter(|it| *it != 0).and_then(|it| self.pointer(state + it));
        let frame =
            self.word(if at.thread_frame == 0 { run? + at.loop_frame } else { state + at.thread_frame })?;
        Some((frame, run))
    }

    /// Fills `frames` with those from `frame` outward. Returns `None` if it did not reach the outermost.
    pub(super) fn walk(
        &self,
        (mut frame, mut run): (u64, Option<u64>),
        may_run: bool,
        frames: &mut Vec<RawFrame>,
    ) -> Option<()> {
        let (at, mut met) = (self.at, 0);
        while frame != 0 {
            // Brent's algorithm: a cycle comes back to the frame that was noted at the latest power of two.
            (frame != met && frames.len() < MAX_FRAMES).then_some(())?;
            met = if frames.len().is_power_of_two() { frame } else { met };
            let address = super::objects::as_pointer(frame)?;
            let is_entry =
                at.minor < 11 || u64::from(self.byte(address + at.frame_entry)?) >= at.frame_entry_from;
            let found = if is_entry && at.minor >= 12 {
                RawFrame { caller: address, ..RawFrame::default() }
            } else if is_entry {
                let caller = run.unwrap_or(UNPLACED);
                run = run.and_then(|run| self.pointer(run + at.loop_previous));
                RawFrame { caller, ..self.frame(address)? }
            } else {
                self.frame(address)?
            };
            // The innermost frame was found a moment ago, and may have returned since.
            if may_run
                && found.code != 0
                && frames.last().is_some_and(|it| it.caller == INTERPRETED)
                && self.calls_nothing(&found)?
            {
                frames.clear();
            }
            frames.push(found);
            frame = self.word(address + at.frame_previous)?;
        }
        Some(())
    }

    /// Whether a frame is known not to be in a Python-to-Python call, so that a callee we read is stale.
    fn calls_nothing(&self, frame: &RawFrame) -> Option<bool> {
        let at = self.at;
        Some(match at.frame_return {
            // The saved stack top is -1 while the frame runs, since the real one is in a register.
            0 => self.int(frame.address + at.frame_top)? == -1,
            // Its return offset is still 0. So is that of the shim frame of an `__init__`, which does call.
            place => {
                self.array(frame.address + place)? == [0; 2]
                    && self.word(frame.code + at.code_name)? != self.word(frame.code + at.code_file)?
            }
        })
    }

    pub(super) fn frame(&self, address: u64) -> Option<RawFrame> {
        let (at, code) = (self.at, self.pointer(address + self.at.frame_code)?);
        let instruction = match at.minor {
            ..=9 => self.int(address + at.frame_instruction)?.into(),
            10 => 2 * i64::from(self.int(address + at.frame_instruction)?),
            // Without the GIL, each thread specialises a copy of its own.
            _ if at.code_copies != 0 => {
                let copy = u64::from(self.int(address + at.frame_copy)? as u32);
                let start = self.word(self.pointer(code + at.code_copies)? + 8 + 8 * copy)?;
                self.word(address + at.frame_instruction)?.wrapping_sub(start) as i64
            }
            _ => self.word(address + at.frame_instruction)?.wrapping_sub(code + at.code_instructions) as i64,
        };
        let globals = if at.minor < 11 { self.word(address + at.frame_globals)? } else { 0 };
        let code_id = code_id(self, code)?;
        Some(RawFrame { code, code_id, instruction, caller: INTERPRETED, address, globals })
    }

    /// The frame of a generator or a coroutine that has not ended, and its state.
    pub(super) fn generator(&self, object: u64) -> Option<(u64, GeneratorState)> {
        let (at, place) = (self.at, self.of_kind(Kind::Generator, object)? + self.at.generator_frame);
        let frame = if at.minor < 11 { self.pointer(place)? } else { place };
        let state = self.byte(if at.minor == 10 { frame } else { object } + at.generator_state)? as i8;
        let progress = match state {
            0 if at.minor < 10 && self.int(frame + at.frame_instruction)? < 0 => GeneratorState::Created,
            0 if at.minor < 10 => GeneratorState::Suspended,
            _ if at.minor < 10 => GeneratorState::Running,
            0 => GeneratorState::Running,
            1.. => return None,
            _ if u64::from(state.unsigned_abs()) == at.generator_created => GeneratorState::Created,
            _ => GeneratorState::Suspended,
        };
        Some((frame, progress))
    }

    /// What a suspended frame awaits: the last value on its stack.
    pub(super) fn awaited(&self, frame: u64) -> Option<u64> {
        let (at, top) = (self.at, frame + self.at.frame_top);
        let depth = || u64::try_from(self.int(top)?).ok().filter(|depth| *depth > 0);
        let end = match at.minor {
            10 => self.pointer(frame + at.frame_values)? + 8 * depth()?,
            11..=13 => frame + at.frame_locals + 8 * depth()?,
            _ => self.pointer(top)?,
        };
        self.pointer(end - 8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GeneratorState {
    Created,
    Suspended,
    Running,
}
