//! How much of a process's memory is resident, and which pages are. See proc_pid_status(5), proc_pid_smaps(5) and
//! <https://docs.kernel.org/admin-guide/mm/pagemap.html>.
#![expect(clippy::disallowed_types, reason = "the edge at which the page map is read")]

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{field, read_text};
use crate::pipeline::Task;

/// Sharing less than this with other processes is not worth telling apart.
const LEAST_SHARED_BYTES: u64 = 64 << 10;

/// The bytes of a process that no file on a disk backs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MemoryCounts {
    /// Anonymous memory, resident or swapped.
    pub own: u64,
    /// Shared memory, which includes files in tmpfs.
    pub shared: u64,
}

fn bytes(text: &str, key: &str) -> Option<u64> {
    Some(u64::from(field(text, key)?.strip_suffix(" kB")?.parse::<u32>().unwrap_or(u32::MAX)) << 10)
}

impl MemoryCounts {
    /// `None` for a kernel thread, and for a thread that has exited.
    pub(crate) fn of(task: Task) -> Option<Self> {
        Self::parse(
            &read_text(format!("/proc/{}/status", task.tid)).ok()?,
            ["RssAnon:", "VmSwap:", "RssShmem:"],
        )
    }

    pub(crate) fn parse(text: &str, keys: [&str; 3]) -> Option<Self> {
        let [anonymous, swapped, shared] = keys.map(|key| bytes(text, key));
        Some(Self { own: anonymous? + swapped.unwrap_or(0), shared: shared? })
    }

    /// How much of these counts falls to other processes, if each shared page is split evenly among all that map it.
    /// Finding that out walks the process's page tables.
    pub(crate) fn share_of_others(self, task: Task) -> Option<Self> {
        let rollup = read_text(format!("/proc/{}/smaps_rollup", task.tid)).ok()?;
        let share = Self::parse(&rollup, ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"])?;
        let others = Self {
            own: self.own.saturating_sub(share.own),
            shared: self.shared.saturating_sub(share.shared),
        };
        (others.own + others.shared >= LEAST_SHARED_BYTES).then_some(others)
    }
}

/// The start of each mapping that has pages in memory or in swap, and the process's share of them.
pub(crate) fn resident_by_mapping(task: Task) -> Vec<(u64, u64)> {
    parse_smaps(&read_text(format!("/proc/{}/smaps", task.tid)).unwrap_or_default())
}

pub(crate) fn parse_smaps(text: &str) -> Vec<(u64, u64)> {
    let mut mappings: Vec<(u64, u64)> = Vec::new();
    for line in text.lines() {
        if let Some(start) = line.split_once('-').and_then(|(start, _)| u64::from_str_radix(start, 16).ok()) {
            mappings.push((start, 0));
        } else if let Some((more, last)) =
            bytes(line, "Pss:").or_else(|| bytes(line, "SwapPss:")).zip(mappings.last_mut())
        {
            last.1 = last.1.saturating_add(more);
        }
    }
    mappings.retain(|(_, bytes)| *bytes > 0);
    mappings
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PageState {
    Absent,
    /// Of this process alone, resident or swapped.
    Anonymous,
    /// Shared since a fork, or the zero page.
    SharedAnonymous,
    /// Of a file, or of shared memory.
    OfFile,
}

pub(crate) struct PageMap(File);

impl PageMap {
    pub(crate) fn open(task: Task) -> Option<Self> {
        File::open(format!("/proc/{}/pagemap", task.tid)).ok().map(Self)
    }

    /// `None` once the process's memory is gone.
    pub(crate) fn state(&self, address: u64) -> Option<PageState> {
        let mut entry = [0; 8];
        self.0.read_exact_at(&mut entry, address / rustix::param::page_size() as u64 * 8).ok()?;
        let [is_present, is_swapped, is_of_file, is_exclusive] =
            [63, 62, 61, 56].map(|bit| u64::from_ne_bytes(entry) >> bit & 1 != 0);
        Some(match () {
            () if !is_present && !is_swapped => PageState::Absent,
            () if is_of_file => PageState::OfFile,
            () if is_swapped || is_exclusive => PageState::Anonymous,
            () => PageState::SharedAnonymous,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_has_its_share_of_memory_and_of_swap() {
        let text = "1000-9000 rw-p 00000000 00:00 0 \nRss: 16 kB\nPss:     8 kB\nPss_Dirty: 8 kB\nSwapPss:  4 kB\n\
                    a000-b000 ---p 00000000 00:00 0  /a-b\nPss: 0 kB\nVmFlags: rd\n";
        assert_eq!(parse_smaps(text), [(0x1000, 12 << 10)]);
    }
}
