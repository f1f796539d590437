//! Reads every profile from memory that may hold anything.

use super::buckets::HeapAsOf;
use super::layout::{BucketLayout, SchedulerLayout, ThreadLayout};
use super::program::{Instruction, Layouts};
use super::reader::{Instructions, Reader};
use super::scan::ListFinder;
use crate::pipeline::ElfAddress;
use crate::runtimes::bounded::memory_at;

const FUNCTIONS: [&str; 8] = [
    "main.work",
    "runtime.goexit",
    "runtime.mallocgc",
    "runtime.asyncPreempt",
    "runtime.main",
    "runtime.runfinq",
    "main.main",
    "main.leaf",
];

/// `bytes` are the memory from address 0 on, and begin with the runtime's variables. Each function has
/// 16 bytes. Returns how many stacks were found.
pub(crate) fn read_all(version: u8, bytes: &[u8]) -> usize {
    let scheduler = SchedulerLayout {
        g_bytes: 80,
        m: 72,
        status: 16,
        saved_sp: 24,
        saved_pc: 32,
        syscall_sp: 40,
        syscall_pc: 48,
        start_pc: 56,
        labels: 64,
    };
    let layouts = Layouts {
        version: 18 + u32::from(version % 9),
        variables: std::array::from_fn(|index| (version < 224).then_some(ElfAddress(8 * index as u64))),
        buckets: Ok(BucketLayout::USUAL),
        scheduler: Ok(scheduler),
        threads: Ok(ThreadLayout { next_m: 0, creation_stack: 8 }),
        pointer_variables: 0..128,
    };
    let memory = memory_at(0, bytes);
    let code = |ElfAddress(address)| {
        (address < 1 << 16).then(|| Instruction {
            function: FUNCTIONS[(address / 16 % 8) as usize].into(),
            start: ElfAddress(address / 16 * 16),
            inlined_at: (0..address % 3).map(|depth| ElfAddress(address / 16 * 16 + depth)).collect(),
            frame_bytes: Some((address % 8 * 4) as u32),
        })
    };
    let mut instructions = Instructions::default();
    let mut reader = Reader::new(&layouts, 0, &memory, &code, &mut instructions);
    let parked =
        reader.parked_goroutines(&mut ListFinder::default(), Some(&mut |count| (0..count.min(50)).collect()));
    let profiles = [
        reader.heap(HeapAsOf::LastCollection),
        reader.heap(HeapAsOf::Now),
        reader.block(1e9),
        reader.mutex(1e9),
        reader.thread_creations(),
        reader.goroutines(),
    ];
    let keys = profiles.iter().flatten().flat_map(|sums| sums.rows.keys());
    let keys = keys.chain(parked.iter().flat_map(|it| &it.native).map(|(_, key)| key));
    keys.inspect(|key| assert!(key.calls.len() <= bytes.len() / 8 + 1, "{:?}", key.stack())).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{RngSeed, TestRunner};

    #[test]
    fn any_memory_is_read_to_an_end_without_a_panic() {
        // Mostly what passes for a count, a kind or an address.
        let word = prop_oneof![4 => Just(0), 4 => 0..5u64, 6 => (0..100u64).prop_map(|it| 8 * it), 1 => any::<u64>()];
        let config = ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(8), ..Default::default() };
        let found = std::cell::Cell::new(0);
        let read = |(version, words): (u8, Vec<u64>)| {
            found.set(found.get() + super::read_all(version, bytemuck::cast_slice(&words)));
            Ok(())
        };
        let mut runner = TestRunner::new(ProptestConfig { failure_persistence: None, ..config });
        runner.run(&(any::<u8>(), prop::collection::vec(word, 140)), read).unwrap();
        assert!(found.get() > 300, "only {} stacks were reached", found.get());
    }
}
