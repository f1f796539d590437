//! Real programs make the same calls, on the same files and with the same bytes, as strace sees.

use std::collections::BTreeMap;

use regex::Regex;
use stackreel::pipeline::Family;
use stackreel::sources::IoOptions;

use super::traced::Traced;
use crate::support::*;

const MOVERS: [&str; 7] =
    ["readlink", "read", "write", "pread64", "getdents64", "copy_file_range", "readlinkat"];

/// Calls and bytes by call and path.
type Sums = BTreeMap<(String, String), (i64, i64)>;

fn add(sums: &mut Sums, call: &str, path: &str, bytes: i64) {
    // Both runs make their files anew.
    let is_its_own = ["pipe:", "socket:", "/proc/"].iter().any(|it| path.starts_with(it));
    let path = if is_its_own { "[its own]" } else { path.trim_end_matches('/') };
    let sum = sums.entry((call.into(), path.into())).or_default();
    *sum = (sum.0 + 1, sum.1 + bytes);
}

/// `-y` gives each descriptor's path. These programs' names have no `..` in them.
fn of_strace(log: &str, folder: &str, sums: &mut Sums) {
    let line = Regex::new(
        r#"^(\w+)\((?:(?:\d+|AT_FDCWD)<([^>]*)>(?:, )?)?(?:"([^"]*)")?.* = (-?\w+)(?:<([^>]*)>)?"#,
    );
    let (line, mapped) = (line.unwrap(), Regex::new(r", \d+<([^>]*)>").unwrap());
    let traced: Vec<_> = IoOptions::new().trace(Family::Fs).calls().filter(|it| *it != "getcwd").collect();
    let mut folder = folder.trim_end_matches('/').to_owned();
    for (text, parts) in log.lines().filter_map(|text| Some((text, line.captures(text)?))) {
        let (call, part) = (&parts[1], |index| parts.get(index).map(|it| it.as_str()));
        let name =
            part(3).filter(|_| part(2).is_none() || call.contains("at") && call != "fstatfs").unwrap_or("");
        let base = if name.starts_with('/') { "" } else { part(2).unwrap_or(&folder) };
        let joined = name
            .split('/')
            .filter(|it| !["", "."].contains(it))
            .fold(base.into(), |path, it| format!("{path}/{it}"));
        let path = match call {
            "mmap" if text.contains("MAP_ANONYMOUS") => continue,
            "mmap" => mapped.captures(text).unwrap()[1].to_owned(),
            "openat" | "creat" => part(5).map_or(joined, Into::into),
            _ if traced.contains(&call) => joined,
            _ => continue,
        };
        if call == "chdir" {
            folder.clone_from(&path);
        }
        let moves = MOVERS.contains(&call);
        add(sums, call, &path, if moves { parts[4].parse::<i64>().unwrap().max(0) } else { 0 });
    }
}

fn assert_alike(traced: &Traced, command: &str) {
    let (mut ours, mut theirs) = (Sums::new(), Sums::new());
    traced.shell(&format!("rm -rf out log.*; strace -ff -y -s 0 -qq -e signal=none -o log {command}")).ok();
    for log in traced.files().into_iter().filter(|name| name.starts_with("log.")) {
        of_strace(&traced.text(&log), &traced.folder(), &mut theirs);
    }
    let calls = "-trace-families FS -trace-syscalls mmap -no-trace-syscalls getcwd";
    traced.shell(&format!("rm -rf out; $0 io {calls} -mapSize 64MiB -o rows.jsonl -- {command}")).ok();
    for row in traced.text("rows.jsonl").lines() {
        let row: serde_json::Value = serde_json::from_str(row).unwrap();
        // An anonymous mapping has no path.
        if let Some(path) = row["path"].as_str() {
            add(&mut ours, row["call"].as_str().unwrap(), path, row["bytes"].as_i64().unwrap());
        }
    }
    let keys = ours.keys().chain(theirs.keys()).filter(|key| ours.get(key) != theirs.get(key));
    let differences: Vec<_> = keys.take(10).map(|key| (key, ours.get(key), theirs.get(key))).collect();
    assert!(differences.is_empty() && ours.len() > 500, "{command}: {differences:#?}");
}

#[test]
#[ignore = "slow: runs large programs"]
fn tar_git_status_and_cp_have_the_counts_and_bytes_that_strace_finds() {
    let Some(traced) = Traced::new().filter(|_| ["strace", "git", "tar"].into_iter().all(has_program)) else {
        return;
    };
    for file in 0..600 {
        let folder = format!("tree/{}/{}", file % 5, file % 7);
        std::fs::create_dir_all(traced.path(&folder)).unwrap();
        traced.write(&format!("{folder}/{file}.txt"), "x".repeat(file * file / 8));
    }
    traced.shell("cd tree; find . -exec touch -d 2020-01-01 {} +; git init -q; git add .; git status").ok();
    for command in ["tar cf out tree", "cp -r tree out", "git --no-optional-locks -C tree status"] {
        assert_alike(&traced, command);
    }
}

/// The calls and failures of each name in the table of `strace -c`.
fn counts_of_strace(table: &str) -> BTreeMap<String, i64> {
    let mut counts = BTreeMap::new();
    for line in table.lines().filter(|line| !line.starts_with(['%', '-']) && !line.ends_with("total")) {
        let words: Vec<_> = line.split_whitespace().collect();
        let [_, _, _, calls, failures @ .., name] = &words[..] else { panic!("{table}") };
        counts.insert(name.to_string(), calls.parse().unwrap());
        counts.extend(failures.iter().map(|it| (format!("{name} failed"), it.parse().unwrap())));
    }
    counts
}

/// The command must make the same calls on each run. strace leaves out the calls that never return.
fn assert_counts_alike(traced: &Traced, command: &str) {
    traced.shell(&format!("strace -f -c -o table {command} >/dev/null")).ok();
    let flags = "-trace-families all -no-trace-syscalls exit,exit_group -fields tracepoint,errno";
    traced.shell(&format!("$0 io {flags} -o out.folded -- {command} >/dev/null")).ok();
    let mut ours = BTreeMap::new();
    for (frames, calls) in traced.stacks("out.folded").0 {
        let failed = (frames[1] != "OK").then(|| format!("{} failed", frames[0]));
        for key in failed.into_iter().chain([frames[0].clone()]) {
            *ours.entry(key).or_default() += calls;
        }
    }
    assert_eq!(ours, counts_of_strace(&traced.text("table")), "{command}");
}

#[test]
#[ignore = "slow: runs large programs"]
fn the_counts_of_all_families_are_those_of_strace() {
    let Some(traced) = Traced::with_syscalls().filter(|_| ["strace", "git"].into_iter().all(has_program))
    else {
        return;
    };
    traced.shell("git init -q").ok();
    for command in ["./syscalls odd_ends", "./syscalls udp4", "git ls-files --others"] {
        assert_counts_alike(&traced, command);
    }
}
