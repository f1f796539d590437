//! Reads memory that may hold anything as a Python process.

use super::frames::RawFrame;
use super::reader::Reader;
use super::{Interpreter, Offsets, bpf};
use crate::pipeline::{RandomSubset, Time};

/// Where the memory begins. It goes on for ever, by repeating.
const BASE: u64 = 1 << 20;
/// From here on lie the types and the strings that the reader looks for, each in a block of its own.
const KNOWN: u64 = 1 << 40;
const BLOCK_BYTES: u64 = 1024;
const NAMES: [&str; 32] = [
    "str",
    "int",
    "tuple",
    "list",
    "set",
    "dict",
    "type",
    "code",
    "frame",
    "function",
    "method",
    "cell",
    "builtin_function_or_method",
    "functools.partial",
    "coroutine",
    "_asyncio.Future",
    "_asyncio.Task",
    "greenlet.greenlet",
    "threading",
    "_asyncio",
    "greenlet._greenlet",
    "_active",
    "Task",
    "_all_tasks",
    "_scheduled_tasks",
    "_current_tasks",
    "data",
    "_thread_id",
    "_children",
    "_done_callback",
    "task_wakeup",
    "asyncio/tasks.py",
];

/// Random bytes would never be a pointer, so each pair of them says what one word is.
fn word([sort, value]: [u8; 2]) -> u64 {
    let value = u64::from(value);
    match sort % 8 {
        0 => 0,
        1 => value % 16,
        2 => KNOWN + BLOCK_BYTES * (value % (2 * NAMES.len() as u64)),
        3 => (value ^ u64::from(sort)).wrapping_mul(0x0101_0101_0101_0101),
        _ => BASE + 8 * (value | u64::from(sort >> 3) << 8),
    }
}

/// A type of each name, and then a string of each.
fn known_objects(at: &Offsets) -> Vec<u8> {
    let mut bytes = vec![0; 2 * NAMES.len() * BLOCK_BYTES as usize];
    let mut put = |place: u64, it: &[u8]| bytes[place as usize..][..it.len()].copy_from_slice(it);
    for (index, name) in (0..).zip(NAMES) {
        let (class, text) = (index * BLOCK_BYTES, (NAMES.len() as u64 + index) * BLOCK_BYTES);
        put(class + at.type_name, &(KNOWN + text + at.text_ascii).to_le_bytes());
        put(class + at.type_size, &200u64.to_le_bytes());
        put(class + at.type_dict_offset, &40u64.to_le_bytes());
        put(text + at.object_type, &KNOWN.to_le_bytes());
        put(text + at.object_length, &(name.len() as u64).to_le_bytes());
        put(text + at.text_state, &(0b11_001u32 << at.text_kind_bit).to_le_bytes());
        put(text + at.text_ascii, name.as_bytes());
    }
    bytes
}

/// Reads all that can be read of a process. The first byte picks its version, and the rest its memory.
pub fn python(input: &[u8]) {
    let Some((version, rest)) = input.split_first() else { return };
    let Some(offsets) = Offsets::of(8 + version % 7, *version > 127) else { return };
    let known = known_objects(&offsets);
    let heap: Vec<_> = rest.as_chunks().0.iter().flat_map(|pair| word(*pair).to_le_bytes()).collect();
    let memory = |address: u64, bytes: &mut [u8]| {
        let (source, start) =
            address.checked_sub(KNOWN).map_or((&heap, address.checked_sub(BASE)?), |it| (&known, it));
        let start = start.checked_rem(source.len() as u64).filter(|_| bytes.len() <= 1 << 16)? as usize;
        bytes
            .iter_mut()
            .zip(source[start..].iter().chain(source.iter().cycle()))
            .for_each(|(to, from)| *to = *from);
        Some(())
    };
    let interpreter = Interpreter::without_binary(offsets, BASE);
    let mut reader = Reader::new(1, interpreter);
    let mut inspection = reader.inspect(&memory, Time(0));
    let waiters = inspection.suspended(true, Some(&mut |count| RandomSubset::new(4, 0).choose(count)));
    assert!(waiters.found.len() <= 4);
    for tid in 0..16 {
        inspection.name(tid);
        assert!(
            inspection
                .thread(tid, true)
                .is_none_or(|(stack, _)| stack.is_cut || stack.frames.len() < 1 << 16)
        );
    }
    let raw: Vec<RawFrame> =
        heap.chunks_exact(size_of::<RawFrame>()).map(bytemuck::pod_read_unaligned).collect();
    assert!(bpf::name_frames(&mut reader, &raw, &[], &memory).frames.len() <= raw.len());
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_memory_is_read_to_an_end() {
        crate::runtimes::made_up::feed_random(super::python, 300, 1200);
    }
}
