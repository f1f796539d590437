//! Keeps the methods that the JIT compiler has generated.
//!
//! The runtime frees dynamic methods and those of unloadable assemblies, and gives their addresses to others. Such a
//! *collectible* method counts for a sample only if it was seen in its place both before and after that.

use std::collections::BTreeMap;

use super::assembly::{Assemblies, Key};
use super::code_heap::{Block, JitMethod, RangeMap};
use super::method_desc::MethodDesc;
use crate::pipeline::{Symbol, Time};
use crate::runtimes::Memory;

/// All are forgotten when they take more.
const MAX_BYTES: usize = 32 << 20;
/// About what a method takes beside its code and its map of offsets.
const BYTES_EACH: usize = 400;

/// The memory of a process, with when a sample was taken and when it is read.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub memory: &'a dyn Memory,
    pub taken: Time,
    pub now: Time,
}

pub(super) struct KnownMethod {
    pub method: JitMethod,
    pub symbol: Option<Symbol>,
    /// Its assembly, the id of that, and its row.
    pub definition: Option<(Key, [u32; 4], u32)>,
    /// When it was first seen, and last.
    seen: (Time, Time),
}

pub(super) enum Found<'a> {
    Method(&'a KnownMethod),
    Image(u64),
    Stub,
}

#[derive(Default)]
pub(super) struct JitMethods {
    /// `None` until the runtime has started.
    pub range_map: Option<RangeMap>,
    /// By the address of their code.
    known: BTreeMap<u64, KnownMethod>,
    bytes: usize,
    /// Set whenever a method is found that can be freed.
    pub has_met_collectible: bool,
}

impl KnownMethod {
    fn end(&self) -> u64 {
        self.method.start + self.method.code.len() as u64
    }

    fn size(&self) -> usize {
        BYTES_EACH + self.method.code.len() + self.method.bounds.size()
    }
}

impl JitMethods {
    /// What was at `address` when the sample was taken, if that can be told.
    pub(super) fn find(
        &mut self,
        reading: Reading<'_>,
        assemblies: &mut Assemblies,
        address: u64,
    ) -> Option<Found<'_>> {
        let is_current = |it: &KnownMethod| !it.method.is_collectible || reading.taken <= it.seen.1;
        if !self.at(address).is_some_and(is_current) {
            match self.range_map.as_ref()?.block_at(reading.memory, address) {
                Some(Block::Method(method)) => self.add(reading, assemblies, *method),
                Some(Block::Image(base)) => return Some(Found::Image(base)),
                // It was freed at some time after it was last seen, or else the process has ended.
                _ if self.at(address).is_some() => return None,
                other => return other.map(|_| Found::Stub),
            }
        }
        self.has_met_collectible |= self.at(address).is_some_and(|it| it.method.is_collectible);
        let is_certain = |it: &&KnownMethod| !it.method.is_collectible || it.seen.0 <= reading.taken;
        self.at(address).filter(is_certain).map(Found::Method)
    }

    fn at(&self, address: u64) -> Option<&KnownMethod> {
        self.known.range(..=address).next_back().map(|it| it.1).filter(|it| address < it.end())
    }

    fn add(
        &mut self,
        Reading { memory, now, .. }: Reading<'_>,
        assemblies: &mut Assemblies,
        method: JitMethod,
    ) {
        let (symbol, definition) = match (&method.description, &self.range_map) {
            (Some(MethodDesc::Dynamic { name, .. }), _) if !name.is_empty() => {
                (Some(Symbol::new(name)), None)
            }
            (&Some(MethodDesc::Defined { module, row, type_row }), Some(RangeMap { layout, .. })) => {
                let opened = assemblies.open_module((memory, layout), module, method.is_collectible);
                let named = opened.and_then(|(key, id)| {
                    // With another module than its own, the row would name an unrelated method.
                    let assembly = assemblies
                        .get(key)
                        .filter(|it| type_row.is_none_or(|class| it.declares(memory, class, row)))?;
                    Some((assembly.symbol(memory, row)?, (key, id, row)))
                });
                named.unzip()
            }
            _ => (None, None),
        };
        let mut new = KnownMethod { method, symbol, definition, seen: (now, now) };
        while let Some((&start, _)) =
            self.known.range(..new.end()).next_back().filter(|it| it.1.end() > new.method.start)
            && let Some(old) = self.known.remove(&start)
        {
            self.bytes -= old.size();
            // The code itself is not compared, since the runtime patches it.
            let identity = |it: &KnownMethod| (it.method.start, it.end(), it.symbol.clone(), it.definition);
            if identity(&old) == identity(&new) {
                new.seen.0 = old.seen.0;
            }
        }
        if self.bytes > MAX_BYTES {
            (self.known, self.bytes) = Default::default();
        }
        self.bytes += new.size();
        self.known.insert(new.method.start, new);
    }
}
