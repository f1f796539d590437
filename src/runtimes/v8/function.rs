//! Reads a [`SharedFunctionInfo`](https://github.com/v8/v8/blob/main/src/objects/shared-function-info.tq), which
//! all the closures of one function have in common.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::build::fingerprint;
use super::cache::MAX_OTHER_BYTES;
use super::heap::{Heap, Object};
use super::positions::{Position, Table, source_positions};
use super::script::{self, MAX_NAME_CHARACTERS, Script, Scripts};
use super::turnover::Turnover;
use crate::pipeline::{Symbol, Time};

/// From this many variables on, a `ScopeInfo` has their names in one table.
const MAX_INLINED_NAMES: u64 = 75;

/// Tells a function from all others of its thread, and does not change when the function is moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FunctionId {
    pub script: u32,
    pub literal: u32,
}

pub(super) struct Function {
    pub id: FunctionId,
    pub read_at: Time,
    /// `None` for a builtin, and for an export of WebAssembly.
    pub source: Option<Source>,
}

pub(super) struct Source {
    script: Arc<Script>,
    /// The function, with no line.
    symbol: Symbol,
    positions: Table<Position>,
    /// Where its bytecode was when it was read, and the [`fingerprint`] of that.
    pub bytecode: Option<(Object, u64)>,
}

impl Function {
    /// Whether it comes from `eval` or `new Function`.
    pub(super) fn is_evaluated(&self) -> bool {
        self.source.as_ref().is_some_and(|it| &*it.script.path == script::NO_NAME)
    }

    /// Whether it is of Node's own modules, and lives as long as its thread. Those that each context gets do not.
    pub(super) fn is_of_node(&self) -> bool {
        let module = self.source.as_ref().and_then(|it| it.script.path.strip_prefix("node:"));
        module.is_some_and(|it| !it.starts_with("internal/per_context/"))
    }

    /// Whether its script is known to have been loaded by `time`.
    pub(super) fn was_loaded_by(&self, time: Time) -> bool {
        self.source.as_ref().is_none_or(|it| it.script.read_at <= time)
    }
}

impl Source {
    pub(super) fn symbol(&self, position: Option<Position>) -> Symbol {
        match position.and_then(|it| self.script.place(it.character()?)) {
            Some((file, line)) => Symbol { file: Some(file.clone()), line, ..self.symbol.clone() },
            None => self.symbol.clone(),
        }
    }

    pub(super) fn symbol_at_bytecode(&self, offset: Option<i32>) -> Symbol {
        self.symbol(offset.and_then(|it| self.positions.at(it)))
    }
}

/// While a debugger knows a function, V8 before 11.8 puts a `DebugInfo` between it and its script.
fn script_of(heap: &Heap<'_>, shared: Object) -> Option<Object> {
    let script = heap.field(shared, heap.build.layout.shared_script)?;
    if heap.field(script, 8) == Some(shared) { heap.field(script, 24) } else { Some(script) }
}

/// As `note_function` in `v8.h`. A builtin's script is `undefined`, which gives some constant.
pub(super) fn id_of(heap: &Heap<'_>, shared: Object) -> Option<FunctionId> {
    Some(FunctionId {
        script: heap.int(script_of(heap, shared)?, script::ID + 4)?,
        literal: heap.int(shared, heap.build.layout.shared_literal_id)?,
    })
}

/// The `BytecodeArray` that `data` is, or that it holds for Sparkplug's code or for an interpreter's copy.
pub(super) fn bytecode_in(heap: &Heap<'_>, mut data: Object) -> Option<Object> {
    let (types, layout) = (&heap.build.types, &heap.build.layout);
    for (holder, offset) in [(types.code, layout.code_data), (types.interpreter_data, 8)] {
        if heap.type_of(data)? == holder {
            data = heap.field(data, offset)?;
        }
    }
    heap.typed(data, types.bytecode)
}

pub(super) fn bytecode_of(heap: &Heap<'_>, shared: Object) -> Option<Object> {
    bytecode_in(heap, heap.field(shared, 8)?)
}

pub(super) fn bytecodes(heap: &Heap<'_>, array: Object) -> Option<Vec<u8>> {
    heap.memory.bytes(array.at(heap.build.layout.bytecode_start), heap.length(array)?)
}

/// A function's own name, the one that V8 inferred from an assignment, and the character at which it starts. A
/// [`ScopeInfo`](https://github.com/v8/v8/blob/main/src/objects/scope-info.tq) has these after its variables.
fn read_scope(heap: &Heap<'_>, scope: Object) -> Option<([String; 2], Option<u32>)> {
    let has_range_first = heap.build.layout.has_range_first;
    let variables = u64::try_from(heap.smi(scope, 24)?).ok()?;
    let variable_names = if variables < MAX_INLINED_NAMES { variables } else { 1 };
    let name = if has_range_first { 48 } else { 32 } + 8 * (variable_names + variables);
    // The scope of a whole script has no inferred name, and its range follows at once.
    let is_script = !has_range_first && heap.smi(scope, name + 16).is_some();
    let start = if has_range_first { 32 } else { name + if is_script { 16 } else { 24 } };
    let start = heap.smi(scope, start).and_then(|it| u32::try_from(it).ok());
    let text = |offset| heap.text(heap.field(scope, offset)?, MAX_NAME_CHARACTERS);
    // What follows a script's scope is another object, or its module's variables.
    let inferred = if start == Some(0) { None } else { text(name + 16) };
    Some(([text(name), inferred].map(Option::unwrap_or_default), start))
}

fn read_source(heap: &Heap<'_>, shared: Object, script: Arc<Script>) -> Option<Source> {
    let layout = &heap.build.layout;
    let scope = heap.typed(heap.field(shared, layout.shared_scope)?, heap.build.types.scope)?;
    let ([own, inferred], start) = read_scope(heap, scope)?;
    let original = start.and_then(|start| script.original_name(&own, start));
    let name =
        original.into_iter().chain([&*own, &inferred]).find(|it| !it.is_empty()).unwrap_or("(anonymous)");
    let (file, start_line) = start.and_then(|it| script.place(it)).unwrap_or((&script.path, 0));
    let symbol =
        Symbol { file: Some(file.clone()), start_file: Some(file.clone()), start_line, ..Symbol::new(name) };

    let array = bytecode_of(heap, shared);
    let table = array.and_then(|it| heap.byte_array(heap.field(it, layout.bytecode_positions)?));
    Some(Source {
        positions: table.and_then(|it| source_positions(&it, layout.position_flag_bits)).unwrap_or_default(),
        bytecode: array.and_then(|it| Some((it, fingerprint(&bytecodes(heap, it)?)))),
        symbol,
        script,
    })
}

/// The functions that have been read. Addresses are reused, so the key has the id too.
#[derive(Default)]
pub(super) struct Functions {
    known: FxHashMap<(Object, FunctionId), Arc<Function>>,
    /// The latest function that was found to have each `BytecodeArray`.
    pub by_bytecode: FxHashMap<Object, Object>,
    pub scripts: Scripts,
    pub turnover: Turnover,
    pub footprint: usize,
}

impl Functions {
    pub(super) fn clear(&mut self) {
        (self.known, self.by_bytecode, self.footprint) = Default::default();
    }

    /// The function that is at `shared` now.
    pub(super) fn current(&mut self, heap: &Heap<'_>, shared: Object) -> Option<Arc<Function>> {
        self.get(heap, shared, id_of(heap, shared)?)
    }

    /// The function that had `id` when it was at `shared`, if it is still there or was read in time.
    pub(super) fn get(&mut self, heap: &Heap<'_>, shared: Object, id: FunctionId) -> Option<Arc<Function>> {
        if let Some(known) = self.known.get(&(shared, id)) {
            return Some(known.clone());
        }
        (self.footprint <= 2 * MAX_OTHER_BYTES).then_some(())?;
        let script = script_of(heap, heap.typed(shared, heap.build.types.shared)?)?;
        let mut source = None;
        if heap.type_of(script)? == heap.build.types.script && !script::is_webassembly(heap, script) {
            source = Some(read_source(heap, shared, self.scripts.get(heap, script)?)?);
        }
        (id_of(heap, shared)? == id).then_some(())?;
        if let Some((bytecode, _)) = source.as_ref().and_then(|it| it.bytecode) {
            self.turnover.watch(shared, id);
            if self.by_bytecode.insert(bytecode, shared).is_some() {
                self.turnover.notice(heap.now);
            }
        }
        self.footprint += 2 * size_of::<Function>();
        self.footprint += source.as_ref().map_or(0, |it| it.positions.footprint() + it.symbol.function.len());
        Some(
            self.known
                .entry((shared, id))
                .or_insert(Arc::new(Function { id, read_at: heap.now, source }))
                .clone(),
        )
    }
}
