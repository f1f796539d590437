//! The commands of the `bpf` system call that aya does not offer. The structures are parts of `union bpf_attr` in
//! <https://github.com/torvalds/linux/blob/v6.1/include/uapi/linux/bpf.h>.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use bytemuck::{Pod, Zeroable};

use crate::linux::checked;

const MAP_CREATE: libc::c_int = 0;
const MAP_UPDATE_ELEM: libc::c_int = 2;
const MAP_DELETE_ELEM: libc::c_int = 3;
const PROG_LOAD: libc::c_int = 5;
const PROG_TEST_RUN: libc::c_int = 10;
const LINK_CREATE: libc::c_int = 28;
const ITER_CREATE: libc::c_int = 33;
const TEST_RUN_ON_CPU: u32 = 1;
const TRACE_ITER: u32 = 28;
const PERF_EVENT: u32 = 41;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Update {
    map: u32,
    padding: u32,
    key: u64,
    value: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct TestRun {
    program: u32,
    about_data: [u32; 9],
    context_bytes: [u32; 2],
    context: [u64; 2],
    flags: u32,
    cpu: u32,
}

/// # Safety
///
/// `attributes` must be those of `command`, and each address in them valid for what it does.
unsafe fn bpf<T: Pod>(command: libc::c_int, mut attributes: T) -> io::Result<i32> {
    // SAFETY: the kernel takes the fields that are left out to be zero; the caller vouches for the rest.
    checked(unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<T>()) } as i32)
}

/// A hash map with room for one number, which it allocates on demand.
pub(super) fn create_allocating_map() -> io::Result<OwnedFd> {
    const MAP_TYPE_HASH: u32 = 1;
    const NO_PREALLOC: u32 = 1;
    let (key_bytes, value_bytes, entries) = (4, 4, 1);
    // SAFETY: there are no addresses, and the call returns a new descriptor.
    unsafe {
        Ok(OwnedFd::from_raw_fd(bpf(
            MAP_CREATE,
            [MAP_TYPE_HASH, key_bytes, value_bytes, entries, NO_PREALLOC],
        )?))
    }
}

pub(super) fn load_perf_event_program(instructions: &[u64]) -> io::Result<OwnedFd> {
    const PROG_TYPE_PERF_EVENT: u32 = 7;
    let kind_and_length: u64 = bytemuck::cast([PROG_TYPE_PERF_EVENT, instructions.len() as u32]);
    let program = [kind_and_length, instructions.as_ptr() as u64, c"Dual MIT/GPL".as_ptr() as u64];
    // SAFETY: the instructions and the licence are only read, and the call returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(PROG_LOAD, program)?)) }
}

/// Puts `event` at the place of `cpu` in an array of perf events.
pub(crate) fn set_event(array: BorrowedFd<'_>, cpu: u32, event: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the keys and the values of such an array have four bytes.
    unsafe { set_entry(array, cpu, Some(&event.as_raw_fd().to_ne_bytes())) }
}

/// Sets a map's entry, or with no `value` deletes it.
///
/// # Safety
///
/// The map's keys must have four bytes, and its values as many as `value`.
pub(super) unsafe fn set_entry(map: BorrowedFd<'_>, key: u32, value: Option<&[u8]>) -> io::Result<()> {
    let (command, value) = value.map_or((MAP_DELETE_ELEM, 0), |it| (MAP_UPDATE_ELEM, it.as_ptr() as u64));
    let update = Update { map: map.as_raw_fd() as u32, padding: 0, key: &raw const key as u64, value };
    // SAFETY: the kernel only reads the key and the value, whose sizes the caller vouches for.
    unsafe { bpf(command, update) }.map(drop)
}

/// Runs a program for raw tracepoints once, on `cpu`, in whichever task is running there.
pub(crate) fn run_on(cpu: u32, program: BorrowedFd<'_>, argument: u64) -> io::Result<()> {
    let run = TestRun {
        program: program.as_raw_fd() as u32,
        context_bytes: [8, 0],
        context: [&raw const argument as u64, 0],
        flags: TEST_RUN_ON_CPU,
        cpu,
        ..TestRun::zeroed()
    };
    // SAFETY: the only address is that of the eight bytes that it reads.
    unsafe { bpf(PROG_TEST_RUN, run) }.map(drop)
}

/// Attaches `program` to a perf event, for as long as the link that it returns is open. It takes Linux 5.15.
pub(crate) fn link_to_event(
    program: BorrowedFd<'_>,
    event: BorrowedFd<'_>,
    cookie: u64,
) -> io::Result<OwnedFd> {
    let [low, high] = bytemuck::cast(cookie);
    let link = [program.as_raw_fd() as u32, event.as_raw_fd() as u32, PERF_EVENT, 0, low, high];
    // SAFETY: there is no address among the attributes, and the call returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(LINK_CREATE, link)?)) }
}

/// Confines an iterator's `program` to the thread `tid`, or else the process `pid`, or else the tasks of this PID
/// namespace.
pub(super) fn link_iterator(program: BorrowedFd<'_>, [tid, pid]: [u32; 2]) -> io::Result<OwnedFd> {
    let filter = [tid, pid, 0, 0];
    let [low, high] = bytemuck::cast(&raw const filter as u64);
    let link = [program.as_raw_fd() as u32, 0, TRACE_ITER, 0, low, high, size_of_val(&filter) as u32, 0];
    // SAFETY: the only address is that of the filter, which is read, and the call returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(LINK_CREATE, link)?)) }
}

/// A file of what the program of `link` writes in one pass over its tasks.
pub(super) fn iterate(link: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // SAFETY: there is no address among the attributes, and the call returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(ITER_CREATE, [link.as_raw_fd(), 0])?)) }
}
