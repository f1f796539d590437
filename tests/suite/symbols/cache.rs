//! The cache of fetched files, as runs of the command share it.

use std::process::Stdio;

use super::*;

const FOLDER: &str = "home/.cache/stackreel/symbols/v1";

fn with_server() -> (Scratch, Server) {
    let scratch = with_search();
    let server = Server::sending(scratch.read("debug"));
    (scratch, server)
}

fn entries(scratch: &Scratch) -> usize {
    std::fs::read_dir(scratch.path(FOLDER)).unwrap().count()
}

#[test]
fn a_warm_cache_makes_no_request_and_is_private() {
    let (scratch, server) = with_server();
    for _ in 0..2 {
        named(&mut asking(&scratch, &server, ""));
    }
    named(&mut replay(&scratch, &format!("--symbol-cache-dir {FOLDER}/..")));
    assert_eq!((server.paths().len(), entries(&scratch)), (1, 1));
    assert_eq!(scratch.shell("find home -perm /077").ok().stdout, "");
}

#[test]
fn a_damaged_entry_is_fetched_again() {
    let (scratch, server) = with_server();
    named(&mut asking(&scratch, &server, ""));
    // It stays ELF with the right build id.
    scratch.shell(&format!("sed -i s/_start/_wrong/g {FOLDER}/*")).ok();
    named(&mut asking(&scratch, &server, ""));
    assert_eq!((server.paths().len(), entries(&scratch)), (2, 1));
}

#[test]
fn a_miss_is_remembered_for_ten_minutes_and_for_that_server_alone() {
    let ((scratch, good), missing) = (with_server(), Server::failing(404));
    for (age, requests) in [(9, 1), (11, 1), (0, 2)] {
        let ran = unnamed(&mut asking(&scratch, &missing, ""), "unknown to the debuginfod servers");
        assert_eq!((missing.paths().len(), warnings(&ran).len()), (requests, 0));
        scratch.shell(&format!("touch -d '{age} minutes ago' {FOLDER}/*")).ok();
    }
    named(&mut asking(&scratch, &good, ""));
}

#[test]
fn a_file_over_the_cap_serves_one_run() {
    let (scratch, server) = with_server();
    named(&mut asking(&scratch, &server, "--symbol-cache-max 1000"));
    assert_eq!(entries(&scratch), 0);
}

#[test]
fn several_processes_fill_it_at_once() {
    let (scratch, server) = with_server();
    let start =
        || asking(&scratch, &server, "").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    for child in [(); 6].map(|()| start()) {
        assert_eq!(child.wait_with_output().unwrap().stdout, expected().as_bytes());
    }
    assert_eq!(entries(&scratch), 1);
}

#[test]
fn what_elfutils_has_fetched_or_missed_is_not_asked_for() {
    let (scratch, server) = with_server();
    let folder = format!("home/.cache/debuginfod_client/{}", build_id(&scratch, "whole"));
    scratch.shell(&format!("mkdir -p {folder} && touch {folder}/debuginfo")).ok();
    unnamed(replay(&scratch, "").env("DEBUGINFOD_URLS", &server.url), "unknown to the debuginfod servers");
    scratch.shell(&format!("cp debug {folder}/debuginfo")).ok();
    named(&mut asking(&scratch, &server, ""));
    assert_eq!(server.paths(), [""; 0]);
}

#[test]
fn a_folder_that_cannot_be_used_costs_only_a_warning() {
    let (scratch, server) = with_server();
    scratch.shell("mkdir linked other && ln -s ../other linked/v1").ok();
    for folder in ["whole", "linked"] {
        let ran = named(&mut asking(&scratch, &server, &format!("--symbol-cache-dir {folder}")));
        assert!(matches!(warnings(&ran)[..], [only] if only.contains("nothing is kept")), "{ran:?}");
    }
}

#[test]
fn a_full_disk_costs_one_warning_and_no_names() {
    // With the temporary folder full too, the file is kept in memory.
    for temporary in ["TMPDIR=.", "TMPDIR=full"].into_iter().filter(|_| can_unshare()) {
        let (scratch, server) = with_server();
        let script = "mkdir full && mount -t tmpfs -o size=4k none full && echo >full/ballast && exec \"$@\"";
        let replay = asking(&scratch, &server, "--symbol-cache-dir full");
        let mut command = scratch.command("unshare", "--mount sh -c");
        command.args([script, "-", "env", "-i", "HOME=home", temporary, STACKREEL]).args(replay.get_args());
        let ran = named(&mut command);
        assert!(matches!(warnings(&ran)[..], [only] if only.contains("No space left")), "{ran:?}");
    }
}
