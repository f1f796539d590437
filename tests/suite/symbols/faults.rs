//! A server that is down or lies costs names and one warning, and the next server is still asked.

use std::io::Write;
use std::time::Duration;

use super::server::respond;
use super::*;

#[track_caller]
fn is_survived(scratch: &Scratch, bad: &Server, flags: &str, problem: &str) {
    let ran = unnamed(&mut asking(scratch, bad, flags), "its debug file could not be fetched");
    assert!(
        matches!(warnings(&ran)[..], [only] if only.contains(problem) && only.contains(&bad.url)),
        "{ran:?}"
    );
    assert_eq!(scratch.shell("find home -type f").stdout, "");
}

#[track_caller]
fn is_passed_over(scratch: &Scratch, bad: &Server, problem: &str) {
    is_survived(scratch, bad, "", problem);
    let good = Server::sending(scratch.read("debug"));
    named(&mut asking(scratch, bad, &format!("--debuginfod-url {}", good.url)));
    std::fs::remove_dir_all(scratch.path("home")).unwrap();
}

#[test]
fn wrong_files_are_not_used() {
    let scratch = with_search();
    let (debug, id) = (scratch.read("debug"), hex::decode(build_id(&scratch, "debug")).unwrap());
    let mut another = debug.clone();
    another[debug.windows(id.len()).position(|bytes| bytes == id).unwrap()] ^= 1;
    for (body, problem) in [
        (another, "another build id"),
        (debug[..debug.len() - 1].to_vec(), "cut short"),
        (scratch.read("bin/search"), "no debug information"),
        (b"<html>sign in</html>".to_vec(), "no ELF file"),
        (Vec::new(), "no ELF file"),
    ] {
        is_passed_over(&scratch, &Server::sending(body), problem);
    }
}

#[test]
fn a_debug_file_does_not_pass_for_its_binary() {
    let scratch = with_search();
    std::fs::remove_file(scratch.path("bin/search")).unwrap();
    Ran::of(&mut asking(&scratch, &Server::sending(scratch.read("debug")), "")).ends(0, "without its code");
}

#[test]
fn a_connection_that_ends_early() {
    let scratch = with_search();
    is_passed_over(&scratch, &Server::new(|_, _, _| Ok(())), "did not answer");
    let mut whole = Vec::new();
    respond(&mut whole, 200, "", &scratch.read("debug")).unwrap();
    let cut = Server::new(move |_, _, output| output.write_all(&whole[..whole.len() / 2]));
    is_passed_over(&scratch, &cut, "broke off");
}

#[test]
fn a_redirect_that_goes_in_circles() {
    let server = Server::new(|_, _, output| respond(output, 307, "Location: /again\r\n", b""));
    is_passed_over(&with_search(), &server, "too many redirects");
}

/// Sends `start`, and then zeros until the client hangs up.
fn endless(start: Vec<u8>, piece_bytes: usize, pause: Duration) -> Server {
    Server::new(move |_, _, output: &mut dyn Write| {
        output.write_all(&[b"HTTP/1.1 200 OK\r\n\r\n", &start[..]].concat())?;
        loop {
            std::thread::sleep(pause);
            output.write_all(&vec![0; piece_bytes])?;
        }
    })
}

#[test]
fn an_endless_body_is_given_up_long_before_the_time_out() {
    let scratch = with_search();
    for (start, problem) in
        [(&b""[..], "no ELF file"), (b"\x7fELF", "of no use"), (&scratch.read("debug"), "past the end")]
    {
        is_survived(&scratch, &endless(start.into(), 1 << 20, Duration::ZERO), "", problem);
    }
}

#[test]
fn the_time_out_holds_for_silence_and_for_a_trickle() {
    let scratch = with_search();
    let silent = Server::new(|_, _, _| {
        std::thread::sleep(Duration::from_secs(600));
        Ok(())
    });
    for server in [silent, endless(b"\x7fELF".into(), 1, Duration::from_millis(20))] {
        is_survived(&scratch, &server, "--symbol-fetch-timeout 500ms", "timeout of 500ms");
    }
}

#[test]
fn a_steady_download_may_take_longer_than_the_time_out() {
    let scratch = with_search();
    let mut whole = Vec::new();
    respond(&mut whole, 200, "", &[scratch.read("debug"), vec![0; 64 << 10]].concat()).unwrap();
    let server = Server::new(move |_, _, output| {
        whole.chunks(whole.len() / 12).try_for_each(|piece| {
            std::thread::sleep(Duration::from_millis(250));
            output.write_all(piece)
        })
    });
    assert_eq!(warnings(&named(&mut asking(&scratch, &server, "--symbol-fetch-timeout 2s"))), [""; 0]);
}

#[test]
fn a_steady_download_is_given_up_when_the_run_has_to_end() {
    use stackreel::pipeline::code::{Module, ModuleStorage};
    use stackreel::pipeline::{Answer, FileOffset, Need, Resolver, Unnamed};
    let scratch = with_search();
    let server = endless(scratch.read("debug"), 4096, Duration::from_millis(20));
    let servers = stackreel::debuginfod::Debuginfod::new().cache_dir(scratch.path("cache"));
    servers.downloads().give_up_after(Duration::from_millis(200));
    let resolver = stackreel::LocalResolver::default().debuginfod(servers.server(&server.url).unwrap());
    let module = Module::new(scratch.path("bin/search").to_str().unwrap(), &[], ModuleStorage::AtPath);
    let mut warnings = Vec::new();
    let answer = resolver.resolve(&Need::Names(module, vec![FileOffset(0x210)], vec![]), &mut warnings);
    assert!(matches!(answer, Answer::Names(_, _, Some(Unnamed::FetchFailed))));
    assert!(warnings[0].contains("when the run had to end"), "{warnings:?}");
}

#[test]
fn a_servers_error_is_retried_twice_and_a_refusal_never() {
    let scratch = with_search();
    for (status, requests, problem) in [(503, 3, "status 503"), (403, 1, "credentials"), (406, 1, "MAXSIZE")]
    {
        let server = Server::failing(status);
        is_survived(&scratch, &server, "", problem);
        assert_eq!(server.paths().len(), requests);
    }
    let debug = scratch.read("debug");
    let recovers = Server::new(move |_, earlier, output| {
        respond(output, if earlier < 2 { 500 } else { 200 }, "", &debug)
    });
    assert_eq!(warnings(&named(&mut asking(&scratch, &recovers, ""))), [""; 0]);
}
