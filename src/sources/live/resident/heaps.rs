//! Asks the targets' runtimes which addresses are their heaps.

use rustc_hash::FxHashMap;

use crate::linux::procfs;
use crate::pipeline::Task;
use crate::runtimes::Instance;
use crate::sources::live::runtimes::{RuntimeTable, TargetMemory};

pub(super) struct RuntimeHeaps {
    table: RuntimeTable,
    /// With the generation of the process's runtimes.
    by_pid: FxHashMap<u32, (u64, Vec<Box<dyn Instance>>)>,
}

impl RuntimeHeaps {
    pub(super) fn new(table: RuntimeTable) -> Self {
        Self { table, by_pid: FxHashMap::default() }
    }

    pub(super) fn has_runtime(&self, pid: u32) -> bool {
        self.table.generation(pid) != 0
    }

    /// See [`Instance::heap_at`].
    pub(super) fn name(&mut self, task @ Task { pid, .. }: Task, address: u64) -> Option<&'static str> {
        let generation = Some(self.table.generation(pid)).filter(|it| *it != 0)?;
        let (known, instances) = self.by_pid.entry(pid).or_default();
        if std::mem::replace(known, generation) != generation {
            let inner_pid = procfs::inner_pid(pid);
            let loaded = self.table.all(pid).into_iter();
            *instances = loaded.map(|it| it.binary.build.clone().instance(inner_pid, it.bias)).collect();
        }
        instances.iter_mut().find_map(|it| it.heap_at(&TargetMemory(task), address))
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
    }
}
