//! With the real perf on the other side: we read what it records, and it reads what we write.

use super::*;

const DWARF: &str = "-e cpu-clock:u --call-graph dwarf";

fn with_perf() -> Option<Scratch> {
    can_record_with_perf().then(Scratch::with_work)
}

/// Runs a script in which `record` profiles `work`, and the build-id cache is in the folder.
#[track_caller]
fn run(scratch: &Scratch, script: &str) -> Ran {
    let record =
        r#"record() { timeout 60 perf record -q --no-bpf-event -c 2000000 "$@" -- ./work both 40; }"#;
    scratch.shell(&format!("set -e; export HOME=$PWD; unset PERF_BUILDID_DIR; {record}; {script}")).ok()
}

/// Our stacks of the file `in`, with what we said about it.
#[track_caller]
fn replay(scratch: &Scratch, flags: &str) -> (Stacks, String) {
    let ran = run(scratch, &format!("$0 replay {flags} -o out.folded"));
    (scratch.stacks("out.folded"), ran.stderr)
}

/// The sum of the periods that `perf script` prints.
fn total_by_perf(scratch: &Scratch, input: &str, event: &str) -> i64 {
    let lines = run(scratch, &format!("perf script -i {input} -F period,event")).stdout;
    let periods =
        lines.lines().filter(|line| line.contains(event)).map(|line| line.split_whitespace().next());
    periods.map(|period| period.unwrap().parse::<i64>().unwrap()).sum()
}

#[track_caller]
fn assert_named(stacks: &Stacks) {
    stacks.assert_mostly(&stacks.whole().under("work;_start;main;both;spend"));
}

#[test]
fn files_pipes_and_folders_compressed_or_not_give_perfs_total_and_whole_stacks() {
    let Some(scratch) = with_perf() else { return };
    for output in ["-o in", "-z -o in", "-o - >in", "--threads -o in", "--threads -z -o in"] {
        run(&scratch, &format!("rm -rf in; record {DWARF} {output}"));
        let (stacks, said) = replay(&scratch, "in");
        assert_named(&stacks);
        assert_eq!(stacks.total(), total_by_perf(&scratch, "in", "cpu-clock"), "{output}");
        assert!(!said.contains("warning"), "{output}: {said}");
    }
    assert_says(&replay(&scratch, "in/data").1, "replay its whole folder");
    run(&scratch, "rm in/data.*");
    assert_says(&replay(&scratch, "in").1, "replay its whole folder");
}

#[test]
fn a_running_perf_can_be_piped_in() {
    let Some(scratch) = with_perf() else { return };
    for flags in ["", "-z"] {
        run(&scratch, &format!("record {DWARF} {flags} -o - | $0 replay - -o out.folded"));
        assert_named(&scratch.stacks("out.folded"));
    }
}

#[test]
fn several_events_and_a_group_have_perfs_totals() {
    let Some(scratch) = with_perf() else { return };
    for events in ["cpu-clock:u,page-faults/period=1/u", "'{cpu-clock,page-faults}:Su'"] {
        // A group reads only the counts of the CPU that it samples, and most faults come before any sample.
        run(&scratch, &format!("taskset -pc 0 $$; record -g -e {events} -o in"));
        let profile = read(&scratch.read("in"));
        let expected = ["cpu-clock", "page-faults"].map(|event| total_by_perf(&scratch, "in", event));
        assert!(
            expected[1] > 0 && totals(&profile).iter().map(|it| it.1).eq(expected),
            "{:?}, {expected:?}",
            totals(&profile)
        );
    }
}

#[test]
fn a_binary_is_found_by_its_build_id_and_a_rebuilt_one_is_not_used() {
    let Some(scratch) = with_perf() else { return };
    run(
        &scratch,
        &format!(
            "record {DWARF} -o in; $0 replay in -o kept.reel; mkdir -p kept/below; mv work kept/below/other"
        ),
    );
    scratch.build("work", "cc -Wl,--build-id=0x0123456789abcdef");
    assert_named(&replay(&scratch, "in").0);

    run(&scratch, "rm -r .debug");
    let (stacks, said) = replay(&scratch, "in");
    assert_eq!(
        (stacks.under("spend").total(), stacks.total()),
        (0, total_by_perf(&scratch, "in", "cpu-clock"))
    );
    assert_says(&said, "another build id");
    assert_named(&replay(&scratch, "in --symbol-path kept").0);

    run(&scratch, "rm -r work kept");
    assert_named(&replay(&scratch, "kept.reel").0);
}

#[test]
fn without_build_ids_only_the_very_file_or_one_that_is_given_is_used() {
    let Some(scratch) = with_perf() else { return };
    run(&scratch, &format!("record {DWARF} -N -o - >in; mkdir kept; cp -p work kept; chmod go-r work"));
    assert_named(&replay(&scratch, "in").0);
    // The first keeps the inode. The others are told by it, as the recording's own time then says nothing.
    for (change, input) in
        [("cp kept/work work", "in"), ("cp -p kept/work new; mv new work; touch in", "in"), ("true", "- <in")]
    {
        run(&scratch, change);
        let (stacks, said) = replay(&scratch, input);
        assert_eq!((stacks.under("spend").total(), stacks.under("work;_start").total()), (0, 0), "{change}");
        assert_says(&said, "no build id to check it by");
    }
    assert_named(&replay(&scratch, "in --symbol-path kept").0);
}

#[test]
fn the_file_of_a_killed_perf_gives_whole_stacks() {
    let Some(scratch) = with_perf() else { return };
    // The target kills its parent, which is perf, once that has written some samples.
    let target = "until [ $(wc -c <in) -gt 500000 ]; do ./work both 40; done; kill -9 $PPID";
    let record =
        format!("timeout 60 perf record -q --no-bpf-event -c 2000000 {DWARF} -o in -- sh -c '{target}'");
    run(&scratch, &format!("{record} || true"));
    let (stacks, said) = replay(&scratch, "in");
    assert_named(&stacks.under("work"));
    assert_says(&said, "in is unfinished");
}

#[test]
fn perf_reads_our_stacks_periods_tasks_and_build_ids() {
    let Some(scratch) = with_perf() else { return };
    run(
        &scratch,
        "timeout 60 $0 record --perf-data-output ours -o out.folded -o out.jsonl -- ./work family ./work",
    );
    let stacks = scratch.stacks("out.folded");
    assert_eq!(total_by_perf(&scratch, "ours", "cpu-clock"), stacks.total());

    let script = run(&scratch, "perf script -i ours --no-inline -F comm,period,ip,sym");
    let samples = script.stdout.split_terminator("\n\n").map(|it| it.split_whitespace().collect::<Vec<_>>());
    let under = samples
        .filter(|words| ["work", "larger", "both", "main", "_start"].iter().all(|it| words.contains(it)));
    let total: i64 = under.map(|words| words[1].parse::<i64>().unwrap()).sum();
    assert_eq!((total, &*script.stderr), (stacks.under("work;_start;main;both;larger").total(), ""));
    assert!(total > 0);

    let first = run(&scratch, "perf script -i ours --ns -F tid,cpu,time | head -n 1").stdout;
    let ours: serde_json::Value = serde_json::from_str(&run(&scratch, "head -n 1 out.jsonl").stdout).unwrap();
    let [tid, cpu, time] = ["tid", "cpu", "time"].map(|key| ours[key].as_u64().unwrap());
    let expected = format!("{tid} [{cpu:03}] {}.{:09}:", time / 1_000_000_000, time % 1_000_000_000);
    assert_eq!(first.split_whitespace().collect::<Vec<_>>().join(" "), expected);

    let records = run(&scratch, "perf report -i ours --stats").stdout;
    ["COMM", "FORK", "EXIT", "MMAP2", "FINISHED_ROUND"]
        .iter()
        .for_each(|it| assert_says(&records, &format!("{it} events")));
    let report = run(&scratch, "perf report -i ours --stdio -q --no-children -g none -s symbol").stdout;
    assert_says(report.lines().next().unwrap(), "spend");
    let id = run(&scratch, "perf buildid-list -i work").stdout;
    assert_says(&run(&scratch, "perf buildid-list -i ours").stdout, &format!("{} /", id.trim()));
}
