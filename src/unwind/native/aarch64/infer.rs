//! Finds unwind rules for code that has no tables, such as PLT stubs, the start-up files and the
//! kernel's signal trampoline, by following it forward to a return.

use rustc_hash::FxHashSet;

use super::{Aarch64, FP, LR, SP, plain_rule, signal_rule};
use crate::unwind::native::code::{Code, Missing};
use crate::unwind::native::isa::{Disassembler, Isa};
use crate::unwind::native::rule::{Base, Recover, Rule};

const MAX_STEPS: usize = 8192;
const MAX_ENTRY_STUB_BYTES: u64 = 128;

const SYSTEM_CALL: u32 = 0xd400_0001;
/// `mov x8, #139` and `mov x8, #93`: the numbers of `rt_sigreturn` and `exit`.
const SIGNAL_RETURN: u32 = 0xd280_1168;
const EXIT: u32 = 0xd280_0ba8;

fn instruction(code: &Code, offset: u64) -> Result<Option<u32>, Missing> {
    Ok(code.read(offset, &mut [0; 4])?.try_into().ok().map(u32::from_le_bytes))
}

/// The signed number in `width` bits of `word`, from the bit `low` on.
fn signed(word: u32, low: u32, width: u32) -> i64 {
    i64::from((word << (32 - low - width)) as i32 >> (32 - width))
}

/// `bl`, and `blr` with or without authentication.
fn is_call(word: u32) -> bool {
    word >> 26 == 0b10_0101 || word & 0xfeff_f000 == 0xd63f_0000
}

fn makes_system_call(code: &Code, offset: u64, number: u32) -> Result<bool, Missing> {
    Ok(instruction(code, offset)? == Some(number)
        && instruction(code, offset.wrapping_add(4))? == Some(SYSTEM_CALL))
}

enum Flow {
    Next,
    /// By so many instructions.
    Jump(i64),
    Branch(i64),
    /// A return, or a jump by x16 or x17, which the linker keeps for tail calls.
    Leave,
    Stop,
}

impl Flow {
    fn of(word: u32) -> Self {
        match word {
            0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff | 0xd61f_0200 | 0xd61f_0220 => Self::Leave,
            _ if word >> 26 == 0b00_0101 => Self::Jump(signed(word, 0, 26)),
            // `b.cond`, `cbz` and `cbnz`; then `tbz` and `tbnz`.
            _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0x1a => Self::Branch(signed(word, 5, 19)),
            _ if word >> 25 & 0x3f == 0x1b => Self::Branch(signed(word, 5, 14)),
            // Other jumps by a register, `brk`, and `udf`.
            _ if (word >> 25 == 0x6b && !is_call(word)) || word >> 21 == 0x6a1 || word >> 16 == 0 => {
                Self::Stop
            }
            _ => Self::Next,
        }
    }
}

/// The values of x29, x30 and sp on one path of control flow, in terms of their values at its start.
#[derive(Clone)]
struct Path {
    offset: u64,
    registers: [Recover; 3],
    stores: Vec<(Recover, Recover)>,
}

fn plus(value: &Recover, amount: i64) -> Recover {
    match value {
        Recover::Is(base, offset) => Recover::Is(*base, offset.wrapping_add(amount)),
        _ => Recover::Undefined,
    }
}

impl Path {
    fn get(&self, number: u16) -> Recover {
        number.checked_sub(FP).map_or(Recover::Undefined, |index| self.registers[usize::from(index)].clone())
    }

    fn set(&mut self, number: u16, value: Recover) {
        if let Some(index) = number.checked_sub(FP) {
            self.registers[usize::from(index)] = value;
        }
    }

    /// Loads or stores `registers` at `base` plus `offset`. `mode` is 1 for post-index and 3 for pre-index.
    fn transfer(&mut self, is_load: bool, registers: &[u16], (base, offset, mode): (u16, i64, u32)) {
        let first = plus(&self.get(base), if mode == 1 { 0 } else { offset });
        // Here 31 is the zero register.
        for (&number, index) in registers.iter().zip(0..).filter(|(number, _)| [FP, LR].contains(number)) {
            let place = plus(&first, 8 * index);
            let stored = self.stores.iter().rfind(|(at, _)| *at == place).map(|(_, value)| value.clone());
            match place {
                Recover::Is(base, at) if is_load => self.set(number, stored.unwrap_or(Recover::At(base, at))),
                _ if is_load => self.set(number, Recover::Undefined),
                _ if self.stores.len() < 8 => self.stores.push((place, self.get(number))),
                _ => {}
            }
        }
        if mode % 2 == 1 {
            self.set(base, plus(&self.get(base), offset));
        }
    }

    fn execute(&mut self, word: u32) {
        let register = |low: u32| (word >> low & 31) as u16;
        let (target, base, is_load) = (register(0), register(5), word >> 22 & 1 == 1);
        let (is_vector, twelve_bits) = (word >> 26 & 1 == 1, i64::from(word >> 10 & 0xfff));
        if is_call(word) {
            self.set(LR, Recover::Undefined);
        } else if word & 0xbf80_0000 == 0x9100_0000 {
            // `add` and `sub` of a constant, and so `mov` from or to sp.
            let amount = twelve_bits << (12 * (word >> 22 & 1));
            self.set(target, plus(&self.get(base), if word >> 30 & 1 == 1 { -amount } else { amount }));
        } else if word & 0x3a00_0000 == 0x2800_0000 {
            // `ldp` and `stp`.
            let size = if is_vector { 4 << (word >> 30) } else { 4 << (word >> 31) };
            let pair: &[u16] = if is_vector { &[] } else { &[target, register(10)] };
            self.transfer(is_load, pair, (base, size * signed(word, 15, 7), word >> 23 & 3));
        } else if word & 0x3b20_0000 == 0x3800_0000 || word & 0xff80_0000 == 0xf900_0000 {
            // `ldr` and `str`.
            let place = if word >> 24 & 1 == 1 {
                (base, 8 * twelve_bits, 0)
            } else {
                (base, signed(word, 12, 9), word >> 10 & 3)
            };
            self.transfer(is_load, if is_vector { &[] } else { std::slice::from_ref(&target) }, place);
        } else if word & 0xbfe0_0000 == 0x8b20_0000 || word & 0xff80_0000 == 0x9200_0000 {
            // `add` and `sub` of a register, and `and` of a constant, which may set sp too.
            self.set(target, Recover::Undefined);
        } else if target != SP && (word >> 26 & 7 == 0b100 || word >> 25 & 7 == 0b101) {
            // Any other arithmetic.
            self.set(target, Recover::Undefined);
        }
    }

    fn rule(&self) -> Option<Rule> {
        let [frame_pointer, return_address, Recover::Is(base, size)] = self.registers.clone() else {
            return None;
        };
        let from_cfa = |value| match value {
            Recover::At(register, at) if register == base => Recover::At(Base::Cfa, at.wrapping_sub(size)),
            other => other,
        };
        let is_sound = return_address != Recover::Undefined && size >= 0;
        is_sound.then(|| {
            plain_rule(Recover::Is(base, size), from_cfa(return_address), Some(from_cfa(frame_pointer)))
        })
    }
}

impl Disassembler for Aarch64 {
    fn is_return_address(&self, code: &Code, offset: u64) -> Result<bool, Missing> {
        let follows_call = instruction(code, offset.wrapping_sub(4))?.is_none_or(is_call);
        Ok(offset.is_multiple_of(4) && (follows_call || makes_system_call(code, offset, SIGNAL_RETURN)?))
    }

    fn is_entry_stub(&self, code: &Code, entry: u64, distance: u64) -> Result<bool, Missing> {
        for at in (0..MAX_ENTRY_STUB_BYTES).step_by(4).filter(|_| distance < MAX_ENTRY_STUB_BYTES) {
            match instruction(code, entry.wrapping_add(at))? {
                Some(word) if is_call(word) && at + 4 > distance => return Ok(true),
                Some(word) if is_call(word) || matches!(Flow::of(word), Flow::Next) => {}
                _ => break,
            }
        }
        Ok(false)
    }

    fn by_return(&self, code: &Code, pc: u64, is_exact: bool) -> Result<Option<Rule>, Missing> {
        let registers = [FP, LR, SP].map(|it| {
            if it == LR && !is_exact { Recover::Undefined } else { Recover::Is(Base::Register(it), 0) }
        });
        let (mut paths, mut seen) =
            (vec![Path { offset: pc, registers, stores: Vec::new() }], FxHashSet::default());
        while let Some(mut path) = paths.pop() {
            while seen.len() < MAX_STEPS
                && seen.insert(path.offset)
                && let Some(word) = instruction(code, path.offset)?
            {
                let here = path.offset;
                let ahead = |instructions: i64| here.wrapping_add_signed(4 * instructions);
                path.offset = ahead(1);
                match Flow::of(word) {
                    Flow::Next => path.execute(word),
                    Flow::Jump(distance) => path.offset = ahead(distance),
                    Flow::Branch(distance) => paths.push(Path { offset: ahead(distance), ..path.clone() }),
                    Flow::Leave if path.rule().is_some() => return Ok(path.rule()),
                    Flow::Leave | Flow::Stop => break,
                }
            }
        }
        Ok(None)
    }

    fn infer(&self, code: &Code, pc: u64, is_exact: bool) -> Result<Option<Vec<Rule>>, Missing> {
        let is_at_call = is_exact && makes_system_call(code, pc.wrapping_sub(4), SIGNAL_RETURN)?;
        if is_at_call || makes_system_call(code, pc, SIGNAL_RETURN)? {
            return Ok(Some(vec![signal_rule()]));
        }
        if !is_exact && makes_system_call(code, pc, EXIT)? {
            return Ok(None);
        }
        // An interrupted function may have no record, and its caller's would skip a frame.
        let by_record = (!is_exact).then(|| Aarch64.frame_pointer_rule().clone());
        Ok(Some(self.by_return(code, pc, is_exact)?.into_iter().chain(by_record).collect()))
    }
}
