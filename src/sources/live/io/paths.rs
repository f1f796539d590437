//! Builds a call's paths from its name arguments and the paths of its descriptors, which BPF sends once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::layout::{
    BAD_DESCRIPTOR, CallRecord, FOLDER_SLOT, NO_SLOT, PATH_MAX, PathRecord, SLOTS, UNREADABLE_NAME,
};
use crate::pipeline::FileCall;

/// A mirror of BPF's cache of paths, by tid and slot.
#[derive(Default)]
pub(super) struct Paths(FxHashMap<(u32, u8), Arc<str>>);

impl Paths {
    pub(super) fn learn(&mut self, record: PathRecord, path: &str) {
        self.0.insert((record.tid, record.slot as u8), path.into());
    }

    pub(super) fn forget(&mut self, tid: u32) {
        (0..SLOTS as u8).for_each(|slot| drop(self.0.remove(&(tid, slot))));
    }

    /// The paths of a call's two operands. `names` is what follows its record.
    pub(super) fn of(&self, record: &CallRecord, mut names: &[u8]) -> [Option<Arc<str>>; 2] {
        [0, 1].map(|which| {
            let base = || match record.slots[which] {
                NO_SLOT => None,
                BAD_DESCRIPTOR => Some("[bad descriptor]".into()),
                slot => {
                    Some(self.0.get(&(record.tid, slot)).map_or_else(|| FileCall::UNKNOWN.into(), Arc::clone))
                }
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
    use super::join;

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
}
