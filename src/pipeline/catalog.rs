//! Gives ids to a recording's stacks, threads and labels, so that samples are summed by number.

use std::sync::Arc;

use indexmap::{Equivalent, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::generated::Generated;
use super::profile::ProfileBuilder;
use super::{
    AddressSpace, Binary, Extent, Frame, FrameKind, LabelValue, Labels, Location, Mapping, Module, ModuleId,
    ModuleStorage, Origin, Processes, RuntimeAddress, Site, StackId, StackMap, StackTree, Symbolizer, Task,
    Thread, Time, Unnamed,
};

/// How many distinct pairs of thread and labels a recording keeps apart. Later ones lose their ids and the labels
/// that are numbers. Past half as many again they lose all labels, and past twice as many their names too. All of them
/// are counted under the label `[other]`.
pub const MAX_ORIGINS: usize = 32_768;

/// Names a thread and a set of labels within a [`Catalog`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OriginId(pub(crate) u32);

/// The meaning of the ids in one recording's [`SymbolizedSample`](super::SymbolizedSample)s.
#[derive(Default)]
pub struct Catalog {
    modules: FxHashMap<ModuleId, (Arc<Module>, Arc<Binary>, Extent)>,
    pub(super) generated: Generated,
    has_generated_code: bool,
    /// The modules that ran managed frames.
    pub(super) interpreters: FxHashSet<ModuleId>,
    given: IndexSet<Arc<Location>, FxBuildHasher>,
    /// The index in `given` by the address of the `Arc`. A source mostly sends the same `Arc` again, and
    /// this saves hashing its names.
    given_at: FxHashMap<usize, u32>,
    /// Those of `given` that are system calls, by name.
    calls: FxHashMap<Arc<str>, Site>,
    origins: IndexSet<OriginKey, FxBuildHasher>,
    /// The labels that samples have had. Most threads have the same few sets, and each takes 500 bytes.
    label_sets: FxHashSet<Arc<Labels>>,
    sites: IndexSet<Site, FxBuildHasher>,
    /// The index in `sites` of each of `given`, once a stack has had it.
    given_sites: Vec<Option<u32>>,
    /// A profile that is being built shares it, so that a large one is not copied.
    stacks: Arc<StackTree>,
    /// The latest stack, root first: each site, its index, and the stack that ends in it. The next one mostly shares
    /// its outer frames, which then need no lookup.
    latest: Vec<(Site, u32, StackId)>,
}

/// A thread, its name, a sample's labels and those of its process.
#[derive(PartialEq, Eq, Hash)]
struct OriginKey(Option<Task>, Option<Arc<str>>, Arc<Labels>, Option<Arc<Labels>>);

/// Looks an [`OriginKey`] up without cloning its parts.
#[derive(Hash)]
struct OriginRef<'a>(Option<Task>, Option<&'a Arc<str>>, &'a Labels, Option<&'a Arc<Labels>>);

impl Equivalent<OriginKey> for OriginRef<'_> {
    fn equivalent(&self, key: &OriginKey) -> bool {
        (self.0, self.1, self.2, self.3) == (key.0, key.1.as_ref(), &*key.2, key.3.as_ref())
    }
}

impl Catalog {
    /// The module that a [`Site::Native`] or a [`Site::Kernel`] lies in.
    pub fn module(&self, id: ModuleId) -> Option<&Arc<Module>> {
        self.modules.get(&id).map(|(module, ..)| module)
    }

    /// The frame at `site`, with the names that the recording itself has brought so far.
    pub fn location(&self, site: Site) -> Location {
        let within = |kind, id, offset| {
            let binary = self.modules.get(&id).map(|(_, binary, _)| binary.clone());
            Some(Location { binary, offset, ..Location::new(kind) })
        };
        let location = match site {
            Site::Native(id, offset) => within(FrameKind::Native, id, offset.0),
            Site::Kernel(id, offset) => within(FrameKind::Kernel, id, offset.0),
            Site::Generated(slot) => self.generated.location(slot).cloned(),
            Site::Given(number) => self.given.get_index(number as usize).map(|it| (**it).clone()),
            Site::Truncated => Some(Location::new(FrameKind::Truncated)),
            Site::Unknown => None,
        };
        location.unwrap_or(Location { unnamed: Some(Unnamed::Unmapped), ..Location::new(FrameKind::Native) })
    }

    /// A stack's sites, innermost first.
    pub fn sites(&self, stack: StackId) -> impl Iterator<Item = Site> {
        self.stacks.frames(stack).map(|number| self.sites[number as usize])
    }

    /// The thread and labels that `id` stands for.
    pub fn origin(&self, id: OriginId) -> Origin {
        let Some(OriginKey(task, name, own, of_process)) = self.origins.get_index(id.0 as usize) else {
            return Origin::default();
        };
        let name = name.clone().or_else(|| task.map(|_| "[unknown]".into()));
        let mut labels = of_process.as_deref().cloned().unwrap_or_default();
        labels.extend(Labels::clone(own));
        Origin { thread: name.map(|name| Thread { name, task: *task }), labels }
    }

    pub(super) fn add_mapping(&mut self, mapping: &Mapping) {
        let (module, extent) = (&mapping.module, Extent::of(mapping));
        self.has_generated_code |= module.is_anonymous();
        let new = || (module.clone(), Arc::new(module.binary()), extent);
        self.modules.entry(module.id).or_insert_with(new).2.widen(extent);
    }

    /// Gives the frames in the process's generated code the sites that its routines name.
    pub(super) fn place_generated(
        &mut self,
        pid: u32,
        time: Time,
        space: &AddressSpace,
        frames: &mut [Frame],
    ) {
        for frame in frames.iter_mut().take_while(|_| self.has_generated_code) {
            if let Site::Native(id, offset) = frame.site
                && let Some((_, binary, _)) = self.modules.get(&id).filter(|it| it.0.is_anonymous())
                && let Some(mapping) = space.find(frame.address)
            {
                let address =
                    RuntimeAddress(mapping.start.0.wrapping_add(offset.0.wrapping_sub(mapping.offset.0)));
                frame.site = Site::Generated(self.generated.slot(pid, address, time, || Location {
                    binary: Some(binary.clone()),
                    offset: offset.0,
                    unnamed: Some(Unnamed::Generated),
                    ..Location::new(FrameKind::Native)
                }));
            }
        }
    }

    /// The site of an address in the kernel, whose mappings are `space`.
    pub(super) fn kernel_site(&mut self, address: RuntimeAddress, time: Time, space: &AddressSpace) -> Site {
        space.find(address).map(|mapping| mapping.site_of(address)).unwrap_or_else(|| {
            let unnamed =
                if space.iter().next().is_some() { Unnamed::Unmapped } else { Unnamed::KernelHidden };
            Site::Generated(self.generated.slot(Task::KERNEL.pid, address, time, || Location {
                offset: address.0,
                unnamed: Some(unnamed),
                ..Location::new(FrameKind::Kernel)
            }))
        })
    }

    #[inline]
    pub(super) fn add_given(&mut self, location: &Arc<Location>) -> Site {
        let known = self.given_at.get(&Arc::as_ptr(location).addr()).copied();
        Site::Given(known.unwrap_or_else(|| self.number_by_content(location)))
    }

    #[inline(never)]
    fn number_by_content(&mut self, location: &Arc<Location>) -> u32 {
        let (number, is_new) = self.given.insert_full(location.clone());
        self.given_at.extend(is_new.then(|| (Arc::as_ptr(location).addr(), number as u32)));
        number as u32
    }

    pub(super) fn add_call(&mut self, name: &Arc<str>) -> Site {
        self.calls.get(name).copied().unwrap_or_else(|| {
            let site = self.add_given(&Arc::new(Location::named(name)));
            *self.calls.entry(name.clone()).or_insert(site)
        })
    }

    pub(super) fn add_origin(
        &mut self,
        task: Option<Task>,
        name: Option<&Arc<str>>,
        labels: &Labels,
        of_process: Option<&Arc<Labels>>,
    ) -> OriginId {
        let index =
            self.origins.get_index_of(&OriginRef(task, name, labels, of_process)).unwrap_or_else(|| {
                let key = if self.origins.len() < MAX_ORIGINS {
                    OriginKey(task, name.cloned(), self.shared(labels), of_process.cloned())
                } else {
                    self.overflow(name, of_process.into_iter().flat_map(|it| it.iter()).chain(labels))
                };
                self.origins.insert_full(key).0
            });
        OriginId(index as u32)
    }

    fn shared(&mut self, labels: &Labels) -> Arc<Labels> {
        self.label_sets.get(labels).cloned().unwrap_or_else(|| {
            let set = Arc::new(labels.clone());
            self.label_sets.insert(set.clone());
            set
        })
    }

    fn overflow<'a>(
        &self,
        name: Option<&Arc<str>>,
        labels: impl Iterator<Item = (&'a Arc<str>, &'a LabelValue)>,
    ) -> OriginKey {
        let other = || Arc::<str>::from(Origin::OTHER);
        let pooled = |name, mut labels: Labels| {
            labels.insert(other(), LabelValue::Text(other()));
            OriginKey(None, name, labels.into(), None)
        };
        let fitting =
            |key, most| Some(key).filter(|it| self.origins.len() < most || self.origins.contains(it));
        let texts = labels.filter(|(_, value)| matches!(value, LabelValue::Text(_)));
        let texts = texts.map(|(key, value)| (key.clone(), value.clone())).collect();
        fitting(pooled(name.cloned(), texts), MAX_ORIGINS / 2 * 3)
            .or_else(|| fitting(pooled(name.cloned(), Labels::new()), 2 * MAX_ORIGINS))
            .unwrap_or_else(|| pooled(name.map(|_| other()), Labels::new()))
    }

    /// Interns `frames`, and tells the symbolizer of each new site.
    pub(super) fn add_stack(&mut self, frames: &[Frame], symbolizer: &mut dyn Symbolizer) -> StackId {
        let from_root = frames.iter().rev().map(|frame| frame.site);
        let pairs = from_root.clone().zip(&self.latest);
        let shared = pairs.take_while(|(site, (latest, ..))| site == latest).count();
        self.latest.truncate(shared);
        let mut stack = self.latest.last().map_or(StackId::EMPTY, |(.., stack)| *stack);
        for site in from_root.skip(shared) {
            let number = self.add_site(site, symbolizer);
            self.latest.push((site, number, StackId::EMPTY));
        }
        let stacks = Arc::make_mut(&mut self.stacks);
        for (_, number, id) in &mut self.latest[shared..] {
            stack = stacks.push(stack, *number);
            *id = stack;
        }
        stack
    }

    fn add_site(&mut self, site: Site, symbolizer: &mut dyn Symbolizer) -> u32 {
        let given = if let Site::Given(index) = site { Some(index as usize) } else { None };
        if let Some(number) = given.and_then(|index| *self.given_sites.get(index)?) {
            return number;
        }
        let (number, is_new) = self.sites.insert_full(site);
        if is_new {
            self.given_sites.resize(self.given.len(), None);
            if let Some(known) = given.and_then(|index| self.given_sites.get_mut(index)) {
                *known = Some(number as u32);
            }
            symbolizer.request(site, self);
        }
        number as u32
    }

    /// Starts a new catalog with only the modules that `processes` have mapped, and returns the old one.
    pub(super) fn renew(&mut self, processes: &Processes) -> Self {
        let mut earlier = std::mem::take(self);
        // A capture brings a module's tables and names only once.
        let is_recorded = |module: &Module| matches!(module.storage, ModuleStorage::Recorded);
        let recorded = earlier.modules.iter().filter(|(_, (module, ..))| is_recorded(module));
        self.modules.extend(recorded.map(|(id, it)| (*id, it.clone())));
        processes.mappings().for_each(|mapping| self.add_mapping(mapping));
        self.interpreters.extend(earlier.interpreters.iter().filter(|id| self.modules.contains_key(id)));
        self.generated = earlier.generated.take_routines();
        earlier
    }

    /// Copies an origin and a stack from the `earlier` catalog, and returns their new ids.
    pub(super) fn carry(
        &mut self,
        earlier: &Self,
        (origin, stack): (OriginId, StackId),
        symbolizer: &mut dyn Symbolizer,
    ) -> (OriginId, StackId) {
        let frames = earlier.sites(stack).map(|site| match site {
            Site::Given(_) | Site::Generated(_) => self.add_given(&Arc::new(earlier.location(site))),
            Site::Native(id, _) | Site::Kernel(id, _) if !self.modules.contains_key(&id) => {
                self.modules.extend(earlier.modules.get(&id).map(|it| (id, it.clone())));
                site
            }
            _ => site,
        });
        let frames: Vec<_> = frames.map(|site| Frame::new(RuntimeAddress(0), site)).collect();
        let OriginKey(task, name, labels, of_process) = &earlier.origins[origin.0 as usize];
        let origin = self.add_origin(*task, name.as_ref(), labels, of_process.as_ref());
        (origin, self.add_stack(&frames, symbolizer))
    }

    /// Copies all stacks into `profile` with their names, and returns their ids there.
    pub(super) fn export(&self, symbolizer: &dyn Symbolizer, profile: &mut ProfileBuilder) -> StackMap {
        for (_, binary, extent) in self.modules.values() {
            profile.add_binary(binary.clone(), Some(*extent));
        }
        let interpreters = self.interpreters.iter().filter_map(|id| self.modules.get(id));
        profile.interpreters.extend(interpreters.map(|(_, binary, _)| binary.clone()));
        let locations = self.sites.iter().map(|&site| {
            let mut location = self.location(site);
            if location.symbols.is_empty() && location.kind != FrameKind::Truncated {
                location.symbols = symbolizer.symbols(site, self);
                let reason = || location.unnamed.or(symbolizer.unnamed(site)).unwrap_or(Unnamed::NotRecorded);
                location.unnamed = location.symbols.is_empty().then(reason);
                if location.symbols.is_empty() && location.function_start.is_none() {
                    location.function_start = symbolizer.function_start(site).map(|start| start.0);
                }
            }
            location
        });
        let locations = profile.add_locations(locations);
        profile.note_generated(self.sites.iter().copied().zip(locations.iter().copied()));
        profile.share_stacks(&self.stacks, &locations)
    }
}
