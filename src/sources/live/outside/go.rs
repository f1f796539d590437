//! Finds the two stacks of a blocked thread of Go's, as `bpf/go.h` does for a running one.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::linux::memory::read_memory;
use crate::pipeline::Goroutine;

const TLS_WORDS: u64 = 8;
/// `m.curg` moves by a word or two between versions.
const GOROUTINE_PLACES: [u64; 5] = [176, 184, 192, 200, 208];
const MAX_CALLBACK_DISTANCE: u64 = 8 << 20;

/// How the runtime's `g` begins. Its `m` is its thread, which begins with `g0`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct G {
    low: u64,
    high: u64,
    unused: [u64; 4],
    m: u64,
    saved_sp: u64,
    saved_pc: u64,
    /// In a goroutine's, its own address.
    itself: u64,
}

pub(super) struct GoThread {
    tid: u32,
    pub goroutine: Goroutine,
    system: Range<u64>,
}

fn read<T: Pod>(tid: u32, address: u64) -> Option<T> {
    let mut value = T::zeroed();
    let length = read_memory(tid, address, bytemuck::bytes_of_mut(&mut value)).ok()?;
    (length == size_of::<T>()).then_some(value)
}

impl GoThread {
    /// The pointer to the thread's `g` is among the first words from `distance` below `tls`.
    pub(super) fn find(tid: u32, tls: u64, distance: u32) -> Option<Self> {
        let g_at = |pointer: u64| {
            let address = read::<u64>(tid, pointer).filter(|address| *address != 0)?;
            read::<G>(tid, address).filter(|g| g.low < g.high).map(|g| (address, g))
        };
        let (system_address, system) = (0..TLS_WORDS).find_map(|word| {
            let (_, current) = g_at(tls.wrapping_sub(distance.into()).wrapping_add(8 * word))?;
            g_at(current.m).filter(|(_, system)| system.m == current.m)
        })?;
        let user = GOROUTINE_PLACES.into_iter().find_map(|place| {
            let (address, g) = g_at(system.m.wrapping_add(place))?;
            (g.m == system.m && address != system_address && g.itself == address).then_some(g)
        });
        let G { low, high, saved_pc: pc, saved_sp: sp, .. } = user.unwrap_or_else(G::zeroed);
        let goroutine = Goroutine { low, high, pc, sp, system_sp: system.saved_sp };
        Some(Self { tid, goroutine, system: system.low..system.high })
    }

    /// What is in use of its stacks, given that the one with `sp` ends by `end`.
    pub(super) fn spans(&self, sp: u64, end: u64) -> Vec<Range<u64>> {
        let Goroutine { low, high, sp: saved_sp, system_sp, .. } = self.goroutine;
        // The bound that Go states for a stack of the C library's leaves out the outermost frames.
        let system_end = self.system.end.saturating_add(4096);
        let (first, second) = if (low..high).contains(&sp) {
            // If C has called back, the thread's own stack begins with an older place on it.
            let older = read::<u64>(self.tid, system_sp).map(|older| older.wrapping_sub(system_sp));
            (sp..high, older.filter(|it| *it < MAX_CALLBACK_DISTANCE).map(|_| system_sp..system_end))
        } else {
            let start = if (low..high).contains(&saved_sp) { saved_sp } else { low };
            (
                sp..if self.system.contains(&sp) { system_end } else { end },
                (low < high).then_some(start..high),
            )
        };
        [first].into_iter().chain(second).collect()
    }
}
