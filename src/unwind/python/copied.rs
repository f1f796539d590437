//! Names the frames that were walked elsewhere, as in the kernel.

use std::cell::Cell;

use super::code::Codes;
use super::objects::{Kinds, Objects};
use super::{Interpreter, Memory, Pages, RawFrame};
use crate::pipeline::{Interpreted, MemoryRange};

/// Enough to search the largest modules for qualified names.
const FUEL: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Namer {
    codes: Codes,
    pages: Pages,
}

impl Namer {
    /// `copied` are the code objects that the walker had not met before, with their strings.
    /// What is not among them is sought in `live`, the process as it is now.
    pub(crate) fn name(
        &mut self,
        (pid, interpreter): (u32, &Interpreter),
        (raw, is_cut): (&[RawFrame], bool),
        copied: &[MemoryRange],
        live: impl Memory,
    ) -> Interpreted {
        let live = self.pages.of(live);
        let memory = |address: u64, bytes: &mut [u8]| {
            let held = copied.iter().find_map(|range| {
                range
                    .bytes()
                    .get(usize::try_from(address.checked_sub(range.start().0)?).ok()?..)?
                    .get(..bytes.len())
            });
            match held {
                Some(held) => bytes.copy_from_slice(held),
                None => live.read(address, bytes)?,
            }
            Some(())
        };
        let (kinds, fuel) = (&Kinds::default(), &Cell::new(FUEL));
        let objects = Objects { memory: &memory, at: interpreter.offsets(), kinds, fuel };
        let mut frames = Vec::with_capacity(raw.len());
        let is_whole = self.codes.name((pid, interpreter), &objects, raw, &mut frames).is_some();
        interpreter.stack(frames, is_cut || !is_whole)
    }
}
