//! `stackreel watch` on `tests/programs/greedy.c`, and Go's profiles on `tests/programs/records.go`.

mod go;
mod killed;
mod leaks;
mod native;

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};

use serde_json::Value;
use stackreel::Profile;
use stackreel::sources::Replay;

use crate::support::*;

const MIB: i64 = 1 << 20;

fn with_greedy() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("greedy", "cc", "greedy.c", AS_SHIPPED);
    scratch
}

/// A program that answers each line of its input with one of its own.
struct Talk {
    process: Background,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Talk {
    fn start(mut command: Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()).lines(), process: Background(child) }
    }

    fn hear(&mut self) {
        self.answers.next().unwrap().unwrap();
    }

    fn say(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.hear();
    }

    /// Ends its input, and returns its exit status.
    fn finish(mut self) -> Option<i32> {
        self.process.0.wait().unwrap().code()
    }
}

/// Starts a watch of `pid` that reports into `reports`, and returns once it has begun.
fn attach(scratch: &Scratch, pid: u32, words: &str) -> Background {
    let mut command = scratch.command(STACKREEL, &format!("watch --report-dir reports --pid {pid} {words}"));
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("watching")));
    Background(child)
}

struct Report(PathBuf);

/// The reports in `folder`, oldest first.
fn reports(scratch: &Scratch, folder: &str) -> Vec<Report> {
    let entries = std::fs::read_dir(scratch.path(folder)).into_iter().flatten().map(Result::unwrap);
    let entries = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter().map(Report).collect()
}

/// Waits for the report of this number, which counts from 1.
#[track_caller]
fn await_report(scratch: &Scratch, number: usize) -> Report {
    eventually(|| reports(scratch, "reports").len() >= number);
    reports(scratch, "reports").remove(number - 1)
}

fn triggers(scratch: &Scratch) -> Vec<String> {
    reports(scratch, "reports").iter().map(|it| it.json()["trigger"].as_str().unwrap().into()).collect()
}

fn read_pprof(path: PathBuf) -> Profile {
    profile_of(Replay::new().file(path).unwrap())
}

impl Report {
    fn files(&self) -> String {
        let entries = std::fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> = entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names.join(" ").replace(".pb.gz", "")
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.0.join("report.json")).unwrap()).unwrap()
    }

    fn profile(&self, view: &str) -> Profile {
        read_pprof(self.0.join(format!("{view}.pb.gz")))
    }

    /// By the file's default value.
    fn stacks(&self, view: &str) -> Stacks {
        Stacks::of(&self.profile(view))
    }

    /// Asserts that the view has its file, which is empty, and has `reason` as a comment.
    #[track_caller]
    fn lacks(&self, view: &str, reason: &str) {
        let profile = self.profile(view);
        let comments: Vec<_> = profile.tags().collect();
        assert!(profile.tables()[0].rows.is_empty(), "{view} has {}", Stacks::of(&profile));
        assert!(comments.iter().any(|it| it.contains(reason)), "{view} says {comments:?}");
        assert!(self.json()["profiles"][view]["notes"].to_string().contains(reason));
    }
}

#[track_caller]
fn assert_mebibytes(bytes: i64, expected: std::ops::RangeInclusive<i64>) {
    assert!(expected.contains(&(bytes / MIB)), "{} MiB, not {expected:?}", bytes / MIB);
}
