//! Floods of calls and of files, and readers that do not keep up.

use std::io::Read;

use super::traced::{Traced, assert_sums};
use crate::support::*;

#[test]
#[ignore = "slow: stress"]
fn a_flood_has_exact_sums_and_stacks_in_their_true_shares() {
    let Some(traced) = Traced::new() else { return };
    // The ring holds all stacks, however slowly they are read.
    traced.io("-mapSize 256MiB -path /dev/zero -tps _read$ -o run.reel -- ./files flood 800000");
    assert_sums(&traced.sums("-ior run.reel -fields path"), &[("/dev/zero", 800_000)]);
    assert_sums(&traced.sums("-ior run.reel -fields path -count bytes"), &[("/dev/zero", 200_000 * 4099)]);

    traced.io("-ior run.reel -fields stack -o calls.folded");
    traced.io("-ior run.reel -fields stack -count bytes -o bytes.folded");
    let (calls, bytes) = (traced.stacks("calls.folded").whole(), traced.stacks("bytes.folded").whole());
    for (stacks, function, share) in
        [(&calls, "often", 0.5), (&calls, "seldom", 0.25), (&calls, "much", 0.25), (&bytes, "much", 0.999)]
    {
        let found = stacks.under(function).total() as f64 / stacks.total() as f64;
        assert!((found - share).abs() < 0.05, "{found} under {function}: {stacks}");
    }
}

#[test]
#[ignore = "slow: stress"]
fn a_flood_of_files_has_exact_totals_and_no_file_under_anothers_stack() {
    let Some(traced) = Traced::new() else { return };
    traced.io("-mapSize 128MiB -tps faccessat -o run.reel -- ./files many_files 40000");
    assert_sums(&traced.sums("-ior run.reel -fields tracepoint"), &[("faccessat", 40_000)]);
    traced.io("-ior run.reel -fields stack,path -o both.folded");
    let stacks = traced.stacks("both.folded");
    assert_eq!((stacks.under("seek_a;/b").total(), stacks.under("seek_b;/a").total()), (0, 0));
    assert!(stacks.under("seek_a;/a").total() > 0 && stacks.under("[stack not sampled];/a").total() > 0);
}

#[test]
fn a_ring_that_overflows_loses_paths_but_no_calls() {
    let Some(traced) = Traced::new() else { return };
    let script = "kill -STOP $PPID; ./files many_files 20000; kill -CONT $PPID";
    // The shell waits, so that stackreel is reading by the time that it is stopped.
    traced.write("stop.sh", format!("sleep 0.5; {script}"));
    let ran = traced.io("-mapSize 65536 -tps faccessat -fields tracepoint,path -o out.folded -- sh stop.sh");
    let stacks = traced.stacks("out.folded");
    assert_eq!(stacks.under("faccessat").total(), 20_000);
    assert!(
        stacks.under("[unknown]").total() > 19_000
            && ran.stderr.contains("warning: system calls came faster")
    );
}

#[test]
#[ignore = "slow: stress"]
fn rows_that_are_not_read_in_time_are_counted_and_stay_in_the_sums() {
    let Some(traced) = Traced::new() else { return };
    traced.write("flood.sh", "./files bytes 400000; : >done");
    let mut run =
        traced.start(STACKREEL, "io -path /dev/zero -tps _read$ --stats-json stats.json -- sh flood.sh");
    eventually(|| traced.path("done").exists());
    let mut rows = String::new();
    run.0.stdout.take().unwrap().read_to_string(&mut rows).unwrap();
    assert!(run.0.wait().unwrap().success());
    let stats = traced.json("stats.json");
    let dropped = stats["dropped_rows"].as_u64().unwrap();
    assert!(dropped > 0 && stats["lost"] == dropped && stats["samples"] == 400_000, "{stats}");
    assert_eq!(rows.lines().count() as u64 - 1 + dropped, 400_000);
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let Some(traced) = Traced::new() else { return };
    let server = traced.serve("./files", "serve");
    let ran =
        traced.shell(&format!("($0 io -pid {} -duration forever; echo $? >&2) | head -2", server.pid()));
    assert_eq!((ran.stdout.lines().count(), &*ran.stderr), (2, "0\n"));
    assert!(ran.stdout.contains(",pwrite64,10,,10,"), "{ran:?}");
}

#[test]
fn nothing_is_charged_to_a_pause() {
    use stackreel::pipeline::{FileKey, Rank};
    use stackreel::sources::{IoOptions, Live, Mode, Target};

    let Some(traced) = Traced::new() else { return };
    let server = traced.serve("./files", "serve");
    let live = Live::new().mode(Mode::Io).io(IoOptions::new().stacks(false));
    let profiler = stackreel::Profiler::builder(live.attach(Target::Processes(vec![server.pid()])).unwrap());
    let profiler = profiler.start().unwrap();
    let handle = profiler.handle();
    let calls = || {
        handle.snapshot().unwrap().files().top(FileKey::Path, Rank::Calls, 1).pop().unwrap_or_default().calls
    };
    eventually(|| calls() > 0);
    handle.pause();
    let (began, before) = (std::time::Instant::now(), calls());
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(calls() <= before + 1);
    let paused = began.elapsed();
    handle.resume().unwrap();
    eventually(|| calls() > before + 2);
    let profile = profiler.stop().unwrap();
    let gaps: i64 = profile.tables()[0].rows.iter().map(|row| row.values[3]).sum();
    assert!(gaps > 0 && gaps as u128 <= (profile.duration() - paused).as_nanos());
}
