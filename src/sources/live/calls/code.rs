//! Decodes the instructions of a function.
//!
//! A `catch` block or a case of a `switch` is reached by no direct jump, so a function's bytes are decoded from its
//! start to its end. A probe on anything but the start of an instruction would corrupt the target. So that counts
//! only if all bytes decode and all jumps agree, and otherwise the code is followed from its entry. Assembly may keep
//! constants after its code, so decoding ends at the first address that an instruction takes for data.

use std::ops::Range;

use crate::pipeline::Arch;
use crate::sources::live::uprobes::instructions::{
    Callee, Effect, Flow, Indirect, Instruction, MAX_INSTRUCTION_BYTES,
};
use crate::sources::live::uprobes::returns::walk;

const MAX_FUNCTION_BYTES: u64 = 4 << 20;
/// How many instructions may stand between a jump and the end of the epilogue, or the sum that gives its target.
pub(super) const MAX_DISTANCE: usize = 16;

/// One file's code, by its own addresses.
pub(super) trait Code {
    fn arch(&self) -> Arch;
    /// Those of the bytes in `range` that are in the same segment as its start.
    fn bytes(&self, range: Range<u64>) -> Option<Vec<u8>>;
    /// The constant word at `address`.
    fn word(&self, address: u64) -> Option<u64>;
    /// The function or the cold part that holds `address`, if its bounds are known.
    fn extent(&self, address: u64) -> Option<Range<u64>>;
    /// Whether `address` is in the PLT.
    fn is_stub(&self, address: u64) -> bool;
    /// The name of the function of another file that a stub or a word of the GOT leads to.
    fn import(&self, callee: Callee) -> Option<String>;
    fn is_go(&self, address: u64) -> bool;
    /// Whether exceptions can resume in the function at `start`.
    fn has_landing_pads(&self, start: u64) -> bool;
}

pub(super) fn instruction_at(code: &impl Code, address: u64) -> Option<Instruction> {
    let bytes = code.bytes(address..address.saturating_add(MAX_INSTRUCTION_BYTES))?;
    Instruction::decode(code.arch(), &bytes, address)
}

/// All instructions of `extent`, if they are sure to be that.
pub(super) fn sweep(code: &impl Code, extent: &Range<u64>) -> Option<Vec<Instruction>> {
    let mut length = extent.end.checked_sub(extent.start).filter(|it| *it <= MAX_FUNCTION_BYTES)?;
    let (bytes, mut all, mut done) = (code.bytes(extent.clone())?, Vec::new(), 0);
    while done < length {
        let it = Instruction::decode(code.arch(), bytes.get(done as usize..)?, extent.start + done)?;
        done = it.end.wrapping_sub(extent.start);
        if let Some(data) = it.data.filter(|data| (it.end..extent.end).contains(data)) {
            length = length.min(data - extent.start);
        }
        all.push(it);
    }
    // What the code runs into is no data, but a label whose address it takes.
    let has_data = length < extent.end - extent.start;
    (!has_data || (done == length && all.last()?.next().is_none())).then_some(())?;
    let mut targets = all.iter().filter_map(Instruction::target).filter(|it| extent.contains(it));
    targets.all(|target| all.binary_search_by_key(&target, |it| it.address).is_ok()).then_some(all)
}

/// A stretch of a function's code.
pub(super) struct Part {
    /// By rising address.
    pub instructions: Vec<Instruction>,
}

impl Part {
    pub(super) fn around(code: &impl Code, address: u64) -> Self {
        let extent = code.extent(address);
        let swept = extent.as_ref().and_then(|it| sweep(code, it)).map(|instructions| Self { instructions });
        swept.filter(|it| it.get(address).is_some()).unwrap_or_else(|| {
            let is_within = |at: u64| extent.as_ref().map_or(!code.is_stub(at), |it| it.contains(&at));
            let decode = |at| instruction_at(code, at).filter(|_| is_within(at));
            let mut instructions = walk(address, decode, Instruction::target);
            instructions.sort_by_key(|it| it.address);
            Self { instructions }
        })
    }

    pub(super) fn get(&self, address: u64) -> Option<Instruction> {
        let index = self.instructions.binary_search_by_key(&address, |it| it.address).ok()?;
        Some(self.instructions[index])
    }

    /// The effects of the instructions that run just before the one at `index`, latest first.
    fn effects_before(&self, index: usize) -> impl Iterator<Item = Effect> {
        let pairs = self.instructions[..=index].windows(2).rev().take(MAX_DISTANCE);
        let straight = pairs
            .take_while(|it| !matches!(it[0].flow, Flow::Call(_)) && it[0].next() == Some(it[1].address));
        straight.map(|it| it[0].effect)
    }

    pub(super) fn follows_epilogue(&self, index: usize) -> bool {
        let mut on_frame = self.effects_before(index);
        on_frame.find(|it| matches!(it, Effect::GrowsFrame | Effect::ShrinksFrame))
            == Some(Effect::ShrinksFrame)
    }

    /// Whether the instruction at `index` jumps to a case of a `switch`.
    pub(super) fn is_switch(&self, code: &impl Code, index: usize) -> bool {
        match self.instructions[index].flow {
            Flow::Indirect(Indirect::Register(it)) => {
                self.effects_before(index).take(4).any(|effect| effect == Effect::Adds(it))
            }
            // A table of functions leads to their starts.
            Flow::Indirect(Indirect::Table(table)) => {
                code.word(table).is_some_and(|case| code.extent(case).is_some_and(|it| it.start != case))
            }
            _ => false,
        }
    }
}
