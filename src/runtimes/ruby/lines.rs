//! The line of each instruction of an iseq.
//!
//! An iseq has an entry for each run of instructions on one line. A bit vector marks where the runs begin, so the
//! number of bits up to an instruction, its *rank*, picks the entry. See `succ_index_table` in
//! [`iseq.c`](https://github.com/ruby/ruby/blob/v3_4_0/iseq.c).

use std::ops::Range;

use super::objects::Objects;

/// The ranks of the first positions are listed, nine to a word. Blocks of bits follow for the rest.
const LISTED: usize = 54;
const BLOCK_BITS: usize = 512;
/// The rank before the block, the ranks before each of its words, and eight words of bits.
const BLOCK_WORDS: usize = 10;

pub(super) struct Lines {
    /// The addresses of the instructions, which take a word for each position.
    instructions: Range<u64>,
    entries: Vec<u32>,
    index: Vec<u64>,
}

fn index_words(positions: usize) -> usize {
    positions.min(LISTED).div_ceil(9) + positions.saturating_sub(LISTED).div_ceil(BLOCK_BITS) * BLOCK_WORDS
}

fn rank(index: &[u64], position: usize) -> Option<usize> {
    let Some(bit) = position.checked_sub(LISTED) else {
        return Some((index.get(position / 9)? >> (7 * (position % 9)) & 0x7f) as usize);
    };
    let block: &[u64; BLOCK_WORDS] =
        index.get(LISTED / 9 + bit / BLOCK_BITS * BLOCK_WORDS..)?.first_chunk()?;
    let (before, [whole @ .., last]) = (block[0] as u32, &block[2..=2 + bit % BLOCK_BITS / 64]) else {
        return None;
    };
    let within: u32 = whole.iter().chain([&(last << (63 - bit % 64))]).map(|it| it.count_ones()).sum();
    Some(before as usize + within as usize)
}

impl Lines {
    pub(super) fn read(objects: &Objects<'_>, body: u64) -> Option<Self> {
        let at = objects.at;
        let (start, positions) =
            (objects.pointer(body + at.body_instructions)?, objects.int(body + at.body_size)?);
        let count = u64::from(objects.int(body + at.body_line_count)?);
        let table = |offset, length| objects.memory.bytes(objects.pointer(body + offset)?, length);
        let entries = table(at.body_lines, count * at.line_size)?;
        let index = table(at.body_line_index, 8 * index_words(positions as usize) as u64)?;
        // `eval` can be told to begin at a negative line.
        let line = |entry: &[u8]| Some(i32::from_le_bytes(*entry.first_chunk()?).max(0) as u32);
        Some(Self {
            instructions: start..start + 8 * u64::from(positions),
            entries: entries.chunks_exact(at.line_size as usize).filter_map(line).collect(),
            index: index.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        })
    }

    /// The line of a frame with this program counter, which is already past the running instruction.
    pub(super) fn at(&self, pc: u64) -> Option<u32> {
        let offset = pc.checked_sub(self.instructions.start).filter(|_| pc <= self.instructions.end)?;
        let rank = rank(&self.index, (offset as usize / 8).saturating_sub(1))?;
        self.entries.get(rank.checked_sub(1)?).copied()
    }

    pub(super) fn footprint(&self) -> usize {
        size_of_val(&self.entries[..]) + size_of_val(&self.index[..])
    }
}

/// The index for `positions` instructions, whose runs begin at `starts`.
#[cfg(all(feature = "live", any(fuzzing, test)))]
pub(super) fn index_of(starts: &[usize], positions: usize) -> Vec<u64> {
    let mut index = vec![0; index_words(positions)];
    for position in 0..positions {
        let rank = starts.partition_point(|start| *start <= position) as u64;
        let Some(bit) = position.checked_sub(LISTED) else {
            index[position / 9] |= rank << (7 * (position % 9));
            continue;
        };
        let (block, is_start) = (LISTED / 9 + bit / BLOCK_BITS * BLOCK_WORDS, starts.contains(&position));
        if bit % BLOCK_BITS == 0 {
            index[block] = rank - u64::from(is_start);
        }
        index[block + 2 + bit % BLOCK_BITS / 64] |= u64::from(is_start) << (bit % 64);
    }
    index
}
