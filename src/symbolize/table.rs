//! The symbolizer stage: the table of names, and the list of those still to ask for.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::pipeline::{
    Answer, Catalog, Event, FileOffset, Module, ModuleId, ModuleStorage, Need, Segment, Site, Symbol,
    Symbolizer, Time, Unnamed,
};

type Batches = IndexMap<ModuleId, (Arc<Module>, Vec<FileOffset>), FxBuildHasher>;

/// How often a live run asks whether a debug file that it lacks has come.
const POLL_NANOSECONDS: u64 = 10_000_000_000;

/// Names native and kernel frames from the answers to its needs, asking about each distinct site once,
/// and once more if a debug file comes late.
#[derive(Default)]
pub struct NameTable {
    /// Every site that was requested or answered; without symbols until an answer has some.
    names: FxHashMap<(ModuleId, FileOffset), Vec<Symbol>>,
    segments: FxHashMap<ModuleId, Vec<Segment>>,
    reasons: FxHashMap<ModuleId, Unnamed>,
    to_ask: Batches,
    /// Sites from a capture, which may hold their names further on. They are asked for only at its end.
    deferred: Batches,
    /// The modules whose answer is awaited. Their new sites gather meanwhile, since one large
    /// batch parses each unit of DWARF once, and many small ones would parse it again and again.
    awaited: FxHashSet<ModuleId>,
    /// The sites of each need for names that is unanswered, the earliest first.
    asked: Vec<(ModuleId, Vec<FileOffset>)>,
    /// The sites that got no name, and whose functions' ranges are to be asked for instead.
    nameless: Batches,
    /// The ends of functions without names, by their starts.
    ranges: BTreeMap<(ModuleId, FileOffset), FileOffset>,
    /// The modules of a live run whose debug files a server may yet deliver, and when to ask next.
    unfetched: IndexMap<ModuleId, Arc<Module>, FxBuildHasher>,
    next_poll: Time,
    /// Sites that are asked about even if they have names. A batch with no sites is a poll.
    to_ask_again: Batches,
}

impl NameTable {
    fn lacks_name(&self, id: ModuleId, offset: FileOffset) -> bool {
        self.names.get(&(id, offset)).is_none_or(Vec::is_empty)
    }

    fn start(&self, id: ModuleId, offset: FileOffset) -> Option<FileOffset> {
        let ((_, start), end) = self.ranges.range((id, FileOffset(0))..=(id, offset)).next_back()?;
        (offset < *end).then_some(*start)
    }

    /// Records why `module` lacks names. A change means that a server has answered, so its sites are asked
    /// for again.
    fn note_reason(&mut self, module: &Arc<Module>, reason: Unnamed) {
        let has_changed = self.reasons.insert(module.id, reason) != Some(reason);
        if has_changed && self.unfetched.swap_remove(&module.id).is_some() {
            let offsets = self.names.keys().filter(|(id, _)| *id == module.id).map(|(_, offset)| *offset);
            self.to_ask_again.insert(module.id, (module.clone(), offsets.collect()));
        }
        if reason.awaits_server() && matches!(module.storage, ModuleStorage::Held(_)) {
            self.unfetched.insert(module.id, module.clone());
        }
    }

    fn ask(&mut self, module: Arc<Module>, mut offsets: Vec<FileOffset>) -> Need {
        offsets.sort_unstable();
        self.awaited.insert(module.id);
        self.asked.push((module.id, offsets.clone()));
        let segments = self.segments.get(&module.id).cloned().unwrap_or_default();
        Need::Names(module, offsets, segments)
    }

    /// Queues the sites that an answer left without names, to ask for the ranges of their functions.
    fn note_nameless(&mut self, module: &Arc<Module>) {
        let Some(place) = self.asked.iter().position(|(id, _)| *id == module.id) else { return };
        let (id, mut offsets) = self.asked.remove(place);
        offsets.retain(|offset| self.lacks_name(id, *offset) && self.start(id, *offset).is_none());
        if !offsets.is_empty() && !module.is_kernel {
            self.nameless.entry(id).or_insert_with(|| (module.clone(), Vec::new())).1.extend(offsets);
        }
    }
}

impl Symbolizer for NameTable {
    fn observe(&mut self, event: &Event) {
        match event {
            Event::End(_) => *self = Self::default(),
            Event::Answer(Answer::Tables(module, Some(tables))) => {
                self.segments.insert(module.id, tables.segments.clone());
            }
            Event::Answer(Answer::Names(module, found, unnamed)) => {
                self.awaited.remove(&module.id);
                for (offset, symbols) in found.iter().filter(|(_, symbols)| !symbols.is_empty()) {
                    self.names.insert((module.id, *offset), symbols.clone());
                }
                unnamed.iter().for_each(|reason| self.note_reason(module, *reason));
                self.note_nameless(module);
            }
            Event::Tick(now) if *now >= self.next_poll => {
                self.next_poll = Time(now.0.saturating_add(POLL_NANOSECONDS));
                for (id, module) in self.unfetched.iter().filter(|(id, _)| !self.awaited.contains(id)) {
                    self.to_ask_again.entry(*id).or_insert_with(|| (module.clone(), Vec::new()));
                }
            }
            Event::Answer(Answer::Ranges(module, ranges)) => {
                self.ranges.extend(ranges.iter().map(|range| ((module.id, range.start), range.end)));
            }
            _ => {}
        }
    }

    fn retain(&mut self, is_needed: &dyn Fn(ModuleId) -> bool) {
        self.names.retain(|(id, _), _| is_needed(*id));
        self.ranges.retain(|(id, _), _| is_needed(*id));
        self.segments.retain(|id, _| is_needed(*id));
        self.reasons.retain(|id, _| is_needed(*id));
        self.unfetched.retain(|id, _| is_needed(*id));
    }

    fn request(&mut self, site: Site, catalog: &Catalog) {
        if let Site::Native(id, offset) | Site::Kernel(id, offset) = site
            && let Entry::Vacant(slot) = self.names.entry((id, offset))
            && let Some(module) = catalog.module(id).filter(|module| !module.is_anonymous())
        {
            slot.insert(Vec::new());
            let is_recorded = matches!(module.storage, ModuleStorage::Recorded);
            let batches = if is_recorded { &mut self.deferred } else { &mut self.to_ask };
            batches.entry(id).or_insert_with(|| (module.clone(), Vec::new())).1.push(offset);
        }
    }

    fn poll_need(&mut self, urgent: bool) -> Option<Need> {
        if let Some((_, (module, offsets))) = self.nameless.pop() {
            return Some(Need::Ranges(module, offsets));
        }
        if let Some((_, (module, offsets))) = self.to_ask_again.pop() {
            return Some(self.ask(module, offsets));
        }
        loop {
            let due = self.to_ask.keys().rposition(|id| urgent || !self.awaited.contains(id));
            let batch = match due {
                Some(place) => self.to_ask.swap_remove_index(place),
                None => urgent.then(|| self.deferred.pop())?,
            };
            let (id, (module, mut offsets)) = batch?;
            offsets.retain(|offset| self.lacks_name(id, *offset));
            if !offsets.is_empty() {
                return Some(self.ask(module, offsets));
            }
        }
    }

    fn symbols(&self, site: Site, _: &Catalog) -> Vec<Symbol> {
        let (Site::Native(id, offset) | Site::Kernel(id, offset)) = site else { return Vec::new() };
        self.names.get(&(id, offset)).cloned().unwrap_or_default()
    }

    fn unnamed(&self, site: Site) -> Option<Unnamed> {
        let (Site::Native(id, _) | Site::Kernel(id, _)) = site else { return None };
        self.reasons.get(&id).copied()
    }

    fn function_start(&self, site: Site) -> Option<FileOffset> {
        let Site::Native(id, offset) = site else { return None };
        self.start(id, offset)
    }
}
