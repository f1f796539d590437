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
    if can_use_uprobes() {
        let said = Scratch::new().stackreel("doctor").ok();
        assert!(line(&said, "CAP_BPF").ends_with("held") && line(&said, "--profile ").ends_with("with ebpf"));
        assert!(!line(&said, "--locks ").contains("no thread waited"), "{said:?}");
        assert!(!said.stdout.contains("FAILS"), "{said:?}");
    }
}

#[test]
fn a_user_is_told_what_is_missing_and_the_fix_that_is_given_works() {
    if !(can_use_uprobes() && can_switch_user() && has_program("setcap")) {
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

#[test]
#[ignore = "slow: runs in a guest"]
fn in_a_guest_of_stock_debian_the_settings_that_are_advised_let_a_user_profile() {
    if has_guest() {
        let scratch = Scratch::new();
        let script = r#"echo 1 >/proc/sys/kernel/yama/ptrace_scope
            su nobody -c '/scratch/stackreel doctor' >before || true
            for setting in $(sed -n 's/^ *sudo sysctl \([^ ]*\).*/\1/p' before); do sysctl -qw "$setting"; done
            su nobody -c '/scratch/stackreel doctor'"#;
        let after = scratch.in_guest(KERNELS[0], script, &[]).ok();
        let before = scratch.shell("cat before");
        assert!(
            line(&before, "--profile ").contains("FAILS") && line(&before, "Yama").contains("limited"),
            "{before:?}"
        );
        assert!(
            line(&after, "--profile ").contains("works") && line(&after, "Yama").contains(" ok "),
            "{after:?}"
        );
    }
}
