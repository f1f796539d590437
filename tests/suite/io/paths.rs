//! Each call has the right file, result, flags and times.

use super::traced::{Traced, assert_sums};
use crate::support::*;

#[test]
fn calls_have_their_flags_errors_and_bytes() {
    let Some(traced) = Traced::new() else { return };
    traced.io("-trace-families FS,Network -o run.reel -- ./files basics");
    let only = format!("-ior run.reel -path {}", traced.folder());
    assert_sums(
        &traced.sums(&format!("{only} -fields tracepoint,path,flags,errno -tpsExclude openat$")),
        &[
            ("write a.log O_WRONLY|O_CLOEXEC OK", 10),
            ("read a.log O_WRONLY|O_CLOEXEC EBADF", 1),
            ("lseek a.log O_WRONLY|O_CLOEXEC OK", 1),
            ("close a.log O_WRONLY|O_CLOEXEC OK", 1),
            ("openat2 a.log O_RDONLY|O_NOFOLLOW OK", 1),
            ("readv a.log O_RDONLY|O_NOFOLLOW OK", 1),
            ("sendfile a.log -> b.log O_RDONLY|O_NOFOLLOW OK", 1),
            ("copy_file_range a.log -> c.log O_RDONLY|O_NOFOLLOW OK", 1),
        ],
    );
    assert_sums(
        &traced.sums(&format!("{only} -fields tracepoint -count bytes")),
        &[("write", 1000), ("readv", 30), ("sendfile", 40), ("copy_file_range", 50)],
    );
}

#[test]
fn a_call_that_fails_still_says_what_it_was_about() {
    let Some(traced) = Traced::new() else { return };
    let rows = traced.columns("errno call result path flags", "-- ./files basics");
    assert_eq!(
        rows.iter().filter(|row| row.starts_with('E') && !row.contains(" /")).collect::<Vec<_>>(),
        [
            "EBADF read -9 a.log O_WRONLY|O_CLOEXEC",
            "EBADF write -9 [bad descriptor]",
            "ENOENT openat -2 absent O_RDONLY",
            "ENOENT openat -2 [empty name] O_RDONLY",
            "EFAULT openat -14 [bad address] O_RDONLY",
        ]
    );
}

#[test]
fn duplicated_passed_inherited_and_reused_descriptors_have_their_files() {
    let Some(traced) = Traced::new() else { return };
    assert_sums(
        &traced.sums("-fields path -count bytes -tps _write$ -- ./files descriptors"),
        &[("duplicated", 1), ("passed", 2), ("inherited", 3), ("even", 200), ("odd", 250)],
    );
    assert_sums(
        &traced.sums("-tps send,recv -fields tracepoint -count bytes -path socket:[ -- ./files descriptors"),
        &[("sendmsg", 3), ("recvmsg", 3), ("sendmmsg", 6)],
    );
}

#[test]
fn the_number_of_a_registered_ring_is_not_taken_for_a_descriptor() {
    let Some(traced) = Traced::new() else { return };
    assert_eq!(
        traced.columns("call path", "-tps io_uring -- ./files rings"),
        ["io_uring_enter no_ring", "io_uring_enter", "io_uring_register no_ring", "io_uring_register"]
    );
}

#[test]
fn a_file_that_was_opened_before_the_run_has_its_path() {
    let Some(traced) = Traced::new() else { return };
    let server = traced.serve("./files", "serve");
    let sums = traced.sums(&format!("-pid {0} -tid {0} -duration 1", server.pid()));
    assert_eq!(sums.keys().collect::<Vec<_>>(), [&format!("{} early.log pwrite64", server.pid())]);
}

#[test]
fn names_are_made_absolute_and_paths_follow_renames() {
    let Some(traced) = Traced::new() else { return };
    let words = format!("-path {} -tpsExclude close,mkdir -- ./files names", traced.folder());
    assert_eq!(
        traced.columns("call path secondPath", &words),
        [
            "openat one",
            "openat one/file",
            "openat one/absent",
            "write one/file",
            "renameat one two",
            "write two/file",
            "linkat two/file hard",
            "symlinkat soft two/file",
            "openat two/file",
            "chdir two",
            "unlinkat two/file",
            "write two/file (deleted)",
        ]
    );
}

#[test]
fn files_without_a_folder_are_named_as_proc_names_them() {
    let Some(traced) = Traced::new() else { return };
    let (rows, printed) = traced.rows("-tps fsync -- ./files folderless");
    let paths: Vec<_> = rows.iter().map(|row| row["path"].as_str().unwrap()).collect();
    assert_eq!((paths.len(), paths), (24, printed.lines().collect()));
}

#[test]
fn paths_cross_mounts_and_end_at_the_targets_root() {
    let Some(traced) = Traced::new().filter(|_| can_unshare()) else { return };
    let paths = traced.columns("path", "-tps _write$ -- ./files mounts");
    assert_eq!(paths, ["jail/here/file", "jail/there/file", "/there/file"]);
}

#[test]
fn odd_paths_survive_or_are_visibly_shortened() {
    let Some(traced) = Traced::new() else { return };
    let paths = traced.columns("path", "-tps _write$,access -o rows.csv -o out.folded -- ./files odd_names");
    let [.., odd, long, deep] = &paths[..] else { panic!("{paths:?}") };
    assert_eq!(odd, "a;b\n\"c\",d\u{fffd}");
    assert_eq!(*long, format!("{}…", "x".repeat(4096)));
    assert!(deep.starts_with("…/xxx") && deep.ends_with("xxx/deep") && deep.len() > 3800, "{deep}");

    assert_eq!(traced.stacks("out.folded").under("/a:b \"c\",d\u{fffd};write").total(), 1);
    let csv = traced.read("rows.csv");
    let rows: Vec<_> = csv::Reader::from_reader(&csv[..]).into_records().map(Result::unwrap).collect();
    let row = &rows[paths.len() - 3];
    assert_eq!((&row[2], &row[9]), ("'=1+1 [2J", &*format!("{}a;b \"c\",d\u{fffd}", traced.folder())));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_calls_of_32_bit_code_have_their_own_names() {
    let Some(traced) = Traced::new() else { return };
    if requires(
        "a kernel that runs 32-bit code",
        Ran::of(&mut traced.command("./files", "as_32_bit")).status == Some(0),
    ) {
        let rows = traced.columns("call path bytes", "-- ./files as_32_bit");
        assert_eq!(rows[rows.len() - 2..], ["openat low 0", "write low 7"]);
    }
}

#[test]
fn a_duration_and_a_gap_lie_within_what_the_program_measured() {
    let Some(traced) = Traced::new() else { return };
    let (rows, printed) = traced.rows("-path pipe: -comm files -- ./files slow");
    let [until_read, until_end] =
        [0, 1].map(|it| printed.split_whitespace().nth(it).unwrap().parse::<u64>().unwrap());
    let number = |row: usize, column: &str| rows[row][column].as_u64().unwrap();
    assert_eq!((&rows[0]["call"], &rows[1]["call"]), (&"read".into(), &"fsync".into()));
    assert!((until_read / 4..until_read).contains(&number(0, "durationNs")), "{rows:?} {printed}");
    assert_eq!(number(0, "durationToPrevNs"), 0);
    let gap = number(1, "durationToPrevNs");
    assert!((100_000_000..until_end - number(0, "durationNs")).contains(&gap), "{rows:?} {printed}");
}

#[test]
#[ignore = "slow: runs in a guest"]
fn in_a_guest_the_oldest_kernels_give_paths_and_stacks() {
    let Some(traced) = Traced::new().filter(|_| has_guest()) else { return };
    for kernel in KERNELS {
        let script = "./stackreel io -tps fsync -o rows.jsonl -- ./files folderless &&
            ./stackreel io -trace-families FS,Network -comm files -path .log -fields stack,path -count bytes \
                -o out.folded -- ./files basics";
        let printed = traced.in_guest(kernel, script, &[]).ok().stdout;
        let rows = traced.text("rows.jsonl");
        let path = |row| {
            serde_json::from_str::<serde_json::Value>(row).unwrap()["path"].as_str().unwrap().to_owned()
        };
        assert_eq!(rows.lines().map(path).collect::<Vec<_>>(), printed.lines().collect::<Vec<_>>());
        assert_eq!(traced.stacks("out.folded").whole().under("main;/scratch;/a.log").total(), 1120);
    }
}
