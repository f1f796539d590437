//! Launched programs, which preload the library.

use super::programs::*;
use crate::support::*;

fn record_all(scratch: &Scratch, command: &str) {
    assert_quiet(scratch.stackreel(&format!("{RECORD_ALL} -- {command}")));
}

#[test]
fn every_function_of_the_family_is_counted_once_and_no_failed_call() {
    if can_sample() {
        let scratch = built("cc", "");
        record_all(&scratch, "./heap family");
        assert_family(&scratch);
    }
}

#[test]
fn it_needs_no_root_and_root_can_run_the_command_as_another_user() {
    if can_sample_as_nobody() {
        let scratch = built("cc", "");
        assert_quiet(scratch.as_nobody(&format!("{RECORD_ALL} -- ./heap family")));
        assert_family(&scratch);
        assert_quiet(scratch.stackreel(&format!("{RECORD_ALL} --user nobody -- ./heap forks")));
        assert_forks(&scratch);
    }
}

#[test]
fn a_block_counts_in_the_process_that_allocated_it_until_that_execs() {
    if can_sample() {
        let scratch = built("cc", "");
        record_all(&scratch, "./heap forks");
        assert_forks(&scratch);
    }
}

#[test]
fn threads_that_free_each_others_blocks_leave_no_leak() {
    if can_sample() {
        let scratch = built("cc", "");
        record_all(&scratch, "./heap threads 3000");
        let each: i64 = (0..3000).map(|round| 16 + 32 + round % 64).sum();
        assert_bytes(&scratch, &[("swapping", 8 * each, 0)]);
    }
}

#[test]
fn the_peak_has_what_was_live_then_and_nothing_later() {
    if can_sample() {
        let scratch = built("cc", "");
        record_all(&scratch, "./heap peak");
        let peak = scratch.stacks("peak.folded");
        assert_eq!(
            ["by_calloc", "at_the_peak", "by_malloc"].map(|it| peak.under(it).total()),
            [3000, 5_000_000, 0]
        );
    }
}

#[test]
fn a_block_is_temporary_if_its_threads_next_call_frees_it() {
    if can_sample() {
        let scratch = built("cc", "");
        record_all(&scratch, "./heap temporaries 0");
        assert_temporaries(&scratch);
        // Most blocks of `second` are not sampled, and still end those of `first`. It has about 1,000 samples.
        let temporary =
            scratch.record("--heap --heap-interval 2200 --view temporary -- ./heap temporaries 100000");
        assert_near(temporary.under("second").total(), 100_000, 20);
        assert_eq!(temporary.under("first").total(), 0);
    }
}

#[test]
fn the_summary_opens_on_the_peak_of_a_program_that_freed_it() {
    if can_sample() {
        let ran =
            built("cc", "").stackreel("record --heap --heap-interval 1 -o run.reel -- ./heap emptied").ok();
        let mut views = ran.stderr.lines().filter_map(|line| line.split_once(": ")).map(|(view, _)| view);
        assert_eq!(views.find(|it| ["heap", "peak"].contains(it)), Some("peak"), "{ran:?}");
    }
}

#[test]
fn memory_that_is_far_above_the_heap_is_warned_of() {
    if can_sample() {
        built("cc", "").stackreel("record --heap -o run.reel -- ./heap mapped").ends(0, "--memory shows all");
    }
}

#[test]
fn deep_stacks_of_threads_are_whole_and_a_fibers_is_copied_up_to_its_end() {
    if can_sample() {
        let scratch = built("cc", "");
        record_all(&scratch, "./heap stacks");
        assert_bytes(&scratch, &[(&["deep"; 301].join(";"), 6666, 6666), ("in_fiber", 5555, 5555)]);
    }
}

/// Each figure has 1,500 samples or more, so the margins are over four standard deviations.
#[test]
fn samples_are_scaled_without_bias_in_bytes_and_in_objects() {
    if can_sample() {
        let scratch = built("cc", "");
        assert_quiet(scratch.stackreel("record --heap --heap-interval 64KiB -o run.reel -- ./heap sampled"));
        for (value, small, large, churned) in
            [("bytes", 100_000_000, 300_000_000, 200_000_000), ("objects", 2_000_000, 3000, 1_000_000)]
        {
            scratch.stackreel(&format!("replay run.reel --value {value} -o {{view}}.folded")).ok();
            let [allocs, heap] = ["allocs.folded", "heap.folded"].map(|name| scratch.stacks(name));
            assert_near(heap.under("by_malloc").total(), small, 12);
            assert_near(heap.matching(|frames| frames.ends_with(&["sampled".into()])).total(), large, 5);
            assert_near(allocs.under("churn").total(), churned, 9);
            assert_eq!(heap.under("churn").total(), 0);
        }
    }
}

#[test]
fn forked_workers_are_not_all_sampled_alike() {
    if can_sample() {
        let scratch = built("cc", "");
        let words = "record --heap --heap-interval 20000 --view allocs -o out.jsonl -- ./heap workers";
        assert_quiet(scratch.stackreel(words));
        let text = scratch.text("out.jsonl");
        let samples = text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let pids: std::collections::HashSet<_> = samples.map(|sample| sample["pid"].as_u64()).collect();
        // Each of 400 has a chance of 39%.
        assert_near(pids.len() as i64, 157, 33);
    }
}

#[test]
fn new_and_delete_are_seen_and_still_throw() {
    if can_sample() && has_program("g++") {
        let scratch = built("g++", "");
        record_all(&scratch, "./heap");
        assert_news(&scratch);
    }
}

#[test]
fn jemalloc_is_seen_by_all_its_ways_in_whether_linked_or_preloaded() {
    if can_sample() && has_program("g++") && has_library("libjemalloc.so") {
        let linked = built("g++", "-Wl,--no-as-needed -ljemalloc");
        record_all(&linked, "./heap mallocx");
        assert_news(&linked);
        assert_bytes(&linked, &[("by_mallocx", 5110, 5000)]);

        let plain = built("cc", "");
        assert_quiet(plain.shell(&format!("LD_PRELOAD=libjemalloc.so $0 {RECORD_ALL} -- ./heap family")));
        assert_family(&plain);

        linked.stackreel(&format!("{RECORD_ALL} -- env ./heap")).ends(0, "other functions of its own");
    }
}

#[test]
fn the_default_allocator_of_rust_is_seen() {
    if can_sample() && has_program("rustc") {
        let scratch = Scratch::new();
        let leak = "std::mem::forget(std::hint::black_box(vec![1u8; 12345]))";
        scratch
            .write("crab.rs", format!("#[unsafe(no_mangle)] fn leak() {{ {leak} }} fn main() {{ leak() }}"));
        Ran::of(&mut scratch.command("rustc", "crab.rs")).ok();
        record_all(&scratch, "./crab");
        assert_bytes(&scratch, &[("leak", 12345, 12345)]);
    }
}

#[test]
fn musl_whose_calloc_calls_malloc_counts_once() {
    if can_sample() && has_program("musl-gcc") {
        let scratch = built("musl-gcc", "");
        record_all(&scratch, "./heap family");
        let heap = scratch.stacks("heap.folded");
        let found =
            ["by_calloc", "by_realloc", "by_posix_memalign", "churn"].map(|it| heap.under(it).total());
        assert_eq!(found, [3000, 400_000, 6000, 0], "{heap}");
    }
}

#[test]
fn python_frames_are_in_the_stacks_with_root_and_without() {
    if can_use_ebpf()
        && can_switch_user()
        && requires("/usr/bin/python3", std::path::Path::new("/usr/bin/python3").exists())
    {
        let scratch = Scratch::new();
        let script = "import os, time\n\
                      def hoard():\n    return bytes(50 << 20)\n\
                      kept = []\n\
                      for _ in range(100):\n    time.sleep(0.02)\n    kept = [hoard()]\n\
                      os._exit(0)\n";
        scratch.write("hoard.py", script);
        let words = "-o out.folded --heap -- /usr/bin/python3 hoard.py";
        assert_quiet(scratch.stackreel(words));
        assert_quiet(scratch.as_nobody(&words.replace("out", "nobody")));
        for heap in ["out.folded", "nobody.folded"].map(|name| scratch.stacks(name).whole()) {
            assert_near(heap.under("<module> (hoard.py:7);hoard (hoard.py:3)").total(), 50 << 20, 2);
        }
    }
}

#[test]
fn a_capture_replays_to_the_same_bytes_in_every_view_also_beside_another_mode() {
    if can_sample() {
        let scratch = built("cc", "");
        let outputs =
            |name: &str| format!("-o {name}-{{view}}.folded -o {name}-{{view}}.pb.gz -o {name}.jsonl");
        let record = "record --profile --heap --heap-interval 1 -o run.reel";
        scratch.stackreel(&format!("{record} {} -- ./heap forks", outputs("live"))).ok();
        scratch.stackreel("replay run.reel --scrub -o scrubbed.reel").ok();
        for name in ["run", "scrubbed"] {
            scratch.stackreel(&format!("replay {name}.reel {}", outputs(name))).ok();
            for ending in ["-heap.folded", "-allocs.folded", "-peak.folded", "-heap.pb.gz", ".jsonl"] {
                let [live, replayed] = ["live", name].map(|it| scratch.read(&format!("{it}{ending}")));
                assert!(!live.is_empty() && live == replayed, "{name}{ending}");
            }
        }
    }
}

#[test]
fn a_program_that_cannot_be_seen_is_named() {
    if can_use_uprobes() && can_sample_as_nobody() && can_build("cc -static") {
        let scratch = built("cc", "-static");
        scratch.as_nobody(&format!("{RECORD_ALL} -- ./heap family")).ends(0, "the heap of heap is missing");
        Ran::of(&mut scratch.command("strip", "heap")).ok();
        scratch.stackreel("--heap -o root.folded -- ./heap family").ends(0, "static and has no symbols");
        scratch
            .stackreel("--heap -o root.folded -- env -u STACKREEL_HEAP true")
            .ends(0, "without STACKREEL_HEAP");
    }
}

#[test]
fn a_wrong_interval_is_a_wrong_call() {
    let scratch = Scratch::new();
    scratch.stackreel("record --heap --heap-interval 0 -- true").ends(2, "at least 1 byte");
    scratch.stackreel("record --heap --heap-interval 4GiB -- true").ends(2, "less than 4GiB");
    scratch.stackreel("record --heap-interval 1 -- true").ends(2, "not provided:\n  --heap");
}
