//! Finds the frames at the start of a stack that stand for a process or a thread, and not for a function.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashSet;

use super::pairing::Input;
use crate::pipeline::{Location, Profile, StackId};
use crate::sinks::{SampleThread, field};

/// Functions that nothing calls. In folded stacks, a field before one of them is a thread's name.
const ROOTS: [&str; 8] = [
    "_start",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "__GI___clone3",
    "runtime.goexit",
    Location::TRUNCATED,
];

/// py-spy's `process 7:"python a.py"` and `thread (8): name`, austin's `P7` and `T0:8`, and
/// async-profiler's `[name tid=8]`.
static ID: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"^(process \d+:".*|thread \((0x)?[[:xdigit:]]+\)(:.*)?|P\d+|T(\d+:)?\d[[:xdigit:]]*|\[(.* )?tid=\d+\])$"#,
    )
});

/// `app-7/8` of FlameGraph's scripts, and threads such as `pool-1-thread-3`, `Worker #2` or `kworker/0:1`.
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| pattern(r"[-/# ]\d+(:\d+)?$"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the tests use it")
}

fn outermost(profile: &Profile, location: u32) -> String {
    field(&profile.locations()[location as usize].names().next_back().unwrap_or_default()).into_owned()
}

/// Calls `visit` with the depth, the id and the location of each stack of one frame. Where that returns `true`, the
/// stack's callees are visited too.
fn visit_outermost(profile: &Profile, mut visit: impl FnMut(usize, StackId, u32) -> bool) {
    // The stacks are numbered depth first, so only those on the current path can still have callees.
    let mut open = vec![StackId::EMPTY];
    for (stack, caller, location) in profile.stacks().iter() {
        if open.last().is_some_and(|last| caller <= *last) {
            open.truncate(open.partition_point(|it| *it <= caller));
            if visit(open.len() - 1, stack, location) {
                open.push(stack);
            }
        }
    }
}

/// The stacks of `input` that consist only of names of processes and threads.
pub(super) fn threads(input: &Input<'_>, other: &Input<'_>) -> FxHashSet<StackId> {
    let (mut threads, profile) = (named(input, other), input.profile);
    visit_outermost(profile, |depth, stack, location| {
        let name = outermost(profile, location);
        let is_text = profile.locations()[location as usize].binary.is_none();
        let next = profile.stacks().pop(StackId::at(stack.index() + 1));
        let is_first_of_several = depth == 0 && next.is_some_and(|(caller, _)| caller == stack);
        let is_thread = is_text && (ID.is_match(&name) || is_first_of_several && NUMBERED.is_match(&name));
        threads.extend(is_thread.then_some(stack));
        is_thread
    });
    threads
}

/// For each first field: its stack, its name, and whether one of [`ROOTS`] follows it.
fn first_fields(profile: &Profile) -> Vec<(StackId, String, bool)> {
    let mut fields = Vec::<(StackId, String, bool)>::new();
    visit_outermost(profile, |depth, stack, location| {
        let name = outermost(profile, location);
        match fields.last_mut().filter(|_| depth > 0) {
            Some((.., precedes_root)) => *precedes_root |= ROOTS.contains(&name.as_str()),
            None => fields.push((stack, name, false)),
        }
        depth == 0
    });
    fields
}

/// In folded stacks, the first fields that are threads' names: those that precede one of [`ROOTS`], or that
/// the other input has as threads.
fn named(input: &Input<'_>, other: &Input<'_>) -> FxHashSet<StackId> {
    if !input.is_folded() {
        return FxHashSet::default();
    }
    let origins = other.column.table.rows.chunk_by(|a, b| a.origin == b.origin).map(|rows| &rows[0].origin);
    let named = origins.filter_map(|origin| SampleThread::of(origin).name);
    let mut known: FxHashSet<String> = named.map(|name| field(name).into()).collect();
    for (_, name, precedes_root) in first_fields(other.profile) {
        match other.is_folded() && precedes_root {
            true => known.insert(name),
            false => known.remove(&name),
        };
    }
    let first = first_fields(input.profile).into_iter();
    first.filter(|(_, name, precedes_root)| *precedes_root || known.contains(name)).map(|it| it.0).collect()
}
