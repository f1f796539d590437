//! Opens and controls one perf event.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings as sys, ioctls};

use super::{Counter, hybrid};
use crate::formats::perf::{HOST_REGISTERS, Layout};
use crate::linux::{bpf, checked};
use crate::pipeline::FileOffset;

/// Which tasks on a CPU an event measures: the `pid` argument of `perf_event_open`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum EventTarget<'a> {
    /// The thread with this id.
    Thread(u32),
    /// That thread, and the tasks that it creates.
    Inherited(u32),
    Cgroup(BorrowedFd<'a>),
    Everyone,
}

/// Where in a file a uprobe is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Uprobe {
    pub offset: FileOffset,
    /// Whether it fires when the function that begins there returns.
    pub is_at_return: bool,
    /// A counter that the kernel raises in a process for as long as that has the probe.
    pub semaphore: Option<FileOffset>,
}

impl Uprobe {
    pub(crate) fn at(offset: FileOffset) -> Self {
        Self { offset, is_at_return: false, semaphore: None }
    }
}

/// An event's `perf_event_attr`. Only a [`Counter`] can need a hardware PMU.
#[derive(Clone, Copy)]
pub(crate) struct Settings(sys::perf_event_attr);

impl Settings {
    fn software(config: u32) -> Self {
        let mut attr = sys::perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            size: sys::PERF_ATTR_SIZE_VER3,
            config: config.into(),
            sample_type: (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_CPU).into(),
            // The clock of `bpf_ktime_get_ns`.
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        attr.set_disabled(1);
        Self(attr)
    }

    /// An event that never fires. It excludes the kernel, so that it needs no privilege.
    fn dummy() -> Self {
        Self::software(sys::PERF_COUNT_SW_DUMMY).user_only(true)
    }

    /// Owns a ring, whose reader is woken after every `bytes`.
    pub(crate) fn ring_owner(bytes: u32) -> Self {
        let mut settings = Self::dummy();
        settings.0.set_watermark(1);
        settings.0.__bindgen_anon_2.wakeup_watermark = bytes;
        settings
    }

    /// Reports forks, execs, names, executable mappings and exits; and with `kernel_code`, new BPF programs.
    pub(crate) fn side_band(kernel_code: bool) -> Self {
        let Self(mut attr) = Self::dummy();
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_ksymbol(kernel_code.into());
        Self(attr)
    }

    /// Reports each time that a thread leaves a CPU, or gets one.
    pub(crate) fn switches() -> Self {
        let Self(mut attr) = Self::dummy();
        attr.set_context_switch(1);
        Self(attr)
    }

    /// Fires at `uprobe` in the file at `path`, which is read when the event is opened. `kind` is the kernel's
    /// number for uprobes, and `/sys/bus/event_source/devices/uprobe/format` has the bits of `config`.
    pub(crate) fn uprobe(kind: u32, path: &std::ffi::CStr, uprobe: Uprobe) -> Self {
        let Self(mut attr) = Self::software(uprobe.is_at_return.into());
        attr.type_ = kind;
        attr.config |= uprobe.semaphore.map_or(0, |offset| offset.0 << 32);
        attr.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
        attr.__bindgen_anon_4.probe_offset = uprobe.offset.0;
        Self(attr)
    }

    /// The kernel's tracepoint that has this `id` in tracefs.
    pub(crate) fn tracepoint(id: u64) -> Self {
        Self(sys::perf_event_attr { type_: sys::PERF_TYPE_TRACEPOINT, config: id, ..Self::software(0).0 })
    }

    /// Only counts.
    pub(crate) fn counting(counter: Counter) -> Self {
        let Self(mut attr) = Self::software(0).user_only(counter.excludes_kernel);
        attr.set_exclude_user(counter.excludes_user.into());
        Self(sys::perf_event_attr { type_: counter.kind, config: counter.config, ..attr })
    }

    /// Fires after every `period` nanoseconds on the CPU, or on a `counter` about that often.
    pub(crate) fn trigger(counter: Option<Counter>, period: u64) -> Self {
        let Self(mut attr) = counter.map_or(Self::software(sys::PERF_COUNT_SW_CPU_CLOCK), Self::counting);
        // In frequency mode this field is `sample_freq`.
        attr.__bindgen_anon_1.sample_period = if counter.is_some() { 1_000_000_000 / period } else { period };
        attr.set_freq(counter.is_some().into());
        Self(attr)
    }

    /// Fires after each page fault that took no I/O, for a BPF program.
    pub(crate) fn every_minor_fault() -> Self {
        let Self(mut attr) = Self::software(sys::PERF_COUNT_SW_PAGE_FAULTS_MIN);
        // The kernel fills these fields in before it runs the program, at every fault.
        attr.sample_type = 0;
        attr.__bindgen_anon_1.sample_period = 1;
        Self(attr)
    }

    /// Samples about `rate` such faults a second, with their addresses, and reports forks and execs among them.
    pub(crate) fn some_minor_faults(rate: u64) -> Self {
        let Self(mut attr) = Self::software(sys::PERF_COUNT_SW_PAGE_FAULTS_MIN);
        attr.sample_type |= u64::from(sys::PERF_SAMPLE_ADDR);
        attr.__bindgen_anon_1.sample_freq = rate;
        attr.set_freq(1);
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        Self(attr)
    }

    /// Adds the size of the page at a sample's address, after its stack. It takes Linux 5.11.
    pub(crate) fn with_page_size(mut self) -> Self {
        self.0.sample_type |= u64::from(sys::PERF_SAMPLE_DATA_PAGE_SIZE);
        self
    }

    /// Adds the registers and `bytes` of stack to each sample, and perhaps the kernel's call chain.
    pub(crate) fn with_stack(mut self, bytes: u32, with_kernel: bool) -> Self {
        let fields = sys::PERF_SAMPLE_PERIOD | sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;
        self.0.sample_type |= u64::from(fields | if with_kernel { sys::PERF_SAMPLE_CALLCHAIN } else { 0 });
        self.0.set_exclude_callchain_user(1);
        self.0.sample_regs_user = HOST_REGISTERS;
        self.0.sample_stack_user = bytes;
        self
    }

    pub(crate) fn exclude_idle(mut self, exclude_idle: bool) -> Self {
        self.0.set_exclude_idle(exclude_idle.into());
        self
    }

    pub(crate) fn user_only(mut self, user_only: bool) -> Self {
        if user_only {
            self.0.set_exclude_kernel(1);
            self.0.set_exclude_hv(1);
        }
        self
    }

    pub(crate) fn layout(&self) -> Layout {
        Layout {
            big_endian: cfg!(target_endian = "big"),
            sample_type: self.0.sample_type,
            user_registers: self.0.sample_regs_user,
            sample_id_all: true,
            ..Layout::default()
        }
    }
}

/// An open event. The kernel removes it when its descriptor is closed, however that comes about. The second
/// descriptor is that of a link, which keeps a program attached.
pub(crate) struct PerfEvent(OwnedFd, Option<OwnedFd>);

impl PerfEvent {
    /// For the event of a thread, wherever that runs.
    pub(crate) const ANY_CPU: u32 = u32::MAX;

    /// Opens an event that is not enabled yet.
    pub(crate) fn open(Settings(mut attr): Settings, target: EventTarget<'_>, cpu: u32) -> io::Result<Self> {
        attr.set_inherit(matches!(target, EventTarget::Inherited(_)).into());
        if attr.type_ == sys::PERF_TYPE_RAW {
            attr.type_ = hybrid::small_core_type(hybrid::EVENT_SOURCES.as_ref(), cpu).unwrap_or(attr.type_);
        }
        let (pid, flags) = match target {
            EventTarget::Thread(tid) | EventTarget::Inherited(tid) => (tid as libc::pid_t, 0),
            EventTarget::Cgroup(folder) => (folder.as_raw_fd(), sys::PERF_FLAG_PID_CGROUP),
            EventTarget::Everyone => (-1, 0),
        };
        let flags = (flags | sys::PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: `attr` is valid for the size that it states, and the new descriptor has no owner.
        unsafe {
            let fd =
                checked(perf_event_open_sys::perf_event_open(&mut attr, pid, cpu as libc::c_int, -1, flags))?;
            Ok(Self(OwnedFd::from_raw_fd(fd), None))
        }
    }

    /// Opens an event for all tasks on each of `cpus`, but for those that have gone offline.
    pub(crate) fn on_cpus(
        settings: Settings,
        cpus: Vec<u32>,
    ) -> impl Iterator<Item = io::Result<(u32, Self)>> {
        let each =
            cpus.into_iter().map(move |cpu| Ok((cpu, Self::open(settings, EventTarget::Everyone, cpu)?)));
        each.filter(|it: &io::Result<_>| {
            !it.as_ref().is_err_and(|it| it.raw_os_error() == Some(libc::ENODEV))
        })
    }

    pub(crate) fn enabled(self) -> io::Result<Self> {
        // SAFETY: the request takes a number, and the descriptor is a perf event's.
        checked(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(|_| self)
    }

    pub(crate) fn disable(&self) -> io::Result<()> {
        // SAFETY: as in `enabled`.
        checked(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Sends its records to the ring of another event on the same CPU.
    pub(crate) fn write_to(&self, owner: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: as in `enabled`.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.as_raw_fd()) }).map(drop)
    }

    /// Runs a BPF program each time that it fires.
    pub(crate) fn run(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: as in `enabled`.
        checked(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }

    /// As [`run`](Self::run), with a number that the program can read.
    pub(crate) fn run_with_cookie(mut self, program: BorrowedFd<'_>, cookie: u64) -> io::Result<Self> {
        self.1 = Some(bpf::syscall::link_to_event(program, self.0.as_fd(), cookie)?);
        Ok(self)
    }

    /// Its count, with that of the events that were inherited from it.
    pub(crate) fn count(&self) -> io::Result<u64> {
        let mut count = [0; 8];
        rustix::io::read(&self.0, &mut count)?;
        Ok(u64::from_ne_bytes(count))
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for PerfEvent {
    /// Disables the event, since a forked child's copy of the descriptor could keep it alive.
    fn drop(&mut self) {
        let _ = self.disable();
    }
}
