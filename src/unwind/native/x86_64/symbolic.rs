//! Executes instructions symbolically, to learn what they do to the stack and the registers.

use iced_x86::{
    Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};

use super::{CALLEE_SAVED, FP, GENERAL_REGISTERS, RAX, SP};

/// How many writes to the stack one path remembers. Registers are saved early, so the first count.
const MAX_STORES: usize = 32;

/// A register's value at the start, plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sum(pub u16, pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Unknown,
    Constant(u64),
    Sum(Sum),
    /// What memory held there at the start.
    Loaded(Sum),
}

impl Value {
    fn plus(self, amount: i64) -> Self {
        match self {
            Self::Sum(Sum(register, offset)) => Self::Sum(Sum(register, offset.wrapping_add(amount))),
            _ => Self::Unknown,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct SymbolicState {
    registers: [Value; GENERAL_REGISTERS as usize],
    pub stores: Vec<(Sum, Value)>,
}

/// The DWARF number of the general register that `register` is, or is a part of.
fn number(register: Register) -> Option<u16> {
    /// By the order of encoding: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi.
    const FIRST_EIGHT: [u16; 8] = [RAX, 2, 1, 3, SP, FP, 4, 5];
    let index = register.is_gpr().then(|| register.full_register().number())?;
    Some(FIRST_EIGHT.get(index).copied().unwrap_or(index as u16))
}

impl SymbolicState {
    pub(super) fn new() -> Self {
        let registers = std::array::from_fn(|number| Value::Sum(Sum(number as u16, 0)));
        Self { registers, stores: Vec::new() }
    }

    pub(super) fn get(&self, number: u16) -> Value {
        self.registers[usize::from(number)]
    }

    fn set(&mut self, number: u16, value: Value) {
        self.registers[usize::from(number)] = value;
    }

    pub(super) fn load(&self, address: Value) -> Value {
        let Value::Sum(address) = address else { return Value::Unknown };
        let stored = self.stores.iter().find(|(slot, _)| *slot == address);
        stored.map_or(Value::Loaded(address), |(_, value)| *value)
    }

    fn store(&mut self, address: Value, value: Value) {
        let Value::Sum(address @ Sum(SP | FP, _)) = address else { return };
        if let Some(stored) = self.stores.iter_mut().find(|(slot, _)| *slot == address) {
            stored.1 = value;
        } else if self.stores.len() < MAX_STORES {
            self.stores.push((address, value));
        }
    }

    fn pop(&mut self) -> Value {
        let top = self.get(SP);
        self.set(SP, top.plus(8));
        self.load(top)
    }

    /// The address of the memory operand, if it is one register plus a constant.
    fn address(&self, instruction: &Instruction) -> Value {
        let is_plain = instruction.memory_index() == Register::None && !instruction.has_segment_prefix();
        let base = number(instruction.memory_base()).filter(|_| is_plain);
        base.map_or(Value::Unknown, |base| self.get(base).plus(instruction.memory_displacement64() as i64))
    }

    /// The value of an operand that is a whole word, or an immediate.
    fn operand(&self, instruction: &Instruction, index: u32) -> Value {
        match instruction.op_kind(index) {
            OpKind::Register if instruction.op_register(index).is_gpr64() => {
                number(instruction.op_register(index)).map_or(Value::Unknown, |number| self.get(number))
            }
            OpKind::Memory if instruction.memory_size().size() == 8 => self.load(self.address(instruction)),
            _ => instruction.try_immediate(index).map_or(Value::Unknown, Value::Constant),
        }
    }

    /// Forgets the caller-saved registers, as a call may change them.
    pub(super) fn call(&mut self) {
        for number in (0..GENERAL_REGISTERS).filter(|it| *it != SP && !CALLEE_SAVED.contains(it)) {
            self.set(number, Value::Unknown);
        }
    }

    /// Runs an instruction that is neither a call nor a return.
    pub(super) fn execute(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        if self.execute_exactly(instruction).is_some() {
            return;
        }
        for used in
            factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers()
        {
            let only_reads = matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::None);
            if let (Some(number), false) = (number(used.register()), only_reads) {
                self.set(number, Value::Unknown);
            }
        }
    }

    /// The instructions of prologues, epilogues and system call stubs; `None` for any other.
    fn execute_exactly(&mut self, instruction: &Instruction) -> Option<()> {
        let target = instruction.op0_register();
        match instruction.mnemonic() {
            Mnemonic::Push | Mnemonic::Pushfq if instruction.stack_pointer_increment() == -8 => {
                let value =
                    if instruction.op_count() == 0 { Value::Unknown } else { self.operand(instruction, 0) };
                self.set(SP, self.get(SP).plus(-8));
                self.store(self.get(SP), value);
            }
            Mnemonic::Pop | Mnemonic::Popfq if instruction.stack_pointer_increment() == 8 => {
                let value = self.pop();
                if let Some(number) = number(target) {
                    self.set(number, value);
                }
            }
            Mnemonic::Leave => {
                self.set(SP, self.get(FP));
                let value = self.pop();
                self.set(FP, value);
            }
            Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => {
                self.store(self.address(instruction), self.operand(instruction, 1));
            }
            Mnemonic::Mov if target.is_gpr64() || target.is_gpr32() => {
                self.set(number(target)?, self.operand(instruction, 1));
            }
            // musl's `clone` sets the call's number with `xor eax, eax` and `mov al, 60`.
            Mnemonic::Mov if target == Register::AL && self.get(RAX) == Value::Constant(0) => {
                self.set(RAX, self.operand(instruction, 1));
            }
            Mnemonic::Xor if target.size() >= 4 && target == instruction.op1_register() => {
                self.set(number(target)?, Value::Constant(0));
            }
            Mnemonic::Lea if target.is_gpr64() => self.set(number(target)?, self.address(instruction)),
            mnemonic @ (Mnemonic::Add | Mnemonic::Sub) if target.is_gpr64() => {
                let amount = instruction.try_immediate(1).ok()? as i64;
                let amount = if mnemonic == Mnemonic::Add { amount } else { amount.wrapping_neg() };
                self.set(number(target)?, self.get(number(target)?).plus(amount));
            }
            Mnemonic::Syscall => self.call(),
            _ => return None,
        }
        Some(())
    }
}
