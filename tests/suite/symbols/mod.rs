//! Where names come from. Most tests replay `fixtures/perf/build-id.data`, which has neither tables
//! nor names, and offer the files of its program in one way or another.

mod cache;
mod debuginfod;
mod faults;
mod go_program;
mod go_table;
mod local;
mod server;
mod waiting;

use std::process::Command;

use crate::support::*;
use server::Server;

/// A folder with the program as `whole`, stripped as `bin/search`, and its `debug` file.
fn with_search() -> Scratch {
    let scratch = Scratch::new();
    for (from, to) in [("perf/search", "whole"), ("perf/build-id.data", "in")] {
        std::fs::copy(fixture(from), scratch.path(to)).unwrap();
    }
    scratch.shell("mkdir bin && objcopy --only-keep-debug whole debug && strip -o bin/search whole").ok();
    scratch
}

fn build_id(scratch: &Scratch, file: &str) -> String {
    let bytes = scratch.read(file);
    hex::encode(object::Object::build_id(&object::File::parse(&*bytes).unwrap()).unwrap().unwrap())
}

/// A command that knows of no cache, proxy or server but the test's own.
fn isolated(scratch: &Scratch, words: &str) -> Command {
    let mut command = scratch.command(STACKREEL, words);
    command.env_clear().env("HOME", scratch.path("home"));
    command
}

/// Replays the recording with the stripped program at hand.
fn replay(scratch: &Scratch, flags: &str) -> Command {
    isolated(scratch, &format!("replay in --symbol-path bin --format folded -o - {flags}"))
}

fn asking(scratch: &Scratch, server: &Server, flags: &str) -> Command {
    replay(scratch, &format!("--debuginfod-url {} {flags}", server.url))
}

fn expected() -> String {
    std::fs::read_to_string(fixture("expected/build-id.folded")).unwrap()
}

fn warnings(ran: &Ran) -> Vec<&str> {
    ran.stderr.lines().filter(|line| line.starts_with("warning:")).collect()
}

/// Asserts that the command gives every name, inlined ones too.
#[track_caller]
fn named(command: &mut Command) -> Ran {
    let ran = Ran::of(command).ok();
    assert_eq!(ran.stdout, expected(), "{}", ran.stderr);
    ran
}

/// Asserts that the command gives every sample and whole stacks, but no names, and says `reason`.
#[track_caller]
fn unnamed(command: &mut Command, reason: &str) -> Ran {
    let ran = Ran::of(command).ends(0, reason);
    let stacks = Stacks::parse(&ran.stdout);
    let bare = stacks.matching(|frames| frames[1..].iter().all(|frame| frame.starts_with("search+0x")));
    assert_eq!(bare.total(), Stacks::parse(&expected()).total(), "{stacks}");
    ran
}
