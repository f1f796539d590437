//! `stackreel doctor`, on this machine. Its own unit tests give it others.

use crate::support::*;

fn line<'a>(said: &'a Ran, subject: &str) -> &'a str {
    said.stdout
        .lines()
        .find(|line| line.contains(subject))
        .unwrap_or_else(|| panic!("no {subject} in {said:?}"))
}

#[test]
fn root_is_told_that_every_mode_works() {
    if is_root() {
        let said = Scratch::new().stackreel("doctor").ok();
        assert!(line(&said, "CAP_BPF").ends_with("held") && line(&said, "--profile ").ends_with("with ebpf"));
        assert!(!said.stdout.contains("FAILS"), "{said:?}");
    }
}

#[test]
fn a_user_is_told_what_is_missing_and_the_fix_that_is_given_works() {
    if !(is_root() && has_program("setcap")) {
        return;
    }
    let scratch = Scratch::new();
    let said = scratch.as_nobody("doctor");
    assert!(line(&said, "CAP_BPF").contains("missing") && !line(&said, "--profile ").contains("with ebpf"));
    let fix = line(&said, "or: sudo setcap").split_once("or: sudo ").unwrap().1.split_once("  (").unwrap().0;
    scratch.shell(fix).ok();
    let mut again = scratch.command("./stackreel", "doctor");
    let said = Ran::of(std::os::unix::process::CommandExt::uid(&mut again, NOBODY)).ok();
    assert!(line(&said, "--profile ").ends_with("with ebpf"), "{said:?}");
}
