//! Makes recorders wait for room in the buffer, for exactly as long as its reader lives.
//!
//! The buffer has a word with the id of a thread of this process. That thread lists the word as a
//! robust futex, so the kernel clears the id when the thread dies, even of SIGKILL. A pid would not do:
//! it outlasts its process until that is waited for, and is then used again.
//! See `Documentation/locking/robust-futex-ABI.rst` in Linux.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, ptr, thread};

use super::buffer::Buffer;
use super::rings::{Field, Rings};

// Futexes have 32 bits, and are the low halves of the buffer's words.
const _: () = assert!(cfg!(target_endian = "little"));

/// Recorders wait until it is dropped.
pub(super) struct Backpressure {
    _held: Sender<()>,
}

impl Backpressure {
    pub(super) fn apply(buffer: Arc<Buffer>) -> io::Result<Self> {
        let ((held, dropped), (ready, is_ready)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::Builder::new().name("stackreel-alive".into());
        thread.spawn(move || hold(buffer.rings(), ready, &dropped))?;
        let _ = is_ready.recv();
        Ok(Self { _held: held })
    }

    /// Tells the recorders that wait that the reader has made room.
    pub(super) fn wake(&self, rings: Rings<'_>) {
        // SAFETY: the call only takes the word's address as a key.
        unsafe {
            libc::syscall(libc::SYS_futex, rings.word(Field::Round).as_ptr(), libc::FUTEX_WAKE, i32::MAX)
        };
    }
}

/// Where robust futexes are refused, recorders do not wait, and count what they lose.
fn hold(rings: Rings<'_>, ready: Sender<()>, dropped: &Receiver<()>) {
    let word = rings.word(Field::AwaitedThread);
    // A `robust_list_head` of three words, and the list's one entry. A mutex of the C library would keep
    // such pointers beside its futex, where targets could overwrite them.
    let mut list = [0usize; 4];
    let head = list.as_mut_ptr();
    let entry = head.wrapping_add(3).addr();
    // SAFETY: the list is this thread's own, and is withdrawn below, before it or the word goes away.
    let is_listed = unsafe {
        head.cast::<[usize; 4]>().write([entry, word.as_ptr().addr().wrapping_sub(entry), 0, head.addr()]);
        libc::syscall(libc::SYS_set_robust_list, head, size_of::<[usize; 3]>()) == 0
    };
    if is_listed {
        let tid = rustix::thread::gettid().as_raw_pid() as u64;
        word.store(tid, Release);
        drop(ready);
        let _ = dropped.recv();
        // The next recording of this process's own heap may have begun.
        let _ = word.compare_exchange(tid, 0, Release, Relaxed);
        // SAFETY: this thread holds no robust mutex, and so needs no list.
        unsafe { libc::syscall(libc::SYS_set_robust_list, ptr::null::<usize>(), size_of::<[usize; 3]>()) };
    }
}
