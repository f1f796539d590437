//! The allocator with which a Rust program samples its own heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use super::buffer::Buffer;
use super::rings::ReaderKind;

// The recorder of `c/recorder.h`. It only ever compares the addresses that it is given.
unsafe extern "C" {
    fn stackreel_begin(buffer: *const AtomicU64);
    safe fn stackreel_is_due(size: usize) -> bool;
    fn stackreel_allocated(address: *mut u8, size: usize);
    safe fn stackreel_forget(address: *mut u8) -> u64;
    fn stackreel_settle(address: *mut u8, block: u64, is_freed: bool);
}

/// Whether a [`SamplingAllocator`] has ever been called.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);
/// The process in which a source samples, or 0. It is no flag, since a forked child inherits it.
static SAMPLED_PID: AtomicU32 = AtomicU32::new(0);

/// Wraps an allocator, so that [`Live::own_heap`](crate::sources::Live::own_heap) can profile this
/// program's heap, with no privileges and no second process. Until then it samples nothing.
///
/// ```
/// use std::alloc::System;
///
/// use stackreel::sources::Live;
/// use stackreel::{Profiler, SamplingAllocator};
///
/// #[global_allocator]
/// static ALLOCATOR: SamplingAllocator = SamplingAllocator::new(System);
///
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
///     let profiler = Profiler::builder(Live::new().own_heap()?).start()?;
///     let kept = std::hint::black_box(vec![1u8; 64 << 20]);
///     let profile = profiler.stop()?;
///     assert!(profile.quality().samples > 0);
///     drop(kept);
///     Ok(())
/// }
/// ```
#[derive(Debug, Default)]
pub struct SamplingAllocator<A = System>(A);

impl<A> SamplingAllocator<A> {
    /// An allocator that hands every call on to `inner`.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }
}

/// Inlined, so that a stack begins in the function that allocates.
#[inline(always)]
fn note(address: *mut u8, size: usize) -> *mut u8 {
    if SAMPLED_PID.load(Relaxed) == 0 {
        if !IS_IN_USE.load(Relaxed) {
            IS_IN_USE.store(true, Relaxed);
        }
    } else if !address.is_null() && stackreel_is_due(size) {
        // SAFETY: a sample is due only once a recording has begun.
        unsafe { stackreel_allocated(address, size) };
    }
    address
}

/// Runs `free`, which says whether it has freed the block at `address`.
#[inline(always)]
fn note_free(address: *mut u8, free: impl FnOnce() -> bool) {
    let block = stackreel_forget(address);
    let is_freed = free();
    if block != 0 {
        // SAFETY: a block has a number only once a recording has begun.
        unsafe { stackreel_settle(address, block, is_freed) };
    }
}

// SAFETY: each call goes to the inner allocator as it came, and the recorder neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for SamplingAllocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises hold for the inner allocator too.
        note(unsafe { self.0.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        note(unsafe { self.0.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        note_free(address, || {
            // SAFETY: as in `alloc`.
            unsafe { self.0.dealloc(address, layout) };
            true
        });
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let mut address = old;
        note_free(old, || {
            // SAFETY: as in `alloc`.
            address = unsafe { self.0.realloc(old, layout, size) };
            !address.is_null()
        });
        note(address, size)
    }
}

/// Exclusive use of this process's [`SamplingAllocator`] by one source, until it is dropped.
pub(super) struct AllocatorClaim(());

impl AllocatorClaim {
    /// Begins a recording, in a buffer that is paused.
    pub(super) fn begin(interval: u64, stack_bytes: usize) -> io::Result<(Self, Arc<Buffer>)> {
        // It is never freed. A lock, or a `OnceLock`, might be inherited by a child while it is held.
        static BUFFER: AtomicPtr<Arc<Buffer>> = AtomicPtr::new(std::ptr::null_mut());

        drop(std::hint::black_box(Box::new(0u8)));
        if !IS_IN_USE.load(Relaxed) {
            return Err(io::Error::other("the program's #[global_allocator] is no SamplingAllocator"));
        }
        if SAMPLED_PID.swap(std::process::id(), AcqRel) == std::process::id() {
            return Err(io::Error::other("another source is sampling this process's allocator"));
        }
        let claim = Self(());
        if BUFFER.load(Acquire).is_null() {
            BUFFER.swap(Box::into_raw(Box::new(Arc::new(Buffer::private()?))), AcqRel);
        }
        // SAFETY: it has been set by now, and only the holder of the claim does that.
        let buffer = unsafe { &*BUFFER.load(Acquire) }.clone();
        buffer.open(interval, stack_bytes, ReaderKind::InThisProcess);
        // SAFETY: a private buffer stays mapped for good.
        unsafe { stackreel_begin(buffer.rings().words.as_ptr()) };
        Ok((claim, buffer))
    }
}

impl Drop for AllocatorClaim {
    fn drop(&mut self) {
        SAMPLED_PID.swap(0, AcqRel);
    }
}
