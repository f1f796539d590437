//! A target's memory and files, as the runtimes' readers see them.

use std::path::Path;

use crate::host::TargetRoot;
use crate::linux::memory::{read_exactly, read_many};
use crate::linux::procfs;
use crate::pipeline::{AddressSpace, Contents, Task};
use crate::runtimes::Memory;

/// It is read through the thread, or else its process's first thread, since either may have exited.
pub(crate) struct TargetMemory(pub Task);

impl Memory for TargetMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        read_exactly(self.0.tid, address, bytes).or_else(|| read_exactly(self.0.pid, address, bytes))
    }

    fn read_many(&self, addresses: &[u64], bytes: &mut [u8]) -> usize {
        read_many(self.0.tid, addresses, bytes)
    }

    fn file(&self, path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
        let root = |id: u32| TargetRoot::of(Path::new(&format!("/proc/{id}"))).ok();
        let view = |id: u32| root(id).zip(procfs::file_credentials(id));
        let (root, (user, groups)) = view(self.0.tid).or_else(|| view(self.0.pid))?;
        let file = root.locate_as(path, user, &groups).ok()?.open_in(Some(&root), path).ok()?;
        let mut bytes = vec![0; Some(file.size()).filter(|size| *size <= max_bytes)? as usize];
        file.read_into(0, &mut bytes).ok().map(|()| bytes)
    }
}

/// A target's memory, with its executable mappings.
pub(super) struct WithCode<'a, M>(pub M, pub &'a AddressSpace);

impl<M: Memory> Memory for WithCode<'_, M> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.0.read(address, bytes)
    }

    fn refresh(&self) {
        self.0.refresh();
    }

    fn prefetch(&self, addresses: &mut dyn Iterator<Item = u64>) {
        self.0.prefetch(addresses);
    }

    fn file(&self, path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
        self.0.file(path, max_bytes)
    }

    fn code(&self) -> Option<&AddressSpace> {
        Some(self.1)
    }
}
