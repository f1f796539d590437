//! Splits a profile's rows into series: by view, and by the labels that say where a process ran.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::pipeline::{LabelValue, Labels, Origin, Profile, Row, StackId, Table, Thread, View};

pub(super) const SERVICE: &str = "service_name";

/// The labels that say where a process ran, and their names in OpenTelemetry's conventions.
pub(super) const RESOURCE_LABELS: [(&str, &str); 7] = [
    (SERVICE, "service.name"),
    ("host", "host.name"),
    ("namespace", "k8s.namespace.name"),
    ("pod_name", "k8s.pod.name"),
    ("pod_uid", "k8s.pod.uid"),
    ("container_name", "k8s.container.name"),
    ("container_id", "container.id"),
];

/// Pyroscope takes 30 labels, among which it counts a sample's, and a few of its own.
const MAX_OTHER_LABELS: usize = 17;
const MAX_NAME_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 2048;

pub(super) struct Series {
    /// Its labels among [`RESOURCE_LABELS`], which always include [`SERVICE`].
    pub resource: BTreeMap<&'static str, Arc<str>>,
    /// Its rows have no pids, tids or numeric labels, whose cardinality would overload a server's index.
    pub table: Table,
}

/// `name` as a valid Prometheus label name.
pub(super) fn identifier(name: &str) -> String {
    let plain =
        name.chars().take(MAX_NAME_BYTES - 1).map(|it| if it.is_ascii_alphanumeric() { it } else { '_' });
    let plain: String = plain.collect();
    // Names that begin with two underscores are the server's.
    let rest = plain.trim_start_matches('_');
    if rest.starts_with(|it: char| it.is_ascii_alphabetic()) { rest.into() } else { format!("_{rest}") }
}

fn divide(origin: &Origin, profile: &Profile) -> (BTreeMap<&'static str, Arc<str>>, Arc<Origin>) {
    let (mut resource, mut labels) = (BTreeMap::new(), Labels::new());
    for (key, value) in &origin.labels {
        let LabelValue::Text(text) = value else { continue };
        // Only the program is kept: a build has ever new file names as arguments, and each would be a series.
        let text = if &**key == "command" { text.split(' ').next().unwrap_or_default() } else { text };
        let (key, text): (_, Arc<str>) =
            (identifier(key), text[..text.floor_char_boundary(MAX_VALUE_BYTES)].into());
        match RESOURCE_LABELS.iter().find(|(it, _)| *it == key) {
            _ if text.is_empty() => {}
            Some((key, _)) => drop(resource.insert(*key, text)),
            None if labels.len() < MAX_OTHER_LABELS => {
                drop(labels.insert(key.into(), LabelValue::Text(text)))
            }
            None => {}
        }
    }
    let other_name =
        resource.get("container_name").cloned().or_else(|| profile.subjects().next().map(Into::into));
    resource.entry(SERVICE).or_insert(other_name.unwrap_or_else(|| "unknown_service".into()));
    let thread = origin.thread.clone().filter(|it| !it.name.is_empty()).map(|it| Thread { task: None, ..it });
    (resource, Arc::new(Origin { thread, labels }))
}

pub(super) fn of(profile: &Profile) -> Vec<Series> {
    // `heap` has all the values of `allocs`, and a peak is not a level that a server could plot.
    let has_heap = profile.tables().iter().any(|table| table.view.name == View::HEAP);
    let is_sent = |table: &&Table| {
        !(has_heap && [View::ALLOCS, View::PEAK, View::TEMPORARY].contains(&&*table.view.name))
    };
    let mut all = Vec::new();
    for table in profile.tables().iter().filter(is_sent) {
        let mut by_resource = BTreeMap::<_, BTreeMap<(Arc<Origin>, StackId), Row>>::new();
        for rows in table.rows.chunk_by(|one, other| Arc::ptr_eq(&one.origin, &other.origin)) {
            let (resource, origin) = divide(&rows[0].origin, profile);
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
                table: Table { view: table.view.clone(), rows: sums.into_values().collect(), lost },
            });
        }
    }
    all
}

impl Series {
    pub(super) fn halves(&self) -> [Self; 2] {
        let (first, second) = self.table.rows.split_at(self.table.rows.len() / 2);
        [(first, self.table.lost), (second, 0)].map(|(rows, lost)| Self {
            resource: self.resource.clone(),
            table: Table { view: self.table.view.clone(), rows: rows.to_vec(), lost },
        })
    }
}

/// The start time for the `part`th piece of a series. Each gets its own, since Pyroscope drops profiles with
/// the same labels and the same millisecond as duplicates.
pub(super) fn time_of(profile: &Profile, part: usize) -> u64 {
    profile.wall_time().map_or(0, |time| time.saturating_add(part as u64 * 1_000_000))
}
