//! Steps through a thread's frames from outside, as `php.h` does in the kernel.

use super::layout::Offsets;
use super::names::{MAX_TEXT_BYTES, Source};
use super::offsets::{
    CLASS_NAME, FRAME_CALL_INFO, FRAME_FUNCTION, FRAME_OBJECT, FRAME_OPLINE, FRAME_PREVIOUS, FUNCTION_NAME,
    FUNCTION_SCOPE, FUNCTION_TYPE, INTERNAL_FUNCTION, IS_PERMANENT, IS_STRING, OPLINE_BYTES, OPLINE_LINE,
    STRING_BYTES, STRING_INFO, STRING_LENGTH, TYPE_MASK,
};
use super::stack::{Call, StackBuilder};
use crate::runtimes::Memory;
use crate::runtimes::memory::ADDRESSES;

pub(super) const MAX_FRAMES: usize = 1 << 14;

/// The word at `address`, if it is null or can be a pointer.
fn optional_pointer(memory: &dyn Memory, address: u64) -> Option<Option<u64>> {
    let word = memory.word(address)?;
    if word == 0 { Some(None) } else { ADDRESSES.contains(&word).then_some(Some(word)) }
}

/// Which `zend_string`s may be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strings {
    Any,
    /// Those that outlive a request, and so are still what they were at an earlier sample.
    #[cfg(feature = "live")]
    Permanent,
}

/// Replaces `text` with that of the `zend_string` at `address`.
pub(super) fn read_text(
    memory: &dyn Memory,
    address: u64,
    wanted: Strings,
    text: &mut Vec<u8>,
) -> Option<()> {
    let info = u64::from(memory.number(address + STRING_INFO, 4)?);
    if info & TYPE_MASK != IS_STRING || (wanted != Strings::Any && info & IS_PERMANENT == 0) {
        return None;
    }
    let length = u32::try_from(memory.word(address + STRING_LENGTH)?).ok()? as usize;
    text.resize(length.min(MAX_TEXT_BYTES), 0);
    memory.read(address + STRING_BYTES + (length - text.len()) as u64, text)
}

pub(super) struct Walk<'a> {
    memory: &'a dyn Memory,
    at: &'a Offsets,
    source: Source,
    steps_left: usize,
}

impl<'a> Walk<'a> {
    pub(super) fn new(memory: &'a dyn Memory, at: &'a Offsets) -> Self {
        Self { memory, at, source: Source::default(), steps_left: MAX_FRAMES }
    }

    /// Whether it stopped at the limit, so that another try would end no better.
    pub(super) fn is_too_deep(&self) -> bool {
        self.steps_left == 0
    }

    /// Adds the frames of the thread that has these `globals`. `None` if it did not reach the outermost.
    pub(super) fn read(&mut self, globals: u64, stack: &mut StackBuilder<'_>) -> Option<()> {
        let (memory, at) = (self.memory, self.at);
        let (mut next, mut callee) = (optional_pointer(memory, globals + u64::from(at.globals_frame))?, 0);
        while let Some(frame) = next {
            self.take(frame, false, stack)?;
            let is_placeholder = |object: &u64| {
                object + u64::from(at.generator_placeholder) == frame
                    && memory.word(frame + FRAME_FUNCTION) == Some(0)
            };
            if let Some(generator) = memory.pointer(frame + FRAME_OBJECT).filter(is_placeholder) {
                self.take_delegating(generator, callee, stack)?;
            }
            (next, callee) = (optional_pointer(memory, frame + FRAME_PREVIOUS)?, frame);
        }
        Some(())
    }

    /// Adds `generator` and its delegates, up to the one whose frame is `running`.
    fn take_delegating(
        &mut self,
        mut generator: u64,
        running: u64,
        stack: &mut StackBuilder<'_>,
    ) -> Option<()> {
        while let Some(delegate) = self.memory.pointer(generator + u64::from(self.at.generator_delegate))
            && let Some(frame) = self.memory.pointer(generator + u64::from(self.at.generator_frame))
            && frame != running
        {
            self.take(frame, true, stack)?;
            generator = delegate;
        }
        Some(())
    }

    fn take(&mut self, frame: u64, is_delegating: bool, stack: &mut StackBuilder<'_>) -> Option<()> {
        let Self { memory, at, source, steps_left } = self;
        *steps_left = steps_left.checked_sub(1)?;
        let memory = *memory;
        let Some(function) = optional_pointer(memory, frame + FRAME_FUNCTION)? else { return Some(()) };
        let field = |offset: u32| function + u64::from(offset);
        let function_type = u64::from(memory.number(function + FUNCTION_TYPE, 4)? as u8);
        let class = optional_pointer(memory, function + FUNCTION_SCOPE)?;
        let mut places = [Some(function + FUNCTION_NAME), class.map(|it| it + CLASS_NAME), None];
        (source.line, source.start_line) = (0, 0);
        if function_type != INTERNAL_FUNCTION {
            places[2] = Some(field(at.function_file));
            source.start_line = memory.number(field(at.function_start_line), 4)?;
            // A frame that has just begun, or that an exception passes through, points to no opline of its own.
            let (opline, first) =
                (memory.word(frame + FRAME_OPLINE)?, memory.word(field(at.function_oplines))?);
            if opline.wrapping_sub(first) / OPLINE_BYTES
                < memory.number(field(at.function_opline_count), 4)?.into()
            {
                source.line = memory.number(opline.checked_add(OPLINE_LINE)?, 4)?;
            }
        }
        for (place, text) in
            places.into_iter().zip([&mut source.function, &mut source.class, &mut source.file])
        {
            text.clear();
            if let Some(string) = place.map_or(Some(None), |it| optional_pointer(memory, it))? {
                read_text(memory, string, Strings::Any, text)?;
            }
        }
        let info = memory.number(frame + FRAME_CALL_INFO, 4)?.into();
        stack.push(Call { function_type, info, is_delegating }, source)
    }
}
