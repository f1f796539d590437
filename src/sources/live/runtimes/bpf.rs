//! Hands the records that a runtime's BPF header wrote for a sample to that runtime.

use std::time::Duration;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::RuntimeTable;
use crate::linux::memory::read_exactly;
use crate::linux::procfs;
use crate::pipeline::Time;
use crate::runtimes::{BpfRecord, Instance, Pages, ThreadFrames};

/// A reader and its caches are dropped when its process has had no sample for this long, or when there are
/// more than so many. What BPF has copied only once is then read from the process again.
const IDLE: Duration = Duration::from_secs(60);
const MAX_READERS: usize = 1024;

/// A pid, a build's number and a bias. The table is not asked by pid, since a sample can come before the
/// report of its process's mappings, or after that of its exit.
type Key = (u32, u32, u64);

pub(crate) struct RecordReader {
    table: RuntimeTable,
    readers: LruCache<Key, (Time, Box<dyn Instance>), FxBuildHasher>,
    pages: Pages,
}

impl RecordReader {
    pub(crate) fn new(table: RuntimeTable) -> Self {
        Self { table, readers: LruCache::unbounded_with_hasher(FxBuildHasher), pages: Pages::default() }
    }

    /// The record of kind 0 begins with the bias and the number of the build that it is about.
    pub(crate) fn read(&mut self, pid: u32, time: Time, records: &[BpfRecord]) -> Option<ThreadFrames> {
        let (bias, rest) = records.iter().find(|it| it.kind == 0)?.data.bytes().split_first_chunk()?;
        let (bias, number) = (u64::from_ne_bytes(*bias), u32::from_ne_bytes(*rest.first_chunk()?));
        while self.readers.len() > MAX_READERS
            || self.readers.peek_lru().is_some_and(|(_, (used, _))| used.after(IDLE) < time)
        {
            self.readers.pop_lru();
        }
        let open = || {
            let inner_pid = procfs::inner_pid(pid);
            self.table.numbered(number).map(|it| (time, it.build.clone().instance(inner_pid, bias))).ok_or(())
        };
        let (used, instance) = self.readers.try_get_or_insert_mut((pid, number, bias), open).ok()?;
        *used = time;
        instance
            .read_records(&self.pages.of(|at: u64, bytes: &mut [u8]| read_exactly(pid, at, bytes)), records)
    }
}
