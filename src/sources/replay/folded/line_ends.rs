//! Reads text whose lines end in any system's way.

use std::io::{self, Read};

/// Turns CRLF and a lone CR into LF. Lines that ran together would pass for one deep stack.
pub(super) struct LineEnds<R> {
    input: R,
    follows_return: bool,
}

impl<R> LineEnds<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, follows_return: false }
    }
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (length, mut kept) = (self.input.read(buffer)?, 0);
            if length == 0 || !(self.follows_return || memchr::memchr(b'\r', &buffer[..length]).is_some()) {
                return Ok(length);
            }
            for index in 0..length {
                let byte = buffer[index];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!self.follows_return || byte != b'\n');
                self.follows_return = byte == b'\r';
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
