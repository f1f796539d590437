//! Gives frames their names and lines. Each function is read once.
//!
//! The names are those of Ruby 3.4's backtraces, in every version: `Job#perform`, `Job.create`,
//! `block in Job#perform`, `<class:Job>`. A method from `define_method` goes by its name, and not by its block's.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::classes::Classes;
use super::frames::RawFrame;
use super::layout::{frame, method};
use super::lines::Lines;
use super::plumbing::RUBY;
use crate::pipeline::{Anchor, Location, ManagedFrame, Symbol};
use crate::runtimes::locations::managed_location;

/// Past this size the cache is emptied before the next sample.
const MAX_CACHE_BYTES: usize = 32 << 20;
/// About what a location takes, with its symbol and its place in a map.
const LOCATION_BYTES: usize = 2 * size_of::<Location>();

struct Function {
    symbol: Symbol,
    /// `None` for a C method.
    lines: Option<Lines>,
    by_line: FxHashMap<u32, Arc<Location>>,
}

/// The functions that have been met, by the ids of their iseq and their method entry.
#[derive(Default)]
pub(super) struct Functions {
    known: FxHashMap<(u64, u64), Function>,
    footprint: usize,
}

impl Functions {
    /// Names `raw`. A frame whose code has been freed or cannot be read gets no name.
    pub(super) fn name(&mut self, classes: &Classes<'_>, raw: &[RawFrame]) -> Vec<ManagedFrame> {
        if self.footprint > MAX_CACHE_BYTES {
            *self = Self::default();
        }
        let mut frames = Vec::with_capacity(raw.len());
        for raw in raw.iter().filter(|it| !it.is_hidden()) {
            let location = self.location(classes, raw).unwrap_or_else(|| managed_location(&RUBY, Vec::new()));
            let anchor = if raw.flags & frame::FINISH == 0 { Anchor::Caller } else { Anchor::Loop };
            frames.push(ManagedFrame { location, anchor });
        }
        // Native code can call C methods before any loop runs, as for `require` at the start. They join the
        // outermost loop's frames.
        if let Some(outermost) = frames.iter_mut().rfind(|it| it.anchor == Anchor::Loop) {
            outermost.anchor = Anchor::Caller;
        }
        frames.last_mut().into_iter().for_each(|it| it.anchor = Anchor::Loop);
        frames
    }

    fn location(&mut self, classes: &Classes<'_>, raw: &RawFrame) -> Option<Arc<Location>> {
        let function = match self.known.entry((raw.iseq_id, raw.method_id)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let function = place.insert(Function::read(classes, raw)?);
                self.footprint += function.footprint();
                function
            }
        };
        // YJIT's code sets the program counter only when it needs to, so a new frame may have an old frame's.
        let line = function.lines.as_ref().and_then(|it| it.at(raw.pc)).unwrap_or(function.symbol.start_line);
        let location = function.by_line.entry(line).or_insert_with(|| {
            self.footprint += LOCATION_BYTES;
            managed_location(&RUBY, vec![Symbol { line, ..function.symbol.clone() }])
        });
        Some(location.clone())
    }
}

impl Function {
    fn read(classes: &Classes<'_>, raw: &RawFrame) -> Option<Self> {
        let (objects, at) = (classes.objects, classes.objects.at);
        if raw.method != 0 && objects.method_id(raw.method)? != raw.method_id {
            return None;
        }
        if raw.kind() == frame::C_METHOD {
            let name = defined_name(classes, Some(raw.method).filter(|it| *it != 0 && raw.iseq == 0)?)?;
            let symbol = Symbol::new(&with_class(classes, raw.method, &name));
            return Some(Self { symbol, lines: None, by_line: FxHashMap::default() });
        }
        objects.iseq_id(raw.iseq).filter(|it| *it == raw.iseq_id)?;
        let body = objects.pointer(raw.iseq + at.iseq_body)?;
        // In 3.1 it is a tagged integer.
        let first_line = objects.int(body + at.body_first_line)? as i32 >> at.first_line_shift;
        let symbol = Symbol {
            file: Some(plain_path(&objects.text(objects.path_of(body)?)?).into()),
            start_line: first_line.max(0) as u32,
            ..Symbol::new(&iseq_name(classes, raw, body)?)
        };
        Some(Self { symbol, lines: Some(Lines::read(objects, body)?), by_line: FxHashMap::default() })
    }

    fn footprint(&self) -> usize {
        let texts = self.symbol.function.len() + self.symbol.file.as_ref().map_or(0, |it| it.len());
        size_of::<Self>() + texts + self.lines.as_ref().map_or(0, Lines::footprint)
    }
}

/// Ruby wraps some paths, as in `<internal:/lib/a.rb>` and `(eval at /lib/a.rb:3)`. A frame shows what follows the
/// last slash, which would be half of the wrapping.
fn plain_path(path: &str) -> String {
    let internal = path.strip_prefix("<internal:").and_then(|it| it.strip_suffix('>'));
    let path = internal.filter(|it| it.starts_with('/')).unwrap_or(path);
    let (evals, inner) = path.split_at(path.len() - path.trim_start_matches("(eval at ").len());
    inner.rsplit_once('/').map_or_else(|| path.into(), |(folder, name)| format!("{folder}/{evals}{name}"))
}

/// The name that a method was defined with, and not that of an alias.
fn defined_name(Classes { objects, symbols, .. }: &Classes<'_>, entry: u64) -> Option<String> {
    let definition = objects.pointer(entry + objects.at.method_definition)?;
    symbols.text(objects, objects.word(definition + objects.at.definition_name)?)
}

fn with_class(classes: &Classes<'_>, entry: u64, name: &str) -> String {
    let owner = classes.objects.word(entry + classes.objects.at.method_owner);
    owner.and_then(|it| classes.prefix(it)).unwrap_or_default() + name
}

/// An iseq's label, such as `block in perform`, ends in its base label, which is that of the method around it.
fn iseq_name(classes: &Classes<'_>, raw: &RawFrame, body: u64) -> Option<String> {
    let (objects, at) = (classes.objects, classes.objects.at);
    let [label, base] = [at.body_label, at.body_base_label].map(|it| objects.text(objects.word(body + it)?));
    let (label, base) = (label?, base?);
    let Some(nesting) = label.strip_suffix(&base).filter(|_| raw.method != 0) else { return Some(label) };
    let kind = objects.word(objects.pointer(raw.method + at.method_definition)?)? & method::KIND_MASK;
    if kind == method::BLOCK {
        let nesting = if raw.flags & frame::IS_DEFINED_METHOD == 0 { nesting } else { "" };
        Some(format!("{nesting}{}", with_class(classes, raw.method, &defined_name(classes, raw.method)?)))
    } else if objects
        .iseq_of(raw.method)
        .is_some_and(|it| Some(it) == objects.word(body + at.body_method_iseq))
    {
        Some(format!("{nesting}{}", with_class(classes, raw.method, &base)))
    } else {
        Some(label)
    }
}
