//! What is at one address of a process's code: the rule that unwinds its frame, and its name and line.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::DOTNET;
use super::assembly::{Assemblies, Key};
use super::jit_methods::{Found, JitMethods, KnownMethod, Reading};
use super::pdb::Pdb;
use super::unwind::{EPILOGUE_BYTES, Rule, UnwindInfo, epilogue_rule};
use crate::pipeline::{Location, Mapping, RuntimeAddress, Symbol};
use crate::runtimes::Memory;
use crate::runtimes::bounded::memory_at;
use crate::runtimes::locations::managed_location;
use crate::runtimes::x86_64::{CALL_BYTES, ends_in_call};

/// All are forgotten when there are more.
const MAX_SITES: usize = 1 << 16;

#[derive(Clone)]
pub(super) struct MethodSite {
    pub rule: Rule,
    /// `None` if its name cannot be read.
    pub location: Option<Arc<Location>>,
    /// The address of its method.
    pub method: u64,
    pub is_funclet: bool,
}

#[derive(Clone)]
pub(super) enum Site {
    /// In a file of native code.
    Native,
    Method(MethodSite),
    /// In code that the runtime generated to pass a call on. It has no unwind data.
    Stub,
    /// In generated code that cannot be read, as when the process has ended.
    Unread,
    /// No frame can stand there.
    Invalid,
}

#[derive(Default)]
pub(super) struct Sites {
    pub jit: JitMethods,
    /// Any address in the runtime's own code.
    pub runtime: u64,
    assemblies: Assemblies,
    /// By address, and whether that is a program counter and not a return address. Only code that is never freed.
    known: FxHashMap<(u64, bool), Site>,
}

/// A frame's address, and whether that is a program counter and not a return address.
#[derive(Clone, Copy)]
struct Place {
    address: u64,
    is_exact: bool,
}

impl Place {
    /// An address in the instruction that it is at.
    fn inside(self) -> u64 {
        self.address - u64::from(!self.is_exact)
    }

    /// `code` is read by the process's addresses, and `function` is the start of `method` or of one of its funclets.
    fn rule(
        self,
        code: &dyn Memory,
        method: Range<u64>,
        (function, info): (u64, &UnwindInfo),
    ) -> Option<Rule> {
        let read =
            |range: Range<u64>| code.bytes(range.start, range.end.checked_sub(range.start)? as u32, u32::MAX);
        let epilogue = if self.is_exact {
            let rest = read(self.address..method.end.min(self.address + EPILOGUE_BYTES as u64))?;
            epilogue_rule(&rest, self.address, method)
        } else {
            let before = read(function.max(self.address.saturating_sub(CALL_BYTES as u64))..self.address)?;
            ends_in_call(&before).then_some(None)?
        };
        epilogue.or_else(|| info.rule((self.address - function) as u32))
    }
}

/// Whether native code has a call before `address`. It is taken to if it cannot be read.
pub(super) fn follows_call(memory: &dyn Memory, address: u64) -> bool {
    let mut code = [0; CALL_BYTES];
    memory.read(address.saturating_sub(CALL_BYTES as u64), &mut code).is_none() || ends_in_call(&code)
}

/// `line` has a PDB, and the method's row and IL offset.
fn location(mut symbol: Symbol, line: Option<(&Pdb, u32, u32)>) -> Arc<Location> {
    if let Some((file, line)) = line.and_then(|(pdb, row, offset)| pdb.line(row, offset)) {
        (symbol.file, symbol.line) = (Some(file.into()), line);
    }
    managed_location(&DOTNET, vec![symbol])
}

/// A single-file application maps its assemblies from the file of its runtime.
fn is_bundled(mapping: &Mapping, runtime: Option<&Mapping>) -> bool {
    runtime.is_some_and(|it| it.module.id == mapping.module.id && it.start != mapping.start)
}

fn mapping_at(memory: &dyn Memory, address: u64) -> Option<&Mapping> {
    memory.code()?.find(RuntimeAddress(address))
}

impl Sites {
    /// A range that holds all managed code, to rule most words out cheaply. An assembly has no GNU build id.
    pub(super) fn managed_addresses(&self, memory: &dyn Memory) -> Range<u64> {
        let runtime = mapping_at(memory, self.runtime);
        let all = memory.code().into_iter().flat_map(|it| it.iter());
        let mut managed = all.filter(|it| it.module.build_id.is_empty() || is_bundled(it, runtime));
        managed.next().map_or(0..0, |first| first.start.0..managed.last().unwrap_or(first).end.0)
    }

    pub(super) fn is_in_runtime(&self, memory: &dyn Memory, address: u64) -> bool {
        mapping_at(memory, self.runtime).is_some_and(|it| it.contains(RuntimeAddress(address)))
    }

    pub(super) fn get(&mut self, reading: Reading<'_>, address: u64, is_exact: bool) -> Site {
        let place = Place { address, is_exact };
        if let Some(site) = self.known.get(&(address, is_exact)) {
            return site.clone();
        }
        let Some(mapping) = mapping_at(reading.memory, place.inside()) else { return Site::Invalid };
        let (site, is_lasting) = self.read(reading, mapping, place);
        if is_lasting {
            if self.known.len() >= MAX_SITES {
                self.known.clear();
            }
            self.known.insert((address, is_exact), site.clone());
        }
        site
    }

    /// The flag says that the result holds for as long as the process lives.
    fn read(&mut self, reading: Reading<'_>, mapping: &Mapping, place: Place) -> (Site, bool) {
        let memory = reading.memory;
        if !mapping.module.is_anonymous() {
            if let Some(key) = self.assemblies.open_file(memory, &mapping.module) {
                return self.precompiled(
                    memory,
                    (key, mapping.offset_of(RuntimeAddress(place.inside())).0),
                    place,
                );
            }
            if !is_bundled(mapping, mapping_at(memory, self.runtime)) {
                return (Site::Native, false);
            }
        }
        match self.jit.find(reading, &mut self.assemblies, place.inside()) {
            Some(Found::Method(known)) => match compiled(memory, &self.assemblies, known, place) {
                Some(site) => (Site::Method(site), !known.method.is_collectible),
                None => (Site::Invalid, !known.method.is_collectible),
            },
            Some(Found::Image(base)) => match self.assemblies.open_image(memory, base) {
                Some(key) => self.precompiled(memory, (key, place.inside().wrapping_sub(base)), place),
                None => (Site::Unread, false),
            },
            Some(Found::Stub) if !mapping.module.is_anonymous() => (Site::Native, false),
            Some(Found::Stub) if place.is_exact => (Site::Stub, false),
            Some(Found::Stub) => (Site::Invalid, false),
            None => (Site::Unread, false),
        }
    }

    /// `offset` is where `place` is in the storage of the assembly `key`.
    fn precompiled(&self, memory: &dyn Memory, (key, offset): (Key, u64), place: Place) -> (Site, bool) {
        let site = || {
            let assembly = self.assemblies.get(key)?;
            let (tables, address) = (assembly.precompiled.as_ref()?, assembly.image.address_of(offset)?);
            if place.is_exact && tables.is_thunk(address) {
                return Some(Site::Stub);
            }
            let (image, base) = (&assembly.image.view(memory), place.inside().checked_sub(address.into())?);
            let (index, function) = tables.function_at(image, address)?;
            let [start, end] = [function.start, function.end].map(|it| base + u64::from(it));
            let code = |at: u64, to: &mut [u8]| image.read(at.checked_sub(base)?, to);
            let rule = place.rule(
                &code,
                start..end,
                (start, &UnwindInfo::read(image, function.unwind_info.into())?),
            )?;
            let owner = tables.owner(image, index);
            let location = owner.as_ref().and_then(|owner| {
                let row = owner.row?;
                let line = assembly.pdb(memory, &self.assemblies.pdb_bytes).and_then(|pdb| {
                    Some((
                        pdb,
                        row,
                        tables.bounds(image, owner)?.il_offset(address.checked_sub(owner.start)?)?,
                    ))
                });
                Some(location(assembly.symbol(memory, row)?, line))
            });
            let method = owner.map_or(start, |it| base + u64::from(it.start));
            Some(Site::Method(MethodSite { rule, location, method, is_funclet: method != start }))
        };
        site().map_or((Site::Invalid, matches!(key, Key::File(_))), |it| (it, true))
    }
}

fn compiled(
    memory: &dyn Memory,
    assemblies: &Assemblies,
    known: &KnownMethod,
    place: Place,
) -> Option<MethodSite> {
    let (method, offset) = (&known.method, (place.inside() - known.method.start) as u32);
    let (function, info) = method.functions.iter().find(|(range, _)| range.contains(&offset))?;
    let code = memory_at(method.start, &method.code);
    let whole = method.start..method.start + method.code.len() as u64;
    let rule = place.rule(&code, whole, (method.start + u64::from(function.start), info))?;
    let line = known.definition.and_then(|(key, id, row)| {
        let pdb = assemblies.get(key).filter(|it| it.id == id)?.pdb(memory, &assemblies.pdb_bytes)?;
        Some((pdb, row, method.bounds.il_offset(offset)?))
    });
    let location = known.symbol.clone().map(|it| location(it, line));
    Some(MethodSite { rule, location, method: method.start, is_funclet: function.start != 0 })
}
