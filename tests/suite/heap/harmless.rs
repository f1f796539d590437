//! The preloaded library changes nothing that a program does.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::Signal;

use super::programs::*;
use crate::support::*;

/// Asserts that `script` prints the same and ends the same with the library as without.
#[track_caller]
fn assert_unchanged(scratch: &Scratch, environment: &str, script: &str) {
    scratch.write("script", format!("set -e; rm -rf work; mkdir work; cd work\n{script}"));
    let bare = scratch.shell(&format!("{environment} sh script 2>&1")).ok();
    let record = "record --heap --heap-interval 16KiB --view allocs -o out.folded";
    let profiled = scratch.shell(&format!("{environment} $0 {record} -- sh -c 'sh script 2>&1'")).ok();
    assert!(!bare.stdout.is_empty() && scratch.stacks("out.folded").total() > 0, "{profiled:?}");
    assert_eq!(profiled.stdout, bare.stdout);
}

#[test]
fn git_perl_python_and_gxx_give_the_same_results() {
    if can_sample() && ["git", "perl", "python3", "g++"].into_iter().all(has_program) {
        let script = r#"
            export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000'
            git init -q -b main; seq 50000 >numbers; git add numbers
            git -c user.name=a -c user.email=a@example.org commit -qm numbers
            git gc -q; git fsck; git rev-parse HEAD
            perl -e 'my %h = map { $_ => $_ x 9 } 1..50000; if (fork) { wait; print scalar(keys %h), "\n" }'
            python3 -c 'if True:
                import concurrent.futures as futures, hashlib, json
                digest = lambda n: hashlib.sha256(json.dumps(list(range(n))).encode()).hexdigest()
                print(list(futures.ThreadPoolExecutor(4).map(digest, range(0, 80000, 10000))))'
            printf '#include <map>\nint f(std::map<int, int> &m) { return m[1]; }' >f.cc
            g++ -O2 -c f.cc; cksum f.o"#;
        assert_unchanged(&Scratch::new(), "", script);
    }
}

#[test]
fn postgresql_gives_the_same_results() {
    let folders = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folder = folders.map(|it| it.path().join("bin")).find(|it| it.join("initdb").exists());
    if is_root() && requires("PostgreSQL", folder.is_some()) {
        let scratch = Scratch::new();
        let script = r#"
            set -e; data=$(mktemp -d -p .); initdb -N -A trust "$data" >/dev/null
            pg_ctl -s -w -t 300 -D "$data" -l "$data/log" -o "-h '' -k $PWD" start
            trap 'pg_ctl -s -w -t 300 -D "$data" stop' EXIT
            psql -XAth "$PWD" postgres -c 'create table t as select n, md5(n::text) m from generate_series(1, 30000) n' \
                -c 'create index on t (m)' -c "select md5(string_agg(m, '' order by m)) from t""#;
        scratch.write("script", script);
        let path = format!("LC_ALL=C PATH={}:$PATH", folder.unwrap_or_default().display());
        let bare = scratch
            .shell(&format!("{path} setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups sh script"));
        let profiled = scratch
            .shell(&format!("{path} $0 --heap --view allocs -o out.folded --user nobody -- sh script"));
        assert_eq!(profiled.ok().stdout, bare.ok().stdout);
        assert!(scratch.stacks("out.folded").whole().under("postgres;PostmasterMain").total() > 0);
    }
}

#[test]
fn it_leaves_no_error_no_descriptor_and_no_names_for_a_program_to_find() {
    if can_sample() {
        assert_unchanged(&built("cc", ""), "", "../heap traces; ../heap leak 100 100000");
    }
}

#[test]
fn it_works_beside_a_preload_that_replaces_the_clock_and_allocates_as_it_starts() {
    if can_sample() {
        let scratch = built("cc", "");
        let source = "#include <stdlib.h>\n\
                      void *volatile kept;\n\
                      int clock_gettime(int clock, void *time) { abort(); }\n\
                      __attribute__((constructor)) void at_start(void) { kept = malloc(31337); }\n";
        scratch.write("other.c", source);
        Ran::of(&mut scratch.command("cc", "-shared -fPIC other.c -o other.so")).ok();
        let script = "LD_PRELOAD=$LD_PRELOAD:./other.so exec ./heap family";
        assert_quiet(scratch.shell(&format!("$0 {RECORD_ALL} -- sh -c '{script}'")));
        assert_family(&scratch);
        assert_eq!(scratch.stacks("heap.folded").under("at_start").total(), 31337);
    }
}

#[test]
fn a_program_with_address_sanitizer_still_runs() {
    if can_sample() && has_library("libasan.so") {
        let scratch = built("cc", "-fsanitize=address");
        scratch.shell(&format!("ASAN_OPTIONS=detect_leaks=0 $0 {RECORD_ALL} -- ./heap peak")).ok();
        assert_bytes(&scratch, &[("at_the_peak", 5_000_000, 0)]);
    }
}

#[test]
fn a_signal_handler_may_allocate_while_a_sample_is_written() {
    if can_sample() {
        let scratch = built("cc", "");
        let ran = scratch.stackreel(&format!("{RECORD_ALL} --value objects -- ./heap interrupted")).ok();
        let signals: i64 = ran.stdout.trim().parse().unwrap();
        // Those that come while the allocator itself runs count as its own calls.
        let seen = scratch.stacks("allocs.folded").under("on_signal").total();
        assert!((signals / 2..=signals).contains(&seen), "{seen} of {signals}");
        assert_eq!(scratch.stacks("heap.folded").under("on_signal").total(), 0);
    }
}

/// Has the program flood the buffer after the profiler got `signal`, and returns what that then says.
fn flood_after(signal: Signal) -> (Scratch, String) {
    let scratch = built("cc", "");
    let words = "--heap --heap-interval 16KiB --value objects -o {view}.folded --stats-json stats.json";
    let mut command = scratch.command(STACKREEL, &format!("{words} -- ./heap flood"));
    let mut profiler = Background(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(profiler.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().as_deref(), Some("ready"));
    profiler.signal(signal);
    scratch.write("go", "");
    assert_eq!(lines.next().as_deref(), Some("done"));
    profiler.signal(Signal::CONT);
    let mut said = String::new();
    profiler.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    (scratch, said)
}

#[test]
fn it_outlives_the_profiler_and_so_do_its_children() {
    if can_sample() {
        assert_eq!(flood_after(Signal::KILL).1, "");
    }
}

#[test]
fn it_never_waits_for_the_profiler_and_every_loss_is_counted() {
    if can_sample() {
        let (scratch, said) = flood_after(Signal::STOP);
        let [allocated, live] =
            ["allocs.folded", "heap.folded"].map(|it| scratch.stacks(it).under("flood").total());
        let lost = scratch.json("stats.json")["lost"].as_i64().unwrap();
        assert!(said.contains("some were lost"), "{said}");
        // The buffer of standard output may be among the lost.
        assert!((200_000..=200_001).contains(&(allocated + lost)) && live == 0, "{said}");
    }
}
