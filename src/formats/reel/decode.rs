//! Decodes records into events. Even for malformed input, they keep the invariants of [`Event`].

use std::io::BufRead;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ReelError::{self, Invalid};
use super::names::decode_unnamed;
use super::unwound::Callees;
use super::wire::{self, Kind};
use super::{FrameReader, MAX_BLOB_BYTES, MAX_SLOT_BYTES, MAX_SLOTS, delta, file_call, managed, numbered};
use crate::pipeline::{
    Accumulation, Answer, Arch, Binary, Change, ElfAddress, Event, FileOffset, FrameKind, Free, LabelValue,
    Labels, Language, Location, Loss, MAX_DEPTH, Mapping, Module, ModuleStorage, RawSample, Routine, Run,
    RuntimeAddress, Section, Segment, Snapshot, Stack, Task, TaskEvent, Time, UnwindMethod, UnwindTables,
    ValueType, View, ViewId,
};

pub(crate) struct Decoder<R> {
    pub frames: FrameReader<R>,
    recording: Option<Recording>,
    languages: Vec<&'static Language>,
}

/// What earlier records of the current recording defined.
#[derive(Default)]
struct Recording {
    languages: Vec<&'static Language>,
    time: Time,
    /// The number of values of each view.
    views: Vec<usize>,
    modules: Vec<Arc<Module>>,
    texts: Vec<Arc<str>>,
    locations: Vec<Arc<Location>>,
    blobs: FxHashMap<Vec<u8>, Arc<[u8]>>,
    chunks: Vec<u8>,
    callees: Callees,
    slots: FxHashMap<u32, Snapshot>,
    slot_bytes: usize,
}

impl<R: BufRead> Decoder<R> {
    pub(crate) fn new(input: R, languages: Vec<&'static Language>) -> Self {
        Self { frames: FrameReader::new(input), recording: None, languages }
    }

    /// The next event, or `None` after the end of the last recording.
    pub(crate) fn decode(&mut self) -> Result<Option<Event>, ReelError> {
        loop {
            let event = match (self.frames.next()?, &mut self.recording) {
                (None, None) => return Ok(None),
                (None, Some(_)) => return Err(ReelError::Cut),
                (Some(Kind::Start(start)), None) => {
                    let (time, languages) = (Time(start.time), self.languages.clone());
                    self.recording = Some(Recording { time, languages, ..Recording::default() });
                    Some(Event::Start(Box::new(run(start))))
                }
                (Some(_), None) => return Err(Invalid("a record is outside any recording")),
                (Some(kind), Some(recording)) => recording.event(kind)?,
            };
            if let Some(Event::End(_)) = event {
                self.recording = None;
            }
            if event.is_some() {
                return Ok(event);
            }
        }
    }
}

impl Recording {
    fn event(&mut self, kind: Kind) -> Result<Option<Event>, ReelError> {
        Ok(Some(match kind {
            Kind::Start(_) => return Err(Invalid("a recording begins before the last one has ended")),
            Kind::View(record) => Event::View(Box::new(self.view(record)?)),
            Kind::Task(record) => Event::Task(self.task(record)?),
            Kind::Sample(record) => Event::Sample(self.sample(record)?),
            Kind::Lost(lost) => {
                numbered(&self.views, lost.view)?;
                Event::Lost(Loss::new(ViewId(lost.view), lost.samples))
            }
            Kind::Probed(status) => Event::Probed(Box::new(status.into())),
            Kind::Scheduled(span) => Event::Scheduled(Box::new(span.into())),
            Kind::Freed(it) => Event::Freed(Free {
                is_temporary: it.is_temporary,
                ..Free::new(self.time(it.time), it.pid, it.block)
            }),
            Kind::Released(it) => Event::Released(Free::new(self.time(it.time), it.pid, it.block)),
            Kind::FreedAll(pid) => Event::FreedAll(pid),
            Kind::GaugeRead(view) => Event::GaugeRead(ViewId(view)),
            Kind::Looked(delta) => Event::Looked(self.time(delta)),
            Kind::Tick(delta) => Event::Tick(self.time(delta)),
            Kind::Warning(text) => Event::Warning(text),
            Kind::End(delta) => Event::End(self.time(delta)),
            Kind::Names(record) => Event::Answer(record.decode(&self.modules, &self.texts)?),
            Kind::Tables(record) => Event::Answer(self.tables(record)?),
            Kind::Code(wire::Code { module, offset, bytes }) => Event::Answer(Answer::Code(
                numbered(&self.modules, module)?,
                FileOffset(offset),
                bytes.into(),
            )),
            definition => return self.define(definition).map(|()| None),
        }))
    }

    fn define(&mut self, kind: Kind) -> Result<(), ReelError> {
        match kind {
            Kind::Module(it) => {
                let new = if it.kernel { Module::of_kernel } else { Module::new };
                self.modules.push(new(&it.path, &it.build_id, ModuleStorage::Recorded));
            }
            Kind::Text(text) => self.texts.push(text.into()),
            Kind::Location(record) => self.locations.push(Arc::new(self.location(record)?)),
            Kind::Blob(blob) => {
                let bytes = self.gather(blob.bytes);
                self.blobs.insert(blob.sha256, bytes.into());
            }
            Kind::Chunk(chunk) if self.chunks.len() + chunk.len() > MAX_BLOB_BYTES => {
                return Err(Invalid("an unwind section is over the limit of 1 GiB"));
            }
            Kind::Chunk(chunk) => self.chunks.extend(chunk),
            Kind::Forget(slot) => drop(self.empty_slot(slot)),
            _ => {}
        }
        Ok(())
    }

    fn time(&mut self, delta: i64) -> Time {
        self.time.0 = self.time.0.wrapping_add_signed(delta);
        self.time
    }

    /// The chunks so far, followed by `end`.
    fn gather(&mut self, end: Vec<u8>) -> Vec<u8> {
        if self.chunks.is_empty() {
            return end;
        }
        self.chunks.extend(end);
        std::mem::take(&mut self.chunks)
    }

    fn empty_slot(&mut self, slot: u32) -> Option<Snapshot> {
        self.slots.remove(&slot).inspect(|old| self.slot_bytes -= old.size())
    }

    fn view(&mut self, record: wire::View) -> Result<View, ReelError> {
        if record.default_value as usize >= record.values.len() {
            return Err(Invalid("a view lacks its default value"));
        }
        self.views.push(record.values.len());
        let value_type = |it: wire::ValueType| ValueType { name: it.name, unit: it.unit };
        Ok(View {
            name: record.name,
            values: record.values.into_iter().map(value_type).collect(),
            default_value: record.default_value as usize,
            counted: record.counted,
            period: record.period,
            period_type: value_type(record.period_type),
            accumulation: if record.gauge { Accumulation::Gauge } else { Accumulation::Sum },
        })
    }

    fn task(&mut self, record: wire::Task) -> Result<TaskEvent, ReelError> {
        let change = match record.change.ok_or(Invalid("a task changes in no known way"))? {
            wire::Change::Found(()) => Change::Found,
            wire::Change::BornOf(parent) => Change::BornOf(task(parent)),
            wire::Change::Exec(name) => Change::Exec(name.into()),
            wire::Change::Named(name) => Change::Named(name.into()),
            wire::Change::Mapped(it) => {
                let (start, module) = (RuntimeAddress(it.start), numbered(&self.modules, it.module)?);
                Change::Mapped(Mapping::new(start, it.length, FileOffset(it.offset), module))
            }
            wire::Change::Compiled(all) => Change::Compiled(
                all.routines
                    .into_iter()
                    .map(|it| Routine {
                        since: it.since.map(Time),
                        ..Routine::new(RuntimeAddress(it.start), it.length, &it.name)
                    })
                    .collect(),
            ),
            wire::Change::Labelled(it) => Change::Labelled(Arc::new(labels(it.labels))),
            wire::Change::Exited(()) => Change::Exited,
        };
        Ok(TaskEvent::new(self.time(record.time), task(record.task), change))
    }

    fn sample(&mut self, record: wire::Sample) -> Result<RawSample, ReelError> {
        if numbered(&self.views, record.view)? != record.values.len() {
            return Err(Invalid("a sample's values do not match its view"));
        }
        let frames = |numbers: Vec<u64>| match numbers.len() {
            depth if depth > MAX_DEPTH + 1 => Err(Invalid("a stack is over the limit of 65,536 frames")),
            _ => Ok(numbers.into_iter()),
        };
        let stack = match record.stack {
            None => Stack::Absent,
            Some(wire::Stack::Unwound(it)) => {
                Stack::Unwound(self.callees.decode(it.numbers, &self.locations)?)
            }
            Some(wire::Stack::Steps(it)) => Stack::Unwound(it.decode(&self.locations)?),
            Some(wire::Stack::Raw(delta)) => Stack::Raw(Box::new(self.snapshot(delta)?)),
            Some(wire::Stack::Chain(it)) => Stack::Chain(frames(it.numbers)?.map(RuntimeAddress).collect()),
            Some(wire::Stack::Calls(it)) => Stack::Calls(frames(it.numbers)?.map(RuntimeAddress).collect()),
            Some(wire::Stack::Named(it)) => Stack::Named(
                frames(it.numbers)?
                    .map(|number| numbered(&self.locations, number))
                    .collect::<Result<_, _>>()?,
            ),
        };
        let managed =
            record.managed.map(|it| managed::decode(it, &self.languages, |it| numbered(&self.locations, it)));
        Ok(RawSample {
            file_call: record.file_call.map(|it| file_call::decode(*it)),
            managed: managed.transpose()?.map(Arc::new),
            task: record.task.map(task),
            cpu: record.cpu,
            count: record.count,
            block: record.block,
            timed_calls: record.timed_calls.map(|it| Box::new((*it).into())),
            goroutine: record.goroutine,
            leaf: record.leaf.map(Into::into),
            labels: labels(record.labels),
            kernel: frames(record.kernel)?.map(RuntimeAddress).collect(),
            ..RawSample::new(ViewId(record.view), self.time(record.time), &record.values, stack)
        })
    }

    fn snapshot(&mut self, mut delta: wire::Snapshot) -> Result<Snapshot, ReelError> {
        delta.literal = self.gather(delta.literal);
        let snapshot = delta::decode(&delta, self.empty_slot(delta.slot).as_ref())?;
        self.slot_bytes += snapshot.size();
        if delta.slot as usize >= MAX_SLOTS || self.slot_bytes > MAX_SLOT_BYTES {
            return Err(Invalid("more earlier stacks are kept than the format allows"));
        }
        self.slots.insert(delta.slot, snapshot.clone());
        Ok(snapshot)
    }

    fn location(&self, record: wire::Location) -> Result<Location, ReelError> {
        let binary = record.path.map(|path| {
            let (path, build_id) = (numbered(&self.texts, path)?, numbered(&self.texts, record.build_id)?);
            Ok::<_, ReelError>(Arc::new(Binary { path, build_id }))
        });
        let language = managed::decode_language(record.language.as_deref(), &self.languages);
        let kind = match record.kind {
            0 => FrameKind::Native,
            1 => FrameKind::Kernel,
            2 => FrameKind::Truncated,
            3 => FrameKind::Managed(language),
            4 => FrameKind::Task(language),
            _ => return Err(Invalid("a frame is of an unknown kind")),
        };
        Ok(Location {
            kind,
            binary: binary.transpose()?,
            offset: record.offset,
            symbols: record.symbols.decode(&self.texts)?,
            unnamed: decode_unnamed(record.unnamed),
            function_start: record.function_start,
        })
    }

    fn tables(&self, record: wire::Tables) -> Result<Answer, ReelError> {
        let section = |it: wire::Section| match self.blobs.get(&it.sha256) {
            None if !it.sha256.is_empty() => Err(Invalid("an unwind section is missing")),
            bytes => {
                Ok(Section { address: ElfAddress(it.address), bytes: bytes.cloned().unwrap_or_default() })
            }
        };
        let segments = record.segments.as_chunks().0.iter().map(|&[offset, address, size]| Segment {
            offset: FileOffset(offset),
            address: ElfAddress(address),
            size,
        });
        let tables = UnwindTables {
            arch: record.machine.map(Arch::of_elf_machine).unwrap_or_default(),
            segments: segments.collect(),
            entry: ElfAddress(record.entry),
            eh_frame: section(record.eh_frame)?,
            debug_frame: section(record.debug_frame)?,
            frame_table: section(record.frame_table)?,
        };
        Ok(Answer::Tables(numbered(&self.modules, record.module)?, record.found.then(|| Arc::new(tables))))
    }
}

fn task(ids: wire::Ids) -> Task {
    Task { pid: ids.pid, tid: ids.tid }
}

fn labels(labels: Vec<wire::Label>) -> Labels {
    let each = labels.into_iter().map(|label| {
        let text = label.text.map(|text| LabelValue::Text(text.into()));
        (label.key.into(), text.unwrap_or(LabelValue::Number(label.number)))
    });
    each.collect()
}

fn run(start: wire::Start) -> Run {
    Run {
        source: start.source,
        subject: start.subject,
        time: Time(start.time),
        wall_time: start.wall_time,
        arch: start.arch,
        tags: start.tags,
        labels: labels(start.labels),
        unwind: if start.frame_pointers { UnwindMethod::FramePointers } else { UnwindMethod::Dwarf },
    }
}
