//! The programs whose heaps are profiled, and what is true of them.

use crate::support::*;

pub const RECORD_ALL: &str = "record --heap --heap-interval 1 -o {view}.folded";

/// The bytes that the scenario `family` allocates under each function, and those that stay live.
const FAMILY: [(&str, i64, i64); 13] = [
    ("family;by_malloc", 1000, 1000),
    ("family;by_calloc", 3000, 3000),
    ("family;by_realloc", 400_010, 400_000),
    ("family;by_reallocarray", 5000, 5000),
    ("family;by_posix_memalign", 6000, 6000),
    ("family;by_aligned_alloc", 7040, 7040),
    ("family;by_memalign", 8000, 8000),
    ("family;by_valloc", 9000, 9000),
    ("family;by_strdup", 12, 12),
    ("family;not_grown", 777, 777),
    ("family;failing", 0, 0),
    ("family;churn", 100_000, 0),
    ("handed_over", 123_456, 0),
];

/// A folder with `tests/programs/heap.c` in it as `heap`.
pub fn built(compiler: &str, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    let source = if compiler == "g++" { "heap.cc" } else { "heap.c" };
    scratch.compile("heap", compiler, source, &format!("{AS_SHIPPED} {flags}"));
    scratch
}

pub fn has_library(name: &str) -> bool {
    let found = Ran::of(std::process::Command::new("cc").arg(format!("-print-file-name={name}")));
    requires(name, found.stdout.starts_with('/'))
}

/// Asserts the bytes that were allocated under each path, and those that are live.
#[track_caller]
pub fn assert_bytes(scratch: &Scratch, truth: &[(&str, i64, i64)]) {
    let [allocs, heap] = ["allocs.folded", "heap.folded"].map(|name| scratch.stacks(name).whole());
    let found = truth.iter().map(|(path, ..)| (*path, allocs.under(path).total(), heap.under(path).total()));
    assert_eq!(found.collect::<Vec<_>>(), truth, "{}", scratch.stacks("allocs.folded"));
}

#[track_caller]
pub fn assert_family(scratch: &Scratch) {
    assert_bytes(scratch, &FAMILY);
    let leaves = scratch.stacks("heap.folded").under("main;by_malloc");
    assert_eq!(leaves.matching(|frames| frames.last().is_some_and(|it| it == "by_malloc")).total(), 1000);
}

#[track_caller]
pub fn assert_news(scratch: &Scratch) {
    let kept = [("by_new", 1000), ("by_array", 3000), ("by_aligned", 2048), ("by_nothrow", 4000)];
    assert_bytes(scratch, &kept.map(|(path, bytes)| (path, bytes, bytes)));
    assert_bytes(scratch, &[("main;deleted", 6048, 0)]);
}

#[track_caller]
pub fn assert_forks(scratch: &Scratch) {
    assert_bytes(
        scratch,
        &[
            ("inherited", 1111, 1111),
            ("in_child", 2222, 2222),
            ("before_exec", 3333, 0),
            ("leak", 4444, 4444),
        ],
    );
}

#[track_caller]
pub fn assert_near(found: i64, truth: i64, percent: i64) {
    assert!((found - truth).abs() <= truth * percent / 100, "{found}, not {truth} ± {percent}%");
}

#[track_caller]
pub fn assert_quiet(ran: Ran) {
    assert!(ran.status == Some(0) && !ran.stderr.contains("warning:"), "{ran:?}");
}

/// Asserts what the scenario `temporaries 0` has in that view.
#[track_caller]
pub fn assert_temporaries(scratch: &Scratch) {
    let temporary = scratch.stacks("temporary.folded");
    assert_eq!(["first", "second", "third", "regrown"].map(|it| temporary.under(it).total()), [0, 1, 0, 1]);
}
