//! All that it takes to read one program's tasks. The names of fields come from tokio's source, and every offset
//! from the program's DWARF.

use std::sync::Arc;

use gimli::{Dwarf, LittleEndian, SectionId};
use rustc_hash::FxHashMap;

use super::index::Index;
use super::shape::{Part, Shape, ShapeId};
use super::shapes::{Role, Shapes};
use super::types::{EntryId, Reader, Types};
use crate::formats::elf::{Elf, ElfError};

#[derive(Debug, thiserror::Error)]
pub(super) enum LayoutError {
    #[error("its binary cannot be read: {0}")]
    Damaged(#[from] ElfError),
    #[error("the structures of its version of tokio are not known to this version of stackreel")]
    Unknown,
}

#[derive(Default)]
pub(super) struct Layout {
    pub shapes: Vec<Shape>,
    /// The variables that lead to a thread's runtime, with their distances from its thread pointer.
    pub contexts: Vec<Part>,
    pub header: HeaderLayout,
    /// By the address of their `poll` in the file.
    pub futures: FxHashMap<u64, TaskLayout>,
    /// The types behind `dyn`, by the addresses of their vtables in the file.
    pub vtables: FxHashMap<u64, Option<ShapeId>>,
}

/// What all tasks have in common.
#[derive(Default)]
pub(super) struct HeaderLayout {
    pub state: u64,
    pub vtable: u64,
    /// In the vtable.
    pub poll: u64,
    /// The pointer to the next task in the list, counted from the header or from the trailer.
    pub next: u64,
    /// If that pointer is in the trailer, as from tokio 1.21 on: the field of the vtable that says where this is.
    pub trailer_offset: Option<u64>,
}

/// The tasks of one type of future. Offsets count from the header.
pub(super) struct TaskLayout {
    pub name: Arc<str>,
    pub stage: Part,
    /// Tasks have ids from tokio 1.19 on.
    pub id: Option<u64>,
    /// The data of the waker of whoever awaits the task. If that is a task, it is its header.
    pub waker: u64,
}

impl Layout {
    /// `None` if the file has no DWARF for tokio's types.
    pub(super) fn read(file: &Elf) -> Result<Option<Self>, LayoutError> {
        use SectionId::{
            DebugAbbrev, DebugAddr, DebugInfo, DebugLine, DebugLineStr, DebugStr, DebugStrOffsets,
        };
        let mut sections = FxHashMap::default();
        for id in [DebugAbbrev, DebugAddr, DebugInfo, DebugLine, DebugLineStr, DebugStr, DebugStrOffsets] {
            sections.extend(file.section(id.name()).map(|it| file.read(it)).transpose()?.map(|it| (id, it)));
        }
        let section = |id| sections.get(&id).map_or(&[][..], |bytes| (**bytes).as_ref());
        let dwarf = Dwarf::load(|id| Ok::<_, ElfError>(Reader::new(section(id), LittleEndian)))?;
        Self::of_dwarf(dwarf, file.tls_bytes.unwrap_or(0))
    }

    /// The program's thread-local variables are the `tls_bytes` below the thread pointer.
    fn of_dwarf(dwarf: Dwarf<Reader<'_>>, tls_bytes: u64) -> Result<Option<Self>, LayoutError> {
        let mut types = Types { dwarf, units: Vec::new(), namespaces: Vec::new() };
        let index = Index::read(&mut types).map_err(ElfError::from)?;
        if index.contexts.is_empty() {
            return Ok(None);
        }
        let mut shapes = Shapes::new(&types, &index.methods);
        let contexts = index.contexts.iter().filter_map(|(offset, id)| {
            Some((offset.wrapping_sub(tls_bytes), shapes.of(*id, Role::ToLists)?))
        });
        let contexts: Vec<_> = contexts.collect();
        let Some(any_cell) = index.cells.values().flatten().min() else { return Ok(None) };
        let header = HeaderLayout::of(&types, *any_cell).filter(|_| !contexts.is_empty());
        let futures = index.polls.iter().filter_map(|(address, arguments, function)| {
            // Two versions of a crate can have types of one name, so the nearest is taken.
            let cell = index.cells.get(arguments)?.iter().min_by_key(|it| it.0.abs_diff(function.0))?;
            Some((*address, TaskLayout::of(&types, &mut shapes, *cell)?))
        });
        let futures = futures.collect();
        let vtables = index.vtables.iter().filter_map(|(address, id)| {
            let vtable = types.get(*id)?;
            let role = if vtable.name.contains("::Future>::{") { Role::Awaited } else { Role::Held };
            Some((*address, shapes.of(vtable.target?, role)))
        });
        let (vtables, header) = (vtables.collect(), header.ok_or(LayoutError::Unknown)?);
        Ok(Some(Self { shapes: shapes.finish(), contexts, header, futures, vtables }))
    }
}

impl HeaderLayout {
    /// `cell` is any `Cell<T, S>`, which begins with the header.
    fn of(types: &Types<'_>, cell: EntryId) -> Option<Self> {
        let cell = types.get(cell)?;
        let (header_id, trailer) = (cell.member("header")?.of_type, cell.member("trailer")?.of_type);
        let header = types.get(header_id)?;
        let (state, pointer) = (header.member("state")?.offset, header.member("vtable")?);
        let vtable = types.get(types.get(pointer.of_type)?.target?)?;
        let (holder, trailer_offset) = match header.member("owned") {
            Some(_) => (header_id, None),
            None => (trailer, Some(vtable.member("trailer_offset")?.offset)),
        };
        let (next, poll) = (types.find_path(holder, &["owned", "next"])?.0, vtable.member("poll")?.offset);
        Some(Self { state, vtable: pointer.offset, poll, next, trailer_offset })
    }
}

impl TaskLayout {
    fn of(types: &Types<'_>, shapes: &mut Shapes<'_, '_>, cell: EntryId) -> Option<Self> {
        let direct = |holder: &str, name: &str| {
            let holder = types.get(cell)?.member(holder)?;
            Some(holder.offset.wrapping_add(types.get(holder.of_type)?.member(name)?.offset))
        };
        // `Core` has a `CoreStage`, which has the `Stage` in an `UnsafeCell`.
        let (offset, stage) = types.find_path(cell, &["core", "stage", "stage", "value"])?;
        let (shape, name) = shapes.task(stage)?;
        let waker = types.find_path(cell, &["trailer", "waker", "data"])?.0;
        Some(Self {
            name,
            stage: (offset, shape),
            id: direct("core", "task_id").or(direct("header", "id")),
            waker,
        })
    }
}
