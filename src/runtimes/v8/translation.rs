//! Finds what Maglev inlined in Node.js 22 and 23, where its code has no source positions.
//!
//! Each call has a [translation](https://github.com/v8/v8/blob/12.9.202/src/objects/deoptimization-data.cc), which
//! lists the interpreted frames that a deoptimization would make there.

use super::layout::Layout;
use super::positions::unsigned;

/// `INTERPRETED_FRAME_WITH_RETURN` and `INTERPRETED_FRAME_WITHOUT_RETURN` come first.
const INTERPRETED_OPCODES: u8 = 2;
const MAX_OPERATIONS: usize = 1 << 12;

/// An opcode and its first two operands.
type Operation = (u8, [u64; 2]);

/// The operations of the translation at `start`, after its `BEGIN`. A translation may repeat runs of operations
/// from the same places in an earlier one, which itself repeats none.
fn operations(layout: &Layout, all: &[u8], start: usize, may_repeat: bool) -> Option<Vec<Operation>> {
    let counts = layout.translation_operands;
    let repeat = counts.len().checked_sub(1)? as u8;
    let is_begin = |opcode: u8| opcode.wrapping_sub(layout.translation_begin) < 2;
    let take = |bytes: &mut &[u8]| {
        let (opcode, mut operands) = (*bytes.split_off_first()?, [0; 2]);
        // A short run is one byte above the last opcode.
        let Some(count) = counts.get(usize::from(opcode)) else {
            return Some((repeat, [u64::from(opcode - repeat - 1), 0]));
        };
        for index in 0..usize::from(*count) {
            let operand = unsigned(bytes)?;
            operands.get_mut(index).into_iter().for_each(|it| *it = operand);
        }
        Some((opcode, operands))
    };
    let mut bytes = all.get(start..)?;
    let (_, [distance, _]) = take(&mut bytes).filter(|(opcode, _)| is_begin(*opcode))?;
    let earlier = match distance {
        0 => Vec::new(),
        _ if may_repeat => operations(layout, all, start.checked_sub(distance as usize)?, false)?,
        _ => return None,
    };
    let mut found = Vec::new();
    while bytes.first().is_some_and(|opcode| !is_begin(*opcode)) {
        match take(&mut bytes).filter(|_| found.len() < MAX_OPERATIONS)? {
            (opcode, [count, _]) if opcode == repeat => {
                found.extend_from_slice(earlier.get(found.len()..)?.get(..count as usize)?);
            }
            operation => found.push(operation),
        }
    }
    Some(found)
}

/// The frames of the translation at `start`, innermost first: each one's bytecode offset, and the index of its
/// function among the code's literals.
pub(super) fn frames(layout: &Layout, all: &[u8], start: usize) -> Option<Vec<[i32; 2]>> {
    let signed = |operand: u64| if operand & 1 == 1 { -1 } else { 1 } * (operand as u32 >> 1) as i32;
    let operations = operations(layout, all, start, true)?.into_iter().rev();
    Some(
        operations
            .filter(|(opcode, _)| *opcode < INTERPRETED_OPCODES)
            .map(|(_, it)| it.map(signed))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::v8::layout::LAYOUTS;

    #[test]
    fn a_translation_takes_frames_from_the_one_that_it_repeats() {
        let (_, layout) = LAYOUTS.iter().find(|(version, _)| *version == [12, 4]).unwrap();
        let all = [
            &[12, 0, 4, 4][..], // BEGIN, which repeats nothing
            &[1, 6, 4, 6],      // a frame at bytecode 3 of literal 2
            &[33, 6],           // a value
            &[1, 30, 2, 4],     // a frame at bytecode 15 of literal 1
            &[12, 14, 4, 4],    // BEGIN, which repeats from 14 bytes back
            &[42],              // two operations from there
            &[1, 3, 0, 2],      // a frame at the entry of literal 0
        ]
        .concat();
        assert_eq!(frames(layout, &all, 0).unwrap(), [[15, 1], [3, 2]]);
        assert_eq!(frames(layout, &all, 14).unwrap(), [[-1, 0], [3, 2]]);
    }
}
