//! Collects rows from any number of recordings, and puts them in an order that depends on
//! nothing but their content.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::merging::{self, MergeError};
use super::provenance::{Provenance, Renumbering};
use super::table_builder::TableBuilder;
use super::{About, Extent, Files, Origin, Profile, Row, Table};
use crate::pipeline::{Binary, Filter, Location, OriginId, Run, Scheduling, StackId, StackTree, View};

#[derive(Clone, Default)]
pub(in crate::pipeline) struct ProfileBuilder {
    about: About,
    tables: Vec<TableBuilder>,
    binaries: BTreeMap<Arc<Binary>, Option<Extent>>,
    locations: IndexSet<Location, FxBuildHasher>,
    origins: IndexSet<Origin, FxBuildHasher>,
    provenance: Provenance,
    stacks: StackTree,
    pub files: Files,
    /// The binaries that ran managed frames.
    pub interpreters: BTreeSet<Arc<Binary>>,
}

impl About {
    fn add(&mut self, other: Self) {
        self.sources.extend(other.sources);
        self.subjects.extend(other.subjects);
        self.tags.extend(other.tags);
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
    pub(in crate::pipeline) fn add_run(&mut self, run: &Run, nanoseconds: u64, warnings: &[String]) {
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

    pub(in crate::pipeline) fn add_look(&mut self) {
        self.about.looks += 1;
    }

    pub(in crate::pipeline) fn add_scheduling(&mut self, span: &Scheduling, filter: &Filter) {
        let sum = self.about.scheduling.get_or_insert_default();
        sum.add(span);
        sum.retain(|process| filter.admits_process(process.pid));
    }

    /// The number of views so far.
    pub(in crate::pipeline) fn views(&self) -> usize {
        self.tables.len()
    }

    /// Returns the number that the view's rows go by. `earlier` views are those of other recordings,
    /// and its own recording's have `taken` some numbers.
    pub(in crate::pipeline) fn add_view(
        &mut self,
        view: &View,
        earlier: usize,
        taken: &[usize],
    ) -> Result<usize, MergeError> {
        if let Some(table) = merging::find(&self.tables, view, earlier, taken)? {
            self.tables[table].join(view);
            return Ok(table);
        }
        let mut view = view.clone();
        // A recording can have one name twice. A converted file that fits no view is refused at its end.
        while self.tables.iter().any(|builder| builder.view.name == view.name) {
            view.name.push('+');
        }
        self.tables.push(TableBuilder::new(view, 0));
        Ok(self.tables.len() - 1)
    }

    /// Fails if a recording, whose views got `tables`, has nothing in common with the `earlier` views.
    pub(in crate::pipeline) fn check_overlap(
        &self,
        tables: &[usize],
        earlier: usize,
    ) -> Result<(), MergeError> {
        match tables.iter().min() {
            Some(&table) if earlier > 0 && table >= earlier => {
                Err(MergeError::unlike(&self.tables[0].view, &self.tables[table].view))
            }
            _ => Ok(()),
        }
    }

    pub(in crate::pipeline) fn add_lost(&mut self, table: usize, lost: u64) {
        self.tables[table].lost = self.tables[table].lost.saturating_add(lost);
    }

    pub(in crate::pipeline) fn add_binary(&mut self, binary: Arc<Binary>, extent: Option<Extent>) {
        let known = self.binaries.entry(binary).or_default();
        if let Some(extent) = extent {
            known.get_or_insert(extent).widen(extent);
        }
    }

    pub(in crate::pipeline) fn add_location(&mut self, location: Location) -> u32 {
        self.locations.insert_full(location).0 as u32
    }

    pub(in crate::pipeline) fn add_locations(&mut self, all: impl Iterator<Item = Location>) -> Vec<u32> {
        self.locations.reserve(all.size_hint().0);
        all.map(|location| self.add_location(location)).collect()
    }

    /// Adds stacks whose frames are indices of `locations`; indexed by [`StackId::index`].
    pub(in crate::pipeline) fn add_stacks(&mut self, stacks: &StackTree, locations: &[u32]) -> Vec<StackId> {
        let all_are_new = self.stacks.len() == 1 && locations.is_sorted_by(|a, b| a < b);
        let push = if all_are_new { StackTree::push_new } else { StackTree::push };
        self.stacks.reserve(stacks.len());
        stacks.derive(StackId::EMPTY, |caller, index| {
            push(&mut self.stacks, *caller, locations[index as usize])
        })
    }

    pub(in crate::pipeline) fn add_origin(&mut self, origin: Origin) -> u32 {
        self.origins.insert_full(origin).0 as u32
    }

    /// Notes the numbers that a recording's views, origins and stacks were given.
    pub(in crate::pipeline) fn add_ids(
        &mut self,
        tables: &[usize],
        origins: FxHashMap<OriginId, u32>,
        stacks: Vec<StackId>,
    ) {
        let origins = origins.into_iter().map(|(id, number)| (id, self.origins[number as usize].clone()));
        self.provenance.0.push(Renumbering { tables: tables.into(), origins: origins.collect(), stacks });
    }

    pub(in crate::pipeline) fn reserve_rows(&mut self, table: usize, more: usize) {
        self.tables[table].rows.reserve(more);
    }

    pub(in crate::pipeline) fn add_row(
        &mut self,
        table: usize,
        origin: u32,
        stack: StackId,
        count: u64,
        values: &[i64],
    ) {
        self.tables[table].add_row((origin, stack), count, values);
    }

    pub(super) fn add_profile(&mut self, profile: &Profile) -> Result<(), MergeError> {
        self.about.add(profile.about.clone());
        for (binary, extent) in &profile.binaries {
            self.add_binary(binary.clone(), *extent);
        }
        let locations = self.add_locations(profile.locations.iter().cloned());
        let stacks = self.add_stacks(&profile.stacks, &locations);
        self.files.absorb(profile.files.with_stacks(&stacks));
        let earlier = self.views();
        let mut numbers = Vec::new();
        for table in &profile.tables {
            numbers.push(self.add_view(&table.view, earlier, &numbers)?);
        }
        self.check_overlap(&numbers, earlier)?;
        for (table, number) in profile.tables.iter().zip(numbers) {
            self.add_lost(number, table.lost);
            for row in &table.rows {
                let origin = self.add_origin((*row.origin).clone());
                self.add_row(number, origin, stacks[row.stack.index()], row.count, &row.values);
            }
        }
        Ok(())
    }

    /// Takes in the rows of `profile`, with `stacks` of this builder's locations in place of its own.
    pub(super) fn refill(mut self, profile: &Profile, stacks: StackTree, renumbered: &[StackId]) -> Self {
        (self.about, self.binaries, self.stacks) = (profile.about.clone(), profile.binaries.clone(), stacks);
        self.files = profile.files.with_stacks(renumbered);
        self.provenance = profile.provenance.clone().renumbered(renumbered);
        for (number, table) in profile.tables.iter().enumerate() {
            self.tables.push(TableBuilder::new(table.view.clone(), table.lost));
            for row in &table.rows {
                let origin = self.add_origin((*row.origin).clone());
                self.add_row(number, origin, renumbered[row.stack.index()], row.count, &row.values);
            }
        }
        self
    }

    /// The profile, with what `filter` keeps and shows of it.
    pub(in crate::pipeline) fn filtered(mut self, filter: &Filter) -> Profile {
        let interpreters = std::mem::take(&mut self.interpreters);
        let mut profile = self.finish().with_detail(filter.detail, &interpreters);
        profile.sift(filter);
        profile
    }

    /// Keeps what rows refer to, and numbers it by content.
    pub(in crate::pipeline) fn finish(self) -> Profile {
        let mut stack_is_used = vec![false; self.stacks.len()];
        let mut location_is_used = vec![false; self.locations.len()];
        for ((_, stack), ..) in self.tables.iter().flat_map(|builder| &builder.rows) {
            stack_is_used[stack.index()] = true;
        }
        for (stack, caller, location) in self.stacks.iter().rev() {
            if stack_is_used[stack.index()] {
                stack_is_used[caller.index()] = true;
                location_is_used[location as usize] = true;
            }
        }
        let (locations, location_rank) = sorted(self.locations, |index| location_is_used[index]);
        let (origins, origin_rank) = sorted(self.origins, |_| true);
        let origins: Vec<_> = origins.into_iter().map(Arc::new).collect();

        let callees = self.stacks.callees();
        drop(self.stacks);
        let mut stacks = StackTree::default();
        stacks.reserve(stack_is_used.len());
        let mut renumbered = vec![StackId::EMPTY; stack_is_used.len()];
        let (mut pending, mut caller) = (Vec::new(), StackId::EMPTY);
        loop {
            let first = pending.len();
            let used = callees.of(caller).iter().filter(|(stack, _)| stack_is_used[stack.index()]);
            pending.extend(
                used.map(|&(stack, it)| (location_rank[it as usize], stack, renumbered[caller.index()])),
            );
            pending[first..].sort_unstable_by(|a, b| b.cmp(a));
            let Some((location, stack, new_caller)) = pending.pop() else { break };
            (renumbered[stack.index()], caller) = (stacks.push_new(new_caller, location), stack);
        }

        let tables = self.tables.into_iter().map(|mut builder| {
            for ((origin, stack), ..) in &mut builder.rows {
                (*origin, *stack) = (origin_rank[*origin as usize], renumbered[stack.index()]);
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
            tables: tables.collect(),
            binaries,
            locations,
            stacks,
            verdicts: None,
            original: None,
            provenance: self.provenance.renumbered(&renumbered),
        }
    }
}

/// The items to `keep` in order, and for each old index the new one.
fn sorted<T: Ord>(items: IndexSet<T, FxBuildHasher>, keep: impl Fn(usize) -> bool) -> (Vec<T>, Vec<u32>) {
    let mut rank = vec![0; items.len()];
    let mut kept = Vec::with_capacity(items.len());
    kept.extend(items.into_iter().enumerate().filter(|(index, _)| keep(*index)));
    kept.sort_unstable_by(|a, b| a.1.cmp(&b.1));
    for (new, (old, _)) in kept.iter().enumerate() {
        rank[*old] = new as u32;
    }
    (kept.into_iter().map(|(_, item)| item).collect(), rank)
}
