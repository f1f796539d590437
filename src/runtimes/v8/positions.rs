//! Decodes the tables that lead from an offset in code to a position in its source: the
//! [source position table](https://github.com/v8/v8/blob/main/src/codegen/source-position-table.cc), and
//! Sparkplug's [table of bytecode offsets](https://github.com/v8/v8/blob/main/src/baseline/bytecode-offset-iterator.h).

/// The offset that stands for a function's entry, before its first bytecode.
pub(super) const ENTRY_OFFSET: i32 = -1;

/// A [`SourcePosition`](https://github.com/v8/v8/blob/main/src/codegen/source-position.h).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position(pub u64);

impl Position {
    /// The index of a character in the script.
    pub(super) fn character(self) -> Option<u32> {
        let is_external = self.0 & 1 == 1;
        ((self.0 >> 1) as u32 % (1 << 30)).checked_sub(1).filter(|_| !is_external)
    }

    /// The index of the inlined call that it lies in.
    pub(super) fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Takes one number of seven bits a byte from the front of `bytes`.
pub(super) fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(bytes).ok()
}

/// Values by rising code offset. Each holds until the next.
#[derive(Default)]
pub(super) struct Table<T>(Box<[(i32, T)]>);

impl<T: Copy> Table<T> {
    pub(super) fn at(&self, offset: i32) -> Option<T> {
        Some(self.0[..self.0.partition_point(|(start, _)| *start <= offset)].last()?.1)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn footprint(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// Each entry has the differences to the one before it: of the code offset above some flags, and of the position.
pub(super) fn source_positions(mut bytes: &[u8], flag_bits: u32) -> Option<Table<Position>> {
    let (mut entries, mut offset, mut position) = (Vec::new(), ENTRY_OFFSET, 0u64);
    while !bytes.is_empty() {
        offset = offset.checked_add((unsigned(&mut bytes)? >> flag_bits).try_into().ok()?)?;
        let zigzag = unsigned(&mut bytes)?;
        position = position.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        entries.push((offset, Position(position)));
    }
    Some(Table(entries.into()))
}

/// `lengths` has the length of the prologue, and then that of each bytecode's machine code. `sizes` has the
/// size of each opcode at each of the three operand scales.
pub(super) fn bytecode_offsets(mut lengths: &[u8], bytecode: &[u8], sizes: &[u8]) -> Option<Table<i32>> {
    /// The first opcodes are prefixes that widen the operands of the next, twice or four times by turns.
    const PREFIXES: usize = 4;
    let (mut entries, mut offset) = (vec![(0, ENTRY_OFFSET)], 0);
    let mut start = i32::try_from(unsigned(&mut lengths)?).ok()?;
    while !lengths.is_empty() {
        entries.push((start, offset as i32));
        start = start.checked_add(unsigned(&mut lengths)?.try_into().ok()?)?;
        let first = usize::from(*bytecode.get(offset)?);
        let scale = if first < PREFIXES { 1 + first % 2 } else { 0 };
        offset += usize::from(scale > 0);
        offset += usize::from(*sizes.get(scale * (sizes.len() / 3) + usize::from(*bytecode.get(offset)?))?);
    }
    // With another version's sizes, the bytecodes would hardly end where the array does.
    (offset == bytecode.len()).then(|| Table(entries.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_encodings_of_one_function_give_the_same_positions() {
        let node_24 =
            source_positions(&[0x01, 0xa4, 0x03, 0x02, 0x1c, 0x07, 0x1c, 0x15, 0x30, 0x09, 0x13], 1);
        let node_26 =
            source_positions(&[0x02, 0xa4, 0x03, 0x07, 0x1c, 0x0e, 0x1c, 0x2a, 0x30, 0x12, 0x13], 2);
        for table in [node_24.unwrap(), node_26.unwrap()] {
            let characters =
                [-1, 0, 2, 3, 13, 99].map(|offset| table.at(offset).unwrap().character().unwrap());
            assert_eq!(characters, [104, 111, 111, 118, 130, 125]);
        }
    }

    #[test]
    fn a_prefix_belongs_to_the_bytecode_that_it_widens() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let bytecode = [4, 9, 0, 4, 9, 9, 1, 4, 9, 9, 9, 9, 4, 9];
        let table = bytecode_offsets(&[10, 5, 5, 5, 5], &bytecode, &sizes).unwrap();
        assert_eq!([9, 10, 15, 24, 25].map(|pc| table.at(pc).unwrap()), [-1, 0, 2, 6, 12]);
        assert!(bytecode_offsets(&[10, 5, 5, 5], &bytecode, &sizes).is_none());
    }
}
