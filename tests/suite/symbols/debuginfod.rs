//! What is asked of debuginfod servers, and when.

use std::io::Write;

use super::server::respond;
use super::*;

#[test]
fn elfutils_server_gives_a_recording_from_elsewhere_its_stacks_and_names() {
    if !can_unshare() || !has_program("debuginfod") || !has_program("ip") {
        return;
    }
    let scratch = with_search();
    let id = build_id(&scratch, "whole");
    // It listens on every address, so it gets a network that has only loopback.
    let script = format!(
        "ip link set lo up
        cp debug bin/search.debug
        debuginfod -p 8002 -d :memory: -F bin 2>/dev/null & server=$!
        trap 'kill $server' EXIT
        export DEBUGINFOD_URLS=http://127.0.0.1:8002
        for try in $(seq 600); do
            export DEBUGINFOD_CACHE_PATH=$PWD/probe$try
            debuginfod-find debuginfo {id} && debuginfod-find executable {id} && break
            sleep 0.1
        done
        unset DEBUGINFOD_CACHE_PATH
        $1 replay in -o online.folded
        trap - EXIT; kill $server; wait $server || true
        $1 replay in -o offline.folded"
    );
    scratch.write("script", script);
    scratch.shell("env -i PATH=$PATH HOME=$PWD timeout 120 unshare --net sh -e script $0").ok();
    for output in ["online.folded", "offline.folded"] {
        assert_eq!(String::from_utf8(scratch.read(output)).unwrap(), expected());
    }
}

#[test]
fn only_the_debug_file_of_the_sampled_module_is_asked_for() {
    let scratch = with_search();
    let server = Server::sending(scratch.read("debug"));
    assert_eq!(warnings(&named(&mut asking(&scratch, &server, ""))), [""; 0]);
    assert_eq!(server.paths(), [format!("/buildid/{}/debuginfo", build_id(&scratch, "whole"))]);
}

#[test]
fn nothing_is_asked_about_a_module_with_its_own_dwarf() {
    let (scratch, server) = (with_search(), Server::failing(404));
    scratch.shell("cp whole bin/search").ok();
    named(&mut asking(&scratch, &server, ""));
    assert_eq!(server.paths(), [""; 0]);
}

#[test]
fn with_no_server_there_is_no_cache_either() {
    let scratch = with_search();
    unnamed(&mut replay(&scratch, ""), "): stripped\n");
    assert!(!scratch.path("home").exists());
}

#[test]
fn servers_are_asked_in_order_until_one_has_the_file() {
    let scratch = with_search();
    let servers = [Server::failing(404), Server::sending(scratch.read("debug")), Server::failing(404)];
    let urls = servers.each_ref().map(|server| format!("{}/", server.url)).join(" ");
    named(replay(&scratch, "").env("DEBUGINFOD_URLS", urls));
    assert_eq!(servers.map(|server| server.paths().len()), [1, 1, 0]);
}

#[test]
fn a_capture_heeds_the_flag_but_not_the_environment() {
    let scratch = with_search();
    let server = Server::sending(scratch.read("debug"));
    Ran::of(&mut replay(&scratch, "-o run.reel")).ok();
    scratch.shell("mv run.reel in && rm bin/search").ok();
    unnamed(replay(&scratch, "").env("DEBUGINFOD_URLS", &server.url), "stripped");
    assert_eq!(server.paths(), [""; 0]);
    named(&mut asking(&scratch, &server, ""));
}

#[test]
fn redirects_and_gzip_are_followed() {
    let scratch = with_search();
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&scratch.read("debug")).unwrap();
    let packed = packer.finish().unwrap();
    let store = Server::new(move |_, _, output| respond(output, 200, "Content-Encoding: gzip\r\n", &packed));
    let location = format!("Location: {}/elsewhere\r\n", store.url);
    let front = Server::new(move |_, _, output| respond(output, 302, &location, b""));
    named(&mut replay(&scratch, &format!("--debuginfod-url {}", front.url.replace("//", "//me:secret@"))));
    assert!(front.requests()[0].contains("authorization: Basic bWU6c2VjcmV0"));
    assert!(!store.requests()[0].contains("authorization"), "{:?}", store.requests());
}

#[test]
fn the_variables_for_headers_size_and_proxy_are_honoured() {
    let scratch = with_search();
    let (proxy, origin) = (Server::sending(scratch.read("debug")), Server::failing(404));
    scratch.write("headers", "\u{feff}X-Token: abc\r\n# a note: no header\r\n\r\n");
    let run = |most: &str| {
        let mut command = asking(&scratch, &origin, "");
        command.envs([("http_proxy", &*proxy.url), ("DEBUGINFOD_HEADERS_FILE", "headers")]);
        command.env("DEBUGINFOD_MAXSIZE", most);
        command
    };
    unnamed(&mut run("100"), "sent over the limit of 100 bytes");
    named(&mut run("1000000"));
    let head = &proxy.requests()[1];
    assert!(head.contains("x-token: abc") && head.contains("x-debuginfod-maxsize: 1000000"), "{head}");
    assert!(head.starts_with(&format!("GET {}/buildid/", origin.url)) && origin.requests().is_empty());
}

#[test]
fn credentials_reach_no_message_no_output_and_no_file_name() {
    let scratch = with_search();
    let servers = [404, 401, 503].map(Server::failing).into_iter().chain([Server::new(|_, _, _| Ok(()))]);
    let urls =
        servers.map(|server| format!("{}/secret?key=secret", server.url.replace("//", "//me:secret@")));
    let urls = urls.chain(["ftp://me:secret@127.0.0.1".into()]).collect::<Vec<_>>().join(" ");
    let mut command = replay(&scratch, "-o run.reel --stats-json stats.json");
    let ran = unnamed(command.env("DEBUGINFOD_URLS", urls), "could not be fetched");
    assert_eq!(warnings(&ran).len(), 4, "{ran:?}");
    let refused =
        Ran::of(&mut replay(&scratch, "--debuginfod-url ftp://me:secret@127.0.0.1")).ends(2, "http");
    let capture = zstd::decode_all(&*scratch.read("run.reel")).unwrap();
    let files = scratch.shell("find home; cat stats.json").ok().stdout;
    for text in [&ran.stderr, &refused.stderr, &files, &String::from_utf8_lossy(&capture).into()] {
        assert!(!text.contains("secret"), "{text}");
    }
}

#[test]
fn failing_closed_withholds_a_modules_own_symbols() {
    let scratch = with_search();
    scratch.shell("strip -g -o bin/search whole").ok();
    let (missing, good) = (Server::failing(404), Server::sending(scratch.read("debug")));
    assert!(!Ran::of(&mut asking(&scratch, &missing, "")).ok().stdout.contains("search+0x"));
    unnamed(&mut asking(&scratch, &missing, "--symbol-fail-closed"), "leave --symbol-fail-closed out");
    // No fetch was tried, so none has failed.
    assert!(!Ran::of(&mut replay(&scratch, "--symbol-fail-closed")).ok().stdout.contains("search+0x"));
    named(&mut asking(&scratch, &good, "--symbol-fail-closed"));
}

#[test]
#[ignore = "slow: long recordings"]
fn a_recording_goes_on_while_a_server_keeps_it_waiting() {
    if !can_sample() {
        return;
    }
    let scratch = Scratch::new();
    scratch.build("work", "cc -fno-asynchronous-unwind-tables");
    scratch.shell("objcopy --only-keep-debug work debug && strip work").ok();
    let (debug, path) = (scratch.read("debug"), format!("/buildid/{}/debuginfo", build_id(&scratch, "work")));
    let capture = scratch.path("run.reel");
    let server = Server::new(move |asked, _, output| {
        // The capture grows only as samples are unwound.
        let size = || capture.metadata().unwrap().len();
        for _ in 0..if asked == path { 2 } else { 0 } {
            let before = size();
            eventually(|| size() > before);
        }
        respond(output, if asked == path { 200 } else { 404 }, "", &debug)
    });
    let flags = format!("--debuginfod-url {} -o out.folded -o run.reel", server.url);
    let ran =
        Ran::of(&mut isolated(&scratch, &format!("record {flags} -- ./work both 600"))).ends(0, " 0 lost");
    assert!(!ran.stderr.contains("debuginfod server"), "{ran:?}");
    scratch.stacks("out.folded").assert_time("main;both;larger;spend", 1800);
}

#[test]
fn progress_shows_on_a_terminal() {
    if !has_program("script") {
        return;
    }
    let scratch = with_search();
    let (debug, screen) = (scratch.read("debug"), scratch.path("screen"));
    let server = Server::new(move |_, _, output| {
        eventually(|| std::fs::read_to_string(&screen).is_ok_and(|text| text.contains("fetching 1 debug")));
        respond(output, 200, "", &debug)
    });
    let replay = format!("$0 replay in --symbol-path bin --debuginfod-url {} -o out.folded", server.url);
    scratch.shell(&format!(r#"env -i HOME=$PWD TERM=xterm script -qfec "{replay}" screen"#)).ok();
    assert_eq!(scratch.read("out.folded"), expected().as_bytes());
}

#[test]
fn a_file_url_is_a_folder_that_is_laid_out_like_a_server() {
    let scratch = with_search();
    let folder = format!("'my store'/buildid/{}", build_id(&scratch, "whole"));
    scratch.shell(&format!("mkdir -p {folder} && cp debug {folder}/debuginfo")).ok();
    let urls = format!("file://{0}/none file://{0}/my%20store/", scratch.path(".").display());
    assert_eq!(warnings(&named(replay(&scratch, "").env("DEBUGINFOD_URLS", urls))), [""; 0]);
}

#[test]
fn a_functions_source_is_fetched_only_from_a_server_that_the_flag_names() {
    let scratch = with_search();
    scratch.shell("cp whole bin/search").ok();
    let (lacking, failing) = (Server::failing(404), Server::failing(403));
    let server = Server::sending("the fetched line\n".repeat(500).into());
    let report = |flags: &str| {
        let mut command =
            isolated(&scratch, &format!("replay in --symbol-path bin --function look_up {flags}"));
        Ran::of(command.env("DEBUGINFOD_URLS", &server.url)).ok()
    };
    assert!(!report("").stdout.contains("the fetched line") && server.paths().is_empty());
    let ran =
        report(&[&lacking, &failing, &server].map(|it| format!("--debuginfod-url {} ", it.url)).concat());
    assert!(ran.stdout.contains("the fetched line"), "{ran:?}");
    assert!(matches!(warnings(&ran)[..], [only] if only.ends_with("status 403")), "{ran:?}");
    let path = format!("/buildid/{}/source/tmp/fixtures/demo.c", build_id(&scratch, "whole"));
    assert!(server.paths().contains(&path), "{:?}", server.paths());
}
