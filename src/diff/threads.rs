//! Finds the frames at the start of a stack that stand for a process or a thread, and not for a function.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashSet;

use super::pairing::Input;
use crate::pipeline::{LabelValue, Location, Profile, StackId};
use crate::sinks::field;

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

/// The stacks of `input` that consist only of names of processes and threads.
pub(super) fn threads(input: &Input<'_>, other: &Input<'_>) -> FxHashSet<StackId> {
    let (mut threads, callees) = (named(input, other), input.profile.stacks().callees());
    let mut pending = vec![StackId::EMPTY];
    while let Some(caller) = pending.pop() {
        for &(stack, location) in callees.of(caller) {
            let name = outermost(input.profile, location);
            let is_text = input.profile.locations()[location as usize].binary.is_none();
            let is_first_of_several = caller == StackId::EMPTY && !callees.of(stack).is_empty();
            if is_text && (ID.is_match(&name) || is_first_of_several && NUMBERED.is_match(&name)) {
                threads.insert(stack);
                pending.push(stack);
            }
        }
    }
    threads
}

/// In folded stacks, the first fields that are threads' names: those that precede one of [`ROOTS`], or that
/// the other input has as threads.
fn named(input: &Input<'_>, other: &Input<'_>) -> FxHashSet<StackId> {
    if !input.is_folded() {
        return FxHashSet::default();
    }
    // For each first field: its stack, its name, and whether one of `ROOTS` follows it.
    let first_fields = |profile: &Profile| {
        let callees = profile.stacks().callees();
        let first = callees.of(StackId::EMPTY).iter().map(|&(stack, location)| {
            let is_root = |it: &(_, u32)| ROOTS.contains(&outermost(profile, it.1).as_str());
            (stack, outermost(profile, location), callees.of(stack).iter().any(is_root))
        });
        first.collect::<Vec<_>>()
    };
    let origins = other.column.table.rows.chunk_by(|a, b| a.origin == b.origin).map(|rows| &rows[0].origin);
    let named = origins.filter_map(|origin| match (&origin.thread, origin.labels.get("comm")) {
        (Some(thread), _) => Some(&thread.name),
        (None, Some(LabelValue::Text(name))) => Some(name),
        _ => None,
    });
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
