//! What BPF needs beside the crate aya: checks of the kernel, a ring buffer's reader and task iterators.

mod features;
mod iterator;
mod kernel;
mod raw_map;
mod ring;
pub(crate) mod syscall;
mod version;

pub use features::BpfGeneration;
pub(crate) use iterator::{TaskFilter, TaskIterator};
pub(crate) use kernel::{Kernel, Loading, loading};
pub(crate) use raw_map::RawHashMap;
pub(crate) use ring::Ring;
pub use version::KernelVersion;
