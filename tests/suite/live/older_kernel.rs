//! The second build of the BPF programs, on Linux 5.10. Loading one takes an emulated guest seconds, so each test
//! loads it once.

use crate::support::*;

/// More frames than one batch of a loop in `older_loop.h` takes.
const DEPTH: usize = 300;

/// Each language's file, its command, and a program that spins below `DEPTH` calls of `dive`.
/// It spins for long enough that the profiler has recognised its runtime.
/// JavaScript is left out, since an emulated guest takes longer to read Node.js than all the rest.
const LANGUAGES: [(&str, &str, &str); 3] = [
    (
        "dive.py",
        "/usr/bin/python3 -S",
        "from time import process_time as now
def dive(n):
    if n > 1: return dive(n - 1)
    end = now() + 0.5
    while now() < end: sum(range(5000))
dive(DEPTH)",
    ),
    (
        "dive.rb",
        "/usr/bin/ruby --disable-gems",
        "def dive(n)
            return dive(n - 1) if n > 1
            last = Process.times.utime + 1
            5000.times {} while Process.times.utime < last
        end
        dive(DEPTH)",
    ),
    (
        "dive.php",
        "/usr/bin/php -n",
        "<?php function dive($n) {
            if ($n > 1) return dive($n - 1);
            for ($end = hrtime(true) + 1e9; hrtime(true) < $end;) for ($i = 0; $i < 5000; $i++);
        }
        dive(DEPTH);",
    ),
];

#[test]
#[ignore = "slow: runs in a guest"]
fn native_and_managed_code_have_whole_stacks_in_a_guest() {
    if !(has_guest()
        && ["/usr/bin/python3", "/usr/bin/ruby", "/usr/bin/php", "go"].into_iter().all(has_program))
    {
        return;
    }
    let scratch = Scratch::with_work();
    Ran::of(scratch.command("go", "build -o requests").arg(program_source("requests.go"))).ok();
    let python =
        std::fs::canonicalize("/usr/bin/python3").unwrap().to_str().unwrap().replace("/bin/", "/lib/");
    let mut all = "./work sparse; ./work signal-stack; timeout 2 ./requests 0 99999999 || true\n".to_owned();
    for (file, command, source) in LANGUAGES {
        scratch.write(file, source.replace("DEPTH", &DEPTH.to_string()));
        all += &format!("{command} {file}\n");
    }
    scratch.write("all.sh", all);
    let paths = [
        "/usr/bin/python3",
        &format!("{python}/encodings"),
        &format!("{python}/os.py"),
        "/usr/bin/ruby",
        "/usr/bin/php",
    ];
    let script = "./stackreel --source ebpf --sample-rate 49 -o run.reel -o out.folded -- sh -e all.sh";
    scratch.in_guest(OLDER_KERNEL, script, &paths).ends(0, " 0 lost");

    let stacks = scratch.stacks("out.folded");
    for (file, ..) in LANGUAGES {
        let depth =
            |frames: &[String]| frames.iter().filter(|it| it.contains(&format!("dive ({file}:"))).count();
        let diving = stacks.matching(|frames| depth(frames) > 0);
        assert!(diving.whole().matching(|frames| depth(frames) == DEPTH).total() > 0, "{file}: {diving}");
    }
    let native = stacks.under("larger");
    native.assert_mostly(&native.whole());
    native.assert_paths(&["main;sparse", "main;interrupted;handler"]);
    let paying = scratch.stackreel("replay run.reel --where route=/pay -o - --format folded").ok().stdout;
    Stacks::parse(&paying).assert_paths(&["runtime.goexit;main.main;main.pay;main.spin"]);
}

#[test]
#[ignore = "slow: runs in a guest"]
fn doctor_says_which_modes_work_and_why_the_others_do_not_in_a_guest() {
    if has_guest() {
        let said = Scratch::new().in_guest(OLDER_KERNEL, "./stackreel doctor || true", &[]).stdout;
        let line =
            |subject: &str| said.lines().find(|it| it.contains(&format!(" {subject}  "))).unwrap_or_default();
        assert!(line("kernel").contains("lacks bpf_loop"), "{said}");
        for mode in ["--profile", "--offcpu", "--wall", "--locks", "--pmu"] {
            assert!(line(mode).contains("works, with ebpf"), "{mode}: {said}");
        }
        for mode in ["--io", "--calls"] {
            assert!(line(mode).contains("this kernel lacks and Linux 6.1 has"), "{mode}: {said}");
        }
    }
}
