//! The heap of `tests/programs/objects.py`, most of which is in the interpreter's own pools.

use super::Python;
use crate::support::*;

with_each_version!(small_objects_count_once_under_their_frames_with_and_without_bpf);
with_each_version!(the_hooked_allocator_changes_no_behaviour);

fn command(python: &Python, options: &str, scene: &str) -> String {
    format!("{} {options} {} {scene}", python.path, program_source("objects.py"))
}

/// `keep_small` has about 750 samples, so its margin is over five standard deviations.
fn small_objects_count_once_under_their_frames_with_and_without_bpf(python: Python) {
    let sources = if can_use_uprobes() { &["perf", "ebpf"][..] } else { &["perf"] };
    for source in sources {
        let record = format!("record --heap --heap-interval 64KiB --source {source} -o {{view}}.folded");
        let ran = python.scratch.stackreel(&format!("{record} -- {}", command(&python, "", "sizes"))).ok();
        assert!(!ran.stderr.contains("warning:"), "{ran:?}");
        let truth: i64 = ran.stdout.trim().parse().unwrap();
        let [heap, allocs] = ["heap.folded", "allocs.folded"]
            .map(|name| super::functions(&python.scratch.stacks(name).whole()));
        let (small, large) =
            (heap.under("sizes;keep_small;small").total(), heap.under("sizes;keep_large").total());
        assert!((small - truth).abs() < truth / 5, "{small}, not {truth}: {heap}");
        assert!((large - (40 << 20)).abs() < 1 << 20, "{large}: {heap}");
        assert!(heap.under("drop_small").total() < 1 << 20, "{heap}");
        assert!(allocs.under("sizes;drop_small").total() > truth / 2, "{allocs}");
    }
}

/// `-X dev` turns on the allocator's debug hooks, which check every block.
fn the_hooked_allocator_changes_no_behaviour(python: Python) {
    for options in ["-W ignore", "-W ignore -X dev"] {
        let command = command(&python, options, "behaviour");
        let bare = python.scratch.shell(&command).ok();
        let record = "record --heap --heap-interval 4KiB --source perf -o out.folded";
        assert_eq!(python.scratch.stackreel(&format!("{record} -- {command}")).ok().stdout, bare.stdout);
    }
}
