//! Splits a profile's rows into series: by view, and by the labels that say where a process ran.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::labels::{LabelFilter, Resource, identifier};
use crate::pipeline::{Accumulation, Origin, Profile, Row, StackId, Table, ValueType, View};

pub(super) struct Series {
    pub resource: Resource,
    /// Its rows are sorted by origin, and have only the labels that are sent.
    pub table: Table,
}

pub(super) fn of(profile: &Profile, labels: &mut LabelFilter) -> Vec<Series> {
    labels.begin(profile);
    // `heap` has all the values of `allocs`, and a peak is not a level that a server could plot.
    let has_heap = profile.tables().iter().any(|table| table.view.name == View::HEAP);
    let is_sent = |table: &&Table| {
        !(has_heap && [View::ALLOCS, View::PEAK, View::TEMPORARY].contains(&&*table.view.name))
    };
    let mut all = Vec::new();
    for table in profile.tables().iter().filter(is_sent) {
        // The servers join these names into one that must be valid in a query, so a dash is refused.
        let mut view = table.view.clone();
        for value in view.values.iter_mut().chain([&mut view.period_type]) {
            *value = ValueType::new(&identifier(&value.name), &identifier(&value.unit));
        }
        let mut by_resource = BTreeMap::<_, BTreeMap<(Arc<Origin>, StackId), Row>>::new();
        for rows in table.rows.chunk_by(|one, other| Arc::ptr_eq(&one.origin, &other.origin)) {
            let (resource, origin) = labels.divide(&rows[0].origin, profile);
            let origin = Arc::new(origin);
            let sums = by_resource.entry(resource).or_default();
            for row in rows {
                let empty =
                    || Row { origin: origin.clone(), stack: row.stack, count: 0, values: Default::default() };
                let sum = sums.entry((origin.clone(), row.stack)).or_insert_with(empty);
                sum.count = sum.count.saturating_add(row.count);
                sum.values.add(&row.values);
            }
        }
        for (index, (resource, sums)) in by_resource.into_iter().enumerate() {
            // Lost samples belong to no series, so they are counted in the first.
            let lost = if index == 0 { table.lost } else { 0 };
            all.push(Series {
                resource,
                table: Table { view: view.clone(), rows: sums.into_values().collect(), lost },
            });
        }
    }
    all
}

impl Series {
    /// The name by which the servers know its kind of profile.
    pub(super) fn name(&self) -> String {
        match &*self.table.view.name {
            View::ON_CPU => "process_cpu".into(),
            View::HEAP | View::ALLOCS => "memory".into(),
            other => identifier(other),
        }
    }

    pub(super) fn halves(&self) -> [Self; 2] {
        let (first, second) = self.table.rows.split_at(self.table.rows.len() / 2);
        [(first, self.table.lost), (second, 0)].map(|(rows, lost)| Self {
            resource: self.resource.clone(),
            table: Table { view: self.table.view.clone(), rows: rows.to_vec(), lost },
        })
    }

    /// A series for each of its values, without the rows in which that is 0.
    pub(super) fn by_value(&self) -> impl Iterator<Item = Self> {
        let Table { view, rows, lost } = &self.table;
        let each = view.values.iter().enumerate().map(|(index, value)| {
            let rows = rows.iter().filter(|row| row.values[index] != 0);
            let rows = rows.map(|row| Row { values: row.values[index..=index].into(), ..row.clone() });
            // A heap is a level, but its `alloc_` values are those of one interval.
            let is_sum = view.is_of_heap() && value.name.starts_with("alloc_");
            let view = View {
                values: vec![value.clone()],
                default_value: 0,
                counted: false,
                accumulation: if is_sum { Accumulation::Sum } else { view.accumulation },
                ..view.clone()
            };
            Self { resource: self.resource.clone(), table: Table { view, rows: rows.collect(), lost: *lost } }
        });
        each.filter(|series| !series.table.rows.is_empty())
    }
}
