//! The closing summary and its hints.

use stackreel::pipeline::{
    Event, FrameKind, LabelValue, Language, Location, RawSample, Time, Unnamed, ValueType, View,
};

use super::made_up::*;
use crate::support::*;

fn summary(samples: impl IntoIterator<Item = RawSample>) -> String {
    with_capture(samples).stackreel("replay run.reel -o out.folded").ok().stderr
}

#[test]
fn it_leads_through_the_programs_own_code_and_folds_the_c_library() {
    let start = [own("_start", ""), frame(LIBC, "__libc_start_main", "")];
    let under_main = |line: &str, rest: &[Location]| [&start[..], &[own("main", line)], rest].concat();
    let copy = [own("render", "/src/video.c:41"), frame(LIBC, "memmove", "")];
    let compare = [frame(LIBC, "qsort", ""), frame(LIBC, "msort", ""), own("by_value", "/src/rank.c:3")];
    let text = summary([
        samples(6000, &under_main("/src/main.c:9", &copy)),
        samples(1000, &under_main("/src/main.c:9", &[own("render", "/src/video.c:40")])),
        samples(3000, &under_main("/src/main.c:8", &compare)),
    ]);
    assert_lines(
        &text,
        &["hottest path", "100.0% main main.c:9", "70.0% render video.c:41", "60.0% └ memmove (libc.so.6)"],
    );
    assert_lines(&text, &["70.0% 70.0% render video.c:41, 86% in memmove", "30.0% 30.0% by_value rank.c:3"]);
    assert!(!text.contains("_start") && !text.contains("hint") && !text.contains('±'), "{text}");
    assert!(text.ends_with("\nnext: stackreel replay run.reel --function render\n"), "{text}");
}

#[test]
fn each_languages_libraries_count_for_their_caller() {
    for (caller, file, library, library_file) in [
        (
            "shop::pay",
            "src/main.rs:3",
            "alloc::vec::Vec<T>::push",
            "/rustc/1f/library/alloc/src/vec/mod.rs:7",
        ),
        (
            "shop::pay",
            "src/main.rs:3",
            "serde_json::de::parse",
            "/home/a/.cargo/registry/src/i/serde/de.rs:7",
        ),
        ("<shop::Cart as core::ops::Drop>::drop", "", "<u8 as core::fmt::Debug>::fmt", ""),
        ("shop::pay()", "/src/pay.cc:3", "std::sort<int*>(int*)", "/usr/include/c++/12/bits/stl_algo.h:7"),
        ("main.pay", "/src/pay.go:3", "encoding/json.Marshal", "/usr/local/go/src/encoding/json/encode.go:7"),
        ("go.shop.org/cart.Pay", "cart/pay.go:3", "memeqbody", "internal/bytealg/equal_amd64.s:7"),
        ("shop.Cart.pay", "Cart.java:3", "java.util.HashMap.get", "HashMap.java:7"),
        ("pay", "/srv/pay.py:3", "loads", "/usr/lib/python3.11/json/__init__.py:7"),
        ("pay", "/srv/pay.js:3", "render", "/srv/node_modules/ejs/lib/ejs.js:7"),
        ("pay", "/src/pay.c:3", "deflate", ""),
    ] {
        let text = summary([samples(2000, &[own(caller, file), own(library, library_file)])]);
        let row =
            lines(&text).into_iter().skip_while(|line| !line.ends_with("that it calls")).nth(1).unwrap();
        assert!(row.contains(&format!("100.0% 100.0% {caller} ")) && row.contains(", 100% in "), "{text}");
    }
}

#[test]
fn a_packaged_program_keeps_the_functions_of_its_libraries() {
    let library = frame("/usr/lib/libsqlite3.so.0", "sqlite3VdbeExec", "");
    let text = summary([samples(
        2000,
        &[frame("/usr/bin/sqlite3", "main", ""), library, frame(LIBC, "memcpy", "")],
    )]);
    assert_lines(&text, &["100.0% 100.0% sqlite3VdbeExec (libsqlite3.so.0), 100% in memcpy"]);
    assert!(!text.contains("-g"), "{text}");
}

#[test]
fn the_runtimes_own_threads_are_one_row_unless_they_are_all_that_ran() {
    let collector =
        |count, leaf| samples(count, &[own("runtime.gcDrain", "mgc.go:1"), own(leaf, "mgc.go:2")]);
    let collecting = [collector(3000, "runtime.scanobject"), collector(1000, "runtime.greyobject")];
    let text = summary(collecting.clone().into_iter().chain([samples(1000, &[own("main.pay", "pay.go:3")])]));
    assert_lines(
        &text,
        &["80.0% 80.0% [runtime] thread shop, 75% in runtime.scanobject", "main.pay pay.go:3"],
    );
    assert_lines(&summary(collecting), &["75.0% 75.0% runtime.scanobject mgc.go:2"]);
}

#[test]
fn it_fits_one_screen_however_deep_and_wide_the_profile_is() {
    let name = |number| format!("shop::Store<{}>::step_{number}(int)", "std::vector<int>, ".repeat(20));
    let path: Vec<_> = (0..40).map(|number| own(&name(number), "/src/store.cc:5")).collect();
    let others = (0..100).map(|number| samples(10, &[own(&name(100 + number), "/src/store.cc:6")]));
    let text = summary(others.chain([samples(5000, &path)]));
    assert!(text.lines().count() <= 24 && text.lines().all(|line| line.chars().count() <= 110), "{text}");
    assert_lines(&text, &["step_0 store.cc:5", "⋮ 34 more", "step_35 store.cc:5"]);
}

#[test]
fn the_suggested_command_works() {
    let name = "shop::Matcher<char>::operator()(std::string const&) const";
    let scratch = with_capture([samples(10, &[own("main", "main.cc:1"), own(name, "match.cc:2")])]);
    let said = scratch.stackreel("replay run.reel -o out.folded").ok().stderr;
    let command = said.lines().last().unwrap().strip_prefix("next: stackreel").unwrap();
    assert_eq!(command, " replay run.reel --function 'Matcher::operator()'");
    assert!(scratch.shell(&format!("$0{command}")).ok().stdout.contains(name));
}

#[test]
fn a_program_without_lines_is_told_its_own_languages_flag() {
    let of_c = summary([samples(10, &[own("main", "")])]);
    assert!(of_c.contains("shop has no lines; compile it with -g\n"), "{of_c}");
    let of_rust = summary([samples(10, &[own("std::rt::lang_start", ""), own("shop::main", "")])]);
    assert!(of_rust.contains("debug = true") && !of_rust.contains("-g"), "{of_rust}");
}

fn stripped(binary: &str) -> Location {
    let mut location = frame(binary, "", "");
    (location.symbols, location.unnamed) = (Vec::new(), Some(Unnamed::Stripped));
    location
}

#[test]
fn the_c_librarys_start_up_code_gets_no_advice() {
    let text = summary([samples(10, &[stripped(LIBC), own("main", "main.c:1")])]);
    assert!(!text.contains("without names"), "{text}");
    let text = summary([samples(10, &[stripped(LIBC), stripped("/srv/shop")])]);
    assert!(
        text.contains("do not strip it") && !text.contains("package") && !text.contains("libc"),
        "{text}"
    );
}

#[test]
fn a_stripped_file_of_the_distribution_gets_its_package_and_its_server() {
    let is_debian = std::fs::read_to_string("/etc/os-release").is_ok_and(|it| it.contains("\nID=debian\n"));
    if requires("Debian", is_debian) {
        let scratch = Scratch::new();
        let id = scratch.shell("readelf -n /usr/bin/sort | sed -n 's/.*Build ID: //p'").ok().stdout;
        let advice = |id: &str| {
            let mut location = stripped("");
            location.binary = Some(stackreel::pipeline::profile::Binary::new("/usr/bin/sort", id).into());
            summary([samples(10, &[location])])
        };
        let wanted = "add --debuginfod-url https://debuginfod.debian.net, or install coreutils-dbgsym\n";
        assert!(advice(id.trim()).contains(wanted), "{}", advice(id.trim()));
        assert!(!advice("0123").contains("coreutils"), "another machine's file has no package here");

        if can_unshare() {
            let mut location = stripped("");
            location.binary =
                Some(stackreel::pipeline::profile::Binary::new("/usr/bin/sort", id.trim()).into());
            let scratch = with_capture([samples(10, &[location])]);
            scratch.shell("mkdir -p etc/debuginfod && cp /etc/os-release etc").ok();
            scratch.write(
                "etc/debuginfod/a.urls",
                "ima:enforcing https://me:secret@a.invalid https://b.invalid/\n",
            );
            let script =
                "unshare --mount sh -c 'mount --bind etc /etc && $0 replay run.reel -o out.folded' $0";
            scratch.shell(script).ends(0, "add --debuginfod-url https://b.invalid, or install");
        }
    }
}

#[test]
fn a_command_that_mostly_sleeps_is_pointed_to_wall() {
    if can_use_ebpf() {
        let scratch = Scratch::with_work();
        let said = scratch.shell("$0 -o a.reel -- sh -c './work both 10; sleep 1'").ok().stderr;
        assert!(said.contains("add --wall to see where it waits\n"), "{said}");
        let said = scratch.stackreel("--wall -o a.reel -- sleep 0.4").ok().stderr;
        assert!(!said.contains("add --wall"), "{said}");
    }
}

#[test]
fn lines_that_a_flag_left_out_are_not_asked_for() {
    let scratch = with_capture([samples(10, &[own("main", "main.c:1")])]);
    let said = scratch.stackreel("replay run.reel --by function -o out.folded").ok().stderr;
    assert!(said.contains("main") && !said.contains("has no lines"), "{said}");
}

#[test]
fn times_of_day_in_the_wrong_order_are_refused() {
    let scratch = with_capture([samples(10, &[own("main", "main.c:1")])]);
    scratch.stackreel("replay run.reel --from 14:05 --until 14:03").ends(2, "later than --from");
}

#[test]
fn an_idle_capture_is_explained_once() {
    let scratch = Scratch::new();
    let warning = Event::Warning("on-cpu has no samples after 1.00 s of 1 process: it slept".into());
    scratch.write("idle.reel", capture_of(&recording("idler", [warning])));
    assert_eq!(
        scratch.stackreel("replay idle.reel").ends(0, "it slept").stderr.matches("warning:").count(),
        1
    );
}

#[test]
fn wall_time_says_how_much_is_of_tasks() {
    let mut task = samples(3, &[own("fetch", "app.py:1")]);
    task.labels.insert("state".into(), LabelValue::Text("suspended".into()));
    let events = [samples(1, &[own("poll", "app.py:2")]), task].map(Event::Sample);
    let mut events = recording("app", events.into_iter().chain([Event::Looked(Time(1))]));
    events[1] = Event::View(Box::new(View::new(View::WALL, ValueType::new("wall", "nanoseconds"))));
    let scratch = Scratch::new();
    scratch.write("run.reel", capture_of(&events));
    let wanted = "That is 1.00 µs of threads, plus 3.00 µs of tasks";
    assert!(scratch.stackreel("replay run.reel").ok().stdout.contains(wanted));
    scratch.stackreel("replay run.reel -o out.folded").ends(0, wanted);
}

#[test]
fn instances_of_a_template_stay_apart_when_they_are_shortened() {
    let name = |kind| format!("shop::Index<{kind}>::add({})", ["std::vector<int> const&"; 5].join(", "));
    let text = summary([
        samples(2000, &[own(&name("long"), "a.h:1")]),
        samples(1000, &[own(&name("char"), "a.h:1")]),
    ]);
    assert_lines(&text, &["Index<…>::add ‹long› a.h:1", "Index<…>::add ‹char› a.h:1"]);
}

#[test]
fn the_path_through_a_stripped_file_has_its_named_functions_and_its_end() {
    let library = "/usr/lib/libz.so.1";
    let inner = |offset| {
        let mut location = stripped(library);
        location.offset = offset;
        location
    };
    let text = summary([samples(2000, &[inner(1), frame(library, "deflate", ""), inner(2), inner(3)])]);
    assert_lines(&text, &["hottest path", "100.0% … deflate (libz.so.1)", "100.0% … libz.so.1+0x3"]);
    let text = summary([samples(2000, &[frame(library, "deflate", ""), inner(3)])]);
    assert_lines(&text, &["hottest path", "100.0% deflate (libz.so.1)", "100.0% libz.so.1+0x3"]);
}

#[test]
fn the_path_ends_in_the_heaviest_stack_or_else_where_the_cost_spreads_out() {
    let under =
        |caller: &str, leaf: &str, count| samples(count, &[own("main", ""), own(caller, ""), own(leaf, "")]);
    let spread = || (0..30).map(|number| under("parse", &format!("rule_{number}"), 200));
    let text = summary(spread().chain([under("rank", "merge", 4000)]));
    assert_lines(&text, &["100.0% main (shop)", "40.0% rank (shop)", "40.0% merge (shop)"]);
    let text = summary(spread().chain([under("rank", "merge", 250)]));
    assert_lines(&text, &["100.0% main (shop)", "96.0% parse (shop)", "that it calls"]);
}

#[test]
fn the_path_is_in_the_programs_own_code_even_if_starting_it_took_longer() {
    let launch = own("com.sun.tools.javac.launcher.Main.main", "Main.java:1");
    let program = [launch.clone(), own("App.main", "App.java:2"), own("App.tally", "App.java:3")];
    let text = summary([samples(8000, &[launch]), samples(2000, &program)]);
    assert_lines(&text, &["hottest path", "20.0% App.main App.java:2", "20.0% App.tally App.java:3"]);
}

fn managed(name: &str, place: &str) -> Location {
    let mut location = own(name, place);
    location.kind = stackreel::pipeline::FrameKind::Managed(stackreel::pipeline::Language::OTHER);
    location.binary = None;
    location
}

#[test]
fn a_languages_frames_win_over_the_native_libraries_around_them() {
    let library = |name| frame("/opt/env/lib/libevents.so.1", name, "");
    let stack =
        [library("run_loop"), managed("java.util.zip.Deflater.deflate", "Deflater.java:5"), library("pack")];
    let text = summary([samples(2000, &stack)]);
    assert_lines(&text, &["100.0% 100.0% java.util.zip.Deflater.deflate Deflater.java:5, 100% in pack"]);
    assert!(!text.contains("run_loop"), "{text}");
}

#[test]
fn the_programs_own_native_code_stays_below_a_languages_frames() {
    let text = summary([samples(2000, &[managed("pay", "/srv/pay.js:3"), own("round", "/src/addon.c:7")])]);
    assert_lines(&text, &["100.0% 100.0% round addon.c:7"]);
}

#[test]
fn the_next_step_is_not_an_anonymous_function() {
    let text = summary([
        samples(2000, &[managed("(anonymous)", "/srv/pay.js:9")]),
        samples(1000, &[managed("pay", "/srv/pay.js:3")]),
    ]);
    assert!(text.ends_with("--function pay\n"), "{text}");
}

#[test]
fn a_table_does_not_repeat_the_file_that_a_name_ends_in() {
    let place =
        |source| stackreel::pipeline::profile::Cost::place_after("(anonymous) (index.js)", source, "");
    assert_eq!([place("index.js"), place("index.js:4")], ["", "  (index.js:4)"]);
}

#[test]
fn a_tree_leaves_out_how_the_jvm_starts_its_threads() {
    let jvm = |name| frame("/opt/jdk/lib/libjvm.so", name, "");
    let start =
        [frame(LIBC, "clone3", ""), frame(LIBC, "start_thread", ""), jvm("thread_native_entry(Thread*)")];
    let under_start = |rest: &[Location]| samples(2000, &[&start[..], rest].concat());
    let scratch = with_capture([
        under_start(&[jvm("thread_entry"), managed("java.lang.Thread.run", "Thread.java:5")]),
        under_start(&[jvm("compile")]),
    ]);
    let text = scratch.stackreel("replay run.reel --tree").ok().stdout;
    assert!(text.contains("Thread.run") && text.contains("compile"), "{text}");
    assert!(!text.contains("clone3") && !text.contains("thread_"), "{text}");
}

/// A frame of an interpreted language.
fn script(name: &str, place: &str) -> Location {
    let mut location = own(name, place);
    (location.kind, location.binary) = (FrameKind::Managed(Language::OTHER), None);
    location
}

#[test]
fn an_installed_launcher_gives_way_to_the_standard_library_but_a_projects_script_does_not() {
    let run = || script("RDoc#parse", "/opt/rb/lib/ruby/3.4.0/rdoc.rb:7");
    let of_gem = script("<top (required)>", "/opt/rb/lib/ruby/gems/3.4.0/gems/rdoc-6/exe/rdoc:20");
    for launcher in ["/usr/bin/rdoc:25", "/opt/rb/bin/rdoc:25"] {
        let text = summary([samples(2000, &[script("<main>", launcher), of_gem.clone(), run()])]);
        assert_lines(&text, &["100.0% 100.0% RDoc#parse rdoc.rb:7"]);
    }
    let text = summary([samples(2000, &[script("<main>", "/srv/shop/bin/docs:3"), run()])]);
    assert_lines(&text, &["100.0% 100.0% <main> docs:3, 100% in RDoc#parse"]);
}

#[test]
fn an_autoloader_counts_for_its_caller_and_no_closure_is_suggested() {
    let find = script("find", "/usr/share/php/Composer/App.php:5");
    let text = summary([
        samples(2000, &[find, script("{closure}", "/usr/share/php/Composer/autoload.php:312")]),
        samples(3000, &[script("{closure}", "/usr/share/php/Composer/App.php:9")]),
    ]);
    assert_lines(&text, &["40.0% 40.0% find App.php:5, 100% in {closure}"]);
    assert!(text.ends_with("--function find\n"), "{text}");
}

#[test]
fn a_file_that_ruby_marks_as_internal_has_its_plain_name() {
    let scratch =
        with_capture([samples(2000, &[script("require", "<internal:/usr/lib/ruby/require.rb>:85")])]);
    let text = scratch.stackreel("replay run.reel -o out.folded").ok().stderr;
    assert_lines(&text, &["100.0% 100.0% require require.rb:85"]);
    assert_eq!(scratch.read("out.folded"), b"shop;require (require.rb:85) 2000000\n");
}

#[test]
fn a_thread_without_a_numbered_sibling_keeps_its_number() {
    let work = [samples(1000, &[own("pay", "pay.c:3")]), samples(1000, &[frame(LIBC, "malloc", "")])];
    let scratch = Scratch::new();
    scratch.write("run.reel", capture_of(&recording("php-fpm8.2", work.map(Event::Sample))));
    let text = scratch.stackreel("replay run.reel -o out.folded").ok().stderr;
    assert_lines(&text, &["[runtime] thread php-fpm8.2, 100% in malloc"]);
}

#[test]
fn no_file_is_asked_for_to_name_the_kernels_page_for_uprobes() {
    let with_nameless = |binary| {
        let mut nameless = frame(binary, "", "");
        (nameless.symbols, nameless.unnamed) = (Vec::new(), Some(Unnamed::NoFile));
        summary([samples(10, &[nameless])])
    };
    assert!(with_nameless("/srv/gone").contains("give --symbol-path"));
    let text = with_nameless("[uprobes]");
    assert!(text.contains("[uprobes]: the kernel's copies") && !text.contains("--symbol-path"), "{text}");
}

#[test]
fn only_a_recording_by_perf_gets_advice_on_perfs_flags() {
    let mut unmapped = Location::new(FrameKind::Native);
    unmapped.unnamed = Some(Unnamed::Unmapped);
    for source in ["ebpf", "perf", "perf.data"] {
        let (scratch, mut events) =
            (Scratch::new(), recording("shop", [Event::Sample(samples(9, &[unmapped.clone()]))]));
        events[0] = Event::Start(Box::new(stackreel::pipeline::Run::new(source, Time(0))));
        scratch.write("run.reel", capture_of(&events));
        let said = scratch.stackreel("replay run.reel -o out.folded --stats-json stats").ok().stderr;
        for text in [said, scratch.text("stats")] {
            assert!(text.contains("outside every known mapping"), "{text}");
            assert_eq!(text.contains("perf record -g"), source == "perf.data", "{text}");
        }
    }
}
