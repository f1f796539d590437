//! The preloaded library changes nothing that a program does.

use std::io::{BufRead, BufReader, Lines, Read};
use std::process::{ChildStdout, Stdio};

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
#[ignore = "slow: runs large programs"]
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
#[ignore = "slow: runs large programs"]
fn postgresql_gives_the_same_results() {
    let folders = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folder = folders.map(|it| it.path().join("bin")).find(|it| it.join("initdb").exists());
    if can_sample() && can_switch_user() && requires("PostgreSQL", folder.is_some()) {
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
    if can_sample() && can_build("cc -fsanitize=address") {
        let scratch = built("cc", "-fsanitize=address");
        scratch.shell(&format!("ASAN_OPTIONS=detect_leaks=0 $0 {RECORD_ALL} -- ./heap peak")).ok();
        assert_bytes(&scratch, &[("at_the_peak", 5_000_000, 0)]);

        // What the loader keeps is no leak.
        scratch.write(
            "load.c",
            "#include <dlfcn.h>\nint main(void) { return !dlopen(\"libc.so.6\", RTLD_NOW); }",
        );
        scratch.shell(&format!("cc -fsanitize=address load.c && $0 {RECORD_ALL} -- ./a.out")).ok();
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

/// A profiled program that floods the buffer, while its profiler is stopped.
struct Flood {
    scratch: Scratch,
    profiler: Background,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Flood {
    fn begin(interval: &str) -> Self {
        let scratch = built("cc", "");
        let words = format!("--heap --heap-interval {interval} --value objects --stats-json stats.json");
        let mut command = scratch.command(STACKREEL, &format!("{words} -o {{view}}.folded -- ./heap flood"));
        let mut profiler = Background(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let lines = BufReader::new(profiler.0.stdout.take().unwrap()).lines();
        let mut flood = Self { scratch, profiler, lines };
        flood.expect("ready");
        flood.profiler.signal(Signal::STOP);
        flood.scratch.write("go", "");
        flood
    }

    #[track_caller]
    fn expect(&mut self, line: &str) {
        assert_eq!(self.lines.next().unwrap().unwrap(), line);
    }

    fn await_waiting(&self) {
        let read = |path: String| std::fs::read_to_string(path).unwrap();
        let program = read(format!("/proc/{0}/task/{0}/children", self.profiler.pid()));
        let futex = format!("{} ", libc::SYS_futex);
        eventually(|| read(format!("/proc/{}/syscall", program.trim())).starts_with(&futex));
    }

    /// What the profiler and the program say until both have ended.
    fn said(&mut self) -> String {
        let mut said = String::new();
        self.profiler.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        said
    }

    /// How many blocks were allocated, are live, and were lost.
    fn counts(&self) -> [i64; 3] {
        let [allocated, live] =
            ["allocs.folded", "heap.folded"].map(|it| self.scratch.stacks(it).under("flood").total());
        [allocated, live, self.scratch.json("stats.json")["lost"].as_i64().unwrap()]
    }
}

#[test]
fn it_outlives_the_profiler_that_it_waits_for_and_so_do_its_children() {
    if can_sample() {
        let mut flood = Flood::begin("1");
        flood.await_waiting();
        // It is not waited for yet, and so keeps its pid.
        flood.profiler.signal(Signal::KILL);
        flood.expect("done");
        assert_eq!(flood.said(), "");
    }
}

#[test]
#[ignore = "slow: stress"]
fn at_an_interval_of_one_it_waits_for_the_profiler_and_nothing_is_lost_or_cut() {
    if can_sample() {
        let mut flood = Flood::begin("1");
        flood.await_waiting();
        flood.profiler.signal(Signal::CONT);
        flood.expect("done");
        let said = flood.said();
        assert_eq!(flood.counts(), [200_000, 0, 0], "{said}");
        assert_eq!(flood.scratch.json("stats.json")["truncated"], 0);
    }
}

#[test]
fn at_other_intervals_it_never_waits_and_every_loss_is_counted() {
    if can_sample() {
        let mut flood = Flood::begin("16KiB");
        flood.expect("done");
        flood.profiler.signal(Signal::CONT);
        let (said, [allocated, live, lost]) = (flood.said(), flood.counts());
        assert!(said.contains("some were lost"), "{said}");
        // A few small blocks, of standard output and of the shell that `flood` runs, may be among the lost.
        assert!((200_000..=200_100).contains(&(allocated + lost)) && live == 0, "{said}");
    }
}
