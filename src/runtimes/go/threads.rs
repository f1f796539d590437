//! Finds the two stacks of a blocked thread, as `go.h` does for a running one. `g` and `m` are defined in
//! <https://go.dev/src/runtime/runtime2.go>.

use std::ops::Range;

use super::reader::word_at;
use crate::pipeline::Coroutine;
use crate::runtimes::Memory;

const TLS_WORDS: u64 = 8;
/// The offsets at which `m.curg` may be. It moves by a word or two between versions.
const CURG_OFFSETS: [u64; 5] = [176, 184, 192, 200, 208];
const MAX_CALLBACK_DISTANCE: u64 = 8 << 20;

/// The fields of a `g` whose offsets are the same in all versions. Its `m` begins with a pointer to `g0`.
#[derive(Default)]
struct G {
    address: u64,
    stack: Range<u64>,
    m: u64,
    saved_sp: u64,
    saved_pc: u64,
    /// `sched.g`, which in a goroutine's `g` is its own address.
    itself: u64,
}

pub(super) struct GoThread {
    pub goroutine: Coroutine,
    /// The address of that goroutine's `g`, if the thread has one.
    pub g: Option<u64>,
    system: Range<u64>,
}

impl GoThread {
    /// Finds the thread's `g`, whose address is in one of the first TLS words, from `tls - distance` on.
    pub(super) fn find(memory: &dyn Memory, tls: u64, distance: u32) -> Option<Self> {
        let g_at = |pointer: u64| {
            let (address, mut bytes) = (memory.word(pointer).filter(|address| *address != 0)?, [0; 80]);
            memory.read(address, &mut bytes)?;
            let [low, high, m, saved_sp, saved_pc, itself] =
                [0, 8, 48, 56, 64, 72].map(|it| word_at(&bytes, it));
            (low < high).then_some(G { address, stack: low..high, m, saved_sp, saved_pc, itself })
        };
        let system = (0..TLS_WORDS).find_map(|word| {
            let current = g_at(tls.wrapping_sub(distance.into()).wrapping_add(8 * word))?;
            g_at(current.m).filter(|system| system.m == current.m)
        })?;
        let user = CURG_OFFSETS.into_iter().find_map(|offset| {
            let g = g_at(system.m.wrapping_add(offset))?;
            (g.m == system.m && g.address != system.address && g.itself == g.address).then_some(g)
        });
        let g = user.as_ref().map(|it| it.address);
        let G { stack, saved_pc: pc, saved_sp: sp, .. } = user.unwrap_or_default();
        let goroutine = Coroutine { low: stack.start, high: stack.end, pc, sp, system_sp: system.saved_sp };
        Some(Self { goroutine, g, system: system.stack })
    }

    /// The ranges to copy from its two stacks, given its stack pointer and a guess at that stack's end.
    pub(super) fn spans(&self, memory: &dyn Memory, Range { start: sp, end }: Range<u64>) -> Vec<Range<u64>> {
        let Coroutine { low, high, sp: saved_sp, system_sp, .. } = self.goroutine;
        // For a stack that the C library made, Go's upper bound leaves out the outermost frames.
        let system_end = self.system.end.saturating_add(4096);
        let (first, second) = if (low..high).contains(&sp) {
            // If C has called back into Go, the first word of the thread's own stack is an older stack
            // pointer.
            let older = memory.word(system_sp).map(|older| older.wrapping_sub(system_sp));
            (sp..high, older.filter(|it| *it < MAX_CALLBACK_DISTANCE).map(|_| system_sp..system_end))
        } else {
            let start = if (low..high).contains(&saved_sp) { saved_sp } else { low };
            let end = if self.system.contains(&sp) { system_end } else { end };
            (sp..end, (low < high).then_some(start..high))
        };
        [first].into_iter().chain(second).collect()
    }
}
