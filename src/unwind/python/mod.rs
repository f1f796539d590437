//! Reads CPython from outside: the frames, names and tasks that it keeps in its memory.
//!
//! Nothing here does I/O. Memory comes through [`Memory`], and is never trusted.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(not(target_arch = "aarch64"), path = "x86_64.rs")]
mod arch;
mod asyncio;
mod awaiting;
mod binary;
mod code;
mod copied;
mod coroutines;
mod cython;
mod dicts;
mod frames;
mod greenlets;
mod layout;
mod lines;
mod modules;
mod objects;
mod offsets;
mod qualified;
mod reader;
mod suspended;
mod threads;

pub(crate) use binary::{Build, Interpreter};
pub(crate) use copied::Namer;
pub(crate) use frames::{RawFrame, interleave};
pub(crate) use offsets::Offsets;
pub(crate) use reader::{Look, Reader};

use super::memory::{self, Memory, Pages};
use crate::pipeline::{Interpreted, InterpretedFrame};

impl Interpreter {
    /// What a sample carries if nobody read its frames. If its native stack shows that it had some,
    /// it then counts as cut.
    pub(crate) fn unread(&self) -> Interpreted {
        self.stack(Vec::new(), false)
    }

    /// What a sample carries of `frames`, which this interpreter ran.
    fn stack(&self, frames: Vec<InterpretedFrame>, is_cut: bool) -> Interpreted {
        Interpreted {
            frames,
            is_cut,
            interpreter: self.text(),
            loops: self.loops(),
            ..Interpreted::default()
        }
    }
}
