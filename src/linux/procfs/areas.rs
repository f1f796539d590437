//! A process's writable mappings, among which are its stacks.

use std::{fs, io};

use crate::pipeline::Task;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Area {
    pub start: u64,
    pub end: u64,
    /// Whether a guard page lies right below it, as below a thread's stack.
    pub is_guarded: bool,
}

/// The writable mappings of the task's process, by rising address.
pub(crate) fn areas(task: Task) -> io::Result<Vec<Area>> {
    Ok(parse_areas(&fs::read(format!("/proc/{}/maps", task.tid))?))
}

pub(crate) fn parse_areas(text: &[u8]) -> Vec<Area> {
    let mut guard_end = None;
    let area = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ').map(|field| str::from_utf8(field).ok());
        let ((start, end), permissions) = (fields.next()??.split_once('-')?, fields.next()??);
        let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        let below = std::mem::replace(&mut guard_end, permissions.starts_with("---").then_some(end));
        permissions.starts_with("rw").then_some(Area { start, end, is_guarded: below == Some(start) })
    };
    text.split(|byte| *byte == b'\n').filter_map(area).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_guard_that_touches_an_area_counts() {
        let text = b"1000-2000 ---p 00000000 00:00 0\n2000-5000 rw-p 00000000 00:00 0\n\
                     5000-6000 ---p 00000000 00:00 0\n7000-8000 rw-p 00000000 fd:00 7   /\xff\n";
        let area = |start, end, is_guarded| Area { start, end, is_guarded };
        assert_eq!(parse_areas(text), [area(0x2000, 0x5000, true), area(0x7000, 0x8000, false)]);
    }
}
