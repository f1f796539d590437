//! Reads a timeline back, with the names, the detail and the filter of the finished profile.

use std::borrow::Cow;
use std::io;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::Timeline;
use super::heap_blocks::HeapView;
use super::records::{self, Change, Label, Record};
use crate::pipeline::{Form, Labels, Location, Profile, RuntimeAddress, Table, Task, Time, View};

pub(crate) struct Sample<'a> {
    pub view: &'a View,
    pub task: Option<Task>,
    pub thread_name: Option<&'a str>,
    pub labels: &'a Labels,
    pub cpu: Option<u32>,
    pub count: u64,
    pub values: &'a [i64],
    /// Innermost first, each with its index in [`Listing::locations`].
    pub frames: &'a [(RuntimeAddress, u32)],
}

pub(crate) enum Entry<'a> {
    Sample(Sample<'a>),
    Task(Task, Option<Change>),
}

pub(crate) struct Listing<'a> {
    timeline: &'a Timeline,
    profile: &'a Profile,
    /// Every frame that can be shown, with its names. Some are in no sample, since they are hidden or filtered out.
    pub locations: Vec<Cow<'a, Location>>,
    /// For each of those, its index among the profile's.
    in_profile: Vec<Option<usize>>,
    /// How each of the timeline's locations is shown, unless all are shown as they are.
    forms: Option<Vec<Form>>,
}

/// The index of the location in `all` that has the names of `location`.
fn index_in(all: &[Location], location: &Location) -> Option<usize> {
    match all.binary_search(location) {
        Ok(exact) => Some(exact),
        // Without its names, a location sorts just before itself. Generated code can have several.
        Err(next) => {
            let place = (location.kind, &location.binary, location.offset);
            let is_there =
                |index| all.get(index).is_some_and(|it: &Location| (it.kind, &it.binary, it.offset) == place);
            (location.symbols.is_empty() && is_there(next) && !is_there(next + 1)).then_some(next)
        }
    }
}

impl<'a> Listing<'a> {
    pub(crate) fn new(timeline: &'a Timeline, profile: &'a Profile) -> Self {
        let own = timeline.final_locations(profile).into_iter();
        let (shown, forms): (Vec<_>, _) = match &profile.original {
            None => (own.map(Cow::Borrowed).collect(), None),
            Some(original) => {
                let all = &original.locations;
                let named = own.map(|it| index_in(all, it).map_or(it, |index| &all[index]));
                let mut shown = IndexSet::<_, FxBuildHasher>::default();
                let plumbing = timeline.is_by_address || original.detail.plumbing;
                let forms =
                    original.forms(&named.collect::<Vec<_>>(), plumbing, |it| shown.insert_full(it).0 as u32);
                (shown.into_iter().map(Cow::Owned).collect(), Some(forms))
            }
        };
        let in_profile: Vec<_> = shown.iter().map(|it| index_in(profile.locations(), it)).collect();
        let locations = shown.into_iter().zip(&in_profile);
        let locations =
            locations.map(|(own, index)| index.map_or(own, |it| Cow::Borrowed(&profile.locations()[it])));
        Self { timeline, profile, locations: locations.collect(), in_profile, forms }
    }

    /// Calls `visit` with the tasks' changes, and with the samples that the profile's filter kept, of `table` or of
    /// all. Each comes with the number of its recording, and its time.
    pub(crate) fn for_each(
        &self,
        table: Option<&Table>,
        mut visit: impl FnMut(u32, Time, Entry<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let Self { timeline, profile, .. } = *self;
        let is_wanted =
            |view| table.is_none_or(|it| table_of(profile, view).is_some_and(|own| std::ptr::eq(own, it)));
        let is_wanted: Vec<_> = timeline.views.iter().map(is_wanted).collect();
        let mut is_shown = timeline.heap_blocks.entry_filter();
        timeline.log.for_each(|Record { time, task, recording, sample, change }| {
            let task = task.map(|it| Task { pid: it.pid, tid: it.tid });
            let Some(sample) = sample else {
                return visit(recording, Time(time), Entry::Task(task.unwrap_or_default(), change));
            };
            let frames = &self.frames(&sample);
            let is_kept = profile.keeps(frames.iter().filter_map(|(_, it)| self.in_profile[*it as usize]));
            let records::Sample { measures, thread_name, labels, cpu, count, .. } = sample;
            let (thread_name, labels) = (thread_name.as_deref(), &Label::collect(labels));
            for mut measure in measures {
                let (view, values) = (&timeline.views[measure.view as usize], &mut measure.values);
                let heap_view = measure.heap_view.and_then(HeapView::from_repr);
                if is_shown(heap_view, values)
                    && is_kept
                    && is_wanted[measure.view as usize]
                    && !profile.hides(view, task, labels)
                {
                    let sample = Sample { view, task, thread_name, labels, cpu, count, values, frames };
                    visit(recording, Time(time), Entry::Sample(sample))?;
                }
            }
            Ok(())
        })
    }

    fn frames(&self, sample: &records::Sample) -> Vec<(RuntimeAddress, u32)> {
        let frames =
            sample.addresses.iter().zip(&sample.locations).map(|(at, it)| (RuntimeAddress(*at), *it));
        let Some(forms) = &self.forms else { return frames.collect() };
        let has_managed = sample.locations.iter().any(|it| forms[*it as usize].is_managed);
        let shown = |form: Form| if has_managed { form.reduced } else { Some(form.whole) };
        frames.filter_map(|(address, it)| Some((address, shown(forms[it as usize])?))).collect()
    }
}

/// Views are matched as in a merge: by name, or failing that by what they measure.
fn table_of<'a>(profile: &'a Profile, view: &View) -> Option<&'a Table> {
    let tables = || profile.tables().iter();
    tables().find(|it| it.view.name == view.name).or_else(|| tables().find(|it| it.view.is_like(view)))
}
