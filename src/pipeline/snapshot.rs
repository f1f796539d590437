//! A thread's registers and stack memory at the moment of a sample.

use std::sync::Arc;

use super::{Arch, RuntimeAddress};

/// The most stack memory that one sample may hold.
pub const MAX_STACK_BYTES: usize = 16 << 20;

/// The program counter, and those general registers that are known, by DWARF number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registers {
    arch: Arch,
    pc: RuntimeAddress,
    known: u32,
    values: [u64; Self::COUNT],
}

impl Registers {
    /// Register numbers are below this.
    pub const COUNT: usize = 32;

    /// Only the program counter is known.
    pub fn new(arch: Arch, pc: RuntimeAddress) -> Self {
        Self { arch, pc, known: 0, values: [0; Self::COUNT] }
    }

    /// The instruction set.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The address of the next instruction.
    pub fn pc(&self) -> RuntimeAddress {
        self.pc
    }

    /// The same registers, with another program counter.
    pub(crate) fn with_pc(&self, pc: RuntimeAddress) -> Self {
        Self { pc, ..self.clone() }
    }

    /// With only these bits of the program counter.
    pub(crate) fn masked(self, mask: u64) -> Self {
        Self { pc: RuntimeAddress(self.pc.0 & mask), ..self }
    }

    pub(crate) fn stack_pointer(&self) -> Option<u64> {
        self.get(self.arch.stack_pointer())
    }

    pub(crate) fn frame_pointer(&self) -> Option<u64> {
        self.get(self.arch.frame_pointer())
    }

    /// A register's value, if known.
    pub fn get(&self, number: u16) -> Option<u64> {
        let value = *self.values.get(usize::from(number))?;
        (self.known >> number & 1 == 1).then_some(value)
    }

    /// Makes a register known. Numbers from [`Self::COUNT`] on are ignored.
    pub fn set(&mut self, number: u16, value: u64) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value;
            self.known |= 1 << number;
        }
    }

    /// The known registers, by rising number.
    pub fn iter(&self) -> impl Iterator<Item = (u16, u64)> {
        (0..Self::COUNT as u16).filter_map(|number| Some((number, self.get(number)?)))
    }
}

/// A stretch of a process's memory. Its clones share the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryRange {
    start: RuntimeAddress,
    bytes: Arc<Vec<u8>>,
}

impl MemoryRange {
    /// `bytes`, of which the first is at `start`.
    pub fn new(start: RuntimeAddress, bytes: Vec<u8>) -> Self {
        Self { start, bytes: Arc::new(bytes) }
    }

    /// The address of the first byte.
    pub fn start(&self) -> RuntimeAddress {
        self.start
    }

    /// The bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn end(&self) -> u64 {
        self.start.0.saturating_add(self.bytes.len() as u64)
    }

    /// Whether it is a clone of `other`, and so equal without a look at the bytes.
    pub(crate) fn is_shared_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.bytes, &other.bytes)
    }

    /// Its share of the memory that it and its clones take.
    pub(crate) fn footprint(&self) -> usize {
        self.bytes.len() / Arc::strong_count(&self.bytes)
    }
}

/// The state of a thread that switches between a coroutine's stack and its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "a capture has these five words")]
pub struct Coroutine {
    /// The lowest address of the coroutine's stack; 0 if the thread runs none.
    pub low: u64,
    /// The end of that stack.
    pub high: u64,
    /// The program counter at which the coroutine resumes, if the thread has left its stack.
    pub pc: u64,
    /// The stack pointer with which it resumes.
    pub sp: u64,
    /// The stack pointer with which the thread left its own stack.
    pub system_sp: u64,
}

impl Coroutine {
    pub(crate) fn from_words([low, high, pc, sp, system_sp]: [u64; 5]) -> Self {
        Self { low, high, pc, sp, system_sp }
    }

    pub(crate) fn words(self) -> [u64; 5] {
        [self.low, self.high, self.pc, self.sp, self.system_sp]
    }
}

/// What an unwinder works from. There can be several ranges, since pages that were never
/// touched cannot be copied, a signal handler may run on a stack of its own, and the samples of a
/// deep stack share its outer parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    registers: Registers,
    memory: Vec<MemoryRange>,
    /// Set if the thread's runtime switches stacks.
    pub coroutine: Option<Coroutine>,
    /// Whether the program counter is a return address, so that the frame is at the call before it.
    pub is_after_call: bool,
}

impl Snapshot {
    /// A snapshot of ranges in any order. Where they overlap, they must agree.
    pub fn new(registers: Registers, mut memory: Vec<MemoryRange>) -> Self {
        memory.retain(|range| !range.bytes.is_empty());
        memory.sort_by_key(|range| (range.start, std::cmp::Reverse(range.end())));
        // A signal stack can lie within the stack that was interrupted.
        memory.dedup_by(|later, earlier| later.end() <= earlier.end());
        Self { registers, memory, coroutine: None, is_after_call: false }
    }

    pub(crate) fn after_call(self, is_after_call: bool) -> Self {
        Self { is_after_call, ..self }
    }

    pub(crate) fn with_coroutine(self, coroutine: Option<Coroutine>) -> Self {
        Self { coroutine, ..self }
    }

    /// The user-space registers.
    pub fn registers(&self) -> &Registers {
        &self.registers
    }

    /// The ranges, by rising address.
    pub fn memory(&self) -> &[MemoryRange] {
        &self.memory
    }

    /// The number of bytes of memory.
    pub fn size(&self) -> usize {
        self.memory.iter().map(|range| range.bytes.len()).sum()
    }

    /// Overwrites the word at `address`, if it was copied.
    #[cfg(feature = "live")]
    pub(crate) fn set_word(&mut self, address: u64, word: u64) {
        for range in &mut self.memory {
            if range.start.0 <= address && address.saturating_add(8) <= range.end() {
                let at = (address - range.start.0) as usize;
                Arc::make_mut(&mut range.bytes)[at..at + 8].copy_from_slice(&word.to_le_bytes());
            }
        }
    }

    /// The little-endian word at `address`, if it was copied.
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        let range = match self.memory.as_slice() {
            [only] => only,
            all => all[..all.partition_point(|range| range.start.0 <= address)].last()?,
        };
        let at = usize::try_from(address.checked_sub(range.start.0)?).ok()?;
        Some(u64::from_le_bytes(*range.bytes.get(at..)?.first_chunk()?))
    }
}
