//! ior's flags, and the outputs that they choose.

use super::traced::{Traced, assert_sums};
use crate::support::*;

#[test]
fn a_wrong_flag_is_named_with_the_values_that_would_do() {
    let scratch = Scratch::new();
    for (words, advice) in [
        ("-fields pid,colour", "pid, tid, comm, path, tracepoint, flags, errno, stack"),
        ("--count=weight", "count, duration, bytes, durationToPrev"),
        ("-tps read,open(", "-tps open("),
        ("-tpsExclude [", "-tpsExclude ["),
        ("-tps nothing", "openat, openat2"),
        ("-comm sixteen_letters_", "15 bytes"),
        ("-mapSize 0", "1GiB"),
        ("-name a/b", "-o chooses a folder"),
        ("-pid 1", "another target"),
        ("-paths x", "--path"),
    ] {
        scratch.stackreel(&format!("io {words} -- true")).ends(2, advice);
    }
    assert!(scratch.stackreel("io -version").ok().stdout.contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn iors_own_files_are_refused_with_a_way_out() {
    let scratch = Scratch::new();
    scratch.write("host.ior.zst", zstd::encode_all(&b"gob"[..], 1).unwrap());
    scratch.stackreel("io -ior host.ior.zst").ends(1, "export folded stacks");
    scratch
        .stackreel(&format!("io -ior {} -o a.folded", fixture("demo.reel").display()))
        .ends(1, "no view \"io\"");
    assert_eq!(scratch.files(), ["host.ior.zst"]);
}

#[test]
fn flags_are_written_as_go_takes_them_and_end_at_the_command() {
    let Some(traced) = Traced::new() else { return };
    let words = "-pid -1 -tid=-1 --fields=comm -flamegraph=false -tps _write$ -path -count sh -c ./files$IFS\"basics\"";
    assert_sums(&traced.sums(words), &[]);
    assert_sums(&traced.sums(&words.replace("-count", "a.log")), &[("files", 10)]);
}

#[test]
fn a_path_filter_sees_the_whole_path_however_it_was_named() {
    let Some(traced) = Traced::new() else { return };
    let calls = |part: &str| {
        Ran::of(&mut traced.command("rm", "-rf two hard soft")).ok();
        traced.columns("call", &format!("-path {part} -- ./files names"))
    };
    assert_eq!(calls("one/absent"), ["openat"]);
    assert_eq!(calls(&format!("{}hard", traced.folder())), ["linkat"]);
    assert_eq!(calls("(deleted)"), ["write"]);
}

#[test]
fn a_thread_is_filtered_by_the_name_that_it_has_at_the_time() {
    let Some(traced) = Traced::new() else { return };
    assert_sums(&traced.sums("-comm lat -fields comm,tracepoint -- ./files slow"), &[("late write", 1)]);
    traced.write("run.sh", "echo a >one; echo b >one; echo c >one; exec ./files basics");
    let sums = traced.sums("-tps _write$ -fields comm -- sh run.sh");
    assert_sums(&sums, &[("sh", 3), ("files", 11)]);
}

#[test]
fn with_no_target_all_of_the_namespace_is_traced_but_the_tracer() {
    let Some(traced) = Traced::new().filter(|_| can_unshare()) else { return };
    let _outside = traced.serve("./files", "serve");
    traced.write("all.sh", "mkdir in; cd in; ../files serve | (read ready; $1 io -duration 1 -fields comm,path -o ../out.folded)&\nwhile ! [ -e ../out.folded ]; do sleep 0.1; done");
    traced.shell("timeout 60 unshare --pid --fork --kill-child --mount-proc sh all.sh $0").ok();
    let stacks = traced.stacks("out.folded");
    assert!(stacks.under("files;/in;/early.log").total() > 0, "{stacks}");
    assert_eq!(stacks.under("/early.log").total(), stacks.under("/in;/early.log").total());
    assert_eq!(stacks.matching(|frames| frames[0].starts_with("stackreel")).total(), 0);
}

#[test]
fn flamegraph_keeps_a_capture_and_a_picture_that_can_be_regrouped() {
    let Some(traced) = Traced::new() else { return };
    let ran = traced.io("-flamegraph -name trial -tps _write$ -- ./files basics");
    assert!(
        ran.stdout.is_empty() && ran.stderr.contains("p99  file") && ran.stderr.contains("/a.log\n"),
        "{ran:?}"
    );
    let made: Vec<_> = traced.files().into_iter().filter(|name| name.contains("-trial-")).collect();
    let [capture, picture] = &made[..] else { panic!("{made:?}") };
    assert!(capture.ends_with(".reel") && String::from_utf8_lossy(&traced.read(picture)).contains("/a.log"));

    traced.io(&format!("-ior {capture} -fields errno,tracepoint -count bytes -flamegraphTool /bin/cat"));
    assert_eq!(traced.read(&capture.replace(".reel", ".errno:tracepoint-by-bytes.svg")), b"OK;write 1000\n");
    traced.stackreel(&format!("io -ior {capture} -o a.svg -flamegraphTool /bin/false")).ends(1, "/bin/false");
    assert!(!traced.path("a.svg").exists());
}

#[test]
fn every_output_of_a_capture_is_that_of_its_run() {
    let Some(traced) = Traced::new() else { return };
    let endings =
        ["folded", "svg", "txt", "csv", "calls.jsonl", "jsonl", "html", "speedscope.json", "firefox.json"];
    let outputs = |stem| endings.map(|ending| format!("-o {stem}.{ending}")).join(" ");
    traced.io(&format!("-fields stack,path {} -o run.reel -- ./files basics", outputs("live")));
    traced.io(&format!("-fields stack,path {} -ior run.reel", outputs("again")));
    for ending in endings {
        let [live, again] = ["live", "again"].map(|stem| traced.read(&format!("{stem}.{ending}")));
        assert!(live == again && String::from_utf8_lossy(&live).contains("a.log"), "{ending}");
    }
}

#[test]
fn record_joins_file_calls_to_other_modes() {
    let Some(traced) = Traced::new() else { return };
    traced
        .stackreel("record --profile --io -o run.reel -o {view}.folded -- ./files flood 200000")
        .ends(0, "/dev/zero");
    assert!(traced.stacks("on-cpu.folded").under("main;much").total() > 0);
    assert!(
        traced
            .stacks("io.folded")
            .under("files;main;much;read")
            .0
            .iter()
            .any(|it| it.0.ends_with(&["read".into()]))
    );
    traced.stackreel("replay run.reel --view io --value bytes -o bytes.folded").ok();
    assert!(traced.stacks("bytes.folded").total() >= 50_000 * 4099);
    traced.stackreel("record --io --source perf -o a.folded -- true").ends(1, "takes eBPF");
}

#[test]
#[ignore = "slow: long recordings"]
fn pprof_profiles_the_tracer_itself() {
    let Some(traced) = Traced::new() else { return };
    traced.io("-pprof -o rows.csv -- ./files bytes 200000");
    traced.stackreel("replay stackreel-io.cpuprofile -o own.folded").ok();
    assert!(
        traced.stacks("own.folded").matching(|frames| frames.join(";").contains("stackreel::")).total() > 0
    );
}

#[test]
fn sigusr1_writes_the_regrouped_outputs_and_leaves_the_last_ones_whole() {
    let Some(traced) = Traced::with_syscalls() else { return };
    let server = traced.serve("./syscalls", "serve");
    let outputs = "-fields tracepoint -flamegraphTool cat -o out.svg -o out.folded -o run.reel";
    let mut tracer =
        traced.start(STACKREEL, &format!("io -pid {} -duration forever {outputs}", server.pid()));
    let size = || traced.path("run.reel").metadata().map_or(0, |file| file.len());
    eventually(|| size() > 1000);
    tracer.signal(rustix::process::Signal::USR1);
    eventually(|| ["out-1.svg", "out-1.folded", "run-1.reel"].iter().all(|it| traced.path(it).exists()));
    let before = size();
    eventually(|| size() > before + 200);
    tracer.signal(rustix::process::Signal::TERM);
    assert!(tracer.0.wait().unwrap().success());
    assert_eq!(traced.read("out-1.svg"), traced.read("out-1.folded"));
    for (capture, folded) in [("run-1.reel", "out-1.folded"), ("run.reel", "out.folded")] {
        traced.io(&format!("-ior {capture} -fields tracepoint -o again.folded"));
        assert_eq!(traced.read("again.folded"), traced.read(folded));
    }
}
