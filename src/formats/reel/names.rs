//! The names of a module's offsets, and the ranges of its functions that have no names.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use prost::Message;
use rustc_hash::FxBuildHasher;

use super::wire::{Kind, Symbols};
use super::{Encoder, ReelError, numbered};
use crate::pipeline::{Answer, FileOffset, Module, ModuleId, Symbol, Unnamed};

/// Keeps a record well within the limit.
const OFFSETS_PER_RECORD: usize = 2048;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(uint32, tag = "1")]
    module: u32,
    #[prost(uint64, repeated, tag = "2")]
    offsets: Vec<u64>,
    /// How many of the symbols belong to each offset.
    #[prost(uint32, repeated, tag = "3")]
    depths: Vec<u32>,
    #[prost(message, required, tag = "4")]
    symbols: Symbols,
    /// Why the module's other offsets have no names.
    #[prost(uint32, optional, tag = "5")]
    unnamed: Option<u32>,
    /// Pairs of offset and size, for functions without names. If there are any, the record has no names.
    #[prost(uint64, repeated, tag = "6")]
    ranges: Vec<u64>,
    /// Whether each offset counts from the one before it.
    #[prost(bool, tag = "7")]
    relative: bool,
}

/// The answers that have not been written yet. A live run gets many small ones, and they take far less room when they
/// are joined and sorted.
#[derive(Default)]
pub(super) struct PendingNames(IndexMap<ModuleId, ModuleNames, FxBuildHasher>);

struct ModuleNames {
    module: Arc<Module>,
    found: Vec<(FileOffset, Vec<Symbol>)>,
    unnamed: Option<Unnamed>,
    ranges: Vec<Range<FileOffset>>,
}

impl PendingNames {
    fn of(&mut self, module: &Arc<Module>) -> &mut ModuleNames {
        let new =
            || ModuleNames { module: module.clone(), found: Vec::new(), unnamed: None, ranges: Vec::new() };
        self.0.entry(module.id).or_insert_with(new)
    }

    pub(super) fn add_names(
        &mut self,
        module: &Arc<Module>,
        found: &[(FileOffset, Vec<Symbol>)],
        unnamed: Option<Unnamed>,
    ) {
        let pending = self.of(module);
        pending.found.extend_from_slice(found);
        pending.unnamed = unnamed.or(pending.unnamed);
    }

    pub(super) fn add_ranges(&mut self, module: &Arc<Module>, ranges: &[Range<FileOffset>]) {
        self.of(module).ranges.extend_from_slice(ranges);
    }
}

/// Gives each offset's distance from the one before.
fn distances() -> impl FnMut(FileOffset) -> u64 {
    let mut before = 0;
    move |offset| offset.0 - std::mem::replace(&mut before, offset.0)
}

impl<W: Write> Encoder<W> {
    /// Writes the pending names. They begin a new frame, since text and samples compress better apart.
    pub(super) fn put_names(&mut self) -> io::Result<()> {
        let pending = std::mem::take(&mut self.names).0;
        if !pending.is_empty() {
            self.frames.end_frame()?;
        }
        pending.into_values().try_for_each(|names| self.put_module_names(names))
    }

    fn put_module_names(&mut self, names: ModuleNames) -> io::Result<()> {
        let ModuleNames { module, mut found, unnamed, mut ranges } = names;
        let empty = Record { module: self.module(&module)?, relative: true, ..Record::default() };
        // The sort is stable, so of two answers for one offset the later still comes last, and wins.
        found.sort_by_key(|(offset, _)| *offset);
        let only_reason = (found.is_empty() && unnamed.is_some()).then_some(&[][..]);
        for found in found.chunks(OFFSETS_PER_RECORD).chain(only_reason) {
            let record = Record {
                offsets: found.iter().map(|(offset, _)| *offset).map(distances()).collect(),
                depths: found.iter().map(|(_, symbols)| symbols.len() as u32).collect(),
                symbols: self.symbols(found.iter().flat_map(|(_, symbols)| symbols))?,
                unnamed: unnamed.map(|it| it as u32),
                ..empty.clone()
            };
            self.frames.put(Kind::Names(record))?;
        }
        ranges.sort_by_key(|range| range.start);
        ranges.dedup();
        for ranges in ranges.chunks(OFFSETS_PER_RECORD) {
            let mut distance = distances();
            let ranges =
                ranges.iter().flat_map(|it| [distance(it.start), it.end.0.saturating_sub(it.start.0)]);
            self.frames.put(Kind::Names(Record { ranges: ranges.collect(), ..empty.clone() }))?;
        }
        Ok(())
    }
}

impl Record {
    pub(super) fn decode(self, modules: &[Arc<Module>], texts: &[Arc<str>]) -> Result<Answer, ReelError> {
        let (module, mut before) = (numbered(modules, self.module)?, 0);
        let mut offset = |number: u64| {
            before = if self.relative { number.wrapping_add(before) } else { number };
            FileOffset(before)
        };
        if !self.ranges.is_empty() {
            let ranges = self.ranges.as_chunks().0.iter().map(|&[start, size]| (offset(start), size));
            let ranges = ranges.map(|(start, size)| start..FileOffset(start.0.saturating_add(size)));
            return Ok(Answer::Ranges(module, ranges.collect()));
        }
        let mut symbols = self.symbols.decode(texts)?.into_iter();
        let found = (self.offsets.into_iter().zip(self.depths))
            .map(|(number, depth)| (offset(number), symbols.by_ref().take(depth as usize).collect()));
        Ok(Answer::Names(module, found.collect(), decode_unnamed(self.unnamed)))
    }
}

impl Symbols {
    pub(super) fn decode(self, texts: &[Arc<str>]) -> Result<Vec<Symbol>, ReelError> {
        let path = |file: u32| file.checked_sub(1).map(|file| numbered(texts, file)).transpose();
        let each = self.functions.into_iter().zip(self.files).zip(self.lines).enumerate();
        let each = each.map(|(index, ((function, file), line))| {
            let [start_file, start_line] =
                [&self.start_files, &self.start_lines].map(|list| list.get(index).copied().unwrap_or(0));
            let function = numbered(texts, function)?;
            Ok(Symbol { function, file: path(file)?, line, start_file: path(start_file)?, start_line })
        });
        each.collect()
    }
}

pub(super) fn decode_unnamed(number: Option<u32>) -> Option<Unnamed> {
    Unnamed::from_repr(number? as usize)
}
