//! jemalloc, tcmalloc and mimalloc, by their own names and their own `new`.

use stackreel::Profiler;
use stackreel::sinks::{FileSink, Format};
use stackreel::sources::{Live, Mode, Target};

use super::programs::*;
use crate::support::*;

/// Each shared library, and the flags that build `own_names.c` for it.
const SHARED: [(&str, &str); 2] =
    [("libmimalloc.so", "-DMIMALLOC -lmimalloc"), ("libtcmalloc_minimal.so", "-ltcmalloc_minimal")];

fn with_own_names(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("heap", "cc", "own_names.c", &format!("{AS_SHIPPED} {flags}"));
    scratch
}

#[track_caller]
fn assert_own_names(scratch: &Scratch) {
    let kept = [
        ("by_malloc", 1000),
        ("by_calloc", 3000),
        ("by_memalign", 8000),
        ("by_new", 5000),
        ("by_posix_memalign", 6000),
    ];
    assert_bytes(scratch, &kept.map(|(path, bytes)| (path, bytes, bytes)));
    assert_bytes(scratch, &[("by_realloc", 400_010, 400_000), ("churn", 20_000, 0)]);
}

#[test]
fn a_shared_one_is_seen_once_by_each_of_its_names() {
    for (_, flags) in
        SHARED.iter().filter(|(name, _)| can_sample() && has_program("g++") && has_library(name))
    {
        let own = with_own_names(flags);
        assert_quiet(own.stackreel(&format!("{RECORD_ALL} -- ./heap")));
        assert_own_names(&own);
        own.stackreel(&format!("{RECORD_ALL} -- env ./heap")).ends(0, "other functions of its own");

        let flags = format!("-Wl,--no-as-needed {flags}");
        let (plain, with_new) = (built("cc", &flags), built("g++", &flags));
        assert_quiet(plain.stackreel(&format!("{RECORD_ALL} -- ./heap family")));
        assert_family(&plain);
        // mimalloc is built as C, and aborts where it should throw.
        assert_quiet(with_new.stackreel(&format!("{RECORD_ALL} -- ./heap no-throwing")));
        assert_news(&with_new);
    }
}

#[test]
fn a_shared_one_is_seen_in_a_running_program() {
    for (_, flags) in SHARED.iter().filter(|(name, _)| can_use_uprobes() && has_library(name)) {
        let scratch = with_own_names(flags);
        let target = scratch.serve("./heap", "served");
        let live = Live::new().mode(Mode::Heap).heap_interval(1.try_into().unwrap());
        let source = live.attach(Target::Processes(vec![target.pid()])).unwrap();
        let sink = FileSink::new(scratch.path("{view}.folded"), Format::Folded).unwrap();
        scratch.write("go", "");
        Profiler::builder(source).sink(sink).run().unwrap();
        assert_own_names(&scratch);
    }
}

#[test]
fn the_new_of_a_static_one_is_seen_and_still_throws() {
    for name in ["libjemalloc_pic.a", "libtcmalloc_minimal.a"] {
        if can_use_uprobes() && has_program("g++") && has_library(name) {
            let scratch = built("g++", &format!("-l:{name} -lm"));
            scratch.stackreel(&format!("{RECORD_ALL} -- ./heap")).ends(0, "watched by uprobes");
            assert_news(&scratch);
        }
    }
}
