//! Chooses the labels that are sent. A server makes a series of each distinct set of labels, a sample's
//! included, and Pyroscope takes 5,000 series by default. So only the keys on a list are sent, each with a
//! limited number of values.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::PushOptions;
use crate::pipeline::{
    COMMAND_LABEL, LabelValue, Labels, Origin, Profile, SERVICE_LABEL, STATE_LABEL, Thread, WAIT_LABEL,
};
use crate::sinks::common::numbered::without_lone_numbers;

pub(super) const THREAD: &str = "comm";

/// The labels that say where a process ran, and their names in OpenTelemetry's conventions.
pub(super) const RESOURCE_LABELS: [(&str, &str); 7] = [
    (SERVICE_LABEL, "service.name"),
    ("host", "host.name"),
    ("namespace", "k8s.namespace.name"),
    ("pod_name", "k8s.pod.name"),
    ("pod_uid", "k8s.pod.uid"),
    ("container_name", "k8s.container.name"),
    ("container_id", "container.id"),
];

/// The other labels of our own that have few values.
const SAMPLE_LABELS: [&str; 5] = [COMMAND_LABEL, "gc", "gil", STATE_LABEL, WAIT_LABEL];

/// Pyroscope takes 30 labels, among which it counts a sample's, and a few of its own.
const MAX_OTHER_LABELS: usize = 17;
const MAX_NAME_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 2048;

const MAX_SERVICES: usize = 1000;
/// For each other label, within one service.
const MAX_VALUES: usize = 100;
/// A value that has not been sent for an hour leaves its place to another.
const VALUE_LIFETIME_NANOSECONDS: u64 = 3_600_000_000_000;

/// The labels of a series, which always include the service.
pub(super) type Resource = BTreeMap<Arc<str>, Arc<str>>;

pub(super) struct LabelFilter {
    allowed: FxHashSet<Arc<str>>,
    max_other_labels: usize,
    /// By service and key: the values that were sent, each with the time of its latest profile.
    sent: FxHashMap<[Arc<str>; 2], FxHashMap<Arc<str>, u64>>,
    now: u64,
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

impl LabelFilter {
    pub(super) fn new(options: &PushOptions) -> Self {
        let own = RESOURCE_LABELS.iter().map(|(key, _)| *key).chain(SAMPLE_LABELS);
        let allowed = own.chain(options.kept_labels.iter().map(String::as_str)).map(Into::into).collect();
        // Pyroscope makes labels of the resource's attributes too.
        let room = MAX_OTHER_LABELS.saturating_sub(options.resource_attributes.len());
        Self { allowed, max_other_labels: room.max(SAMPLE_LABELS.len()), sent: FxHashMap::default(), now: 0 }
    }

    pub(super) fn allow(&mut self, keys: impl IntoIterator<Item = Arc<str>>) {
        self.allowed.extend(keys);
    }

    /// Forgets the values that are too old by the time of `profile`.
    pub(super) fn begin(&mut self, profile: &Profile) {
        self.now = profile.wall_time().unwrap_or(0);
        self.sent.retain(|_, values| {
            values.retain(|_, time| self.now.abs_diff(*time) < VALUE_LIFETIME_NANOSECONDS);
            !values.is_empty()
        });
    }

    /// `value` cut to size, or `[other]` if its key has too many values already.
    fn limited(&mut self, service: &Arc<str>, key: &str, value: &str) -> Arc<str> {
        let value: Arc<str> = value[..value.floor_char_boundary(MAX_VALUE_BYTES)].into();
        let values = self.sent.entry([service.clone(), key.into()]).or_default();
        let most = if key == SERVICE_LABEL { MAX_SERVICES } else { MAX_VALUES };
        if values.len() >= most && !values.contains_key(&value) {
            return Origin::OTHER.into();
        }
        values.insert(value.clone(), self.now);
        value
    }

    /// What is sent of `origin`: the labels of its series, and those that stay on its samples.
    pub(super) fn divide(&mut self, origin: &Origin, profile: &Profile) -> (Resource, Origin) {
        let texts = origin.labels.iter().filter_map(|(key, value)| match value {
            // Only the program is kept, since a build has ever new file names as arguments.
            LabelValue::Text(text) if &**key == COMMAND_LABEL => Some((key, text.split(' ').next()?)),
            LabelValue::Text(text) => Some((key, &**text)),
            LabelValue::Number(_) => None,
        });
        let texts = texts.filter(|(key, text)| !text.is_empty() && self.allowed.contains(*key));
        let mut texts: BTreeMap<_, _> = texts.map(|(key, text)| (identifier(key), text)).collect();
        let service = texts.remove(SERVICE_LABEL).or(texts.get("container_name").copied());
        let service = service.or(profile.subjects().next()).unwrap_or("unknown_service");
        let service = self.limited(&Arc::default(), SERVICE_LABEL, service);

        let (mut resource, mut labels) =
            (Resource::from([(SERVICE_LABEL.into(), service.clone())]), Labels::new());
        for (key, text) in texts {
            let value = self.limited(&service, &key, text);
            if RESOURCE_LABELS.iter().any(|(it, _)| *it == key) {
                resource.insert(key.into(), value);
            } else if labels.len() < self.max_other_labels {
                labels.insert(key.into(), LabelValue::Text(value));
            }
        }
        let thread = origin.thread.as_ref().filter(|it| !it.name.is_empty());
        let name = thread.map(|it| self.limited(&service, THREAD, &without_lone_numbers(&it.name)));
        (resource, Origin { thread: name.map(|name| Thread { name, task: None }), labels })
    }
}
