//! Reads damaged memory as a Ruby process.

use super::frames::{MAX_FRAMES, RawFrame};
use super::made_up::{Process, TID};
use super::objects::Objects;
use super::offsets::RELEASES;
use crate::pipeline::Time;
use crate::runtimes::made_up::BASE;
use crate::runtimes::{BpfRecord, records};

/// What BPF would write for `frames`.
pub(super) fn records(frames: &[RawFrame]) -> [BpfRecord; 2] {
    records::made_up(bytemuck::cast_slice(frames))
}

/// The first byte picks the version of a sound process. Each five bytes after it replace one of the words that it
/// uses, since random bytes would never get past the first pointer.
pub fn ruby(input: &[u8]) {
    let Some((version, changes)) = input.split_first() else { return };
    let mut process = Process::new(RELEASES[usize::from(*version) % RELEASES.len()]);
    let before = Objects::new(&process.memory, &process.at).frames_of(process.thread).unwrap().0;
    let words = process.memory.0.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it));
    let used: Vec<_> = (BASE..).step_by(8).zip(words).filter(|(_, word)| *word != 0).collect();
    for &[sort, place @ .., low, high] in changes.as_chunks::<5>().0 {
        let (address, word) = used[usize::from(u16::from_le_bytes(place)) % used.len()];
        let value = u16::from_le_bytes([low, high]);
        let changed = match sort % 4 {
            0 => u64::from(value) << (sort / 4),
            1 => word ^ 1 << (sort / 4),
            2 => !u64::from(value),
            _ => used[usize::from(value) % used.len()].1,
        };
        process.memory.set(address, changed);
    }
    let mut reader = process.reader();
    reader.read_records(&process.memory, &records(&before));
    for tid in TID - 1..=TID + 1 {
        reader.thread_name(&process.memory, Time(0), tid);
        let frames = reader.frames(&process.memory, Time(0), tid, false);
        assert!(frames.is_none_or(|it| it.stack.frames.len() <= MAX_FRAMES));
    }
    reader.heap_at(&process.memory, BASE);
}
