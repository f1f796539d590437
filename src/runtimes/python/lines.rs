//! The tables that give each of a code object's instructions its line, in their three formats. See
//! <https://github.com/python/cpython/blob/3.10/Objects/lnotab_notes.txt>, and from 3.11
//! <https://github.com/python/cpython/blob/3.11/Objects/locations.md>.

/// Runs of instructions: where each ends, in bytes, and its line. An instruction that the compiler
/// made up has no line, and gets that of the one before it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Lines(Vec<(u32, u32)>);

impl Lines {
    pub(super) fn parse(minor: u8, first_line: i32, table: &[u8]) -> Option<Self> {
        let (mut runs, mut end, mut line) = (Vec::<(u32, u32)>::new(), 0u32, first_line);
        let mut add = |bytes: u32, line: i32| {
            end = end.saturating_add(bytes);
            let line = if line > 0 { line } else { first_line.max(0) } as u32;
            runs.pop_if(|last| last.1 == line);
            runs.push((end, line));
        };
        let pairs = table.as_chunks().0.iter().map(|&[bytes, lines]| (u32::from(bytes), lines as i8));
        match minor {
            ..=9 => {
                for (bytes, lines) in pairs {
                    add(bytes, line);
                    line = line.checked_add(lines.into())?;
                }
                add(u32::MAX, line);
            }
            10 => {
                for (bytes, lines) in pairs {
                    line = line.checked_add(if lines == i8::MIN { 0 } else { lines.into() })?;
                    add(bytes, line);
                }
            }
            // Only an entry's first byte has its top bit set. What follows the line is columns.
            11.. => {
                for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                    let lines = match entry[0] >> 3 {
                        ..16 => return None,
                        code @ 26..=28 => i32::from(code) - 26,
                        29 | 30 => signed_varint(&entry[1..])?,
                        _ => 0,
                    };
                    line = line.checked_add(lines)?;
                    add(2 * (u32::from(entry[0] & 7) + 1), line);
                }
            }
        }
        Some(Self(runs))
    }

    /// The line of the instruction `offset` bytes into the code, if the code is that long.
    pub(super) fn at(&self, offset: u32) -> Option<u32> {
        self.0.get(self.0.partition_point(|(end, _)| *end <= offset)).map(|(_, line)| *line)
    }
}

/// Six bits to a byte, lowest first, and the sign in the lowest bit of all.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    let length = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)? + 1;
    let number = bytes[..length].iter().rfold(0, |number, byte| number << 6 | i32::from(byte & 0x3f));
    Some(if number & 1 == 1 { -(number >> 1) } else { number >> 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines<const N: usize>(minor: u8, table: &[u8], offsets: [u32; N]) -> [Option<u32>; N] {
        let lines = Lines::parse(minor, 10, table).unwrap();
        offsets.map(|offset| lines.at(offset))
    }

    #[test]
    fn before_3_10_a_pair_says_where_the_next_line_begins() {
        let table = [0, 1, 4, 127, 0, 3, 6, (-2i8) as u8];
        assert_eq!(lines(9, &table, [0, 4, 8, 10, 900]), [11, 141, 141, 139, 139].map(Some));
    }

    #[test]
    fn in_3_10_a_pair_is_a_run_that_may_have_no_line() {
        let table = [4, 1, 2, 0x80, 0, 127, 2, 1];
        assert_eq!(lines(10, &table, [2, 4, 6, 8]), [Some(11), Some(11), Some(139), None]);
    }

    #[test]
    fn from_3_11_entries_have_five_forms() {
        let table = [
            &[0x80 | 2 << 3 | 1, 0x12][..],   // short: two instructions on the same line
            &[0x80 | 12 << 3, 4, 9],          // two lines on
            &[0x80 | 13 << 3, 0x48, 3],       // no columns: 100 lines on
            &[0x80 | 15 << 3],                // no line
            &[0x80 | 14 << 3, 0x07, 0, 5, 9], // long: three lines back
        ];
        let expected = [Some(10), Some(12), Some(112), Some(112), Some(109), None];
        assert_eq!(lines(11, &table.concat(), [2, 4, 6, 8, 10, 12]), expected);
        assert_eq!(Lines::parse(11, 1, &[0x12]), None);
    }
}
