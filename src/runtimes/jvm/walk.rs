//! Finds the frames of generated code in one copied stack.
//!
//! They form runs, each from a call by native code up to the next call of native code. Only the pipeline
//! can unwind the native frames between runs. So each word that can be the start of a run is tried, and the
//! pipeline takes the one at which its own walk arrives.

use rustc_hash::FxHashMap;

use super::callers::{Step, position};
use super::instructions::Call;
use super::sites::Sites;
use super::unloading::Reading;
use crate::pipeline::{FramePosition, Registers, RuntimeAddress, Snapshot, WalkedFrame};
use crate::runtimes::walking::OVERLAP_BYTES;
use crate::runtimes::x86_64::signal_context;

/// How many frames in a row may each have several callers.
const MAX_CHOICES: usize = 6;
/// A run that joins a known one does so early, so only this many frames of each are remembered.
const REMEMBERED_FRAMES: usize = 48;
/// How many frames are tried beyond two for each word of the stack.
const SPARE_STEPS: usize = 256;

/// How a run ends.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// In native code, with this stack pointer.
    Native(u64),
    /// Where the copy does, or where a virtual thread's frames go on in the heap.
    OutOfReach,
    /// At a frame that makes no sense.
    Broken,
}

pub(super) struct Walk<'a> {
    pub sites: &'a mut Sites,
    pub reading: Reading<'a>,
    pub stack: &'a Snapshot,
    frames: Vec<WalkedFrame>,
    /// By stack pointer and address, the ends of the runs that frames were found in.
    ends: FxHashMap<(u64, RuntimeAddress), End>,
    steps_left: usize,
}

pub(super) fn walk(sites: &mut Sites, reading: Reading<'_>, stack: &Snapshot) -> Vec<WalkedFrame> {
    let steps_left = stack.size() / 4 + SPARE_STEPS;
    let mut walk = Walk { sites, reading, stack, frames: Vec::new(), ends: FxHashMap::default(), steps_left };
    let registers = stack.registers();
    if let Some(top) = interrupted_at(registers) {
        let rest = match walk.is_generated(top.address.0) {
            true => walk.run(top, Some(registers).filter(|_| !stack.is_after_call)),
            false => End::Native(top.stack_pointer),
        };
        if let End::Native(start) = rest {
            walk.search_runs(start);
        }
    }
    // Compiled code keeps any data in rbp, which a capture must not hold.
    let (mut frames, code) = (walk.frames, &walk.sites.code_cache.addresses);
    for WalkedFrame { position, caller, .. } in &mut frames {
        position.frame_pointer = None;
        if let Some(caller) = caller {
            caller.frame_pointer.take_if(|fp| code.contains(&caller.address.0) || stack.word(*fp).is_none());
        }
    }
    frames
}

fn interrupted_at(registers: &Registers) -> Option<FramePosition> {
    position(registers.stack_pointer()?, registers.pc().0, registers.frame_pointer())
}

impl Walk<'_> {
    pub(super) fn is_generated(&self, address: u64) -> bool {
        self.sites.code_cache.addresses.contains(&address)
    }

    pub(super) fn is_past_copy(&self, end: u64) -> bool {
        self.stack.word(end - 8).is_none()
    }

    /// Tries the words from `start` up, but not those deep within a run that was found.
    fn search_runs(&mut self, start: u64) {
        let (stack, code, mut known) = (self.stack, self.sites.code_cache.addresses.clone(), 0..0);
        for range in stack.memory() {
            let (base, bytes) = (range.start().0, range.bytes());
            let mut offset = (start.saturating_sub(base) as usize).max(base.wrapping_neg() as usize % 8);
            while let Some(word) = bytes.get(offset..).and_then(<[u8]>::first_chunk) {
                let (slot, word) = (base.wrapping_add(offset as u64), u64::from_le_bytes(*word));
                offset += 8;
                if slot >= known.start && slot < known.end {
                    offset = (known.end - base) as usize;
                } else if word >= code.start && word < code.end {
                    match self.try_run(slot, word) {
                        Some(End::Native(end)) => known = slot + OVERLAP_BYTES..end,
                        Some(End::OutOfReach) => known = slot + OVERLAP_BYTES..u64::MAX,
                        _ if self.steps_left == 0 => return,
                        _ => {}
                    }
                }
            }
        }
    }

    /// Follows the run that would begin with `address`, which is in `slot`, if one can.
    fn try_run(&mut self, slot: u64, address: u64) -> Option<End> {
        let at = position(slot.checked_add(8)?, address, None)?;
        // HotSpot handles null pointers and some safepoints in signal handlers.
        if let Some(registers) = signal_context(self.stack, slot, address) {
            return Some(self.run(interrupted_at(&registers)?, Some(&registers)));
        }
        if self.ends.contains_key(&(at.stack_pointer, at.address)) {
            return None;
        }
        self.steps_left = self.steps_left.checked_sub(1)?;
        let calls_native_code = match self.sites.call_before(&self.reading, address)? {
            Call::To(target) => !self.is_generated(target),
            call => call == Call::Unknown && address != self.sites.call_stub_return,
        };
        calls_native_code.then(|| self.run(at, None))
    }

    fn run(&mut self, at: FramePosition, registers: Option<&Registers>) -> End {
        let first = self.frames.len();
        let end = self.follow(at, registers, MAX_CHOICES);
        let found = self.frames[first..].iter().take(REMEMBERED_FRAMES).filter(|_| end != End::Broken);
        self.ends.extend(found.map(|it| ((it.position.stack_pointer, it.position.address), end)));
        end
    }

    /// Adds the frames from `at` on.
    fn follow(&mut self, mut at: FramePosition, mut registers: Option<&Registers>, choices: usize) -> End {
        loop {
            if !self.is_generated(at.address.0) {
                return End::Native(at.stack_pointer);
            }
            if let Some(end) = self.ends.get(&(at.stack_pointer, at.address)) {
                return *end;
            }
            let Some(steps_left) = self.steps_left.checked_sub(1) else { return End::Broken };
            self.steps_left = steps_left;
            let Some(Step { location, callers, is_last }) = self.step(at, registers.take()) else {
                return End::Broken;
            };
            self.frames.push(WalkedFrame { position: at, location, caller: callers.first().copied() });
            match callers[..] {
                [] if is_last => return End::OutOfReach,
                [caller] => at = caller,
                [_, _, ..] if choices > 0 => return self.choose(&callers, choices - 1),
                _ => {
                    self.frames.last_mut().into_iter().for_each(|it| it.caller = None);
                    return End::Broken;
                }
            }
        }
    }

    /// Gives the latest frame the first of `callers` whose run ends well. If none does, it gets the first at
    /// which a frame can stand, with as much of that run as was found.
    fn choose(&mut self, callers: &[FramePosition], choices: usize) -> End {
        let (first, mut fallback) = (self.frames.len(), None);
        for (index, caller) in callers.iter().enumerate() {
            if callers[..index].contains(caller) {
                continue;
            }
            self.frames[first - 1].caller = Some(*caller);
            let end = self.follow(*caller, None, choices);
            if end != End::Broken {
                return end;
            }
            let found = self.frames.split_off(first);
            // A word that an earlier call left behind makes one frame, but seldom two.
            fallback = fallback.or((found.len() > 1).then_some(found));
        }
        self.frames[first - 1].caller = fallback.as_ref().map(|found| found[0].position);
        self.frames.extend(fallback.into_iter().flatten());
        End::Broken
    }
}
