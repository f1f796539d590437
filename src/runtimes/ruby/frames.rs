//! Steps through a fiber's control frames from outside, as `ruby.h` does in the kernel.
//!
//! Ruby frees code and reuses its addresses, and a sample is named some milliseconds after it was taken. So a frame
//! carries a hash of its iseq and one of its method entry, and `naming` reads only objects that still have them.

use super::layout::{frame, kind, method};
use super::objects::{Objects, as_pointer, mix};

/// A deeper stack loses its outer frames. Ruby's default stack holds about 12,000.
pub(super) const MAX_FRAMES: usize = 16_384;
/// A block that is nested more deeply is named without its class.
const MAX_NESTING: usize = 12;
/// A thread that runs can change its frames while they are read.
const ATTEMPTS: usize = 3;

/// `struct ruby_frame`. A C method has no iseq, and code outside any method has no method entry.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "live", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub(super) struct RawFrame {
    pub flags: u64,
    pub pc: u64,
    pub iseq: u64,
    pub iseq_id: u64,
    pub method: u64,
    pub method_id: u64,
}

impl RawFrame {
    pub(super) fn kind(&self) -> u64 {
        self.flags & frame::KIND_MASK
    }

    /// Whether Ruby's own backtraces leave it out. No `rb_vm_exec` runs such a frame, even if it has the flag
    /// `FINISH`. The one without a program counter is pushed while an extension is initialised.
    pub(super) fn is_hidden(&self) -> bool {
        [frame::DUMMY, frame::C_BLOCK].contains(&self.kind()) || (self.kind() == frame::TOP && self.pc == 0)
    }
}

impl Objects<'_> {
    /// As `ruby_iseq_id` in `ruby.h`.
    pub(super) fn iseq_id(&self, iseq: u64) -> Option<u64> {
        self.internal_kind(iseq).filter(|it| *it == kind::ISEQ)?;
        let (at, body) = (self.at, self.pointer(iseq + self.at.iseq_body)?);
        let parts = [
            self.word(body + at.body_instructions)?,
            self.word(body + at.body_first_line)?,
            self.text_id(self.word(body + at.body_label)?)?,
            self.text_id(self.path_of(body)?)?,
        ];
        Some(parts.into_iter().fold(body, mix))
    }

    /// As in `take_ruby_frame` in `ruby.h`. No two definitions have the same serial number.
    pub(super) fn method_id(&self, entry: u64) -> Option<u64> {
        self.internal_kind(entry).filter(|it| *it == kind::METHOD_ENTRY)?;
        let serial =
            self.word(self.pointer(entry + self.at.method_definition)? + self.at.definition_serial)?;
        Some(mix(mix(0, serial), self.word(entry + self.at.method_owner)?))
    }

    /// The iseq that a method entry runs, if the method was written with `def`.
    pub(super) fn iseq_of(&self, entry: u64) -> Option<u64> {
        let definition = self.pointer(as_pointer(entry)? + self.at.method_definition)?;
        self.word(definition).filter(|it| it & method::KIND_MASK == method::ISEQ)?;
        self.pointer(definition + self.at.definition_iseq)
    }

    /// The method entry of an environment, or of one that encloses it. See `rb_vm_frame_method_entry` in
    /// [`vm_insnhelper.c`](https://github.com/ruby/ruby/blob/v3_4_0/vm_insnhelper.c).
    fn method_entry(&self, mut environment: u64) -> Option<u64> {
        for _ in 0..MAX_NESTING {
            let [mut entry, enclosing, flags] = self.memory.words(as_pointer(environment)? - 16)?;
            if self.internal_kind(entry) == Some(kind::SPECIAL_VARIABLES) {
                entry = self.word(entry + 8)?;
            }
            if self.internal_kind(entry) == Some(kind::METHOD_ENTRY) {
                return Some(entry);
            }
            environment = if flags & frame::IS_LOCAL == 0 { enclosing & !3 } else { 0 };
        }
        None
    }

    /// The frames of an execution context, innermost first, and whether there are more.
    fn walk(&self, context: u64) -> Option<(Vec<RawFrame>, bool)> {
        // The frames grow down from the end of the VM's stack.
        let [stack, words, top] = self.memory.words(context)?;
        let bytes = stack.checked_add(words.checked_mul(8)?)?.checked_sub(top)?;
        let count = (bytes / self.at.frame_size).min(MAX_FRAMES as u64);
        let all = self.memory.bytes(top, count * self.at.frame_size)?;
        let frames = all.chunks_exact(self.at.frame_size as usize).map(|bytes| {
            let [pc, _sp, iseq, _receiver, environment] =
                std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
            let flags = as_pointer(environment).and_then(|it| self.word(it)).unwrap_or(0);
            RawFrame {
                flags,
                pc,
                iseq,
                method: self.method_entry(environment).unwrap_or(0),
                ..RawFrame::default()
            }
        });
        Some((frames.collect(), count < bytes / self.at.frame_size))
    }

    /// Whether a control frame agrees with its environment, which was read a moment later.
    fn is_consistent(&self, raw: &RawFrame) -> bool {
        match raw.kind() {
            frame::METHOD => self.iseq_of(raw.method) == Some(raw.iseq),
            frame::C_METHOD => raw.iseq == 0 && raw.method != 0,
            frame::BLOCK | frame::CLASS | frame::TOP | frame::EVAL | frame::RESCUE => raw.iseq != 0,
            _ => raw.is_hidden(),
        }
    }

    /// The frames of a thread's running fiber, innermost first, and whether outer ones are missing. Inner frames
    /// that come and go faster than they can be read are left out, so their time goes to their caller.
    pub(super) fn frames_of(&self, thread: u64) -> Option<(Vec<RawFrame>, bool)> {
        let walk = || self.walk(self.pointer(thread + self.at.thread_context)?);
        let (mut frames, mut is_cut) = walk()?;
        for attempt in 1..=ATTEMPTS {
            let Some(outermost) = frames.iter().rposition(|it| !self.is_consistent(it)) else { break };
            if attempt == ATTEMPTS {
                frames.drain(..=outermost);
                break;
            }
            self.memory.unlimited().refresh();
            let before = std::mem::take(&mut frames);
            (frames, is_cut) = walk()?;
            // Then the thread is not running, and the frame is only of a sort that is not known here.
            if frames == before {
                break;
            }
        }
        for raw in &mut frames {
            raw.iseq_id = self.iseq_id(raw.iseq).unwrap_or(0);
            raw.method_id = self.method_id(raw.method).unwrap_or(0);
        }
        Some((frames, is_cut))
    }
}
