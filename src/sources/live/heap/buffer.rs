//! The memory that recorders write into.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use super::DENSE_INTERVAL;
use super::rings::{Field, ReaderKind, Rings, State};
use crate::linux::{checked, procfs};
use crate::pipeline::MAX_STACK_BYTES;

/// The size of each of the sixteen large rings. Pages take memory only once the reader has been that far behind.
const LARGE_RING_BYTES: u64 = 2 << 20;
const DENSE_LARGE_RING_BYTES: u64 = 16 << 20;

pub(super) struct Buffer {
    address: NonNull<AtomicU64>,
    large_ring_bytes: u64,
    /// The id of the System V segment, and the cookie that it was given.
    shared: Option<(libc::c_int, u64)>,
}

// SAFETY: the memory is reached only as atomic words.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// `mmap` and `shmat` both fail with an address of -1.
fn mapped(address: *mut libc::c_void) -> io::Result<NonNull<AtomicU64>> {
    NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)
}

impl Buffer {
    /// A buffer for other processes of this user. Linux lets them attach to a segment that is already
    /// marked for removal, so it goes with its last user, however this process ends.
    pub(super) fn shared(interval: u64, stack_bytes: usize) -> io::Result<Self> {
        // At an interval of 1 recorders wait, so a larger buffer would only take memory.
        let least =
            if (2..DENSE_INTERVAL).contains(&interval) { DENSE_LARGE_RING_BYTES } else { LARGE_RING_BYTES };
        let large_ring_bytes = (2 * stack_bytes as u64).next_power_of_two().max(least);
        let flags = libc::IPC_CREAT | libc::SHM_NORESERVE | 0o600;
        // SAFETY: the segment is new, the kernel chooses its address, and `IPC_RMID` takes no argument.
        let (id, address) = unsafe {
            let id = checked(libc::shmget(libc::IPC_PRIVATE, Rings::words_for(large_ring_bytes) * 8, flags))?;
            let address = mapped(libc::shmat(id, std::ptr::null(), 0));
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            (id, address?)
        };
        let cookie = RandomState::new().hash_one(id);
        let buffer = Self { address, large_ring_bytes, shared: Some((id, cookie)) };
        buffer.rings().set(Field::Cookie, cookie);
        buffer.rings().set(Field::PidNamespace, procfs::pid_namespace()?);
        Ok(buffer)
    }

    /// A buffer for this process. A forked child finds it zeroed, and so closed.
    pub(super) fn private() -> io::Result<Self> {
        let bytes = Rings::words_for(DENSE_LARGE_RING_BYTES) * 8;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses the address, and the advice concerns only the new mapping.
        let address = unsafe {
            let protection = libc::PROT_READ | libc::PROT_WRITE;
            let address = mapped(libc::mmap(std::ptr::null_mut(), bytes, protection, flags, -1, 0))?;
            checked(libc::madvise(address.as_ptr().cast(), bytes, libc::MADV_WIPEONFORK))?;
            libc::madvise(address.as_ptr().cast(), bytes, libc::MADV_NOHUGEPAGE);
            address
        };
        Ok(Self { address, large_ring_bytes: DENSE_LARGE_RING_BYTES, shared: None })
    }

    pub(super) fn rings(&self) -> Rings<'_> {
        let words = Rings::words_for(self.large_ring_bytes);
        // SAFETY: this many aligned words are mapped for as long as `self` lives.
        let words = unsafe { std::slice::from_raw_parts(self.address.as_ptr(), words) };
        Rings { words, large_ring_bytes: self.large_ring_bytes }
    }

    /// Readies it for a recording that has not started.
    pub(super) fn open(&self, interval: u64, stack_bytes: usize, reader: ReaderKind) {
        let rings = self.rings();
        rings.set(Field::LargeRingBytes, self.large_ring_bytes);
        let most = (self.large_ring_bytes / 2).min(MAX_STACK_BYTES as u64 - 4096);
        rings.set(Field::StackBytes, most.min(stack_bytes as u64));
        rings.set(Field::Interval, interval);
        rings.set(Field::Reader, reader as u64);
        rings.set(Field::State, State::Paused as u64);
    }

    /// How the preloaded library finds it.
    pub(super) fn key(&self) -> String {
        self.shared.map(|(id, cookie)| format!("{id:x}:{cookie:x}")).unwrap_or_default()
    }

    /// Lets the processes of `user` attach too.
    pub(super) fn give_to(&self, user: u32) -> io::Result<()> {
        let Some((id, _)) = self.shared else { return Ok(()) };
        // SAFETY: the structure is plain numbers, and outlives both calls.
        unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            checked(libc::shmctl(id, libc::IPC_STAT, &mut status))?;
            status.shm_perm.uid = user;
            checked(libc::shmctl(id, libc::IPC_SET, &mut status)).map(drop)
        }
    }
}

/// A private buffer stays mapped, since any thread may be about to write to it.
impl Drop for Buffer {
    fn drop(&mut self) {
        if self.shared.is_some() {
            // SAFETY: nothing borrows the memory any more.
            unsafe { libc::shmdt(self.address.as_ptr().cast()) };
        }
    }
}
