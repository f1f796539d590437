//! The records of a perf.data file, little-endian:
//! <https://man7.org/linux/man-pages/man2/perf_event_open.2.html>.

use std::io;

use perf_event_open_sys::bindings as sys;

use crate::formats::perf::{Header, file};
use crate::pipeline::{Column, FrameKind, Module, Task, Time, Unnamed};
use crate::sinks::common::timeline::records::{Change, Routine};
use crate::sinks::common::timeline::{Entry, Listing, Sample};

pub(super) const SAMPLE_TYPE: u32 = sys::PERF_SAMPLE_IP
    | sys::PERF_SAMPLE_TID
    | sys::PERF_SAMPLE_TIME
    | sys::PERF_SAMPLE_CPU
    | sys::PERF_SAMPLE_PERIOD
    | sys::PERF_SAMPLE_CALLCHAIN;

/// A record's size has 16 bits.
const MAX_FRAMES: usize = 8000;
const MAX_TEXT_BYTES: usize = 4095;
/// perf holds two rounds in memory to sort them.
const RECORDS_PER_ROUND: usize = 1024;

#[derive(Default)]
pub(super) struct Bytes(pub Vec<u8>);

impl Bytes {
    pub(super) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(super) fn words(&mut self, words: impl IntoIterator<Item = u64>) -> &mut Self {
        self.0.extend(words.into_iter().flat_map(u64::to_le_bytes));
        self
    }

    pub(super) fn pair(&mut self, first: u32, second: u32) -> &mut Self {
        self.raw(&first.to_le_bytes()).raw(&second.to_le_bytes())
    }

    /// Appends `text` with a terminating zero, padded to whole words.
    pub(super) fn text(&mut self, text: &str) -> &mut Self {
        let text = &text.as_bytes()[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        self.raw(text).raw(&[0; 8][text.len() % 8..])
    }

    /// Appends the length and then the text, as a `perf_header_string`.
    pub(super) fn string(&mut self, text: &str) -> &mut Self {
        let padded = std::mem::take(&mut Self::default().text(text).0);
        self.raw(&(padded.len() as u32).to_le_bytes()).raw(&padded)
    }

    /// Cut or padded to the 20 bytes that perf has room for.
    pub(super) fn build_id(&mut self, id: &[u8]) -> &mut Self {
        self.0.extend(id.iter().chain(&[0; 20]).take(20));
        self
    }

    pub(super) fn record(&mut self, kind: u32, misc: u32, body: &[u8]) -> &mut Self {
        self.pair(kind, misc | ((Header::BYTES + body.len()) as u32) << 16).raw(body)
    }
}

/// The bits of a record's `misc` that say where the CPU was.
pub(super) fn cpu_mode(is_kernel: bool) -> u32 {
    if is_kernel { sys::PERF_RECORD_MISC_KERNEL } else { sys::PERF_RECORD_MISC_USER }
}

/// Hands `put` each record in turn.
pub(super) fn each(
    listing: &Listing<'_>,
    column: &Column<'_>,
    mut put: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let (mut record, mut body) = (Bytes::default(), Bytes::default());
    let (mut current, mut shift, mut latest) = (0, 0u64, 0u64);
    // Times start at 1, since perf takes 0 to mark a synthesized record.
    let (mut latest_change, mut count) = (1, 0);
    listing.for_each(Some(column.table), |recording, Time(time), entry| {
        count += 1;
        // perf sorts by time, so merged recordings, whose pids may be the same, must not overlap.
        if std::mem::replace(&mut current, recording) != recording {
            shift = latest.saturating_sub(time);
        }
        // perf's sort must not move a task event past any other record either.
        let mut time = time.saturating_add(shift).max(latest_change);
        if matches!(entry, Entry::Task(..)) {
            time = time.max(latest);
            latest_change = time;
        }
        latest = latest.max(time);

        record.0.clear();
        body.0.clear();
        let kind = match &entry {
            Entry::Sample(it) => Some(sample(listing, it, column, time, &mut body)?),
            Entry::Task(_, Some(Change::Compiled(routines))) => {
                routines.all.iter().for_each(|routine| kernel_routine(routine, time, &mut record));
                None
            }
            Entry::Task(ids, change) => change.as_ref().and_then(|it| task(*ids, it, time, &mut body)),
        };
        if let Some((kind, misc)) = kind {
            record.record(kind, misc, &body.0);
        }
        if count % RECORDS_PER_ROUND == 0 {
            record.record(file::RECORD_FINISHED_ROUND, 0, &[]);
        }
        put(&record.0)
    })?;
    let mut end = Bytes::default();
    if column.table.lost > 0 {
        end.record(sys::PERF_RECORD_LOST, 0, &Bytes::default().words([0, column.table.lost, 0, latest, 0]).0);
    }
    put(&end.record(file::RECORD_FINISHED_ROUND, 0, &[]).0)
}

fn sample(
    listing: &Listing<'_>,
    sample: &Sample<'_>,
    column: &Column<'_>,
    time: u64,
    body: &mut Bytes,
) -> io::Result<(u32, u32)> {
    let period = column.index.map_or(Ok(sample.count), |index| sample.values[index].try_into());
    let period = period.map_err(|_| io::Error::other("perf.data has no room for negative values"))?;

    let (mut chain, mut context) = (Vec::new(), None);
    for ((address, number), depth) in sample.frames.iter().zip(0..=MAX_FRAMES) {
        let location = &listing.locations[*number as usize];
        if location.kind.language().is_some() {
            continue;
        }
        let own = if location.kind == FrameKind::Kernel {
            sys::PERF_CONTEXT_KERNEL
        } else {
            sys::PERF_CONTEXT_USER
        };
        chain.extend(Some(own).filter(|_| context.replace(own) != Some(own)));
        // An address of 0, which perf shows as unknown, marks where a stack is cut. So a frame whose address
        // was withheld gets 1, which is in no mapping either.
        let least = u64::from(location.unnamed == Some(Unnamed::Unmapped));
        chain.push(if depth < MAX_FRAMES { address.0.max(least) } else { 0 });
    }
    let Task { pid, tid } = sample.task.unwrap_or_default();
    body.words([chain.get(1).copied().unwrap_or(0)])
        .pair(pid, tid)
        .words([time])
        .pair(sample.cpu.unwrap_or(0), 0);
    // A sample without user frames was taken in the kernel.
    let is_in_user_space = chain.first() == Some(&sys::PERF_CONTEXT_USER);
    body.words([period, chain.len() as u64]).words(chain);
    Ok((sys::PERF_RECORD_SAMPLE, cpu_mode(!is_in_user_space)))
}

fn kernel_routine(routine: &Routine, time: u64, record: &mut Bytes) {
    // perf's record has 256 bytes for the name and its terminating zero.
    let name = &routine.name[..routine.name.floor_char_boundary(255)];
    let mut body = Bytes::default();
    body.words([routine.start]).pair(routine.length as u32, sys::PERF_RECORD_KSYMBOL_TYPE_BPF).text(name);
    record.record(sys::PERF_RECORD_KSYMBOL, 0, &body.words([0, time, 0]).0);
}

fn task(Task { pid, tid }: Task, change: &Change, time: u64, body: &mut Bytes) -> Option<(u32, u32)> {
    let kind = match change {
        Change::Compiled(_) => return None,
        Change::BornOf(parent) => {
            body.pair(pid, parent.pid).pair(tid, parent.tid).words([time]);
            (sys::PERF_RECORD_FORK, 0)
        }
        Change::Exited(()) => {
            body.pair(pid, pid).pair(tid, tid).words([time]);
            (sys::PERF_RECORD_EXIT, 0)
        }
        Change::Exec(name) | Change::Named(name) => {
            body.pair(pid, tid).text(name);
            let is_exec = matches!(change, Change::Exec(_));
            (sys::PERF_RECORD_COMM, if is_exec { sys::PERF_RECORD_MISC_COMM_EXEC } else { 0 })
        }
        Change::Mapped(mapping) => {
            let id = &mapping.build_id;
            // perf relocates the kernel by a reference symbol: its name ends the path, and its address is the
            // offset.
            let (path, offset) = match &*mapping.path {
                Module::ANONYMOUS => ("//anon", mapping.offset),
                Module::KERNEL => ("[kernel.kallsyms]_text", mapping.start.wrapping_sub(mapping.offset)),
                path => (path, mapping.offset),
            };
            let length = mapping.end.saturating_sub(mapping.start);
            body.pair(pid, tid).words([mapping.start, length, offset]);
            body.raw(&[id.len().min(20) as u8, 0, 0, 0]).build_id(id);
            body.pair((libc::PROT_READ | libc::PROT_EXEC) as u32, libc::MAP_PRIVATE as u32);
            body.text(path);
            let has_id = if id.is_empty() { 0 } else { sys::PERF_RECORD_MISC_MMAP_BUILD_ID };
            (sys::PERF_RECORD_MMAP2, cpu_mode(mapping.is_kernel) | has_id)
        }
    };
    body.pair(pid, tid).words([time]).pair(0, 0);
    Some(kind)
}
