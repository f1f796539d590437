//! Events to records.

use std::io::{self, Write};
use std::sync::Arc;

use lru::LruCache;
use rustc_hash::{FxHashMap, FxHashSet};
use sha2::{Digest, Sha256};
use smart_default::SmartDefault;

use super::names::PendingNames;
use super::unwound::Callees;
use super::wire::{self, Kind};
use super::{CHUNK_BYTES, FrameWriter, MAX_BLOB_BYTES, MAX_SLOT_BYTES, MAX_SLOTS, delta, file_call, managed};
use crate::pipeline::{
    Accumulation, Answer, Change, Event, FrameKind, LabelValue, Labels, Location, MAX_DEPTH, MAX_STACK_BYTES,
    Module, ModuleId, RawSample, Run, RuntimeAddress, Section, Snapshot, Stack, Symbol, Task, TaskEvent,
    Time, UnwindMethod, UnwindTables, ValueType, View,
};

/// Keeps a record well within the limit.
const ROUTINES_PER_RECORD: usize = 512;

/// The decoder's state after the records so far, so that each definition is written once.
#[derive(Default)]
struct Written {
    time: Time,
    modules: FxHashMap<ModuleId, u32>,
    texts: FxHashMap<Arc<str>, u32>,
    locations: FxHashMap<Arc<Location>, u32>,
    blobs: FxHashSet<Vec<u8>>,
    callees: Callees,
    slots: Slots,
}

/// The latest snapshot of the threads that were sampled most recently.
#[derive(SmartDefault)]
struct Slots {
    #[default(LruCache::unbounded())]
    by_thread: LruCache<Option<Task>, (u32, Snapshot)>,
    #[default((0..MAX_SLOTS as u32).rev().collect())]
    free: Vec<u32>,
    bytes: usize,
}

pub(crate) struct Encoder<W> {
    pub(super) frames: FrameWriter<W>,
    pub(super) names: PendingNames,
    written: Written,
}

impl<W: Write> Encoder<W> {
    pub(crate) fn new(output: W) -> Self {
        Self { frames: FrameWriter::new(output), names: PendingNames::default(), written: Written::default() }
    }

    /// The end of a recording goes to [`flush`](Self::flush) instead, since names wait for that.
    pub(crate) fn encode(&mut self, event: &Event) -> io::Result<()> {
        let kind = match event {
            Event::Start(run) => {
                self.written = Written { time: run.time, ..Written::default() };
                Kind::Start(start(run))
            }
            Event::View(it) => Kind::View(view(it)),
            Event::Task(event @ TaskEvent { change: Change::Compiled(all), .. })
                if all.len() > ROUTINES_PER_RECORD =>
            {
                let part = |part: &[_]| TaskEvent::new(event.time, event.task, Change::Compiled(part.into()));
                return all
                    .chunks(ROUTINES_PER_RECORD)
                    .try_for_each(|it| self.encode(&Event::Task(part(it))));
            }
            Event::Task(event) => Kind::Task(self.task(event)?),
            Event::Sample(sample) => Kind::Sample(self.sample(sample)?),
            Event::Lost(loss) => Kind::Lost(wire::Lost { view: loss.view.0, samples: loss.samples }),
            Event::Probed(status) => Kind::Probed((&**status).into()),
            Event::Scheduled(span) => Kind::Scheduled((&**span).into()),
            Event::Freed(it) | Event::Released(it) => {
                let (pid, block, is_temporary) = (it.pid, it.block, it.is_temporary);
                let kind = if matches!(event, Event::Freed(_)) { Kind::Freed } else { Kind::Released };
                kind(wire::Freed { time: self.time(it.time), pid, block, is_temporary })
            }
            Event::FreedAll(pid) => Kind::FreedAll(*pid),
            Event::GaugeRead(view) => Kind::GaugeRead(view.0),
            Event::Looked(time) => Kind::Looked(self.time(*time)),
            Event::Tick(time) => Kind::Tick(self.time(*time)),
            Event::Warning(text) => Kind::Warning(text.clone()),
            Event::End(time) => Kind::End(self.time(*time)),
            Event::Answer(Answer::Tables(module, tables)) => {
                Kind::Tables(self.tables(module, tables.as_deref())?)
            }
            Event::Answer(Answer::Code(module, offset, bytes)) => Kind::Code(wire::Code {
                module: self.module(module)?,
                offset: offset.0,
                bytes: bytes.to_vec(),
            }),
            Event::Answer(Answer::Names(module, found, unnamed)) => {
                self.names.add_names(module, found, *unnamed);
                return Ok(());
            }
            Event::Answer(Answer::Ranges(module, ranges)) => {
                self.names.add_ranges(module, ranges);
                return Ok(());
            }
            Event::Answer(Answer::LockSymbols(..)) => return Ok(()),
        };
        self.frames.put(kind)
    }

    /// Encodes the pending names and then `last`, and hands all that was encoded to the output, where it survives a
    /// crash.
    pub(crate) fn flush(&mut self, last: Option<&Event>) -> io::Result<()> {
        self.put_names()?;
        last.map_or(Ok(()), |event| self.encode(event))?;
        self.frames.flush()
    }

    fn time(&mut self, time: Time) -> i64 {
        time.0.wrapping_sub(std::mem::replace(&mut self.written.time, time).0) as i64
    }

    pub(super) fn module(&mut self, module: &Module) -> io::Result<u32> {
        let next = self.written.modules.len() as u32;
        let number = *self.written.modules.entry(module.id).or_insert(next);
        if number == next {
            let (path, build_id) = (module.path.to_string(), module.build_id.to_vec());
            self.frames.put(Kind::Module(wire::Module { path, build_id, kernel: module.is_kernel }))?;
        }
        Ok(number)
    }

    fn text(&mut self, text: &Arc<str>) -> io::Result<u32> {
        let next = self.written.texts.len() as u32;
        let number = *self.written.texts.entry(text.clone()).or_insert(next);
        if number == next {
            self.frames.put(Kind::Text(text.to_string()))?;
        }
        Ok(number)
    }

    pub(super) fn symbols<'a>(
        &mut self,
        symbols: impl Iterator<Item = &'a Symbol>,
    ) -> io::Result<wire::Symbols> {
        let mut lists = wire::Symbols::default();
        for symbol in symbols {
            lists.functions.push(self.text(&symbol.function)?);
            let mut file = |file: Option<_>| file.map_or(Ok(0), |file| self.text(file).map(|it| it + 1));
            lists.files.push(file(symbol.file.as_ref())?);
            lists.lines.push(symbol.line);
            lists.start_files.push(file(symbol.start_file.as_ref())?);
            lists.start_lines.push(symbol.start_line);
        }
        for list in [&mut lists.start_files, &mut lists.start_lines] {
            if list.iter().all(|it| *it == 0) {
                list.clear();
            }
        }
        Ok(lists)
    }

    fn location(&mut self, location: &Arc<Location>) -> io::Result<u64> {
        let next = self.written.locations.len() as u32;
        let number = *self.written.locations.entry(location.clone()).or_insert(next);
        if number == next {
            let binary = location.binary.as_deref();
            let record = wire::Location {
                kind: match location.kind {
                    FrameKind::Native => 0,
                    FrameKind::Kernel => 1,
                    FrameKind::Truncated => 2,
                    FrameKind::Managed(_) => 3,
                    FrameKind::Task(_) => 4,
                },
                path: binary.map(|binary| self.text(&binary.path)).transpose()?,
                build_id: binary.map_or(Ok(0), |binary| self.text(&binary.build_id))?,
                offset: location.offset,
                symbols: self.symbols(location.symbols.iter())?,
                unnamed: location.unnamed.map(|it| it as u32),
                function_start: location.function_start,
                language: location.kind.language().and_then(managed::encode_language),
            };
            self.frames.put(Kind::Location(record))?;
        }
        Ok(number.into())
    }

    /// Writes all but the end of `bytes` as chunks, and returns the end.
    fn spill(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut chunks = bytes.chunks(CHUNK_BYTES);
        let last = chunks.next_back().unwrap_or_default();
        chunks.try_for_each(|chunk| self.frames.put(Kind::Chunk(chunk.to_vec())))?;
        Ok(last.to_vec())
    }

    fn section(&mut self, section: &Section) -> io::Result<wire::Section> {
        let mut sha256 = Vec::new();
        if section.bytes.len() > MAX_BLOB_BYTES {
            return Err(io::Error::other("an unwind section is over the limit of 1 GiB"));
        }
        if !section.bytes.is_empty() {
            sha256 = Sha256::digest(&section.bytes).to_vec();
            if self.written.blobs.insert(sha256.clone()) {
                let bytes = self.spill(&section.bytes)?;
                self.frames.put(Kind::Blob(wire::Blob { sha256: sha256.clone(), bytes }))?;
            }
        }
        Ok(wire::Section { address: section.address.0, sha256 })
    }

    fn tables(&mut self, module: &Module, tables: Option<&UnwindTables>) -> io::Result<wire::Tables> {
        let module = self.module(module)?;
        let Some(tables) = tables else { return Ok(wire::Tables { module, ..wire::Tables::default() }) };
        Ok(wire::Tables {
            module,
            found: true,
            machine: Some(tables.arch.elf_machine()),
            segments: tables.segments.iter().flat_map(|it| [it.offset.0, it.address.0, it.size]).collect(),
            entry: tables.entry.0,
            eh_frame: self.section(&tables.eh_frame)?,
            debug_frame: self.section(&tables.debug_frame)?,
            frame_table: self.section(&tables.frame_table)?,
        })
    }

    fn task(&mut self, event: &TaskEvent) -> io::Result<wire::Task> {
        let change = match &event.change {
            Change::Found => wire::Change::Found(()),
            Change::BornOf(parent) => wire::Change::BornOf(ids(*parent)),
            Change::Exec(name) => wire::Change::Exec(name.to_string()),
            Change::Named(name) => wire::Change::Named(name.to_string()),
            Change::Mapped(mapping) => wire::Change::Mapped(wire::Mapping {
                start: mapping.start.0,
                length: mapping.end.0.saturating_sub(mapping.start.0),
                offset: mapping.offset.0,
                module: self.module(&mapping.module)?,
            }),
            Change::Compiled(routines) => {
                let routines = routines.iter().map(|it| wire::Routine {
                    start: it.start.0,
                    length: it.length,
                    name: it.name.to_string(),
                    since: it.since.map(|time| time.0),
                });
                wire::Change::Compiled(wire::Routines { routines: routines.collect() })
            }
            Change::Labelled(all) => wire::Change::Labelled(wire::Labels { labels: labels(all) }),
            Change::Exited => wire::Change::Exited(()),
        };
        Ok(wire::Task { time: self.time(event.time), task: ids(event.task), change: Some(change) })
    }

    fn sample(&mut self, sample: &RawSample) -> io::Result<wire::Sample> {
        // One frame more than the pipeline keeps, so that the stack is marked again in a replay.
        const KEPT: usize = MAX_DEPTH + 1;
        let kept = |addresses: &[RuntimeAddress]| addresses.iter().take(KEPT).map(|it| it.0).collect();
        let stack = match &sample.stack {
            Stack::Absent => None,
            Stack::Unwound(all) => {
                let mut callees = std::mem::take(&mut self.written.callees);
                let numbers = callees.encode(all, |it| self.location(it))?;
                self.written.callees = callees;
                Some(wire::Stack::Unwound(wire::Numbers { numbers }))
            }
            Stack::Raw(snapshot) => Some(wire::Stack::Raw(self.snapshot(sample.task, snapshot)?)),
            Stack::Chain(addresses) => Some(wire::Stack::Chain(wire::Numbers { numbers: kept(addresses) })),
            Stack::Calls(addresses) => Some(wire::Stack::Calls(wire::Numbers { numbers: kept(addresses) })),
            Stack::Named(locations) => {
                let numbers = locations.iter().take(KEPT).map(|location| self.location(location));
                Some(wire::Stack::Named(wire::Numbers { numbers: numbers.collect::<io::Result<_>>()? }))
            }
        };
        let managed = sample.managed.as_ref().map(|it| managed::encode(it, |it| self.location(it)));
        Ok(wire::Sample {
            file_call: sample.file_call.as_deref().map(file_call::encode),
            managed: managed.transpose()?,
            view: sample.view.0,
            time: self.time(sample.time),
            task: sample.task.map(ids),
            cpu: sample.cpu,
            count: sample.count,
            block: sample.block,
            timed_calls: sample.timed_calls.as_deref().map(|it| Box::new(it.into())),
            goroutine: sample.goroutine,
            leaf: sample.leaf.as_deref().map(str::to_owned),
            values: sample.values.to_vec(),
            labels: labels(&sample.labels),
            kernel: kept(&sample.kernel),
            stack,
        })
    }

    fn snapshot(&mut self, task: Option<Task>, snapshot: &Snapshot) -> io::Result<wire::Snapshot> {
        if snapshot.size() > MAX_STACK_BYTES {
            return Err(io::Error::other("a sample's memory is over the limit of 16 MiB"));
        }
        let slots = &mut self.written.slots;
        let own = slots.by_thread.pop(&task);
        slots.bytes = slots.bytes - own.as_ref().map_or(0, |(_, old)| old.size()) + snapshot.size();
        while (slots.bytes > MAX_SLOT_BYTES || (own.is_none() && slots.free.is_empty()))
            && let Some((_, (slot, old))) = slots.by_thread.pop_lru()
        {
            slots.bytes -= old.size();
            slots.free.push(slot);
            self.frames.put(Kind::Forget(slot))?;
        }
        let (slot, base) = own.unzip();
        let slot = slot.or_else(|| slots.free.pop()).unwrap_or_default();
        slots.by_thread.put(task, (slot, snapshot.clone()));

        let mut delta = delta::encode(snapshot, base.as_ref(), slot);
        if delta.literal.len() > CHUNK_BYTES {
            delta.literal = self.spill(&delta.literal)?;
        }
        Ok(delta)
    }
}

fn ids(task: Task) -> wire::Ids {
    wire::Ids { pid: task.pid, tid: task.tid }
}

fn labels(labels: &Labels) -> Vec<wire::Label> {
    let each = labels.iter().map(|(key, value)| match value {
        LabelValue::Text(text) => {
            wire::Label { key: key.to_string(), text: Some(text.to_string()), number: 0 }
        }
        LabelValue::Number(number) => wire::Label { key: key.to_string(), text: None, number: *number },
    });
    each.collect()
}

fn start(run: &Run) -> wire::Start {
    wire::Start {
        source: run.source.clone(),
        subject: run.subject.clone(),
        time: run.time.0,
        wall_time: run.wall_time,
        arch: run.arch.clone(),
        tags: run.tags.clone(),
        labels: labels(&run.labels),
        frame_pointers: run.unwind == UnwindMethod::FramePointers,
    }
}

fn view(view: &View) -> wire::View {
    let value_type = |it: &ValueType| wire::ValueType { name: it.name.clone(), unit: it.unit.clone() };
    wire::View {
        name: view.name.clone(),
        values: view.values.iter().map(value_type).collect(),
        default_value: view.default_value as u32,
        counted: view.counted,
        period: view.period,
        period_type: value_type(&view.period_type),
        gauge: view.accumulation == Accumulation::Gauge,
    }
}
