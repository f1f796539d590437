//! How a run begins and ends, and as whom.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_command_keeps_its_streams_limits_and_status() {
    if !can_sample() {
        return;
    }
    let scratch = Scratch::new();
    let run = |profiler: &str| {
        let command = "sh -c 'cat; ulimit -n; ls /proc/$$/fd; grep -e THP -e Umask /proc/$$/status; nice; echo err >&2; exit 7'";
        scratch.shell(&format!("ulimit -Sn 300; echo in | {profiler} {command}")).ends(7, "err\n").stdout
    };
    assert_eq!(run("$0 -o a.folded --"), run(""));
    scratch.shell("$0 -o a.folded -- sh -c 'kill -9 $$'").ends(137, "wrote a.folded");
    scratch.stackreel("record -o b.reel -- ./absent").ends(1, "cannot run ./absent");
    assert_eq!(scratch.files(), ["a.folded"]);
}

#[test]
fn with_no_output_named_three_are_written_under_the_program_s_name() {
    if can_sample() {
        let scratch = Scratch::new();
        scratch.stackreel("--profile -- true").ok();
        let names: Vec<_> =
            scratch.files().iter().map(|name| name.replace(|it: char| it.is_ascii_digit(), "9")).collect();
        assert_eq!(
            names,
            ["true-999999999999-on-cpu.pb.gz", "true-999999999999.html", "true-999999999999.reel"]
        );
    }
}

#[test]
#[ignore = "slow: long recordings"]
fn a_delay_skips_the_start_and_a_duration_lets_the_command_finish() {
    let _lock = TimingLock::acquire();
    if can_sample() {
        let scratch = Scratch::with_work();
        scratch
            .write("three.sh", "./work both 10; sleep 2; ./work signal; sleep 3; ./work fiber; touch done");
        let stacks = scratch.record("--delay 1.5s --duration 3s -- sh three.sh");
        stacks.assert_time("handler", 200);
        assert_eq!((stacks.under("both").total(), stacks.under("fiber").total()), (0, 0));
        assert!(scratch.path("done").exists());
    }
}

/// A recorder of `target` whose capture has grown by a whole flush.
fn recording(scratch: &Scratch, target: &str) -> Background {
    let recorder = scratch.start(STACKREEL, &format!("record -o run.reel -o out.folded -d forever {target}"));
    eventually(|| scratch.path("run.reel").metadata().is_ok_and(|file| file.len() > 1000));
    recorder
}

#[test]
fn a_signal_ends_the_run_with_complete_outputs() {
    if !can_sample() {
        return;
    }
    for signal in [Signal::INT, Signal::TERM] {
        let scratch = Scratch::with_work();
        let mut server = scratch.serve("./work", "serve");
        let mut recorder = recording(&scratch, &format!("--pid {}", server.pid()));
        recorder.signal(signal);
        assert_eq!(recorder.0.wait().unwrap().code(), Some(0));
        assert!(scratch.stacks("out.folded").under("endless").total() > 0);
        assert!(!scratch.stackreel("replay run.reel").ok().stderr.contains("unfinished"));
        assert!(server.0.try_wait().unwrap().is_none());
    }
}

#[test]
fn sigusr1_writes_numbered_outputs_and_neither_ends_the_run_nor_reaches_the_command() {
    if can_sample() {
        let scratch = Scratch::with_work();
        let mut recorder = recording(&scratch, "-o out.html -- ./work serve");
        for number in 1..=2 {
            recorder.signal(Signal::USR1);
            eventually(|| {
                ["folded", "html"].iter().all(|it| scratch.path(format!("out-{number}.{it}")).exists())
            });
        }
        recorder.signal(Signal::TERM);
        assert_eq!(recorder.0.wait().unwrap().code(), Some(143));
        let totals = ["out-1", "out-2", "out"]
            .map(|it| scratch.stacks(&format!("{it}.folded")).under("endless").total());
        assert!(totals[0] > 0 && totals.is_sorted(), "{totals:?}");
        assert!(!scratch.stackreel("replay run-1.reel -o again.folded").ok().stderr.contains("unfinished"));
        assert_eq!(scratch.read("again.folded"), scratch.read("out-1.folded"));
    }
}

#[test]
fn a_busy_target_makes_the_flight_recorder_write_no_more_often_than_allowed() {
    if can_sample() {
        let scratch = Scratch::with_work();
        let flags = "--keep-last 2s --when-cpu-above 1 --write-pause 1.5s --max-writes 2 -o out.folded -o out.stats.json";
        let mut recorder = scratch.start(STACKREEL, &format!("record {flags} -- ./work serve"));
        eventually(|| scratch.path("out-2.stats.json").exists());
        std::thread::sleep(std::time::Duration::from_secs(2));
        recorder.signal(Signal::TERM);
        recorder.0.wait().unwrap();
        assert!(!scratch.path("out-3.folded").exists());
        assert!(scratch.stacks("out-2.folded").under("endless").total() > 0);
        assert_eq!(
            ["out-2", "out"].map(|it| scratch.json(&format!("{it}.stats.json"))["seconds"].clone()),
            [2.0, 2.0]
        );
        scratch.stackreel("record --offcpu --when-cpu-above 50 -- true").ends(2, "add --profile");
    }
}

#[test]
fn a_signal_to_the_recorder_reaches_its_command_after_the_outputs() {
    if can_sample() {
        let scratch = Scratch::with_work();
        let mut recorder = recording(&scratch, "-- ./work serve");
        recorder.signal(Signal::TERM);
        assert_eq!(recorder.0.wait().unwrap().code(), Some(143));
        assert!(scratch.stacks("out.folded").under("endless").total() > 0);
    }
}

#[test]
fn a_signal_gives_up_the_pipes_that_have_no_reader_and_ends_the_command() {
    if can_sample() {
        let scratch = Scratch::new();
        scratch.shell("mkfifo pipe.reel").ok();
        let mut recorder =
            scratch.start_logging("record --source perf -o pipe.reel -o out.folded -- sleep 600");
        eventually(|| scratch.text("log").contains("waiting for a reader of the pipe pipe.reel"));
        recorder.signal(Signal::TERM);
        eventually(|| recorder.0.try_wait().unwrap().is_some());
        let log = scratch.text("log");
        assert_eq!(recorder.0.wait().unwrap().code(), Some(1), "{log}");
        assert!(log.contains("cannot write pipe.reel") && scratch.path("out.folded").exists(), "{log}");
        // This ends only once the command has closed its standard output too.
        std::io::read_to_string(recorder.0.stdout.take().unwrap()).unwrap();
    }
}

#[test]
fn the_signal_that_ends_a_recording_does_not_give_up_its_pipe() {
    if can_sample() {
        let scratch = Scratch::new();
        scratch.shell("mkfifo pipe.json").ok();
        let mut recorder =
            scratch.start_logging("record --source perf --stats-json pipe.json -o run.reel -- sleep 600");
        eventually(|| scratch.path("run.reel").exists());
        recorder.signal(Signal::TERM);
        eventually(|| scratch.text("log").contains("waiting for a reader of the pipe pipe.json"));
        assert!(recorder.0.try_wait().unwrap().is_none() && scratch.text("pipe.json").contains("\"lost\""));
        recorder.0.wait().unwrap();
        assert!(!scratch.text("log").contains("cannot write"));
    }
}

#[test]
fn a_killed_recorder_leaves_a_capture_with_names_and_a_running_target() {
    if !can_sample() {
        return;
    }
    let scratch = Scratch::with_work();
    let mut server = scratch.serve("./work", "serve");
    let recorder = recording(&scratch, &format!("--pid {}", server.pid()));
    eventually(|| scratch.stackreel("replay run.reel").stdout.contains("larger"));
    drop(recorder);
    scratch.stackreel("replay run.reel -o kept.folded").ends(0, "warning: run.reel is unfinished");
    assert!(scratch.stacks("kept.folded").whole().under("endless;both").total() > 0);
    assert!(server.0.try_wait().unwrap().is_none());
}

#[test]
fn without_privileges_perf_events_stand_in_and_say_so() {
    if !can_sample_as_nobody() {
        return;
    }
    let scratch = Scratch::with_work();
    scratch
        .as_nobody("record -o out.folded -- ./work both 50")
        .ends(0, "warning: sampling with plain perf events");
    scratch.stacks("out.folded").assert_time("main;both", 200);
    scratch
        .as_nobody("record -o k.folded -- dd if=/dev/zero of=/dev/null bs=1M count=20000")
        .ends(0, "time in the kernel");
    scratch.as_nobody("record --source ebpf -o e.folded -- touch ran").ends(1, "setcap cap_bpf");
    let server = scratch.serve("./work", "serve");
    scratch.as_nobody(&format!("record --pid {}", server.pid())).ends(1, "CAP_SYS_PTRACE");
    assert!(!scratch.path("ran").exists());
}

#[test]
fn under_sudo_the_command_can_be_another_user_s_and_the_outputs_are_the_caller_s() {
    if can_sample() && can_switch_user() {
        let scratch = Scratch::new();
        let ran =
            scratch.shell("SUDO_UID=1234 SUDO_GID=1235 $0 --user nobody -o a.reel -o a.svg -- id -G").ok();
        assert_eq!(ran.stdout, format!("{NOBODY}\n"));
        for output in ["a.reel", "a.svg"].map(|name| scratch.path(name).metadata().unwrap()) {
            assert_eq!((output.uid(), output.gid()), (1234, 1235));
        }
    }
}

#[test]
fn a_terminal_gets_a_progress_line_and_a_pipe_does_not() {
    if can_sample() && has_program("script") {
        let scratch = Scratch::new();
        let on_terminal =
            scratch.shell(r#"TERM=xterm script -qec "$0 -o a.folded -- sleep 1" /dev/null"#).ok();
        assert!(on_terminal.stdout.contains("recording (Ctrl-C to finish)"), "{on_terminal:?}");
        assert!(!scratch.stackreel("-o a.folded -- sleep 0.5").ok().stderr.contains("Ctrl-C"));
    }
}

#[test]
fn what_a_command_prints_stays_out_of_a_profile_on_standard_output() {
    if can_sample() {
        let scratch = Scratch::new();
        scratch.shell("$0 record -o - --format pprof -- echo printed >out.pb.gz").ends(0, "printed\n");
        scratch.stackreel("replay out.pb.gz").ok();
    }
}

#[test]
fn the_status_of_a_command_is_known_although_sigchld_was_ignored() {
    if can_sample() {
        Scratch::new()
            .shell("env --ignore-signal=CHLD $0 record -o out.folded -- sh -c 'exit 7'")
            .ends(7, "");
    }
}

#[test]
fn a_second_run_in_a_minute_leaves_the_first_its_files() {
    if can_sample() {
        let scratch = Scratch::new();
        scratch.shell("$0 record -- true && $0 record -- true").ok();
        assert_eq!(scratch.files().len(), 6, "{:?}", scratch.files());
    }
}

#[test]
fn a_recorder_that_is_kept_waiting_still_ends_its_profile_on_time() {
    if can_use_ebpf() {
        let scratch = Scratch::with_work();
        scratch.write("late.sh", "kill -STOP $PPID; ./work both 200; kill -CONT $PPID");
        let total = scratch.record("--duration 300ms -- sh late.sh").total();
        assert!((1..=310_000_000).contains(&total), "{total}");
    }
}

#[test]
fn a_program_that_its_user_cannot_read_is_reported() {
    if can_sample_as_nobody() {
        let scratch = Scratch::with_work();
        scratch.shell("chmod 111 work").ok();
        scratch.as_nobody("record -o out.folded -- ./work both 50").ends(0, "set-user-id or unreadable");
    }
}
