//! Finds the instructions at which the calls of a function begin and end.

use std::collections::BTreeSet;

use super::code::{Code, MAX_DISTANCE, Part, instruction_at};
use super::noreturn;
use crate::sources::live::uprobes::instructions::{Callee, Effect, Flow, Indirect, Instruction, Probing};
use crate::sources::live::uprobes::returns::walk;

/// The most separate stretches of code that are taken for one function's.
const MAX_PARTS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exit {
    Return,
    /// A jump back to the entry, as in a loop, or after Go has grown the stack.
    Repeat,
    TailCall(Callee),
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

/// The exits of the function at `start`, by address. `cold` are the starts of its parts that have symbols of their own,
/// and `entries` those of the copies that count as the same function.
pub(super) fn exits(code: &impl Code, start: u64, cold: &[u64], entries: &[Entry]) -> BTreeSet<(u64, Exit)> {
    let mut parts: Vec<_> = [start].iter().chain(cold).map(|it| Part::around(code, *it)).collect();
    let before_prologue = |at| parts[0].get(at).filter(|it| it.effect != Effect::GrowsFrame);
    let frameless: BTreeSet<_> =
        walk(start, before_prologue, Instruction::target).iter().map(|it| it.address).collect();
    // The walk cannot reach the cases of a `switch`, so after one any code may lack a frame.
    let mut all = parts[0].instructions.iter().enumerate();
    let may_all_be_frameless =
        all.any(|(index, it)| frameless.contains(&it.address) && parts[0].is_switch(code, index));

    // Each with the instruction that it is due to.
    let (mut exits, mut done) = (Vec::new(), 0);
    while let Some(part) = parts.get(done) {
        let mut more = BTreeSet::new();
        for (index, &Instruction { address, flow, .. }) in part.instructions.iter().enumerate() {
            let has_no_frame = || frameless.contains(&address) || part.follows_epilogue(index);
            let is_start = |target| code.extent(target).is_some_and(|it| it.start == target);
            let exit = match flow {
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
            };
            exits.push((address, exit));
        }
        for target in more {
            if parts.len() < MAX_PARTS && parts.iter().all(|it| it.get(target).is_none()) {
                parts.push(Part::around(code, target));
            }
        }
        done += 1;
    }
    let reachable = noreturn::reachable(code, start, &parts);
    exits
        .into_iter()
        .filter(|(at, _)| reachable.as_ref().is_none_or(|it| it.contains(at)))
        .map(|it| it.1)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::Arch;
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
    fn constants_after_a_call_get_no_probes_if_the_function_uses_them() {
        // lea rdi, [rip + 3]; call rax; nop; two constants
        assert_eq!(exits_of(Arch::X86_64, &[b"\x48\x8d\x3d\x03\0\0\0\xff\xd0\x90\xc3\xc3"]), []);
    }

    #[test]
    fn what_follows_a_call_that_never_returns_gets_no_probes_unless_it_may_be_a_landing_pad() {
        // jne 3; ret; call the next function; two bytes that look like `ret`
        let caller = b"\x75\x01\xc3\xe8\x02\0\0\0\xc3\xc3";
        let returns = |callee: &[u8], has_landing_pads| {
            let mut code = MadeUpCode::new(Arch::X86_64, &[caller, callee]);
            code.has_landing_pads = has_landing_pads;
            Vec::from_iter(exits(&code, 0, &[], &[]).into_iter().map(|(address, _)| address))
        };
        let [trap, returning] = [&b"\x0f\x0b"[..], b"\xc3"];
        assert_eq!(returns(trap, false), [2]);
        assert_eq!([returns(returning, false), returns(trap, true)], [[2, 8, 9]; 2]);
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
