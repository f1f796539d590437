//! Gives ids to a recording's stacks, threads and labels, so that samples are summed by number.

use std::sync::Arc;

use indexmap::{Equivalent, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::profile::ProfileBuilder;
use super::{
    Extent, Frame, FrameKind, LabelValue, Labels, Location, Mapping, Module, ModuleId, Origin, Site, StackId,
    StackTree, Symbolizer, Task, Thread,
};

/// How many distinct pairs of thread and labels a recording keeps apart. Later ones lose their
/// ids and labels, and past twice as many their names too; both are counted under `[other]`.
pub const MAX_ORIGINS: usize = 32_768;

/// Names a thread and a set of labels within a [`Catalog`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OriginId(u32);

/// The meaning of the ids in one recording's [`SymbolizedSample`](super::SymbolizedSample)s.
#[derive(Default)]
pub struct Catalog {
    modules: FxHashMap<ModuleId, (Arc<Module>, Extent)>,
    given: IndexSet<Arc<Location>, FxBuildHasher>,
    origins: IndexSet<OriginKey, FxBuildHasher>,
    sites: IndexSet<Site, FxBuildHasher>,
    stacks: StackTree,
    /// The latest stack from the root on. The next one mostly begins alike, and skips that part.
    latest: Vec<(Site, StackId)>,
}

#[derive(PartialEq, Eq, Hash)]
struct OriginKey(Option<Task>, Option<Arc<str>>, Labels);

/// Looks an [`OriginKey`] up without cloning its parts.
#[derive(Hash)]
struct OriginRef<'a>(Option<Task>, Option<&'a Arc<str>>, &'a Labels);

impl Equivalent<OriginKey> for OriginRef<'_> {
    fn equivalent(&self, key: &OriginKey) -> bool {
        (self.0, self.1, self.2) == (key.0, key.1.as_ref(), &key.2)
    }
}

impl Catalog {
    /// The module that a [`Site::Native`] lies in.
    pub fn module(&self, id: ModuleId) -> Option<&Arc<Module>> {
        self.modules.get(&id).map(|(module, _)| module)
    }

    /// The frame that a [`Site::Given`] stands for.
    pub fn given(&self, number: u32) -> Option<&Location> {
        self.given.get_index(number as usize).map(|location| &**location)
    }

    /// A stack's sites, innermost first.
    pub fn sites(&self, stack: StackId) -> impl Iterator<Item = Site> {
        self.stacks.frames(stack).map(|number| self.sites[number as usize])
    }

    /// The thread and labels that `id` stands for.
    pub fn origin(&self, id: OriginId) -> Origin {
        let Some(OriginKey(task, name, labels)) = self.origins.get_index(id.0 as usize) else {
            return Origin::default();
        };
        let name = name.clone().or_else(|| task.map(|_| "[unknown]".into()));
        Origin { thread: name.map(|name| Thread { name, task: *task }), labels: labels.clone() }
    }

    pub(super) fn add_mapping(&mut self, mapping: &Mapping) {
        let extent = Extent::of(mapping);
        let entry = self.modules.entry(mapping.module.id);
        entry.or_insert_with(|| (mapping.module.clone(), extent)).1.widen(extent);
    }

    pub(super) fn add_given(&mut self, location: &Arc<Location>) -> Site {
        let known = self.given.get_index_of(location);
        Site::Given(known.unwrap_or_else(|| self.given.insert_full(location.clone()).0) as u32)
    }

    pub(super) fn add_origin(
        &mut self,
        task: Option<Task>,
        name: Option<&Arc<str>>,
        labels: &Labels,
    ) -> OriginId {
        let index = self.origins.get_index_of(&OriginRef(task, name, labels)).unwrap_or_else(|| {
            let key = if self.origins.len() < MAX_ORIGINS {
                OriginKey(task, name.cloned(), labels.clone())
            } else {
                self.overflow(name)
            };
            self.origins.insert_full(key).0
        });
        OriginId(index as u32)
    }

    fn overflow(&self, name: Option<&Arc<str>>) -> OriginKey {
        let other = || Arc::<str>::from(Origin::OTHER);
        let labels = Labels::from([(other(), LabelValue::Text(other()))]);
        let key = OriginKey(None, name.cloned(), labels);
        if self.origins.len() < 2 * MAX_ORIGINS || self.origins.contains(&key) {
            key
        } else {
            OriginKey(None, name.map(|_| other()), key.2)
        }
    }

    /// Interns `frames`, and tells the symbolizer of each new site.
    pub(super) fn add_stack(&mut self, frames: &[Frame], symbolizer: &mut dyn Symbolizer) -> StackId {
        let from_root = frames.iter().rev().map(|frame| frame.site);
        let pairs = from_root.clone().zip(&self.latest);
        let shared = pairs.take_while(|(site, (latest, _))| site == latest).count();
        self.latest.truncate(shared);
        let mut stack = self.latest.last().map_or(StackId::EMPTY, |(_, stack)| *stack);
        for site in from_root.skip(shared) {
            let (number, is_new) = self.sites.insert_full(site);
            stack = self.stacks.push(stack, number as u32);
            if is_new {
                symbolizer.request(site, self);
            }
            self.latest.push((site, stack));
        }
        stack
    }

    /// Copies all stacks into `profile` with their names; indexed by [`StackId::index`].
    pub(super) fn export(&self, symbolizer: &dyn Symbolizer, profile: &mut ProfileBuilder) -> Vec<StackId> {
        let mut binaries = FxHashMap::default();
        let locations = self.sites.iter().map(|&site| {
            let mut location = match site {
                Site::Given(number) => {
                    self.given(number).cloned().unwrap_or(Location::new(FrameKind::Native))
                }
                _ => Location::at(site, |id| {
                    let (module, extent) = self.modules.get(&id)?;
                    let add = || profile.add_binary(Arc::new(module.binary()), Some(*extent));
                    Some(binaries.entry(id).or_insert_with(add).clone())
                }),
            };
            if location.symbols.is_empty() && location.kind != FrameKind::Truncated {
                location.symbols = symbolizer.symbols(site, self);
            }
            profile.add_location(location)
        });
        let locations: Vec<_> = locations.collect();
        profile.add_stacks(&self.stacks, &locations)
    }
}
