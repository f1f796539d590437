//! PHP with no extension for the profiler's sake, on the `php` on the path. Captures stand in for other versions.

use crate::support::*;

with_each_source!(
    #[ignore = "slow: records every mode"]
    every_mode_sees_a_running_process
);

/// `-n` leaves out the machine's settings and extensions.
const PHP: &str = "php -n";
const OPCACHE: &str = "-dzend_extension=opcache -dopcache.enable_cli=1 -dopcache.file_update_protection=0";

fn with_scenes() -> Option<Scratch> {
    with_script("php", "scenes.php")
}

/// The stacks with no frame's file, line or namespace.
fn bare(stacks: &Stacks) -> Stacks {
    let mut stacks = stacks.bare();
    stacks.0.iter_mut().flat_map(|(frames, _)| frames).for_each(|it| *it = it.replace("Shop\\", ""));
    stacks
}

/// `function` on the line that has its comment.
fn at_its_line(function: &str) -> String {
    let line = line_ending_in("scenes.php", &format!("the {function}'s line"));
    format!("Shop\\{function} (scenes.php:{line})")
}

fn assert_calls(stacks: &Stacks) {
    let stirring = stacks.matching(|frames| frames.iter().any(|it| it.starts_with("Shop\\stir ")));
    stirring.assert_mostly(&stirring.whole().under(&at_its_line("burn")));
    let stacks = bare(stacks);
    for (scene, path) in [
        ("Cart::total;burn", "_start;{main};calls;Cart::total;usort;zend_insert_sort;Cart::{closure};burn"),
        ("inner;burn", "_start;calls;iterator_to_array;outer;middle;inner;burn"),
        ("shuttle", "_start;{main};calls;shuttle"),
        ("preg_match_all", "_start;search;preg_match_all;php_pcre_match_impl"),
        ("suspending;burn", "{main};calls;fiber;Fiber::resume;suspending;burn"),
    ] {
        stacks.under(scene).assert_mostly(&stacks.whole().under(path));
    }
    for (function, depth) in [("dive", 300), ("nest", 20)] {
        let deep = stacks.under(&format!("{function};burn"));
        let count = |frames: &[String]| frames.iter().filter(|it| *it == function).count();
        deep.assert_mostly(&deep.whole().matching(|frames| count(frames) == depth));
    }
    for misplaced in ["shuttle;_start", "{main};execute_ex"] {
        assert_eq!(stacks.under(misplaced).total(), 0, "{stacks}");
    }
}

#[test]
fn stacks_pass_through_all_kinds_of_frames_and_replay() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf()) else { return };
    let stacks = scratch.record(&format!("--raw-capture -o run.reel -- {PHP} scenes.php calls"));
    assert_calls(&stacks);
    bare(&stacks).under("stir").assert_mostly(&stacks.under(&at_its_line("stir")));
    scratch.shell("rm scenes.php && $0 replay run.reel -o again.folded && cmp out.folded again.folded").ok();
}

#[test]
#[ignore = "slow: records each of the JIT compiler's modes"]
fn compiled_code_has_the_same_stacks() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf()) else { return };
    for mode in ["tracing", "function"] {
        let php = format!("{PHP} {OPCACHE} -dopcache.jit={mode} -dopcache.jit_buffer_size=16M");
        let is_on = scratch.shell(&format!(r#"{php} -r 'echo opcache_get_status()["jit"]["on"];'"#));
        assert_eq!(is_on.ok().stdout, "1");
        assert_calls(&scratch.record(&format!("-- {php} scenes.php calls")));
    }
}

#[test]
#[ignore = "slow: starts php-fpm"]
fn a_workers_frames_never_have_the_names_of_another_request() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf()) else { return };
    let fpm = scratch.shell("ls /usr/sbin/php-fpm* | tail -n 1").stdout;
    if !requires("php-fpm", !fpm.is_empty()) {
        return;
    }
    // A new worker has not touched the pages of opcache that hold the names.
    let pool = "[pool]\nlisten = fpm.sock\npm = static\npm.max_children = 1\npm.max_requests = 10";
    scratch.write("fpm.conf", format!("[global]\nerror_log = fpm.log\n{pool}\n"));
    for options in ["", OPCACHE] {
        let server = format!("{} -n {options} -F -R -p $PWD -y fpm.conf", fpm.trim());
        scratch.write("run", format!("{server} & timeout 300 {PHP} scenes.php requests; kill $!; wait"));
        let stacks = scratch.record("-- sh run");
        let working = stacks.matching(|frames| frames.iter().any(|it| it.starts_with("inner")));
        let path =
            |n| format!("{{main}} (page{n}.php:1);Page{n}::show (page{n}.php:1);inner{n} (page{n}.php:1)");
        let paths = [0, 1, 2, 3].map(path);
        working.assert_paths(&paths.each_ref().map(String::as_str));
        working.assert_mostly(&working.whole());
        let mixed_up = working.matching(|frames| {
            let digits = frames.iter().filter_map(|it| it.split_once(" (page")).flat_map(|(name, file)| {
                name.chars().filter(char::is_ascii_digit).chain(file.chars().take(1))
            });
            digits.collect::<std::collections::BTreeSet<_>>().len() > 1
        });
        assert_eq!(mixed_up.total(), 0, "{mixed_up}");
    }
}

fn every_mode_sees_a_running_process(source: &str) {
    let Some(scratch) = with_scenes() else { return };
    let server = scratch.serve("php", "-n scenes.php serve");
    let target = format!("{source} --pid {}", server.pid());
    let io = if source.ends_with("ebpf") { "--io" } else { "" };
    scratch
        .stackreel(&format!("record --profile --wall --offcpu {io} {target} -d 2 -o {{view}}.folded"))
        .ok();
    let views =
        [("on-cpu", "burn;stir"), ("wall", "burn;stir"), ("wall", "doze;usleep"), ("off-cpu", "doze;usleep")];
    for (view, path) in views.into_iter().chain((!io.is_empty()).then_some(("io", "save;file_put_contents")))
    {
        bare(&scratch.stacks(&format!("{view}.folded"))).assert_paths(&[&format!("{{main}};serve;{path}")]);
    }
}

#[test]
#[ignore = "slow: fills a heap"]
fn a_sleeping_process_is_dumped_and_its_heap_is_named() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf()) else { return };
    let server = scratch.serve("php", "-n scenes.php hoard");
    eventually(|| {
        scratch.stackreel(&format!("dump --pid {} -o threads.folded", server.pid())).ok();
        bare(&scratch.stacks("threads.folded")).whole().under("_start;{main};hoard;sleep").total() == 1
    });
    let stacks = scratch.record(&format!("--memory -d 0.5 --pid {}", server.pid()));
    assert!((35 << 20..60 << 20).contains(&stacks.under("[php heap]").total()), "{stacks}");
}

#[test]
#[ignore = "slow: starts a container"]
fn a_process_in_a_container_has_its_frames() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf() && can_unshare()) else { return };
    let inside = "mount -t tmpfs none /mnt; cp scenes.php $(command -v php) /mnt; cd /mnt";
    scratch.write("inside", format!("{inside}; exec ./php -n scenes.php nap"));
    let words = "record --profile --wall -o {view}.folded -- unshare --mount --pid --fork sh -e inside";
    scratch.stackreel(words).ok();
    bare(&scratch.stacks("on-cpu.folded")).assert_paths(&["_start;{main};nap;burn;stir"]);
    bare(&scratch.stacks("wall.folded")).assert_paths(&["_start;{main};nap;doze;usleep"]);
}

#[test]
#[ignore = "slow: copies the command"]
fn a_user_without_root_gets_frames() {
    let Some(scratch) = with_scenes().filter(|_| can_sample_as_nobody()) else { return };
    scratch.as_nobody(&format!("record -o out.folded -- {PHP} scenes.php nap")).ok();
    bare(&scratch.stacks("out.folded")).assert_paths(&["{main};nap;burn;stir"]);
}

#[test]
fn an_unknown_version_gets_native_stacks_and_one_warning() {
    let Some(scratch) = can_sample().then(Scratch::new) else { return };
    let constants = r#"const char id[] = "API20990101,NTS", header[] = "X-Powered-By: PHP/99.1.0";"#;
    let code = "char executor_globals[4096]; int execute_ex(void) { return usleep(300000); }";
    scratch.write(
        "php.c",
        format!("#include <unistd.h>\n{constants} {code} int main(void) {{ execute_ex(); }}"),
    );
    scratch.shell("cc -rdynamic php.c -o php").ok();
    scratch.write("twice", "./php; ./php");
    let ran = scratch.stackreel("record --wall -o out.folded -- sh twice").ok();
    assert_eq!(ran.stderr.matches("is PHP 99.1.0, so its stacks are native only").count(), 1, "{ran:?}");
}
