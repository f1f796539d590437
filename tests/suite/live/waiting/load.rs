//! Storms of switches, crowds of threads and of processes, and a reader that cannot keep up.

use rustix::process::Signal;

use super::*;

fn assert_storm(run: &Recorded) {
    assert_eq!(run.profile.quality().lost, 0);
    // The workload's clock counts part of each switch as running, and the kernel's records do not.
    run.assert_time("off-cpu", "far", "off", 25);
    let [near, far] = ["near", "far"].map(|it| run.truth[it]["off"].as_i64().unwrap());
    let found = total(&run.rows("off-cpu", "round_trip"));
    assert!(is_near(found, near + far, 25), "{found}: {}", run.truth);
    let waits: u64 = run.rows("off-cpu", "").iter().map(|row| row.count).sum();
    assert!(is_near(waits as i64, run.truth["switches"].as_i64().unwrap(), 15), "{waits}: {}", run.truth);
}

#[test]
#[ignore = "slow: stress"]
fn a_storm_takes_few_samples_and_keeps_its_totals() {
    let _lock = TimingLock::acquire();
    if can_use_ebpf() {
        let scratch = with_waits("");
        let run = Recorded::of(&scratch, "--offcpu -o all.jsonl -- ./waits uneven-storm 10000");
        assert_storm(&run);
        let most = 4000.0 * (run.profile.duration().as_secs_f64() + 3.0);
        assert!((scratch.read("all.jsonl").split(|byte| *byte == b'\n').count() as f64) < most);
    }
}

#[test]
#[ignore = "slow: thousands of tasks"]
fn five_thousand_threads_keep_their_time() {
    let _lock = TimingLock::acquire();
    if can_use_ebpf() {
        let run = Recorded::of(&with_waits(""), "--offcpu -- ./waits crowd 5000");
        run.assert_time("off-cpu", "member", "off", 10);
        assert_eq!(run.profile.quality().lost, 0);
    }
}

#[test]
#[ignore = "slow: thousands of tasks"]
fn the_wall_time_of_five_thousand_threads_is_their_lives() {
    let _lock = TimingLock::acquire();
    if can_use_ebpf() {
        let scratch = with_waits("");
        let total = scratch.record("--wall -- ./waits crowd 5000").total() as f64;
        // Each sleeps for 0.4 s, and waits a little for its turns.
        assert!((0.9..1.5).contains(&(total / 5000.0 / 0.4e9)), "{total}");
    }
}

#[test]
#[ignore = "slow: thousands of tasks"]
fn a_thousand_brief_processes_keep_their_time() {
    let _lock = TimingLock::acquire();
    if can_use_ebpf() {
        let scratch = with_waits("");
        let words = "--offcpu --wall --sample-rate 499 --stats-json stats -- ./waits brood 1000";
        let run = Recorded::of(&scratch, words);
        run.assert_time("off-cpu", "brief_life", "off", 10);

        // A process that lives between two looks keeps its time but has no stack. So the share that must
        // have a stack falls with the share of its looks that the profiler could take.
        let mut without_stack = run.rows("wall", "");
        without_stack.retain(|row| run.profile.frames(row.stack).next().is_none());
        let truth = run.truth["brief_life"]["wall"].as_f64().unwrap();
        let [found, unplaced] =
            [run.rows("wall", "brief_life"), without_stack].map(|it| total(&it) as f64 / truth);
        let taken =
            scratch.json("stats")["looks"].as_f64().unwrap() / (499.0 * run.profile.duration().as_secs_f64());
        assert!(
            (taken / 5.0..1.4).contains(&found) && found + unplaced > 0.6,
            "{found}, {unplaced}, {taken}"
        );
    }
}

/// At any moment some are new, and have not had a turn yet.
#[test]
#[ignore = "slow: thousands of tasks"]
fn a_snapshot_charges_no_process_for_the_time_before_its_birth() {
    let _lock = TimingLock::acquire();
    if can_use_ebpf() {
        let scratch = with_waits("");
        let live = stackreel::sources::Live::new().mode(stackreel::sources::Mode::OffCpu);
        let mut command = scratch.command("./waits", "brood 1500");
        command.stdout(std::process::Stdio::null());
        let (source, child) = live.launch(command).unwrap();
        let (_child, profiler) = (Background(child), stackreel::Profiler::builder(source).start().unwrap());
        while profiler.handle().snapshot().is_ok() {}
        let profile = profiler.wait().unwrap();
        let parent = rows(&profile, "off-cpu", "usleep").into_iter().max_by_key(|row| row.count).unwrap();
        let mut children = rows(&profile, "off-cpu", "");
        children.retain(|row| row.origin.thread != parent.origin.thread);
        let longest = children.iter().map(|row| row.values[0]).max().unwrap();
        assert!(longest < profile.duration().as_nanos() as i64 / 2, "{longest}");
    }
}

#[test]
#[ignore = "slow: thousands of tasks"]
fn a_full_ring_is_reported_and_costs_no_time() {
    let _lock = TimingLock::acquire();
    if can_use_ebpf() {
        let scratch = with_waits("");

        let script =
            "until [ -e go ]; do sleep 0.01; done; for n in 1 2 3 4; do ./waits crowd 5000; done; touch done";
        let mut command = scratch.command(STACKREEL, "--offcpu --kernel-stacks -o run.reel -- sh -c");
        let printed = std::fs::File::create(scratch.path("printed")).unwrap();
        let mut recorder = Background(
            command.arg(script).stdout(printed).stderr(std::process::Stdio::null()).spawn().unwrap(),
        );
        eventually(|| scratch.path("run.reel").exists());
        recorder.signal(Signal::STOP);
        scratch.write("go", "");
        while !scratch.path("done").exists() {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        recorder.signal(Signal::CONT);
        assert!(recorder.0.wait().unwrap().success());

        let printed = scratch.text("printed");
        let each = printed
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["member"]["off"].as_i64());
        let (truth, run) = (each.flatten().sum(), Recorded::read(&scratch, "run.reel", ""));
        let found = total(&run.rows("off-cpu", ""));
        assert!(is_near(found, truth, 15), "{found}, not {truth}: {}", run.profile.quality());
        let quality = run.profile.quality();
        assert!(quality.lost + quality.truncated + quality.without_stack > 0, "{quality}");
    }
}

#[test]
#[ignore = "slow: long recordings"]
fn a_reused_pid_is_a_new_process_and_all_means_this_namespace() {
    let _lock = TimingLock::acquire();
    if can_use_ebpf() && can_unshare() {
        let scratch = with_waits("");
        scratch.write(
            "twice.sh",
            "cp waits other; sleep 1\n\
             echo 999 >/proc/sys/kernel/ns_last_pid; ./waits naps\n\
             echo 999 >/proc/sys/kernel/ns_last_pid; ./other causes; kill $1",
        );
        let script = r#""$0" -a --offcpu --wall -d forever -o run.reel & until [ -e run.reel ]; do sleep 0.1; done; sh twice.sh $!; wait"#;
        let ran =
            Ran::of(scratch.command("unshare", "--pid --fork --mount-proc sh -c").args([script, STACKREEL]))
                .ok();
        let run = Recorded::read(&scratch, "run.reel", ran.stdout.lines().next().unwrap());
        run.assert_time("off-cpu", "long_nap", "off", 5);
        run.assert_time("wall", "long_nap", "wall", 20);
        for view in ["off-cpu", "wall"] {
            let thread =
                |row: &Row| row.origin.thread.clone().map(|it| (it.name, it.task.unwrap().pid)).unwrap();
            assert_eq!(thread(run.rows(view, "long_nap")[0]), ("waits".into(), 1000));
            assert_eq!(thread(run.rows(view, "await_writer")[0]), ("other".into(), 1000));
            assert!(
                run.rows(view, "")
                    .into_iter()
                    .map(thread)
                    .all(|(name, pid)| pid < 1010 && &*name != "stackreel")
            );
        }
    }
}
