//! Says which probes a function takes, in its own file and in the functions that it tail-calls.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::binary::{Binary, ProbedFile};
use super::code::Code;
use super::exits::{self, Entry, Exit};
use super::lookup::Function;
use super::tracer::{Cookie, role};
use crate::formats::elf::SlotTarget;
use crate::host::FileIdentity;
use crate::linux::perf::Uprobe;
use crate::pipeline::ElfAddress;
use crate::sources::live::uprobes::instructions::Callee;

/// Each probe takes a descriptor and tens of milliseconds to remove, so tail calls are followed only this far.
const MAX_SHARED_PROBES: usize = 48;
const MAX_TAIL_CALL_DEPTH: usize = 6;

/// A function that has been found.
pub(super) struct ProbedFunction {
    pub asked_as: Arc<str>,
    pub name: Arc<str>,
}

/// Indexed by [`Cookie::function`]. The placer's thread adds to it.
pub(super) type Functions = Arc<boxcar::Vec<ProbedFunction>>;

#[derive(Clone)]
pub(super) struct Probe {
    pub file: Arc<ProbedFile>,
    pub uprobe: Uprobe,
    pub cookie: Cookie,
}

/// Tells a process's probes apart.
pub(super) type ProbeKey = (FileIdentity, Uprobe, Cookie);

impl Probe {
    pub(super) fn key(&self) -> ProbeKey {
        (self.file.identity, self.uprobe, self.cookie)
    }
}

/// The other files of a process, in the order in which its loader looks for a function.
pub(super) struct Libraries<'a> {
    list: &'a dyn Fn() -> Vec<Arc<ProbedFile>>,
    read: &'a dyn Fn(Arc<ProbedFile>) -> Binary,
    files: OnceCell<Vec<(Arc<ProbedFile>, OnceCell<Binary>)>>,
}

impl<'a> Libraries<'a> {
    /// Neither function is called until a tail call leads out of its file.
    pub(super) fn new(
        list: &'a dyn Fn() -> Vec<Arc<ProbedFile>>,
        read: &'a dyn Fn(Arc<ProbedFile>) -> Binary,
    ) -> Self {
        Self { list, read, files: OnceCell::new() }
    }

    /// Where the function that `from` imports as `name` begins, unless it is an IFUNC.
    fn resolve<'b>(&'b self, from: &'b Binary, name: &str) -> Option<(&'b Binary, u64)> {
        let exported = |file: &ProbedFile| file.elf.addresses_of(".dynsym", [name]).ok()?[0];
        let (binary, address) = exported(&from.file).map(|address| (from, address)).or_else(|| {
            let files = self
                .files
                .get_or_init(|| (self.list)().into_iter().map(|it| (it, OnceCell::new())).collect());
            files.iter().find_map(|(file, binary)| {
                exported(file).map(|address| (binary.get_or_init(|| (self.read)(file.clone())), address))
            })
        })?;
        let is_plain = binary.functions.iter().any(|it| *it.name == *name && !it.is_indirect);
        let is_indirect = binary.functions.iter().any(|it| *it.name == *name && it.is_indirect);
        (is_plain && !is_indirect).then_some((binary, address.0))
    }

    fn callee<'b>(&'b self, from: &'b Binary, callee: Callee) -> Option<(&'b Binary, u64)> {
        match callee {
            Callee::At(stub) if from.is_stub(stub) => {
                self.resolve(from, &from.symbols.stub_target(ElfAddress(stub))?)
            }
            Callee::At(address) => Some((from, address)),
            Callee::InSlot(slot) => match from.file.elf.slot_target(ElfAddress(slot))? {
                SlotTarget::Own(address) => Some((from, address.0)),
                SlotTarget::Imported(name) => self.resolve(from, &name),
            },
            Callee::Unknown => None,
        }
    }
}

/// A place for a probe, with its roles.
type Place<'a> = (&'a Binary, u64, u8);

struct Search<'a> {
    home: &'a Binary,
    entries: Vec<Entry>,
    /// `None` if no tail call is to be followed.
    libraries: Option<&'a Libraries<'a>>,
    followed: FxHashSet<(FileIdentity, u64)>,
    places: Vec<Place<'a>>,
}

impl<'a> Search<'a> {
    /// `depth` is the number of tail calls that led to `exits`.
    fn add(&mut self, binary: &'a Binary, exits: BTreeSet<(u64, Exit)>, depth: usize) {
        let shared = if depth > 0 { role::IS_SHARED } else { 0 };
        for (address, exit) in exits {
            let roles = match exit {
                Exit::Return => role::RETURNS,
                Exit::Repeat => role::REPEATS,
                Exit::TailCall(callee) if self.follow(binary, callee, depth + 1) => continue,
                Exit::TailCall(_) if binary.is_stub(address) => role::LEAVES | role::IS_SHARED,
                Exit::TailCall(_) => role::LEAVES,
            };
            self.places.push((binary, address, roles | shared));
        }
    }

    /// Adds the exits of `callee`, and returns whether that was possible.
    fn follow(&mut self, from: &'a Binary, callee: Callee, depth: usize) -> bool {
        let libraries = self.libraries.filter(|_| depth <= MAX_TAIL_CALL_DEPTH);
        let Some((binary, start)) = libraries.and_then(|it| it.callee(from, callee)) else { return false };
        let (identity, is_home) = (binary.file.identity, binary.file.identity == self.home.file.identity);
        // A jump to the function itself through the PLT would be counted as a new call.
        if is_home && self.entries.iter().any(|it| it.start == start) {
            return false;
        }
        if self.followed.contains(&(identity, start)) {
            return true;
        }
        let exits = exits::exits(binary, start, &[], if is_home { &self.entries } else { &[] });
        let shared = self.places.iter().filter(|(.., roles)| roles & role::IS_SHARED != 0).count();
        if shared + exits.len() > MAX_SHARED_PROBES {
            return false;
        }
        self.followed.insert((identity, start));
        self.add(binary, exits, depth);
        true
    }
}

/// The probes for `function`. Those for its entries come last, so that no call is seen to begin that could not be
/// seen to end. Tail calls are followed if there are `libraries`.
pub(super) fn of_function<'a>(
    home: &'a Binary,
    function: &Function,
    cookie: Cookie,
    libraries: Option<&'a Libraries<'a>>,
) -> Vec<Probe> {
    let entries: Vec<_> =
        function.starts.iter().filter_map(|start| exits::entry(home, *start, &function.cold)).collect();
    let (followed, places) = Default::default();
    let mut search = Search { home, entries: entries.clone(), libraries, followed, places };
    for entry in &entries {
        search.add(home, exits::exits(home, entry.start, &function.cold, &entries), 0);
    }
    search.places.extend(entries.iter().map(|entry| (home, entry.probe, role::ENTERS)));

    let language = if entries.iter().any(|it| home.is_go(it.start)) { role::IS_GO } else { 0 };
    let mut probes = IndexMap::<_, Probe>::new();
    for (Binary { file, .. }, address, roles) in search.places {
        let Some(offset) = file.elf.offset_of_code(ElfAddress(address)) else { continue };
        let earlier = probes.shift_remove(&(file.identity, offset)).map_or(language, |it| it.cookie.roles);
        let entry = entries.iter().find(|it| it.probe == address && roles == role::ENTERS);
        let cookie =
            Cookie { roles: roles | earlier, frame_words: entry.map_or(0, |it| it.frame_words), ..cookie };
        probes.insert(
            (file.identity, offset),
            Probe { file: file.clone(), uprobe: Uprobe::at(offset), cookie },
        );
    }
    probes.into_values().collect()
}
