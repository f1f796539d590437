//! Adds to a sample the labels that its program gave to its own work, such as Go's pprof labels. The program
//! chooses their keys and values, so they may neither pass for stackreel's own nor grow without bound.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::pipeline::{LabelValue, Labels, Origin, RawSample};

/// The keys to which filters, sinks or servers give a meaning.
const RESERVED: [&str; 24] = [
    "cgroup_path",
    "comm",
    "command",
    "container_id",
    "container_name",
    "cpu",
    "gc",
    "gil",
    "host",
    "lock",
    "namespace",
    "pid",
    "pod_name",
    "pod_uid",
    "service_name",
    "stack",
    "state",
    "task",
    "thread",
    "tid",
    "wait",
    "waiter_tid",
    "waker",
    "waker_tid",
];
/// Prometheus settles a clash of keys with the same prefix.
const PREFIX: &str = "exported_";

/// A request's id has a new value each time. Its further values become `[other]`, and the route beside it stays.
const MAX_VALUES: usize = 1000;
/// For all keys and followed processes together.
const MAX_PAIRS: usize = 16_384;

/// The labels that have been seen since the start, or since the last interval's end.
#[derive(Default)]
pub(crate) struct ProgramLabels {
    /// By pid and key.
    values: FxHashMap<(u32, Arc<str>), FxHashSet<LabelValue>>,
    pairs: usize,
}

impl ProgramLabels {
    /// Moves [`RawSample::program_labels`] among the sample's labels.
    pub(super) fn admit(&mut self, sample: &mut RawSample, of_process: Option<&Labels>) {
        let (pid, other) = (sample.task.unwrap_or_default().pid, || LabelValue::Text(Origin::OTHER.into()));
        // The empty key has no place in pprof.
        for (key, value) in
            std::mem::take(&mut sample.program_labels).into_iter().filter(|it| !it.0.is_empty())
        {
            let is_taken = is_reserved(&key) || of_process.is_some_and(|it| it.contains_key(&key));
            let key: Arc<str> = if is_taken { format!("{PREFIX}{key}").into() } else { key };
            let (has_room, entry) = (self.pairs < MAX_PAIRS, (pid, key.clone()));
            if !has_room && !self.values.contains_key(&entry) {
                sample.labels.insert(Origin::OTHER.into(), other());
                continue;
            }
            let values = self.values.entry(entry).or_default();
            if has_room && values.len() < MAX_VALUES {
                self.pairs += usize::from(values.insert(value.clone()));
            }
            sample.labels.entry(key).or_insert(if values.contains(&value) { value } else { other() });
        }
    }

    /// Frees the room that the labels of all processes but those to `keep` take.
    pub(super) fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        let gone = self.values.extract_if(|(pid, _), _| !keep(*pid));
        self.pairs -= gone.map(|(_, values)| values.len()).sum::<usize>();
    }
}

/// A server is sent `service.name` as `service_name`, so punctuation does not tell keys apart.
fn is_reserved(key: &str) -> bool {
    let plain = key.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' });
    let plain = plain.skip_while(|it| *it == '_');
    RESERVED.iter().any(|it| it.chars().eq(plain.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs.iter().map(|(key, value)| ((*key).into(), LabelValue::Text((*value).into()))).collect()
    }

    fn admitted(seen: &mut ProgramLabels, pairs: &[(&str, &str)]) -> Labels {
        let mut sample = RawSample { program_labels: labels(pairs), ..RawSample::default() };
        seen.admit(&mut sample, Some(&labels(&[("team", "shop")])));
        sample.labels
    }

    #[test]
    fn a_program_cannot_set_the_labels_that_have_a_meaning() {
        let given = [("state", "a"), ("__service.name", "b"), ("team", "c"), ("route", "d"), ("", "e")];
        let shown = [
            ("exported_state", "a"),
            ("exported___service.name", "b"),
            ("exported_team", "c"),
            ("route", "d"),
        ];
        assert_eq!(admitted(&mut ProgramLabels::default(), &given), labels(&shown));
    }

    #[test]
    fn a_key_with_ever_new_values_leaves_the_others_whole() {
        let mut seen = ProgramLabels::default();
        for id in 0..MAX_VALUES {
            admitted(&mut seen, &[("id", &id.to_string())]);
        }
        let shown = labels(&[("id", "[other]"), ("route", "/pay")]);
        assert_eq!(admitted(&mut seen, &[("id", "new"), ("route", "/pay")]), shown);
        assert_eq!(admitted(&mut seen, &[("id", "7")]), labels(&[("id", "7")]));
    }

    #[test]
    fn ever_new_keys_are_bounded() {
        let mut seen = ProgramLabels::default();
        for key in 0..MAX_PAIRS {
            admitted(&mut seen, &[(&key.to_string(), "")]);
        }
        assert_eq!(
            admitted(&mut seen, &[("new", ""), ("7", "")]),
            labels(&[("7", ""), ("[other]", "[other]")])
        );
        assert_eq!(seen.values.len(), MAX_PAIRS);
    }

    #[test]
    fn the_labels_of_an_ended_process_leave_room_for_new_ones() {
        let mut seen = ProgramLabels::default();
        for key in 0..MAX_PAIRS {
            admitted(&mut seen, &[(&key.to_string(), "")]);
        }
        seen.retain(|_| true);
        assert_eq!(admitted(&mut seen, &[("new", "")]), labels(&[("[other]", "[other]")]));
        seen.retain(|_| false);
        assert_eq!(admitted(&mut seen, &[("new", "")]), labels(&[("new", "")]));
    }
}
