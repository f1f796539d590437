//! Names Go code, with lines and inlined calls, from the table that even a stripped binary has.

use crate::formats::pclntab::Pclntab;
use crate::pipeline::ElfAddress;

/// More is a loop.
const MAX_INLINING: usize = 256;

pub(super) struct Frame<'a> {
    pub function: &'a [u8],
    pub file: Option<&'a [u8]>,
    pub line: u32,
    pub start_line: u32,
}

/// The functions at `address`, innermost first, if it is in Go code.
pub(super) fn frames(table: &Pclntab, address: ElfAddress) -> Option<Vec<Frame<'_>>> {
    let function = table.function_at(address)?;
    let (mut distance, mut frames) = (u32::try_from(address.0 - function.start.0).ok()?, Vec::new());
    // Padding has no line, nor has C code that Go's linker took in.
    function.line(distance)?;
    let frame = |name, start_line, distance| Frame {
        function: name,
        file: function.file(distance),
        line: function.line(distance).unwrap_or(0),
        start_line,
    };
    while frames.len() < MAX_INLINING
        && let Some(inlined) = function.inlined(distance)
    {
        frames.push(frame(inlined.name, inlined.start_line, distance));
        distance = inlined.call;
    }
    frames.push(frame(function.name()?, function.start_line(), distance));
    Some(frames)
}
