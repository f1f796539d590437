//! The three levels of a runtime. A runtime implements only the methods that apply to it.

use std::ops::Range;
use std::sync::Arc;

use super::{BpfRecord, ElfFile, Memory, OwnProfile, ParkedTasks, ProfileKind, ThreadFrames};
use crate::pipeline::{Coroutine, Labels, Language, RawSample, Routine, Time};

/// A language's runtime, in all its versions.
pub trait Runtime: Sync {
    /// Its name in messages. No two runtimes have the same.
    fn name(&self) -> &'static str;

    /// The language of its managed frames; `None` if all its frames are native.
    fn language(&self) -> Option<&'static Language> {
        None
    }

    /// Is asked about each binary that a target maps, and again if its build was dropped while no process ran it.
    /// An error is for a version that cannot be read, and becomes the warning "PATH is ERROR", once.
    fn recognise(&self, file: &ElfFile<'_>) -> Result<Option<Arc<dyn Build>>, String>;

    /// Whether all its frames are on the native stack, so that [`Instance::complete`] finds them in any
    /// sample, and no mode has to read them from outside.
    fn is_on_native_stack(&self) -> bool {
        false
    }

    /// Whether its tasks are native code. Its threads then need no reader, and only `--wall` and `dump` ask for
    /// [`Instance::parked_tasks`], after [`Build::load_task_layouts`].
    fn has_native_tasks(&self) -> bool {
        false
    }

    /// Whether it samples its own heap and waits, so that [`Instance::profile`] replaces our hooks.
    fn keeps_profiles(&self) -> bool {
        false
    }
}

/// One binary that holds a runtime. A `bias` is what a process adds to the binary's addresses.
pub trait Build: Send + Sync {
    /// A reader of one process. `pid` is the process's number in its own PID namespace.
    fn instance(self: Arc<Self>, pid: u32, bias: u64) -> Box<dyn Instance>;

    /// Whether it runs code on stacks that it allocates itself, so that the C library's layout says
    /// nothing of where they end.
    fn has_own_stacks(&self) -> bool {
        false
    }

    /// If it has its own stacks: the coroutine of the blocked thread whose TLS base is `tls`, and the
    /// ranges to copy. `stack` begins at the stack pointer, and ends where our guess does.
    fn stacks(&self, _: &dyn Memory, _tls: u64, _stack: Range<u64>) -> Option<(Coroutine, Vec<Range<u64>>)> {
        None
    }

    /// If it has its own stacks: the address by which it knows the task of such a thread, and the labels that the
    /// program gave to that task.
    fn current_task(&self, _: &dyn Memory, _tls: u64) -> Option<(u64, Labels)> {
        None
    }

    /// If it has [native tasks](Runtime::has_native_tasks): reads from the binary what it takes to find them,
    /// which may take seconds. It returns whether the binary can have any, or why they cannot be read.
    fn load_task_layouts(&self) -> Result<bool, String> {
        Ok(false)
    }

    /// Why no process of this binary can give [`Instance::profile`], if that is so.
    fn why_no_profiles(&self) -> Option<String> {
        None
    }

    /// If the runtime has a BPF header: the value that the header's map gets under a process's pid. The
    /// header names this build by `number` in its records.
    fn bpf_value(&self, _number: u32, _bias: u64) -> Option<Vec<u8>> {
        None
    }

    /// A key under which the header finds the value for a bias of 0 from a process's executable alone.
    /// With it, even the first samples of a new process have frames.
    fn bpf_program_key(&self) -> Option<u32> {
        None
    }
}

/// Given a number of tasks, returns the indices of those to read.
pub type Choose<'a> = &'a mut dyn FnMut(usize) -> Vec<usize>;

/// A reader of one process, which may cache what it reads. Each mode has its own.
///
/// The process is never stopped, so its memory changes during a read and may hold anything. Threads go
/// by their numbers in the process's own PID namespace.
pub trait Instance: Send {
    /// Reads a thread's frames from outside, for `--wall`, `dump` and runs without eBPF. With
    /// `with_task`, a frame names the task that the thread is running.
    fn frames(&mut self, _: &dyn Memory, _now: Time, _tid: u32, _with_task: bool) -> Option<ThreadFrames> {
        None
    }

    /// Names the frames that the runtime's BPF header wrote at the instant of a sample.
    fn read_records(&mut self, _: &dyn Memory, _records: &[BpfRecord]) -> Option<ThreadFrames> {
        None
    }

    /// Sees each sample, some milliseconds after it was taken. `tid` is its thread, unless that is gone and
    /// its number unknown. It may set [`RawSample::managed`] from the copied stack. It returns the generated
    /// code in that stack that it has not described before.
    fn complete(&mut self, _: &dyn Memory, _now: Time, _tid: Option<u32>, _: &mut RawSample) -> Vec<Routine> {
        Vec::new()
    }

    /// Takes the reason that [`complete`](Self::complete) cannot read the process, if it has found one. Each
    /// text is shown once.
    fn warning(&mut self) -> Option<String> {
        None
    }

    /// The runtime's name for a thread.
    fn thread_name(&mut self, _: &dyn Memory, _now: Time, _tid: u32) -> Option<Arc<str>> {
        None
    }

    /// If it has [native tasks](Runtime::has_native_tasks), this comes before each call of
    /// [`parked_tasks`](Self::parked_tasks). `threads` lists numbers for the threads, with their TLS bases, and
    /// [`ParkedTask::tid`](super::ParkedTask::tid) is then one of these numbers.
    fn find_schedulers(&mut self, _: &dyn Memory, _threads: &mut dyn FnMut() -> Vec<(u32, u64)>) {}

    /// The tasks that no thread is running: all of them, or those that `choose` picks. If `has_run` is
    /// false, the process has used no CPU since the last call.
    fn parked_tasks(
        &mut self,
        _: &dyn Memory,
        _now: Time,
        _has_run: bool,
        _: Option<Choose<'_>>,
    ) -> ParkedTasks {
        ParkedTasks::default()
    }

    /// Whether the process had any tasks at the last call of [`parked_tasks`](Self::parked_tasks).
    fn has_tasks(&self) -> bool {
        false
    }

    /// If `address` lies in a heap that the runtime's collector manages, the leaf frame that the view
    /// `resident` shows for it, such as `[java heap]`. The name ends in ` heap]`.
    ///
    /// It is asked about each sampled page some milliseconds after its first touch, and about the first
    /// byte of each mapping that was there before the run. The process may have ended by then, so a
    /// runtime should remember the bounds that it has read.
    fn heap_at(&mut self, _: &dyn Memory, _address: u64) -> Option<&'static str> {
        None
    }

    /// Reads a profile that the runtime keeps itself, or says why it cannot. `ticks_per_second` measures
    /// the rate of the CPU's timestamp counter.
    fn profile(
        &mut self,
        _: &dyn Memory,
        _: ProfileKind,
        _ticks_per_second: &mut dyn FnMut() -> f64,
    ) -> Result<OwnProfile, String> {
        Err("its runtime keeps none".into())
    }
}
