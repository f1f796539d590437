//! Collects rows from any number of recordings, and puts them in an order that depends on
//! nothing but their content.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::merging::{self, MergeError};
use super::sample_ids::{SampleIds, renumber};
use super::table_builder::TableBuilder;
use super::{About, Extent, Files, Latencies, Origin, Profile, Row, Table};
use crate::pipeline::{
    Aggregator, Binary, Filter, Location, MemoryHistory, OriginId, Run, Scheduling, Site, StackId, StackMap,
    StackTree, Task, View,
};

#[derive(Clone, Default)]
pub(in crate::pipeline) struct ProfileBuilder {
    pub(super) about: About,
    pub(super) tables: Vec<TableBuilder>,
    pub(super) binaries: BTreeMap<Arc<Binary>, Option<Extent>>,
    locations: IndexSet<Location, FxBuildHasher>,
    pub(super) origins: IndexSet<Origin, FxBuildHasher>,
    sample_ids: Vec<SampleIds>,
    /// For the [`SampleIds`] of the recording that is being added.
    generated: FxHashMap<u32, Location>,
    stacks: Arc<StackTree>,
    pub files: Files,
    pub latencies: Latencies,
    /// The binaries that ran managed frames.
    pub interpreters: BTreeSet<Arc<Binary>>,
}

impl About {
    fn add(&mut self, other: Self) {
        self.sources.extend(other.sources);
        self.subjects.extend(other.subjects);
        self.tags.extend(other.tags);
        self.busy_threads.extend(other.busy_threads);
        if let Some(span) = &other.scheduling {
            self.scheduling.get_or_insert_default().add(span);
        }
        self.warnings.extend(other.warnings);
        self.wall_time = self.wall_time.into_iter().chain(other.wall_time).min();
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.looks = self.looks.saturating_add(other.looks);
    }
}

impl ProfileBuilder {
    pub fn add_run(&mut self, run: &Run, nanoseconds: u64, warnings: &[String]) {
        self.about.add(About {
            sources: [run.source.clone()].into(),
            subjects: Some(run.subject.clone()).filter(|name| !name.is_empty()).into_iter().collect(),
            tags: run.tags.iter().cloned().collect(),
            warnings: warnings.iter().cloned().collect(),
            wall_time: Some(run.wall_time).filter(|time| *time != 0),
            nanoseconds,
            ..About::default()
        });
    }

    pub fn add_busy_threads(&mut self, threads: BTreeSet<Task>) {
        self.about.busy_threads.extend(threads);
    }

    pub fn add_look(&mut self) {
        self.about.looks += 1;
    }

    pub fn add_scheduling(&mut self, span: &Scheduling, filter: &Filter) {
        let sum = self.about.scheduling.get_or_insert_default();
        sum.add(span);
        sum.retain(|process| filter.admits_process(process.pid));
    }

    /// The number of views so far.
    pub fn views(&self) -> usize {
        self.tables.len()
    }

    /// Returns the index of the view's table. The first `earlier` tables are those of other recordings, and
    /// `taken` are those that this recording's other views got.
    pub fn add_view(&mut self, view: &View, earlier: usize, taken: &[usize]) -> Result<usize, MergeError> {
        if let Some(table) = merging::find(&self.tables, view, earlier, taken)? {
            self.tables[table].join(view);
            return Ok(table);
        }
        let mut view = view.clone();
        // Tables need distinct names. If the view fits no earlier one, `check_overlap` may refuse it later.
        while self.tables.iter().any(|builder| builder.view.name == view.name) {
            view.name.push('+');
        }
        self.tables.push(TableBuilder::new(view));
        Ok(self.tables.len() - 1)
    }

    /// Fails if a recording, whose views got `tables`, has nothing in common with the `earlier` views.
    pub fn check_overlap(&self, tables: &[usize], earlier: usize) -> Result<(), MergeError> {
        match tables.iter().min() {
            Some(&table) if earlier > 0 && table >= earlier => {
                Err(MergeError::unlike(&self.tables[0].view, &self.tables[table].view))
            }
            _ => Ok(()),
        }
    }

    pub fn add_lost(&mut self, table: usize, lost: u64) {
        self.tables[table].lost = self.tables[table].lost.saturating_add(lost);
    }

    pub fn add_binary(&mut self, binary: Arc<Binary>, extent: Option<Extent>) {
        let known = self.binaries.entry(binary).or_default();
        if let Some(extent) = extent {
            known.get_or_insert(extent).widen(extent);
        }
    }

    pub fn add_location(&mut self, location: Location) -> u32 {
        self.locations.insert_full(location).0 as u32
    }

    pub fn add_locations(&mut self, all: impl Iterator<Item = Location>) -> Vec<u32> {
        self.locations.reserve(all.size_hint().0);
        all.map(|location| self.add_location(location)).collect()
    }

    /// Keeps the final names of a recording's generated code. Each of `sites` comes with the index of its location.
    pub fn note_generated(&mut self, sites: impl Iterator<Item = (Site, u32)>) {
        for (site, index) in sites {
            if let Site::Generated(slot) = site {
                self.generated.insert(slot, self.locations[index as usize].clone());
            }
        }
    }

    /// The stack in which `caller` calls the location of that index.
    pub(super) fn add_stack(&mut self, caller: StackId, location: u32) -> StackId {
        Arc::make_mut(&mut self.stacks).push(caller, location)
    }

    /// Adds stacks whose frames are indices of `locations`, and returns their ids here.
    fn add_stacks(&mut self, stacks: &StackTree, locations: &[u32]) -> StackMap {
        let own = Arc::make_mut(&mut self.stacks);
        let ids = stacks.derive(StackId::EMPTY, |caller, index| own.push(*caller, locations[index as usize]));
        ids.into_iter().collect()
    }

    /// As [`Self::add_stacks`], but with no copy if they are the first, and their frames keep their numbers.
    pub fn share_stacks(&mut self, stacks: &Arc<StackTree>, locations: &[u32]) -> StackMap {
        if self.stacks.len() > 1 || !locations.iter().copied().eq(0..locations.len() as u32) {
            return self.add_stacks(stacks, locations);
        }
        self.stacks = stacks.clone();
        StackMap::identity(stacks.len())
    }

    /// Adds the sums of one recording. `tables`, `origin_of` and `stacks` say what its ids stand for.
    pub fn add_sums(
        &mut self,
        aggregator: &dyn Aggregator,
        tables: &[usize],
        origin_of: impl Fn(OriginId) -> Origin,
        stacks: StackMap,
        memory: Option<MemoryHistory>,
    ) {
        let sums = || aggregator.sums().filter_map(|sum| Some((*tables.get(sum.view.0 as usize)?, sum)));
        let mut counts = vec![0; self.tables.len()];
        sums().for_each(|(table, _)| counts[table] += 1);
        self.tables.iter_mut().zip(counts).for_each(|(table, count)| table.rows.reserve(count));
        let mut numbers = FxHashMap::default();
        for (table, sum) in sums() {
            let add_origin = || self.origins.insert_full(origin_of(sum.origin)).0;
            let origin = *numbers.entry(sum.origin).or_insert_with(add_origin) as u32;
            if stacks.has(sum.stack) {
                self.tables[table].add_row((origin, stacks.get(sum.stack)), sum.count, &sum.values);
            }
        }
        let origins = numbers.into_iter().map(|(id, number)| (id, self.origins[number].clone())).collect();
        self.sample_ids.push(SampleIds {
            tables: tables.into(),
            origins,
            stacks,
            generated: std::mem::take(&mut self.generated).into(),
            memory: memory.map(Arc::new),
        });
    }

    /// Adds the rows of a finished table. `stacks` are this builder's ids for those of its profile.
    fn add_table(&mut self, number: usize, table: &Table, stacks: &StackMap) {
        self.add_lost(number, table.lost);
        for row in &table.rows {
            let origin = self.origins.insert_full((*row.origin).clone()).0 as u32;
            self.tables[number].add_row((origin, stacks.get(row.stack)), row.count, &row.values);
        }
    }

    pub(super) fn add_profile(&mut self, profile: &Profile) -> Result<(), MergeError> {
        self.about.add(profile.about.clone());
        for (binary, extent) in &profile.binaries {
            self.add_binary(binary.clone(), *extent);
        }
        let locations = self.add_locations(profile.locations.iter().cloned());
        let stacks = self.add_stacks(&profile.stacks, &locations);
        self.files.absorb(profile.files.with_stacks(&stacks));
        self.latencies.add(&profile.latencies, &stacks);
        let earlier = self.views();
        let mut numbers = Vec::new();
        for table in &profile.tables {
            numbers.push(self.add_view(&table.view, earlier, &numbers)?);
        }
        self.check_overlap(&numbers, earlier)?;
        profile.tables.iter().zip(numbers).for_each(|(table, number)| self.add_table(number, table, &stacks));
        Ok(())
    }

    /// Takes in the rows of `profile`, with `stacks` of this builder's locations in place of its own.
    pub(super) fn refill(mut self, profile: &Profile, stacks: StackTree, renumbered: &StackMap) -> Self {
        (self.about, self.binaries, self.stacks) =
            (profile.about.clone(), profile.binaries.clone(), stacks.into());
        self.files = profile.files.with_stacks(renumbered);
        self.latencies = profile.latencies.with_stacks(renumbered);
        self.sample_ids = renumber(profile.sample_ids.clone(), renumbered);
        for (number, table) in profile.tables.iter().enumerate() {
            self.tables.push(TableBuilder::new(table.view.clone()));
            self.add_table(number, table, renumbered);
        }
        self
    }

    /// The profile, with what `filter` keeps and shows of it.
    pub fn filtered(mut self, filter: &Filter) -> Profile {
        let interpreters = std::mem::take(&mut self.interpreters);
        let mut profile = self.finish().with_detail(filter.detail, interpreters);
        if filter.hides_idle {
            profile.hide_idle_threads();
        }
        profile.retain_matching(filter);
        profile
    }

    /// Keeps what rows refer to, and numbers it by content.
    pub fn finish(self) -> Profile {
        let mut stack_is_used = vec![false; self.stacks.len()];
        let mut location_is_used = vec![false; self.locations.len()];
        for &((_, mut stack), ..) in self.tables.iter().flat_map(|builder| &builder.rows) {
            while !std::mem::replace(&mut stack_is_used[stack.index()], true)
                && let Some((caller, location)) = self.stacks.pop(stack)
            {
                (stack, location_is_used[location as usize]) = (caller, true);
            }
        }
        let (locations, location_rank) = sorted(self.locations, |index| location_is_used[index]);
        let (origins, origin_rank) = sorted(self.origins, |_| true);
        let origins: Vec<_> = origins.into_iter().map(Arc::new).collect();

        let (stacks, renumbered) = self.stacks.sorted(&stack_is_used, &location_rank);
        drop((self.stacks, stack_is_used));

        let tables = self.tables.into_iter().map(|mut builder| {
            for ((origin, stack), ..) in &mut builder.rows {
                (*origin, *stack) = (origin_rank[*origin as usize], renumbered.get(*stack));
            }
            builder.add_up();
            let rows = builder.rows.into_iter().map(|((origin, stack), count, values)| Row {
                origin: origins[origin as usize].clone(),
                stack,
                count,
                values,
            });
            Table { view: builder.view, rows: rows.collect(), lost: builder.lost }
        });
        let mut binaries = BTreeMap::new();
        for binary in locations.iter().filter_map(|location| location.binary.as_ref()) {
            binaries.entry(binary.clone()).or_insert_with(|| self.binaries.get(binary).copied().flatten());
        }
        Profile {
            about: self.about,
            files: self.files.finish(&renumbered),
            latencies: self.latencies.with_stacks(&renumbered),
            tables: tables.collect(),
            binaries,
            locations,
            stacks,
            matches: None,
            hidden: BTreeMap::new(),
            original: None,
            sample_ids: renumber(self.sample_ids, &renumbered),
        }
    }
}

/// The items to `keep` in order, and for each old index the new one.
fn sorted<T: Ord>(items: IndexSet<T, FxBuildHasher>, keep: impl Fn(usize) -> bool) -> (Vec<T>, Vec<u32>) {
    let mut rank = vec![0; items.len()];
    let mut kept = Vec::with_capacity(items.len());
    kept.extend(items.into_iter().enumerate().filter(|(index, _)| keep(*index)));
    kept.sort_unstable_by(|a, b| a.1.cmp(&b.1));
    kept.iter().zip(0..).for_each(|((old, _), new)| rank[*old] = new);
    (kept.into_iter().map(|(_, item)| item).collect(), rank)
}
