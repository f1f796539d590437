//! Leaves processes out by their labels.
//!
//! Labels come from `/proc`, so only user space can decide, at a process's first sample. The samplers are then
//! told to skip that process in the kernel. They forget that every few seconds, so that a process whose labels
//! have changed is seen again, while one that sleeps costs nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::cgroup_namespace;
use crate::pipeline::{COMMAND_LABEL, LabelValue, Labels, SERVICE_LABEL, Time};

const CGROUP: &str = "cgroup_path";
const SKIP_NANOSECONDS: u64 = 5_000_000_000;
/// A younger program is not skipped, since its labels may have been read before it had its arguments or cgroup.
const MIN_AGE_NANOSECONDS: u64 = 1_000_000_000;
/// After this many periods of skipping, a warning says if no process has been included.
const PERIODS_BEFORE_WARNING: u64 = 2;
const MAX_SERVICES_SHOWN: usize = 10;

/// Matches processes by one of their labels; see [`Live::include`](crate::sources::Live::include).
/// In a pattern, `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    key: String,
    /// Any of them may match.
    patterns: Vec<String>,
}

impl Selector {
    /// The processes whose label `key` matches `pattern`. A `command` may lack its arguments.
    pub fn label(key: &str, pattern: &str) -> Self {
        let with_arguments = (key == COMMAND_LABEL).then(|| format!("{pattern} *"));
        Self { key: key.into(), patterns: [pattern.into()].into_iter().chain(with_arguments).collect() }
    }

    /// The processes in the cgroups that match `pattern`, and below them. It is a path as in the label
    /// `cgroup_path` or, from within a cgroup namespace, as on the host. It may have `/sys/fs/cgroup` in front.
    pub fn cgroup(pattern: &str) -> Self {
        let path = pattern.strip_prefix("/sys/fs/cgroup").unwrap_or(pattern).trim_matches('/');
        let path = if path.is_empty() { String::new() } else { format!("/{path}") };
        Self { key: CGROUP.into(), patterns: vec![format!("{path}/*"), path] }
    }

    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        let Some(value) = labels.get(&*self.key).map(LabelValue::to_string) else { return false };
        let on_host = (self.key == CGROUP).then(|| cgroup_namespace::host_path(&value)).flatten();
        let value = on_host.unwrap_or(value);
        self.patterns.iter().any(|pattern| is_match(pattern, &value))
    }
}

fn is_match(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[derive(Clone, Default)]
pub(crate) struct Selection {
    pub included: Vec<Selector>,
    pub excluded: Vec<Selector>,
    /// Whether each process was admitted, with the labels that it had then.
    decided: FxHashMap<u32, (Arc<Labels>, bool)>,
    skipped: FxHashSet<u32>,
    last_reset: Time,
    resets: u64,
    /// Whether a process has been admitted, or the warning that none was has been given.
    needs_no_warning: bool,
    /// Some of the services that were left out, for that warning.
    services: BTreeSet<String>,
    /// What the samplers are still to be told: a process, and whether to skip it.
    pub changes: Vec<(u32, bool)>,
}

impl Selection {
    /// Whether a sample of `pid` is kept. `age` is the nanoseconds for which it has run its program.
    pub(super) fn admits(&mut self, pid: u32, labels: Option<&Arc<Labels>>, age: u64) -> bool {
        // A process that ended before it or its parent was read may have been an excluded one.
        let Some(labels) = labels else { return false };
        let is_admitted = match self.decided.get(&pid) {
            Some((known, is_admitted)) if Arc::ptr_eq(known, labels) => *is_admitted,
            _ => self.decide(pid, labels),
        };
        if is_admitted {
            self.forget(pid);
        } else if age >= MIN_AGE_NANOSECONDS && self.skipped.insert(pid) {
            self.changes.push((pid, true));
        }
        is_admitted
    }

    fn decide(&mut self, pid: u32, labels: &Arc<Labels>) -> bool {
        // The same holds if only its command is known, which the kernel reports.
        let is_unread = labels.keys().all(|key| &**key == COMMAND_LABEL);
        let is_included = self.included.is_empty() || self.included.iter().any(|it| it.matches(labels));
        let is_excluded =
            self.excluded.iter().any(|it| it.matches(labels) || (is_unread && it.key != COMMAND_LABEL));
        let is_admitted = is_included && !is_excluded;
        self.needs_no_warning |= is_admitted;
        if !is_admitted && self.services.len() < MAX_SERVICES_SHOWN {
            self.services.extend(labels.get(SERVICE_LABEL).map(LabelValue::to_string));
        }
        self.decided.insert(pid, (labels.clone(), is_admitted));
        is_admitted
    }

    /// Whether it admits every process.
    pub(crate) fn is_empty(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    /// Stops skipping `pid`, as when it begins another program or becomes a new process's.
    pub(super) fn forget(&mut self, pid: u32) {
        self.changes.extend(self.skipped.remove(&pid).then_some((pid, false)));
    }

    /// Ends the skipping if it is time to. Returns a warning, once, if all that has run has been left out.
    pub(super) fn expire(&mut self, now: Time) -> Option<String> {
        if now.0 < self.last_reset.0 + SKIP_NANOSECONDS {
            return None;
        }
        (self.last_reset, self.resets) = (now, self.resets + 1);
        self.decided.clear();
        self.changes.extend(self.skipped.drain().map(|pid| (pid, false)));
        // The first reset is at the start of the run.
        let is_due =
            self.resets > PERIODS_BEFORE_WARNING && !self.needs_no_warning && !self.services.is_empty();
        self.needs_no_warning |= is_due;
        let services = || self.services.iter().join(", ");
        is_due.then(|| {
            format!("every process that has run so far was left out, such as the services {}", services())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(pairs: &[(&str, &str)]) -> Arc<Labels> {
        Arc::new(pairs.iter().map(|&(key, it)| (key.into(), LabelValue::Text(it.into()))).collect())
    }

    #[test]
    fn a_selector_matches_whole_values_and_whole_folders() {
        let process = labels(&[("cgroup_path", "/system.slice/shop.service"), ("command", "java shop.jar")]);
        for (selector, expected) in [
            (Selector::label("command", "java"), true),
            (Selector::label("command", "jav"), false),
            (Selector::label("command", "j*a *.jar"), true),
            (Selector::label("command", "*.jar*.jar"), false),
            (Selector::label("pod_name", "*"), false),
            (Selector::cgroup("/sys/fs/cgroup/system.slice/"), true),
            (Selector::cgroup("system.slice/shop.service"), true),
            (Selector::cgroup("*/shop.*"), true),
            (Selector::cgroup("/system"), false),
            (Selector::cgroup("/"), true),
        ] {
            assert_eq!(selector.matches(&process), expected, "{selector:?}");
        }
    }

    #[test]
    fn an_excluded_process_is_skipped_until_an_exec_or_for_some_seconds() {
        let (included, excluded) = (vec![Selector::label("a", "x*")], vec![Selector::label("a", "xy")]);
        let mut selection = Selection { included, excluded, ..Selection::default() };
        let mut admits = |pid, value, age| selection.admits(pid, Some(&labels(&[("a", value)])), age);
        let old = MIN_AGE_NANOSECONDS;
        let found = [admits(1, "z", 0), admits(1, "x", old), admits(2, "xy", old), admits(3, "z", old)];
        assert_eq!(found, [false, true, false, false]);
        selection.forget(2);
        selection.expire(Time(SKIP_NANOSECONDS - 1));
        assert_eq!(std::mem::take(&mut selection.changes), [(2, true), (3, true), (2, false)]);
        selection.expire(Time(SKIP_NANOSECONDS));
        assert_eq!(selection.changes, [(3, false)]);
    }

    #[test]
    fn a_process_that_was_never_read_is_left_out_if_it_might_be_excluded() {
        let unread = labels(&[("command", "gzip")]);
        for (key, expected) in [("namespace", false), ("command", true)] {
            let mut selection =
                Selection { excluded: vec![Selector::label(key, "a")], ..Selection::default() };
            assert_eq!([Some(&unread), None].map(|it| selection.admits(1, it, 0)), [expected, false]);
        }
    }

    #[test]
    fn a_selection_that_matches_nothing_is_warned_of_once() {
        for (wanted, warnings) in [("ligth", 1), ("light", 0)] {
            let included = vec![Selector::label("service_name", wanted)];
            let mut selection = Selection { included, ..Selection::default() };
            selection.admits(1, Some(&labels(&[("service_name", "other")])), 0);
            selection.admits(2, Some(&labels(&[("service_name", "light")])), 0);
            let said: Vec<_> =
                (1..9).filter_map(|it| selection.expire(Time(it * SKIP_NANOSECONDS))).collect();
            assert_eq!(said.iter().filter(|it| it.ends_with("services light, other")).count(), warnings);
            assert_eq!(said.len(), warnings);
        }
    }
}
