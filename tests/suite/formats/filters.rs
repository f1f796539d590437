//! Filters, in the library and on the command line.

use std::time::Duration;

use stackreel::sources::Replay;

use super::builder::*;
use super::*;

/// Three samples a second apart, whose periods are 1, 2 and 4, so that a sum says which were kept.
fn three_processes() -> Vec<u8> {
    let mut file = PerfFile::plain();
    for (name, pid) in ["one", "two", "three"].into_iter().zip(1..) {
        let (time, chain) = (u64::from(100 + pid) * 1_000_000_000, vec![CODE + 0x10, CODE + 0x1021]);
        file.exec(3, pid, name).map(4, pid, CODE, &format!("lib{name}")).map(4, pid, CODE + 0x1000, "root");
        file.sample(Sample { pid, tid: pid, period: 1 << (pid - 1), chain, ..Sample::at(time) });
    }
    file.file()
}

#[test]
fn every_sink_gets_the_samples_that_meet_all_conditions() {
    let (new, second) = (Filter::new, Duration::from_secs(1));
    for (filter, total) in [
        (new(), 7),
        (new().pid(1).pid(3), 5),
        (new().thread("two").thread("t"), 2),
        (new().from(second), 6),
        (new().until(second), 1),
        (new().focus("^libt").unwrap(), 6),
        (new().focus("one").unwrap().focus("two").unwrap(), 3),
        (new().focus("root").unwrap().ignore("two").unwrap(), 5),
        (new().pid(1).pid(2).from(second), 2),
        (new().pid(9), 0),
    ] {
        let output =
            |format| convert(from_bytes(&three_processes()).unwrap(), format, filter.clone()).unwrap();
        for format in [Format::Pprof, Format::PerfData] {
            assert_eq!(totals(&read(&output(format)))[0].1, total, "{format:?} {filter:?}");
        }
        let lines = output(Format::JsonLines).iter().filter(|byte| **byte == b'\n').count();
        assert_eq!(lines as u32, i64::count_ones(total), "{filter:?}");
    }
}

#[test]
fn expressions_see_inlined_functions() {
    let source = Replay::new().file(fixture("demo.reel")).unwrap();
    let kept = Profiler::builder(source).filter(Filter::new().focus("^mix$").unwrap()).run().unwrap();
    let expected = Stacks::of(&replay_fixture("demo.reel")).under("mix");
    assert!(expected.total() > 0);
    assert_eq!(Stacks::of(&kept).0, expected.0);
}

#[cfg(feature = "cli")]
#[test]
fn the_command_takes_each_filter_and_refuses_those_that_make_no_sense() {
    let scratch = Scratch::new();
    scratch.write("in", three_processes());
    for (flags, total) in [
        ("--pid 1,3", 5),
        ("--thread two --thread one", 3),
        ("--from 0.5 --until 1500ms", 2),
        ("--focus libt --ignore two", 4),
    ] {
        scratch.stackreel(&format!("replay in {flags} -o out.folded")).ok();
        assert_eq!(scratch.stacks("out.folded").total(), total, "{flags}");
    }
    scratch.stackreel("replay in --pid 2 -o two.reel").ok();
    assert_eq!(totals(&read(&scratch.read("two.reel"))), [("cpu-clock", 2)]);
    scratch.stackreel("replay in --pid 9").ends(0, "the filters left no samples");
    scratch.stackreel("replay in --focus (").ends(2, "--focus");
    scratch.stackreel("replay in --from 2 --until 1").ends(2, "--until must be later");
    scratch.stackreel("replay in --ignore a -o out.reel").ends(2, "cannot apply");
    for ending in ["csv", "calls.jsonl"].into_iter().chain(cfg!(feature = "parquet").then_some("parquet")) {
        scratch.stackreel(&format!("replay in --focus a -o out.{ending}")).ends(2, "cannot apply");
    }
}
