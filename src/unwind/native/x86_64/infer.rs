//! Finds unwind rules for code that has no tables, by reading it.
//!
//! Such code is commoner than it seems: all of musl, GMP's assembly, lld's PLT, the start-up
//! files, and the instructions around glibc's `clone`. Little of it keeps a frame pointer, and
//! following one that belongs to an outer function would skip frames without a trace.
//!
//! `by_return` follows the code forward to a `ret`, which shows where the return address is. A function that
//! never returns has none, so `by_prologues` searches backward for its prologue.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register,
};
use rustc_hash::FxHashSet;

use super::symbolic::{Sum, SymbolicState, Value};
use super::{FP, RAX, SP, X86_64, ordinary_rule, signal_rule};
use crate::unwind::native::code::{Code, Missing};
use crate::unwind::native::isa::{Disassembler, Isa};
use crate::unwind::native::rule::{Base, Recover, Rule};

const MAX_INSTRUCTION_BYTES: u64 = 15;
/// How many instructions one search may run.
const MAX_STEPS: usize = 8192;
/// How far back, and at how many places, a prologue is sought.
const PROLOGUE_DISTANCE: u64 = 2048;
const MAX_PROLOGUES: usize = 4;
const MAX_ENTRY_STUB_BYTES: u64 = 128;

const SYS_RT_SIGRETURN: u64 = 15;
const SYS_EXIT: u64 = 60;

/// The instruction at `offset`; an invalid one where there is no code.
fn decode(code: &Code, offset: u64) -> Result<Instruction, Missing> {
    let mut buffer = [0; MAX_INSTRUCTION_BYTES as usize];
    Ok(Decoder::with_ip(64, code.read(offset, &mut buffer)?, offset, DecoderOptions::NONE).decode())
}

/// Whether some instruction that ends exactly at `offset` passes `test`.
fn follows(code: &Code, offset: u64, test: impl Fn(&Instruction) -> bool) -> Result<bool, Missing> {
    for length in 1..=MAX_INSTRUCTION_BYTES.min(offset) {
        let instruction = decode(code, offset - length)?;
        if instruction.len() as u64 == length && test(&instruction) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
}

/// The number of the system call that a few instructions without a branch lead to.
fn system_call_at(code: &Code, mut offset: u64) -> Result<Option<u64>, Missing> {
    let (mut state, mut factory) = (SymbolicState::new(), InstructionInfoFactory::new());
    for _ in 0..5 {
        let instruction = decode(code, offset)?;
        match (instruction.mnemonic(), state.get(RAX)) {
            (Mnemonic::Syscall, Value::Constant(number)) => return Ok(Some(number)),
            _ if instruction.flow_control() != FlowControl::Next => break,
            _ => state.execute(&instruction, &mut factory),
        }
        offset = instruction.next_ip();
    }
    Ok(None)
}

/// Whether `offset` is the stub that [Boost.Context](https://github.com/boostorg/context/tree/develop/src/asm) plants
/// as a fiber's first return address. It calls `_exit(0)` and halts. PHP's fibers use it too.
fn is_fiber_exit(code: &Code, mut offset: u64) -> Result<bool, Missing> {
    for expected in [Mnemonic::Endbr64, Mnemonic::Xor, Mnemonic::Call, Mnemonic::Hlt] {
        let instruction = decode(code, offset)?;
        if instruction.mnemonic() == expected {
            offset = instruction.next_ip();
        } else if expected != Mnemonic::Endbr64 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// One path of control flow, and the state at its end.
#[derive(Clone)]
struct Path {
    offset: u64,
    state: SymbolicState,
    /// The stack pointer at the first call on the way, and at the latest.
    calls: Option<(Value, Value)>,
}

/// Explores the paths from `start`, each instruction once, until `visit` returns a value.
fn search<T>(
    code: &Code,
    start: Path,
    visit: impl Fn(&Path, &Instruction) -> Option<T>,
) -> Result<Option<T>, Missing> {
    let (mut paths, mut seen) = (vec![start], FxHashSet::default());
    let mut factory = InstructionInfoFactory::new();
    while let Some(mut path) = paths.pop() {
        while seen.len() < MAX_STEPS && seen.insert(path.offset) {
            let instruction = decode(code, path.offset)?;
            if let Some(answer) = visit(&path, &instruction) {
                return Ok(Some(answer));
            }
            path.offset = instruction.next_ip();
            match instruction.flow_control() {
                _ if is_call(&instruction) => {
                    let now = path.state.get(SP);
                    path.calls = Some((path.calls.map_or(now, |(first, _)| first), now));
                    path.state.call();
                }
                FlowControl::UnconditionalBranch => path.offset = instruction.near_branch_target(),
                FlowControl::ConditionalBranch => {
                    path.state.execute(&instruction, &mut factory);
                    paths.push(Path { offset: instruction.near_branch_target(), ..path.clone() });
                }
                FlowControl::Next | FlowControl::Call if instruction.mnemonic() != Mnemonic::Hlt => {
                    path.state.execute(&instruction, &mut factory);
                }
                _ => break,
            }
        }
    }
    Ok(None)
}

/// Checks the ABI's alignment: the stack pointer is a multiple of 16 at a call, and 8 off that at a `ret`.
/// This rejects a path that ran past a call that never returns, into the next function.
fn is_aligned_at_calls(path: &Path, return_slot: Sum) -> bool {
    path.calls.into_iter().flat_map(<[Value; 2]>::from).all(|at_call| match at_call {
        Value::Sum(Sum(base, offset)) if base == return_slot.0 => {
            let depth = return_slot.1.wrapping_sub(offset);
            depth > 0 && depth % 16 == 8
        }
        _ => true,
    })
}

/// One candidate rule for each of the nearest likely prologues before `pc`.
fn by_prologues(code: &Code, pc: u64) -> Result<Vec<Rule>, Missing> {
    use Mnemonic::{Call, Hlt, Int3, Jmp, Nop, Ret, Ud2};
    let ends_function = |it: &Instruction| matches!(it.mnemonic(), Ret | Jmp | Call | Nop | Int3 | Ud2 | Hlt);
    let (mut rules, mut tried) = (Vec::new(), 0);
    for start in (pc.saturating_sub(PROLOGUE_DISTANCE)..pc).rev() {
        let first = decode(code, start)?;
        let begins_function = match first.mnemonic() {
            Mnemonic::Endbr64 => true,
            Mnemonic::Push => first.op0_register().is_gpr64(),
            Mnemonic::Sub => first.op0_register() == Register::RSP,
            _ => false,
        };
        if begins_function && follows(code, start, ends_function)? {
            let path = Path { offset: start, state: SymbolicState::new(), calls: None };
            rules.extend(search(code, path, |path, _| {
                (path.offset == pc).then(|| rule_since_entry(path))?
            })?);
            tried += 1;
            if tried == MAX_PROLOGUES {
                break;
            }
        }
    }
    Ok(rules)
}

/// The rule at the end of a path that began at its function's first instruction.
fn rule_since_entry(path: &Path) -> Option<Rule> {
    let state = &path.state;
    let cfa = [FP, SP].into_iter().find_map(|register| match state.get(register) {
        Value::Sum(Sum(SP, offset)) if offset <= 0 => Some((register, 8i64.wrapping_sub(offset))),
        _ => None,
    })?;
    let recover = |number| {
        let original = Value::Sum(Sum(number, 0));
        match state.stores.iter().find(|(slot, value)| slot.0 == SP && *value == original) {
            Some((Sum(_, offset), _)) => Recover::At(Base::Cfa, offset.wrapping_sub(8)),
            None if state.get(number) == original => Recover::Is(Base::Register(number), 0),
            None => Recover::Undefined,
        }
    };
    is_aligned_at_calls(path, Sum(SP, 0)).then(|| ordinary_rule(cfa, recover))
}

impl Disassembler for X86_64 {
    fn frame_pointer_distance(&self, code: &Code, start: u64, pc: u64) -> Result<Option<u64>, Missing> {
        search(code, Path { offset: start, state: SymbolicState::new(), calls: None }, |path, _| {
            match [FP, SP].map(|register| path.state.get(register)) {
                [Value::Sum(Sum(SP, frame)), Value::Sum(Sum(SP, top))] if path.offset == pc => {
                    frame.checked_sub(top)?.try_into().ok()
                }
                _ => None,
            }
        })
    }

    fn is_return_address(&self, code: &Code, offset: u64) -> Result<bool, Missing> {
        Ok(code.read(offset.wrapping_sub(1), &mut [0])?.is_empty()
            || follows(code, offset, is_call)?
            || system_call_at(code, offset)? == Some(SYS_RT_SIGRETURN))
    }

    fn is_entry_stub(&self, code: &Code, entry: u64, distance: u64) -> Result<bool, Missing> {
        let (mut length, mut calls) = (0, false);
        while distance < MAX_ENTRY_STUB_BYTES && length < MAX_ENTRY_STUB_BYTES {
            let instruction = decode(code, entry.wrapping_add(length))?;
            length += instruction.len() as u64;
            calls |= is_call(&instruction);
            let goes_on =
                instruction.flow_control() == FlowControl::Next && instruction.mnemonic() != Mnemonic::Nop;
            if !goes_on && !is_call(&instruction) {
                break;
            }
        }
        // Some linkers give a library an entry point that is merely its first function.
        Ok(calls && distance < length)
    }

    fn by_return(&self, code: &Code, pc: u64, is_exact: bool) -> Result<Option<Rule>, Missing> {
        let state = SymbolicState::new();
        let calls = (!is_exact).then(|| (state.get(SP), state.get(SP)));
        search(code, Path { offset: pc, state, calls }, |path, instruction| {
            // A jump through the global offset table is a tail call; other indirect jumps may not be.
            let is_tail_call = instruction.is_jmp_near_indirect() && instruction.is_ip_rel_memory_operand();
            if instruction.mnemonic() != Mnemonic::Ret && !is_tail_call {
                return None;
            }
            let Value::Loaded(slot @ Sum(base, offset)) = path.state.load(path.state.get(SP)) else {
                return None;
            };
            if !is_aligned_at_calls(path, slot)
                || path.state.get(SP) != Value::Sum(slot)
                || (base == SP && offset < 0)
            {
                return None;
            }
            let cfa = offset.wrapping_add(8);
            let recover = |value| match value {
                Value::Loaded(Sum(register, at)) if register == base => {
                    Recover::At(Base::Cfa, at.wrapping_sub(cfa))
                }
                Value::Loaded(Sum(register, at)) => Recover::At(Base::Register(register), at),
                Value::Sum(Sum(register, plus)) => Recover::Is(Base::Register(register), plus),
                Value::Unknown | Value::Constant(_) => Recover::Undefined,
            };
            Some(ordinary_rule((base, cfa), |number| recover(path.state.get(number))))
        })
    }

    fn infer(&self, code: &Code, pc: u64, is_exact: bool) -> Result<Option<Vec<Rule>>, Missing> {
        match system_call_at(code, pc)? {
            Some(SYS_RT_SIGRETURN) => return Ok(Some(vec![signal_rule()])),
            Some(SYS_EXIT) if !is_exact => return Ok(None),
            _ if !is_exact && is_fiber_exit(code, pc)? => return Ok(None),
            _ => {}
        }
        let mut rules = Vec::from_iter(self.by_return(code, pc, is_exact)?);
        if is_exact && !rules.is_empty() {
            return Ok(Some(rules));
        }
        if rules.is_empty() {
            rules = by_prologues(code, pc)?;
        }
        rules.push(self.frame_pointer_rule().clone());
        Ok(Some(rules))
    }
}
