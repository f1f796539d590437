//! Finds the instructions at which the calls of a function begin and end.
//!
//! A `catch` block or a case of a `switch` is reached by no direct jump, so a function's bytes are decoded from its
//! start to its end. A probe on anything but the start of an instruction would corrupt the target. So that counts
//! only if all bytes decode and all jumps agree, and otherwise the code is followed from its entry. Assembly may keep
//! constants after its code, so decoding ends at the first address that an instruction takes for data.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::pipeline::Arch;
use crate::sources::live::uprobes::instructions::{
    Effect, Flow, Indirect, Instruction, MAX_INSTRUCTION_BYTES, Probing,
};
use crate::sources::live::uprobes::returns::walk;

const MAX_FUNCTION_BYTES: u64 = 4 << 20;
/// The most separate stretches of code that are taken for one function's.
const MAX_PARTS: usize = 32;
/// How many instructions may stand between a jump and the end of the epilogue, or the sum that gives its target.
const MAX_DISTANCE: usize = 16;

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
    fn is_go(&self, address: u64) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Callee {
    /// A function of the same file, or a stub of the PLT.
    At(u64),
    /// The function whose address is in this word.
    InSlot(u64),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exit {
    Return,
    /// A jump back to the entry, as in a loop, or after Go has grown the stack.
    Repeat,
    TailCall(Callee),
}

fn instruction_at(code: &impl Code, address: u64) -> Option<Instruction> {
    let bytes = code.bytes(address..address.saturating_add(MAX_INSTRUCTION_BYTES))?;
    Instruction::decode(code.arch(), &bytes, address)
}

/// Where the probe for a function's entry goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub start: u64,
    pub probe: u64,
    /// By how many words the stack has grown between the two.
    pub frame_words: u8,
}

/// The entry of the function at `start`. It is a few instructions further on if the kernel need not single-step the
/// one there, or cannot probe the first.
pub(super) fn entry(code: &impl Code, start: u64, cold: &[u64]) -> Option<Entry> {
    let next = |it: &Instruction| instruction_at(code, it.next().filter(|_| it.flow == Flow::Next)?);
    let straight: Vec<_> =
        std::iter::successors(instruction_at(code, start), next).take(MAX_DISTANCE).collect();
    let cheap = || {
        let (skipped, rest) =
            straight.split_at(straight.iter().position(|it| it.brief.is_none()).filter(|it| *it > 0)?);
        let bytes =
            skipped.iter().try_fold(0u64, |sum, it| sum.checked_add(it.brief?)).filter(|it| it % 8 == 0)?;
        let entry = Entry { start, probe: rest[0].address, frame_words: (bytes / 8).try_into().ok()? };
        // The probe must not be in a loop, which a `switch` may close unseen.
        let inside = Entry { start: skipped[0].end, ..entry };
        let is_run_once = || {
            Part::around(code, start).instructions.iter().all(|it| !matches!(it.flow, Flow::Indirect(_)))
                && exits(code, start, cold, &[inside]).iter().all(|(_, exit)| *exit != Exit::Repeat)
        };
        (rest[0].probing == Probing::Emulated && is_run_once()).then_some(entry)
    };
    let first = || straight.iter().find(|it| it.probing != Probing::Unsafe);
    cheap().or_else(|| Some(Entry { start, probe: first()?.address, frame_words: 0 }))
}

/// All instructions of `extent`, if they are sure to be that.
fn sweep(code: &impl Code, extent: &Range<u64>) -> Option<Vec<Instruction>> {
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
struct Part {
    /// By rising address.
    instructions: Vec<Instruction>,
}

impl Part {
    fn around(code: &impl Code, address: u64) -> Self {
        let extent = code.extent(address);
        let swept = extent.as_ref().and_then(|it| sweep(code, it)).map(|instructions| Self { instructions });
        swept.filter(|it| it.get(address).is_some()).unwrap_or_else(|| {
            let is_within = |at: u64| extent.as_ref().map_or(!code.is_stub(at), |it| it.contains(&at));
            let decode = |at| instruction_at(code, at).filter(|_| is_within(at));
            let mut instructions: Vec<_> = walk(address, decode, Instruction::target).collect();
            instructions.sort_by_key(|it| it.address);
            Self { instructions }
        })
    }

    fn get(&self, address: u64) -> Option<Instruction> {
        let index = self.instructions.binary_search_by_key(&address, |it| it.address).ok()?;
        Some(self.instructions[index])
    }

    /// The effects of the instructions that run just before the one at `index`, latest first.
    fn effects_before(&self, index: usize) -> impl Iterator<Item = Effect> {
        let pairs = self.instructions[..=index].windows(2).rev().take(MAX_DISTANCE);
        let straight = pairs.take_while(|it| it[0].flow != Flow::Call && it[0].next() == Some(it[1].address));
        straight.map(|it| it[0].effect)
    }

    fn follows_epilogue(&self, index: usize) -> bool {
        let mut on_frame = self.effects_before(index);
        on_frame.find(|it| matches!(it, Effect::GrowsFrame | Effect::ShrinksFrame))
            == Some(Effect::ShrinksFrame)
    }

    /// Whether the instruction at `index` jumps to a case of a `switch`.
    fn is_switch(&self, code: &impl Code, index: usize) -> bool {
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

/// The exits of the function at `start`, by address. `cold` are the starts of its parts that have symbols of their own,
/// and `entries` those of the copies that count as the same function.
pub(super) fn exits(code: &impl Code, start: u64, cold: &[u64], entries: &[Entry]) -> BTreeSet<(u64, Exit)> {
    let mut parts: Vec<_> = [start].iter().chain(cold).map(|it| Part::around(code, *it)).collect();
    let before_prologue = |at| parts[0].get(at).filter(|it| it.effect != Effect::GrowsFrame);
    let frameless: BTreeSet<_> =
        walk(start, before_prologue, Instruction::target).map(|it| it.address).collect();
    // The walk cannot reach the cases of a `switch`, so after one any code may lack a frame.
    let mut all = parts[0].instructions.iter().enumerate();
    let may_all_be_frameless =
        all.any(|(index, it)| frameless.contains(&it.address) && parts[0].is_switch(code, index));

    let (mut exits, mut done) = (BTreeSet::new(), 0);
    while let Some(part) = parts.get(done) {
        let mut more = BTreeSet::new();
        for (index, &Instruction { address, flow, .. }) in part.instructions.iter().enumerate() {
            let has_no_frame = || frameless.contains(&address) || part.follows_epilogue(index);
            let is_start = |target| code.extent(target).is_some_and(|it| it.start == target);
            exits.insert(match flow {
                Flow::Return => (address, Exit::Return),
                Flow::Jump(to) | Flow::Branch(to)
                    if entries.iter().any(|it| (it.start..=it.probe).contains(&to)) =>
                {
                    (address, Exit::Repeat)
                }
                Flow::Jump(to) | Flow::Branch(to) if parts.iter().any(|it| it.get(to).is_some()) => continue,
                // A probe on a conditional jump would also be hit when that is not taken.
                Flow::Branch(to) if code.is_stub(to) => (to, Exit::TailCall(Callee::At(to))),
                Flow::Jump(to) if code.is_stub(to) || (is_start(to) && has_no_frame()) => {
                    (address, Exit::TailCall(Callee::At(to)))
                }
                Flow::Jump(to) | Flow::Branch(to) => {
                    more.insert(to);
                    continue;
                }
                Flow::Indirect(Indirect::Slot(slot)) => (address, Exit::TailCall(Callee::InSlot(slot))),
                // Go's compiler makes no indirect tail calls.
                Flow::Indirect(_) if code.is_go(address) || part.is_switch(code, index) => continue,
                Flow::Indirect(_) if may_all_be_frameless || has_no_frame() => {
                    (address, Exit::TailCall(Callee::Unknown))
                }
                _ => continue,
            });
        }
        for target in more {
            if parts.len() < MAX_PARTS && parts.iter().all(|it| it.get(target).is_none()) {
                parts.push(Part::around(code, target));
            }
        }
        done += 1;
    }
    exits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::live::calls::fuzzing::MadeUpCode;

    fn exits_of(arch: Arch, functions: &[&[u8]]) -> Vec<(u64, Exit)> {
        let code = MadeUpCode::new(arch, functions);
        exits(&code, 0, &[], &[entry(&code, 0, &[]).unwrap()]).into_iter().collect()
    }

    #[test]
    fn a_ret_that_no_jump_reaches_is_found_unless_the_function_holds_data() {
        // mov eax, 0xc3; ret; a landing pad's ret
        assert_eq!(
            exits_of(Arch::X86_64, &[b"\xb8\xc3\0\0\0\xc3\xc3"]),
            [(5, Exit::Return), (6, Exit::Return)]
        );
        // ret; a table that begins with 0xc3
        assert_eq!(exits_of(Arch::X86_64, &[b"\xc3\xc3\x06"]), [(0, Exit::Return)]);
        // jmp 3; a byte of data; ret; three nops and a byte that would complete a `mov`
        assert_eq!(exits_of(Arch::X86_64, &[b"\xeb\x01\xb8\xc3\x90\x90\x90\xc3"]), [(3, Exit::Return)]);
    }

    #[test]
    fn constants_after_the_code_get_no_probes_even_if_they_decode() {
        // lea rax, [rip + 1]; ret; two constants
        assert_eq!(exits_of(Arch::X86_64, &[b"\x48\x8d\x05\x01\0\0\0\xc3\x90\xc3"]), [(7, Exit::Return)]);
        // lea rax, [rip]; ret
        assert_eq!(exits_of(Arch::X86_64, &[b"\x48\x8d\x05\0\0\0\0\xc3"]), [(7, Exit::Return)]);
        // ldr w0, 8; ret; a constant
        let code = [0x1800_0040_u32, 0xd65f_03c0, 0xd65f_03c0].map(u32::to_le_bytes);
        assert_eq!(exits_of(Arch::Aarch64, &[code.as_flattened()]), [(4, Exit::Return)]);
    }

    #[test]
    fn a_call_that_does_not_return_does_not_lead_into_the_next_function() {
        assert_eq!(exits_of(Arch::X86_64, &[b"\xff\xd0", b"\xc3"]), []);
    }

    #[test]
    fn a_jump_is_a_tail_call_only_without_a_frame() {
        // push rbx; pop rbx; jmp to the next function
        assert_eq!(
            exits_of(Arch::X86_64, &[b"\x53\x5b\xeb\0", b"\xc3"]),
            [(2, Exit::TailCall(Callee::At(4)))]
        );
        // push rbx; jmp to a cold part, which pops and returns
        assert_eq!(exits_of(Arch::X86_64, &[b"\x53\xeb\0", b"\x5b\xc3"]), [(4, Exit::Return)]);
        // jmp rax; the same after push rbx; the same after add rax, rdx
        assert_eq!(exits_of(Arch::X86_64, &[b"\xff\xe0"]), [(0, Exit::TailCall(Callee::Unknown))]);
        assert_eq!(exits_of(Arch::X86_64, &[b"\x53\xff\xe0"]), []);
        assert_eq!(exits_of(Arch::X86_64, &[b"\x48\x01\xd0\xff\xe0"]), []);
    }

    #[test]
    fn the_entry_is_after_what_the_kernel_cannot_step() {
        // vzeroupper; dec edi; jne 3; ret
        let code: &[u8] = b"\xc5\xf8\x77\xff\xcf\x75\xfc\xc3";
        assert_eq!(entry(&MadeUpCode::new(Arch::X86_64, &[code]), 0, &[]).unwrap().probe, 3);
        assert_eq!(exits_of(Arch::X86_64, &[code]), [(5, Exit::Repeat), (7, Exit::Return)]);
    }

    #[test]
    fn the_entry_moves_on_to_an_emulated_instruction_unless_that_is_in_a_loop() {
        let entry_of = |code: &[u8]| entry(&MadeUpCode::new(Arch::X86_64, &[code]), 0, &[]).unwrap();
        // sub rsp, 24; test edi, edi; jne 8 or jne 4; ret
        let cheap = Entry { start: 0, probe: 6, frame_words: 3 };
        assert_eq!(entry_of(b"\x48\x83\xec\x18\x85\xff\x75\x00\xc3"), cheap);
        assert_eq!(
            entry_of(b"\x48\x83\xec\x18\x85\xff\x75\xfc\xc3"),
            Entry { start: 0, probe: 0, frame_words: 0 }
        );
    }

    #[test]
    fn arm64_has_the_same_exits() {
        // stp x29, x30, [sp, -16]!; br x1; ldp x29, x30, [sp], 16; br x16; add x0, x1, w0, sxtb 2; br x0; ret
        let code =
            [0xa9bf_7bfd_u32, 0xd61f_0020, 0xa8c1_7bfd, 0xd61f_0200, 0x8b20_8820, 0xd61f_0000, 0xd65f_03c0];
        let found = exits_of(Arch::Aarch64, &[code.map(u32::to_le_bytes).as_flattened()]);
        assert_eq!(found, [(12, Exit::TailCall(Callee::Unknown)), (24, Exit::Return)]);
    }
}
