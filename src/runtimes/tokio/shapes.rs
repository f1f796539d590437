//! Reduces types to [`Shape`]s.

use std::sync::Arc;

use gimli::constants as dw;
use rustc_hash::FxHashMap;

use super::shape::{Enum, Part, Shape, ShapeId};
use super::types::{EntryId, Member, Type, Types};
use crate::pipeline::{FrameKind, Language, Location, Symbol};
use crate::runtimes::locations::managed_location;

pub(super) static RUST: Language = Language::new("Rust", "rust");

/// How deep types may lie within each other, without an async function between them.
const MAX_DEPTH: usize = 64;

/// The fields that lead from `CONTEXT` to the lists of tasks, in one version of tokio or another. Of each struct, the
/// first of these that leads there is taken.
const TO_LISTS: [&str; 10] =
    ["owned", "lists", "list", "shared", "inner", "spawner", "current", "handle", "scheduler", "__0"];

/// Why a value is looked at.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// It is being awaited, so it is a future, and gets a frame.
    Awaited,
    /// It is a part of a future, and may hold async functions that this polls.
    Held,
    /// It may lead to a runtime's lists of tasks.
    ToLists,
}

pub(super) struct Shapes<'t, 'a> {
    types: &'t Types<'a>,
    /// See [`Index::methods`](super::index::Index::methods).
    methods: &'t FxHashMap<String, &'a str>,
    all: Vec<Shape>,
    /// `None` is for a type that has nothing of interest, or is still being reduced.
    known: FxHashMap<(EntryId, Role), Option<ShapeId>>,
    /// The async functions whose shapes are still empty. They wait here, since they can await themselves.
    pending: Vec<(ShapeId, EntryId)>,
    depth: usize,
}

impl<'t, 'a> Shapes<'t, 'a> {
    pub(super) fn new(types: &'t Types<'a>, methods: &'t FxHashMap<String, &'a str>) -> Self {
        Self { types, methods, all: Vec::new(), known: FxHashMap::default(), pending: Vec::new(), depth: 0 }
    }

    pub(super) fn finish(mut self) -> Vec<Shape> {
        while let Some((shape, id)) = self.pending.pop() {
            if let Some(states) = self.async_function(id) {
                self.all[shape] = states;
            }
        }
        self.all
    }

    fn add(&mut self, shape: Shape) -> ShapeId {
        self.all.push(shape);
        self.all.len() - 1
    }

    pub(super) fn of(&mut self, id: EntryId, role: Role) -> Option<ShapeId> {
        if let Some(known) = self.known.get(&(id, role)) {
            return *known;
        }
        (self.depth < MAX_DEPTH).then_some(())?;
        self.known.insert((id, role), None);
        self.depth += 1;
        let shape = self.types.get(id).and_then(|it| match role {
            Role::ToLists => self.way_to_lists(id, &it),
            _ => self.future(id, &it, role),
        });
        self.depth -= 1;
        self.known.insert((id, role), shape);
        shape
    }

    /// The shape of a task's `Stage`, which has a frame only while it holds the future, and the task's name.
    pub(super) fn task(&mut self, stage: EntryId) -> Option<(ShapeId, Arc<str>)> {
        let stage = self.types.get(stage)?;
        let (_, running) = stage.variants.iter().find(|(_, it)| it.name == "Running")?;
        let future = self.types.get(running.of_type)?.member("__0")?;
        let name = self.task_name(future.of_type)?;
        // A thread of the blocking pool runs such a task from start to end.
        (name != "tokio::runtime::blocking::task::BlockingTask").then_some(())?;
        let marker = Location { kind: FrameKind::Task(&RUST), ..Location::named(&format!("[task {name}]")) };
        let awaited = self.part(&future, Role::Awaited);
        let frame = self.add(Shape::Frame(Arc::new(marker), awaited));
        let states = self.variants(&stage, |_, it| (it.id == running.id).then_some((it.offset, frame)))?;
        Some((self.add(states), name.into()))
    }

    /// tokio's tasks have no names, so each is called after its future. tokio itself boxes a large one.
    fn task_name(&self, future: EntryId) -> Option<String> {
        let of_type = self.types.get(future)?;
        let pinned = of_type.members.first().filter(|_| of_type.stem() == "Pin");
        let pointer = pinned.and_then(|it| self.types.get(it.of_type));
        match pointer.map(|it| it.target) {
            None => Some(self.name(future, &of_type)),
            Some(Some(target)) => Some(self.name(target, &self.types.get(target)?)),
            Some(None) => Some("dyn Future".into()),
        }
    }

    /// Such as `app::Server::run` for an async function, `app::main::{async_block#0}`, or `tokio::time::sleep::Sleep`.
    fn name(&self, id: EntryId, of_type: &Type<'_>) -> String {
        let (path, body) = (self.types.path(id), |name: &str| name.replacen("_env#", "#", 1));
        let symbol = self.methods.get(&format!("{path}::{}", body(of_type.name)));
        let whole = format!("{path}::{}", body(of_type.stem()));
        let function = without_blocks(&whole);
        let blocks = whole[function.len()..].replace("::{async_fn#0}", "");
        match symbol.and_then(|it| rustc_demangle::try_demangle(it).ok()) {
            Some(demangled) => format!("{}{blocks}", without_blocks(&format!("{demangled:#}"))),
            None => format!("{function}{blocks}"),
        }
    }

    fn part(&mut self, member: &Member<'_>, role: Role) -> Option<Part> {
        Some((member.offset, self.of(member.of_type, role)?))
    }

    /// `None` if no variant has a shape.
    fn variants(
        &mut self,
        of_type: &Type<'_>,
        mut part: impl FnMut(&mut Self, &Member<'_>) -> Option<Part>,
    ) -> Option<Shape> {
        let discriminant = match of_type.discriminant {
            Some(it) => {
                (it.offset, Some(self.types.get(it.of_type)?.size).filter(|size| *size <= 8)? as usize)
            }
            None => (0, 0),
        };
        // A negative value is compared with only as many bytes as the discriminant has.
        let mask = u64::MAX.checked_shr(64 - 8 * discriminant.1 as u32).unwrap_or(0);
        let variants = of_type.variants.iter().map(|(value, it)| (value.map(|it| it & mask), part(self, it)));
        let variants: Vec<_> = variants.collect();
        variants.iter().any(|it| it.1.is_some()).then_some(Shape::Enum(Enum { discriminant, variants }))
    }

    /// The shape of a pointer, an enum or a struct, from those of all that it has.
    fn container(&mut self, of_type: &Type<'_>, role: Role) -> Option<ShapeId> {
        let shape = if of_type.tag == dw::DW_TAG_pointer_type {
            Shape::Pointer(self.of(of_type.target?, role)?)
        } else if let Some((pointer, length)) = of_type.member("data_ptr").zip(of_type.member("length")) {
            let element = self.types.get(pointer.of_type)?.target?;
            let (stride, element) = (self.types.get(element)?.size, self.of(element, role)?);
            Shape::Slice { pointer: pointer.offset, length: length.offset, stride, element }
        } else if of_type.variants.is_empty() {
            let parts: Vec<_> = of_type.members.iter().filter_map(|it| self.part(it, role)).collect();
            match parts[..] {
                [] => return None,
                [(0, only)] => return Some(only),
                _ => Shape::Parts(parts),
            }
        } else {
            self.variants(of_type, |shapes, it| shapes.part(it, role))?
        };
        Some(self.add(shape))
    }

    fn way_to_lists(&mut self, id: EntryId, of_type: &Type<'_>) -> Option<ShapeId> {
        let path = self.types.path(id);
        let is_tokios = path.starts_with("tokio::") && !path.starts_with("tokio::loom::");
        if !is_tokios || !of_type.variants.is_empty() {
            return self.container(of_type, Role::ToLists);
        }
        let shape = match of_type.member("head").zip(of_type.member("tail")) {
            Some((head, tail)) => Shape::List { head: head.offset, tail: tail.offset },
            None => Shape::Parts(vec![
                TO_LISTS.iter().find_map(|it| self.part(&of_type.member(it)?, Role::ToLists))?,
            ]),
        };
        Some(self.add(shape))
    }

    fn future(&mut self, id: EntryId, of_type: &Type<'_>, role: Role) -> Option<ShapeId> {
        if of_type.name.starts_with("{async_") && !of_type.variants.is_empty() {
            let shape = self.add(Shape::Parts(Vec::new()));
            self.pending.push((shape, id));
            return Some(shape);
        }
        // A future is polled only through a pointer that is the only one, so shared and raw ones are not followed. A
        // union may hold nothing.
        let is_pointer = of_type.name.starts_with(['&', '*']) || of_type.tag == dw::DW_TAG_pointer_type;
        let is_unique = ["&mut ", "alloc::boxed::Box<"].iter().any(|it| of_type.name.starts_with(it));
        if (is_pointer && !is_unique) || of_type.tag == dw::DW_TAG_union_type {
            return None;
        }
        if is_unique && let Some((pointer, vtable)) = of_type.member("pointer").zip(of_type.member("vtable"))
        {
            let name = self.types.get(self.types.get(pointer.of_type)?.target?)?.name;
            let of_trait = name.split(['<', ' ', ')']).nth(1)?;
            (of_trait.ends_with("::Future") || of_trait.ends_with("::Stream")).then_some(())?;
            return Some(self.add(Shape::Dyn { pointer: pointer.offset, vtable: vtable.offset }));
        }
        if is_unique || of_type.stem() == "Pin" {
            return self.container(of_type, role);
        }
        // `select!` and `join!` await a `PollFn`, whose closure refers to their branches.
        if role == Role::Awaited && of_type.stem() != "PollFn" {
            let held = self.of(id, Role::Held).map(|shape| (0, shape));
            let frame = frame(Symbol::new(&self.name(id, of_type)));
            return Some(self.add(Shape::Frame(frame, held)));
        }
        if of_type.stem() == "JoinHandle" && self.types.path(id) == "tokio::runtime::task::join" {
            return Some(self.add(Shape::Join(of_type.member("raw")?.offset)));
        }
        self.container(of_type, Role::Held)
    }

    /// The states of an async function or block. Those before its start and after its end have no frame.
    fn async_function(&mut self, id: EntryId) -> Option<Shape> {
        let (types, of_type) = (self.types, self.types.get(id)?);
        let function = Symbol::new(&self.name(id, &of_type));
        // The first state, `Unresumed`, is declared where the function begins.
        let start = types.declaration(of_type.variants.first()?.1.id);
        let (start_file, start_line) = start.map_or((None, 0), |(file, line)| (Some(Arc::from(file)), line));
        self.variants(&of_type, |shapes, variant| {
            let state = types.get(variant.of_type).filter(|it| it.name.starts_with("Suspend"))?;
            let mut awaited = state.member("__awaitee").and_then(|it| shapes.part(&it, Role::Awaited));
            let (file, line) =
                types.declaration(variant.id).map_or((None, 0), |it| (Some(Arc::from(it.0)), it.1));
            let mut symbol =
                Symbol { file, line, start_file: start_file.clone(), start_line, ..function.clone() };
            // DWARF has only the line within the macro, which is no line of this function's.
            if let Some(name) = symbol.file.as_deref().and_then(tokios_macro) {
                let of_macro = Symbol { file: symbol.file.clone(), line, ..Symbol::new(&name) };
                awaited = Some((0, shapes.add(Shape::Frame(frame(of_macro), awaited))));
                (symbol.file, symbol.line) = (start_file.clone(), 0);
            }
            Some((variant.offset, shapes.add(Shape::Frame(frame(symbol), awaited))))
        })
    }
}

/// The macro that `file` defines, if it is one of tokio's that await.
pub(super) fn tokios_macro(file: &str) -> Option<String> {
    let (folder, name) = file.strip_suffix(".rs")?.rsplit_once("/src/macros/")?;
    (folder.contains("tokio") && ["join", "select", "try_join"].contains(&name))
        .then(|| format!("tokio::{name}!"))
}

fn frame(symbol: Symbol) -> Arc<Location> {
    managed_location(&RUST, vec![symbol])
}

/// `path` without its last segments in braces, which are of closures, async blocks and the bodies of async functions.
fn without_blocks(mut path: &str) -> &str {
    while let Some((outer, _)) = path.rsplit_once("::").filter(|(_, last)| last.starts_with('{')) {
        path = outer;
    }
    path
}
