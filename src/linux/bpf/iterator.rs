//! Runs a BPF program on tasks. aya's iterators cannot be confined to a process or a thread.

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, OwnedFd};

use aya::programs::{Iter, Program, ProgramFd};
use lru::LruCache;
use rustc_hash::FxBuildHasher;
use rustix::buffer::spare_capacity;

use super::{Kernel, Loading, syscall};

/// The most that the kernel returns from one read of an iterator.
const READ_BYTES: usize = 32 << 10;
/// Making a link costs as much as a short pass, so the latest ones stay open.
const KEPT_LINKS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// Which tasks of this PID namespace to visit. Kernels before 6.1 take only `All`.
#[derive(Clone, Copy)]
pub(crate) enum TaskFilter {
    All,
    Process(u32),
    Thread(u32),
}

impl TaskFilter {
    /// The only thread and the only process; 0 stands for any.
    pub(crate) fn ids(self) -> [u32; 2] {
        match self {
            Self::All => [0, 0],
            Self::Process(pid) => [0, pid],
            Self::Thread(tid) => [tid, 0],
        }
    }
}

pub(crate) struct TaskIterator {
    program: ProgramFd,
    /// By [`TaskFilter::ids`]. A link holds only the ids, so it does not keep a task alive.
    links: LruCache<[u32; 2], OwnedFd, FxBuildHasher>,
    output: Vec<u8>,
}

impl TaskIterator {
    pub(crate) fn load(program: &mut Program, kernel: &Kernel) -> Loading<Self> {
        let program: &mut Iter = program.try_into()?;
        program.load("task", kernel.btf()?)?;
        let links = LruCache::with_hasher(KEPT_LINKS, FxBuildHasher);
        Ok(Self { program: program.fd()?.try_clone()?, links, output: Vec::new() })
    }

    /// What the program writes for those tasks.
    pub(crate) fn run(&mut self, filter: TaskFilter) -> io::Result<&[u8]> {
        let link = || syscall::link_iterator(self.program.as_fd(), filter.ids());
        let file = syscall::iterate(self.links.try_get_or_insert(filter.ids(), link)?.as_fd())?;
        self.output.clear();
        loop {
            self.output.reserve(READ_BYTES);
            let read =
                rustix::io::retry_on_intr(|| rustix::io::read(&file, spare_capacity(&mut self.output)))?;
            // One read returns all that was written for a task.
            if read == 0 || matches!(filter, TaskFilter::Thread(_)) {
                return Ok(&self.output);
            }
        }
    }
}
