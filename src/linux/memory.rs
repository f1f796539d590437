//! Reads another process's memory, without stopping it.

use std::io;

/// Fills `bytes` from `address` in the thread's memory, up to the first page that cannot be read,
/// and returns how far that is. It fails if that is the very first.
pub(crate) fn read_memory(tid: u32, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
    read_ranges(tid, &[remote_range(address, bytes.len())], bytes)
}

/// Fills equal parts of `bytes` from each of `addresses` with one system call, and returns how many it filled. It
/// stops at the first that cannot be read. There must be from 1 to 1,024 addresses.
pub(crate) fn read_many(tid: u32, addresses: &[u64], bytes: &mut [u8]) -> usize {
    let each = bytes.len() / addresses.len();
    let ranges: Vec<_> = addresses.iter().map(|address| remote_range(*address, each)).collect();
    read_ranges(tid, &ranges, bytes).map_or(0, |length| length / each)
}

fn remote_range(address: u64, length: usize) -> libc::iovec {
    libc::iovec { iov_base: address as _, iov_len: length }
}

fn read_ranges(tid: u32, ranges: &[libc::iovec], bytes: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel writes only to `bytes`, and checks the other addresses itself.
    let length =
        unsafe { libc::process_vm_readv(tid as _, &local, 1, ranges.as_ptr(), ranges.len() as _, 0) };
    usize::try_from(length).map_err(|_| io::Error::last_os_error())
}

/// As [`read_memory`], but all of `bytes` or nothing.
pub(crate) fn read_exactly(tid: u32, address: u64, bytes: &mut [u8]) -> Option<()> {
    (read_memory(tid, address, bytes).ok()? == bytes.len()).then_some(())
}

/// The address of the thread's [list of robust futexes](https://man7.org/linux/man-pages/man2/get_robust_list.2.html),
/// or 0 if it has none.
pub(crate) fn robust_list(tid: u32) -> io::Result<u64> {
    let (mut list, mut length) = (0usize, 0usize);
    // SAFETY: the kernel writes a pointer to the one variable, and a size to the other.
    let result = unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut list, &raw mut length) };
    if result == 0 { Ok(list as u64) } else { Err(io::Error::last_os_error()) }
}
