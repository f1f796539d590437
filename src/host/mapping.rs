//! Maps part of a file in such a way that its truncation cannot kill this process.
//!
//! A read of a mapped page that the file no longer has, or that the disk cannot deliver, raises SIGBUS.
//! The handler here replaces the whole mapping with zeros and sets a flag, after which the read goes on.
//! Whoever used the bytes checks the flag, and discards the results. Any other SIGBUS goes to the
//! handler that was there before.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::{io, ptr};

use memmap2::{Mmap, MmapOptions};
use rustix::mm::{MapFlags, ProtFlags};

/// A mapping's addresses, where the handler can find them without a lock.
struct Slot {
    /// The mapping's flag, or null while the slot is free.
    has_faulted: AtomicPtr<AtomicBool>,
    /// 0 while the slot is being filled or emptied.
    start: AtomicUsize,
    length: AtomicUsize,
}

static SLOTS: [Slot; 256] = [const {
    Slot {
        has_faulted: AtomicPtr::new(ptr::null_mut()),
        start: AtomicUsize::new(0),
        length: AtomicUsize::new(0),
    }
}; 256];
static PREVIOUS_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

pub(super) struct GuardedMapping {
    map: Mmap,
    slot: &'static Slot,
    _has_faulted: Arc<AtomicBool>,
}

impl GuardedMapping {
    /// `has_faulted` is set if the bytes ever turn into zeros.
    pub(super) fn new(file: &File, range: Range<u64>, has_faulted: &Arc<AtomicBool>) -> io::Result<Self> {
        install_handler()?;
        let length = (range.end - range.start) as usize;
        // SAFETY: nothing can rule out that another process writes to the file, so the bytes may change.
        // They go only to parsers that take any input, and the mapping stays readable whatever happens.
        let map = unsafe { MmapOptions::new().offset(range.start).len(length).map(file)? };
        let flag = Arc::as_ptr(has_faulted).cast_mut();
        let claim =
            |slot: &&Slot| slot.has_faulted.compare_exchange(ptr::null_mut(), flag, SeqCst, SeqCst).is_ok();
        let slot = SLOTS.iter().find(claim).ok_or_else(|| io::Error::other("too many files are mapped"))?;
        let skipped = map.as_ptr().addr() % rustix::param::page_size();
        slot.length.store(skipped + length, SeqCst);
        slot.start.store(map.as_ptr().addr() - skipped, SeqCst);
        Ok(Self { map, slot, _has_faulted: has_faulted.clone() })
    }
}

impl AsRef<[u8]> for GuardedMapping {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}

impl Drop for GuardedMapping {
    fn drop(&mut self) {
        self.slot.start.store(0, SeqCst);
        self.slot.has_faulted.store(ptr::null_mut(), SeqCst);
    }
}

fn install_handler() -> io::Result<()> {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    // SAFETY: all zeros are a valid `sigaction`, and the handler makes only system calls.
    let install = || unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGBUS, ptr::null(), &mut action);
        PREVIOUS_HANDLER.get_or_init(|| action);
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut()) == 0
    };
    IS_INSTALLED
        .get_or_init(install)
        .then_some(())
        .ok_or_else(|| io::Error::other("SIGBUS cannot be handled"))
}

/// Returns whether `address` is in a guarded mapping, which now holds zeros.
fn replace_with_zeros(address: usize) -> bool {
    SLOTS.iter().any(|slot| {
        let (start, length) = (slot.start.load(SeqCst), slot.length.load(SeqCst));
        // `start` is read again in case the slot was reused between the two loads.
        if start == 0 || address.wrapping_sub(start) >= length || slot.start.load(SeqCst) != start {
            return false;
        }
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: the thread that faulted borrows the mapping, so it and its flag are alive.
        unsafe {
            (*slot.has_faulted.load(SeqCst)).store(true, SeqCst);
            rustix::mm::mmap_anonymous(start as *mut c_void, length, ProtFlags::READ, flags).is_ok()
        }
    })
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, which has an address if the kernel raised the signal.
    // The earlier handler is called as its flags say that it expects.
    unsafe {
        let is_fault = (*info).si_code > 0;
        let Some(earlier) = PREVIOUS_HANDLER.get() else { return };
        match earlier.sa_sigaction {
            _ if is_fault && replace_with_zeros((*info).si_addr().addr()) => {}
            libc::SIG_IGN if !is_fault => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
                std::mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_truncated_file_reads_as_zeros_and_sets_only_its_own_flag() {
        let [(cut, cut_map, cut_flag), (_, whole_map, whole_flag)] = [(); 2].map(|()| {
            let (file, flag) = (tempfile::tempfile().unwrap(), Arc::default());
            file.write_all_at(&[7; 200_000], 0).unwrap();
            let map = GuardedMapping::new(&file, 100..200_000, &flag).unwrap();
            (file, map, flag)
        });
        let last = |map: &GuardedMapping| *std::hint::black_box(map.as_ref()).last().unwrap();
        assert_eq!(last(&cut_map), 7);
        cut.set_len(0).unwrap();
        assert_eq!((last(&cut_map), cut_flag.load(SeqCst)), (0, true));
        assert_eq!((last(&whole_map), whole_flag.load(SeqCst)), (7, false));
    }
}
