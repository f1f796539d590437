//! Builds a call's paths from its name arguments and the paths of its descriptors, which BPF sends once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::layout::{
    BAD_DESCRIPTOR, CallRecord, FOLDER_SLOT, NO_SLOT, PATH_MAX, PathRecord, SLOTS, UNREADABLE_NAME,
};
use crate::pipeline::{FileCall, Time};

/// How long after a thread's exit its paths are forgotten, if BPF's record of its end has not come.
const GRACE: Duration = Duration::from_secs(1);

/// A mirror of BPF's cache of paths, by tid and slot.
#[derive(Default)]
pub(super) struct Paths {
    by_slot: FxHashMap<(u32, u8), Arc<str>>,
    /// The tids whose exits the side band has reported, oldest first.
    exits: VecDeque<(Time, u32)>,
}

impl Paths {
    pub(super) fn learn(&mut self, record: PathRecord, path: &str) {
        self.by_slot.insert((record.tid, record.slot as u8), path.into());
    }

    pub(super) fn forget(&mut self, tid: u32) {
        (0..SLOTS as u8).for_each(|slot| drop(self.by_slot.remove(&(tid, slot))));
    }

    pub(super) fn note_exit(&mut self, time: Time, tid: u32) {
        self.exits.push_back((time, tid));
    }

    /// Forgets the threads that exited well before `now`, since a full ring drops BPF's record of a thread's end.
    ///
    /// BPF sends no path twice, so a tid must also be gone. It may have been reused, and a thread that execs takes
    /// over that of its process's first thread.
    pub(super) fn expire(&mut self, now: Time, is_gone: impl Fn(u32) -> bool) {
        while let Some((_, tid)) = self.exits.pop_front_if(|(time, _)| time.after(GRACE) < now) {
            if (0..SLOTS as u8).any(|slot| self.by_slot.contains_key(&(tid, slot))) && is_gone(tid) {
                self.forget(tid);
            }
        }
    }

    /// The paths of a call's two operands. `names` is what follows its record.
    pub(super) fn of(&self, record: &CallRecord, mut names: &[u8]) -> [Option<Arc<str>>; 2] {
        [0, 1].map(|which| {
            let base = || match record.slots[which] {
                NO_SLOT => None,
                BAD_DESCRIPTOR => Some("[bad descriptor]".into()),
                slot => Some(
                    self.by_slot
                        .get(&(record.tid, slot))
                        .map_or_else(|| FileCall::UNKNOWN.into(), Arc::clone),
                ),
            };
            let name = match record.name_lengths[which] {
                0 if record.slots[which] == FOLDER_SLOT && record.result == -i64::from(libc::ENOENT) => {
                    return Some("[empty name]".into());
                }
                0 => return base(),
                UNREADABLE_NAME => return Some("[bad address]".into()),
                length => names.split_off(..usize::from(length)).unwrap_or_default(),
            };
            let (text, cut) = (String::from_utf8_lossy(name), if name.len() >= PATH_MAX { "…" } else { "" });
            let path = match base() {
                _ if text.starts_with('/') => join("/", &text),
                Some(base) => join(&base, &text),
                None => text.into_owned(),
            };
            Some((path + cut).into())
        })
    }
}

/// Joins and normalises two paths. A leading `..` is resolved, since `base` has no symbolic links. A later
/// one stays, since the part of `name` before it may be a link.
fn join(base: &str, name: &str) -> String {
    let mut path = String::with_capacity(base.len() + name.len() + 1);
    path.push_str(base.trim_end_matches('/'));
    let mut is_within_base = base.starts_with('/');
    for part in name.split('/').filter(|part| !matches!(*part, "" | ".")) {
        is_within_base &= part == "..";
        match is_within_base {
            true => path.truncate(path.rfind('/').unwrap_or(0)),
            false => path.extend(["/", part]),
        }
    }
    if path.is_empty() { "/".into() } else { path }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_tidied_only_as_far_as_no_link_can_change_its_meaning() {
        for (base, name, path) in [
            ("/a/b", "./c//d/", "/a/b/c/d"),
            ("/a/b", "../c", "/a/c"),
            ("/a/b", "./../../..", "/"),
            ("/a/b", "c/../d", "/a/b/c/../d"),
            ("/", "/etc/./passwd", "/etc/passwd"),
            ("[bad descriptor]", "../c", "[bad descriptor]/../c"),
        ] {
            assert_eq!(join(base, name), path);
        }
    }

    #[test]
    fn the_paths_of_an_exited_thread_are_forgotten_unless_its_tid_is_in_use_again() {
        let (mut paths, ended, reused) = (Paths::default(), 1, 2);
        for tid in [ended, reused] {
            paths.learn(PathRecord { kind: 0, tid, slot: 3 }, "/a");
            paths.note_exit(Time(0), tid);
        }
        paths.expire(Time(1), |tid| tid == ended);
        assert_eq!(paths.by_slot.len(), 2);
        paths.expire(Time(1).after(GRACE), |tid| tid == ended);
        assert_eq!(paths.by_slot.into_keys().collect::<Vec<_>>(), [(reused, 3)]);
    }
}
