//! A record's header, and the records that are not samples.

use perf_event_open_sys::bindings as sys;

use super::{Fields, Sample};
use crate::pipeline::{FileOffset, Routine, RuntimeAddress, Task};

/// What an event's attributes say of the shape of its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub big_endian: bool,
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    /// Whether records that are not samples end in some of a sample's fields.
    pub sample_id_all: bool,
}

impl Layout {
    pub(crate) fn has(&self, field: sys::perf_event_sample_format) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    /// How many of these fields it has.
    pub(super) fn count(&self, fields: sys::perf_event_sample_format) -> u64 {
        (self.sample_type & u64::from(fields)).count_ones().into()
    }

    pub(crate) fn has_branch(&self, flag: sys::perf_branch_sample_type) -> bool {
        self.has(sys::PERF_SAMPLE_BRANCH_STACK) && self.branch_sample_type & u64::from(flag) != 0
    }

    /// The id of a record's event. A sample has it near its start, and other records near their end.
    pub(super) fn id_in(&self, is_sample: bool, mut fields: Fields<'_>) -> Option<u64> {
        let distance = match (self.has(sys::PERF_SAMPLE_IDENTIFIER), self.has(sys::PERF_SAMPLE_ID)) {
            (true, _) => 0,
            (_, false) => return None,
            _ if is_sample => self.count(
                sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_ADDR,
            ),
            _ => self.count(sys::PERF_SAMPLE_STREAM_ID | sys::PERF_SAMPLE_CPU),
        };
        let from_end =
            (fields.rest.len() as u64).checked_sub(8 * distance + 8).filter(|_| self.sample_id_all);
        fields.bytes(if is_sample { 8 * distance } else { from_end? })?;
        fields.u64()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub kind: u32,
    pub misc: u16,
    /// With the header's own.
    pub size: usize,
}

impl Header {
    pub(crate) const BYTES: usize = 8;

    pub(crate) fn parse(bytes: &[u8], big_endian: bool) -> Option<Self> {
        let mut fields = Fields { rest: bytes, big_endian };
        Some(Self { kind: fields.u32()?, misc: fields.u16()?, size: fields.u16()?.into() })
    }

    /// Where the CPU was: in the kernel, in user space and so on.
    pub(crate) fn mode(&self) -> u32 {
        u32::from(self.misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK
    }

    pub(crate) fn is_of_guest(&self) -> bool {
        matches!(self.mode(), sys::PERF_RECORD_MISC_GUEST_KERNEL | sys::PERF_RECORD_MISC_GUEST_USER)
    }

    fn has(&self, flag: u32) -> bool {
        u32::from(self.misc) & flag != 0
    }
}

/// An executable mapping, as a record or `/proc` describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct MappedFile {
    pub start: RuntimeAddress,
    pub length: u64,
    pub offset: FileOffset,
    /// 0 if unknown, or if there is no file.
    pub inode: u64,
    /// Of the inode; 0 if unknown.
    pub generation: u64,
    /// Empty unless the kernel was asked for it.
    pub build_id: Vec<u8>,
    pub path: Vec<u8>,
}

impl MappedFile {
    /// The path without the mark that the kernel gives a deleted file.
    pub(crate) fn plain_path(&self) -> &[u8] {
        self.path.strip_suffix(b" (deleted)").unwrap_or(&self.path)
    }

    /// Whether the path is one of the kernel's names for memory that has no file, or that of .NET's JIT code.
    pub(crate) fn is_anonymous(&self) -> bool {
        let prefixes = [
            "/memfd:doublemapper",
            "//anon",
            "/dev/zero",
            "/anon_hugepage",
            "/SYSV",
            "[anon",
            "[heap]",
            "[stack",
        ];
        self.path.is_empty() || prefixes.iter().any(|prefix| self.path.starts_with(prefix.as_bytes()))
    }
}

/// A context switch: in, out because the thread blocked, or out because it was preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Switch {
    In,
    Blocked,
    Preempted,
}

#[derive(Clone, Debug)]
pub(crate) enum Body<'a> {
    Sample(Sample<'a>),
    Mapped(Task, MappedFile),
    Named {
        task: Task,
        name: &'a [u8],
        by_exec: bool,
    },
    Forked {
        task: Task,
        parent: Task,
    },
    Exited(Task),
    Switched(Task, Switch),
    /// The kernel has new code, such as a BPF program.
    Compiled(Routine),
    /// The number of records that did not fit into the ring buffer.
    Lost(u64),
    /// The number of samples that were dropped.
    LostSamples(u64),
    /// The deferred user-space call chain of earlier samples.
    Deferred {
        cookie: u64,
        chain: Fields<'a>,
    },
    /// The kernel paused the event, since it fired more often than is allowed.
    Throttled,
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct Record<'a> {
    pub time: Option<u64>,
    pub body: Body<'a>,
}

impl<'a> Record<'a> {
    /// Reads what follows `header`, or returns `None` if it is too short for its fields.
    pub(crate) fn parse(header: Header, bytes: &'a [u8], layout: &Layout) -> Option<Self> {
        let mut fields = Fields { rest: bytes, big_endian: layout.big_endian };
        if header.kind == sys::PERF_RECORD_SAMPLE {
            let sample = Sample::parse(fields, layout)?;
            return Some(Self { time: sample.time, body: Body::Sample(sample) });
        }
        let (who, time) = if layout.sample_id_all { trailer(&mut fields, layout)? } else { (None, None) };
        let body = match header.kind {
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => mapped(header, fields)?,
            sys::PERF_RECORD_COMM => Body::Named {
                task: task(&mut fields)?,
                name: fields.text(),
                by_exec: header.has(sys::PERF_RECORD_MISC_COMM_EXEC),
            },
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let [pid, parent_pid, tid, parent_tid] =
                    [fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?];
                let (task, parent) = (Task { pid, tid }, Task { pid: parent_pid, tid: parent_tid });
                if header.kind == sys::PERF_RECORD_FORK {
                    Body::Forked { task, parent }
                } else {
                    Body::Exited(task)
                }
            }
            sys::PERF_RECORD_LOST => Body::Lost(fields.iter().nth(1)?),
            // With this flag, perf counts what its user's filter left out.
            sys::PERF_RECORD_LOST_SAMPLES if !header.has(1 << 15) => Body::LostSamples(fields.u64()?),
            sys::PERF_RECORD_CALLCHAIN_DEFERRED => {
                Body::Deferred { cookie: fields.u64()?, chain: fields.counted_words()? }
            }
            sys::PERF_RECORD_KSYMBOL => {
                let (start, length, _kind) = (RuntimeAddress(fields.u64()?), fields.u32()?, fields.u16()?);
                let is_new = u32::from(fields.u16()?) & sys::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER == 0;
                let routine = Routine::new(start, length.into(), &String::from_utf8_lossy(fields.text()));
                if is_new { Body::Compiled(routine) } else { Body::Other }
            }
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                let switch = match header.has(sys::PERF_RECORD_MISC_SWITCH_OUT) {
                    false => Switch::In,
                    true if header.has(sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) => Switch::Preempted,
                    true => Switch::Blocked,
                };
                who.map_or(Body::Other, |task| Body::Switched(task, switch))
            }
            sys::PERF_RECORD_THROTTLE => Body::Throttled,
            _ => Body::Other,
        };
        Some(Self { time, body })
    }
}

pub(super) fn task(fields: &mut Fields<'_>) -> Option<Task> {
    Some(Task { pid: fields.u32()?, tid: fields.u32()? })
}

/// Takes the `sample_id` off the end of `fields`, and returns the task and the time in it.
fn trailer(fields: &mut Fields<'_>, layout: &Layout) -> Option<(Option<Task>, Option<u64>)> {
    const FIELDS: u32 = sys::PERF_SAMPLE_TID
        | sys::PERF_SAMPLE_TIME
        | sys::PERF_SAMPLE_ID
        | sys::PERF_SAMPLE_STREAM_ID
        | sys::PERF_SAMPLE_CPU
        | sys::PERF_SAMPLE_IDENTIFIER;
    let start = fields.rest.len().checked_sub(8 * layout.count(FIELDS) as usize)?;
    let mut trailer = Fields { rest: fields.rest.split_off(start..)?, ..*fields };
    let who = if layout.has(sys::PERF_SAMPLE_TID) { Some(task(&mut trailer)?) } else { None };
    Some((who, trailer.optional(layout.has(sys::PERF_SAMPLE_TIME))?))
}

fn mapped(header: Header, mut fields: Fields<'_>) -> Option<Body<'static>> {
    let task = task(&mut fields)?;
    let (start, length, offset) = (RuntimeAddress(fields.u64()?), fields.u64()?, FileOffset(fields.u64()?));
    let mut file = MappedFile { start, length, offset, ..MappedFile::default() };
    if header.kind == sys::PERF_RECORD_MMAP2 {
        let identity = fields.words(3)?;
        if header.has(sys::PERF_RECORD_MISC_MMAP_BUILD_ID) {
            file.build_id = identity.rest[4..].get(..identity.rest[0].into())?.to_vec();
        } else {
            (file.inode, file.generation) = (identity.iter().nth(1)?, identity.iter().nth(2)?);
        }
        let _protection_and_flags = fields.u64()?;
    }
    file.path = fields.text().to_vec();
    Some(if header.has(sys::PERF_RECORD_MISC_MMAP_DATA) { Body::Other } else { Body::Mapped(task, file) })
}
