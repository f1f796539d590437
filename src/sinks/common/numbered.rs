//! Merges tasks and threads whose names differ only in a number, such as `Task-1` and `Task-2`. Kept apart,
//! they would split a graph into a sliver for each.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::sample_thread::SampleThread;
use crate::pipeline::{FrameKind, Location, Profile, StackId};

/// `name` with `N` for each number that stands alone or ends it: `pool-N-thread-N`, but `C2 CompilerN`.
/// The readers of runtimes call tasks so too, once they have seen too many names.
pub(crate) fn without_numbers(name: &str) -> String {
    let (mut pattern, mut rest) = (String::new(), name);
    while let Some(start) = rest.find(|it: char| it.is_ascii_digit()) {
        let (before, number) = rest.split_at(start);
        rest = number.trim_start_matches(|it: char| it.is_ascii_digit());
        let stands_alone = !before.ends_with(char::is_alphabetic) && !rest.starts_with(char::is_alphabetic);
        let is_counter = stands_alone || matches!(rest, "" | "]");
        pattern.extend([before, if is_counter { "N" } else { &number[..number.len() - rest.len()] }]);
    }
    pattern + rest
}

/// As [`without_numbers`], for names that may be a program's: `python3` stays as it is.
pub(crate) fn without_lone_numbers(name: &str) -> String {
    let words = name.split_inclusive(|it: char| !it.is_alphanumeric()).flat_map(|word| {
        let rest = word.trim_start_matches(|it: char| it.is_ascii_digit());
        let is_number = rest.len() < word.len() && !rest.starts_with(char::is_alphabetic);
        if is_number { ["N", rest] } else { [word, ""] }
    });
    words.collect()
}

/// The names of a profile's tasks and threads that have a numbered sibling, each with the name that they share.
#[derive(Default)]
pub(crate) struct Numbered<'a>(FxHashMap<&'a str, String>);

impl<'a> Numbered<'a> {
    pub(crate) fn of(profile: &'a Profile) -> Self {
        let origins = profile.tables().iter().flat_map(|it| it.rows.chunk_by(|a, b| a.origin == b.origin));
        let threads = origins.filter_map(|rows| SampleThread::of(&rows[0].origin).name);
        let tasks = profile.locations().iter().filter(|it| matches!(it.kind, FrameKind::Task(_)));
        // Folded stacks have a thread's name as their first frame.
        let roots = profile.stacks().iter().filter(|(_, caller, _)| *caller == StackId::EMPTY);
        let roots = roots.filter_map(|(.., location)| bare_name(&profile.locations()[location as usize]));
        let roots = roots.filter(|it| it.trim_end_matches(char::is_numeric).ends_with(['-', '#', '/']));

        let names: BTreeSet<_> = threads.chain(tasks.filter_map(bare_name)).chain(roots).collect();
        let mut groups = FxHashMap::<_, Vec<_>>::default();
        for name in names {
            groups.entry(without_numbers(name)).or_default().push(name);
        }
        groups.retain(|_, names| names.len() > 1);
        Self(groups.iter().flat_map(|(group, names)| names.iter().map(|it| (*it, group.clone()))).collect())
    }

    pub(crate) fn group_of_thread(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn group_of_frame(&self, location: &Location) -> Option<&str> {
        self.group_of_thread(bare_name(location)?)
    }
}

/// The name of a frame that is only a name, with no binary and no source file.
fn bare_name(location: &Location) -> Option<&str> {
    match &location.symbols[..] {
        [symbol] if location.binary.is_none() && symbol.file.is_none() => Some(&symbol.function),
        _ => None,
    }
}
