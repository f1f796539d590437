//! Finds a thread's id from its `pthread_t`, which is what many runtimes know their threads by.

use crate::pipeline::Arch;

/// The address of the tid in the `struct pthread` at `pthread`. `word` reads memory.
pub(super) fn tid_place(pthread: u64, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    if Arch::HOST == Arch::X86_64 {
        // In glibc the third word points to the structure itself. In musl the third and the fourth link the
        // threads, so either both point to it or neither does.
        let is_glibc = word(pthread + 0x10)? == pthread && word(pthread + 0x18)? != pthread;
        Some(pthread + if is_glibc { 0x2d0 } else { 0x30 })
    } else {
        // musl's first word is that pointer again.
        Some(pthread + if word(pthread)? == pthread { 0x20 } else { 0xd0 })
    }
}
