//! Runs a BPF program on tasks. aya's iterators cannot be confined to a process or a thread.

use std::io;
use std::os::fd::AsFd;

use aya::programs::{Iter, Program, ProgramFd};
use rustix::buffer::spare_capacity;

use super::{Kernel, Loading, syscall};

/// The most that the kernel returns from one read of an iterator.
const READ_BYTES: usize = 32 << 10;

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
    output: Vec<u8>,
}

impl TaskIterator {
    pub(crate) fn load(program: &mut Program, kernel: &Kernel) -> Loading<Self> {
        let program: &mut Iter = program.try_into()?;
        program.load("task", kernel.btf()?)?;
        Ok(Self { program: program.fd()?.try_clone()?, output: Vec::new() })
    }

    /// What the program writes for those tasks.
    pub(crate) fn run(&mut self, filter: TaskFilter) -> io::Result<&[u8]> {
        let [tid, pid] = filter.ids();
        let file = syscall::iterate(self.program.as_fd(), tid, pid)?;
        self.output.clear();
        loop {
            self.output.reserve(READ_BYTES);
            if rustix::io::retry_on_intr(|| rustix::io::read(&file, spare_capacity(&mut self.output)))? == 0 {
                return Ok(&self.output);
            }
        }
    }
}
