//! Programs in each language leak under a cgroup's limit, and the report says where the memory is.

use rustix::process::Signal;

use super::*;

/// The programs keep about 230 MB, so they pass the threshold and stay far below the limit.
const LIMIT: i64 = 1000 * MIB;

/// Watches `command`, and returns the answer of its first report. That must account for nine tenths of the memory.
fn answer_for(scratch: &Scratch, command: &str) -> (Value, Stacks) {
    // A watch goes by the fullest cgroup, and one around the tests may be past this threshold already. There, and
    // where no cgroup can be made, the same limit is given.
    let group = Cgroup::with_memory_limit(LIMIT).filter(|it| !it.has_outer_memory_limit());
    let (flag, join, source) = match &group {
        Some(group) => (String::new(), format!("echo $$ >{}/cgroup.procs;", group.0.display()), "cgroup"),
        None => (format!("--memory-limit {LIMIT}"), String::new(), "given"),
    };
    let mut watch =
        scratch.command(STACKREEL, &format!("watch --report-dir reports --threshold 20 {flag} -- sh -c"));
    watch.arg(format!("{join} exec {command}"));
    let watch = Talk::start(watch);
    let report = await_report(scratch, 1);
    assert_eq!(watch.finish(), Some(0));

    let (json, resident) = (report.json(), report.stacks("resident"));
    assert_eq!((json["limit_source"].as_str(), json["limit"].as_i64()), (Some(source), Some(LIMIT)));
    assert!(resident.total() * 10 >= json["used"].as_i64().unwrap() * 9, "{} {resident}", json["used"]);
    (json["answer"].clone(), resident)
}

#[track_caller]
fn assert_names_first(scratch: &Scratch, command: &str, function: &str) -> Stacks {
    let (answer, resident) = answer_for(scratch, command);
    let [in_use, with_stack] = ["in_use", "with_stack"].map(|it| answer[it].as_i64().unwrap());
    assert!(with_stack * 10 >= in_use * 9, "{answer:#}");
    assert!(answer["stacks"][0]["frames"].as_str().unwrap().starts_with(function), "{answer:#}");
    resident
}

#[test]
fn the_leak_of_a_c_program_is_named_first() {
    if can_use_ebpf() {
        let scratch = Scratch::new();
        scratch.compile("pages", "cc", "pages.c", AS_SHIPPED);
        assert_names_first(&scratch, "./pages leak await", "remember < leak < main");
    }
}

#[test]
fn the_leak_of_a_rust_program_is_named_first() {
    if can_use_ebpf() && has_program("rustc") {
        let scratch = Scratch::new();
        scratch.compile("leak", "rustc", "leaks/leak.rs", "-O -g");
        assert_names_first(&scratch, "./leak", "leak::remember");
    }
}

#[test]
fn the_leak_of_a_python_program_is_named_first_though_its_objects_are_small() {
    if can_use_ebpf() && requires("/usr/bin/python3", std::fs::exists("/usr/bin/python3").unwrap()) {
        let command = format!("/usr/bin/python3 {}", program_source("leaks/leak.py"));
        assert_names_first(&Scratch::new(), &command, "remember (leak.py)");
    }
}

#[test]
#[ignore = "slow: builds Go programs"]
fn the_leak_of_a_go_program_is_named_first_however_it_is_built() {
    for (go, flags) in [("go", "-ldflags=-s"), ("go1.26", ""), ("go1.26", "-ldflags=-s")] {
        if can_use_ebpf() && has_program(go) {
            let scratch = Scratch::new();
            Ran::of(
                scratch.command(go, &format!("build -o leak {flags}")).arg(program_source("leaks/leak.go")),
            )
            .ok();
            let resident = assert_names_first(&scratch, "./leak", "main.remember");
            assert!(resident.under("[go heap]").total() > resident.total() / 2, "{resident}");
        }
    }
}

/// A collector decides which pages are touched, so this asks only for the heap and for some of the program's frames.
#[track_caller]
fn assert_names_heap(scratch: &Scratch, command: &str, heap: &str) {
    let (answer, resident) = answer_for(scratch, command);
    assert!(resident.under(&format!("[{heap}]")).total() > resident.total() / 3, "{resident}");
    let text = answer["text"].to_string();
    assert!(
        text.contains(&format!("is in the {heap}")) && text.contains("not proof of a leak"),
        "{answer:#}"
    );
    let allocating = resident.matching(|frames| frames.iter().any(|it| it.to_lowercase().contains("(leak.")));
    assert!(allocating.total() > 0, "{resident}");
}

#[test]
#[ignore = "slow: starts a JVM"]
fn the_leak_of_a_java_program_is_in_its_heap_and_the_stacks_are_no_proof() {
    if can_use_ebpf() && has_program("javac") {
        let scratch = Scratch::new();
        Ran::of(scratch.command("javac", "-d .").arg(program_source("leaks/Leak.java"))).ok();
        assert_names_heap(&scratch, "java -Xmx500m Leak", "java heap");
    }
}

#[test]
#[ignore = "slow: starts Node.js"]
fn the_leak_of_a_node_program_is_in_its_heap_and_the_stacks_are_no_proof() {
    if can_use_ebpf() && has_program("node") {
        assert_names_heap(&Scratch::new(), &format!("node {}", program_source("leaks/leak.js")), "js heap");
    }
}

#[test]
fn the_view_resident_has_no_tick_if_only_the_heap_explains_the_memory() {
    if can_use_ebpf() {
        let scratch = Scratch::new();
        scratch.compile("pages", "cc", "pages.c", AS_SHIPPED);
        let words =
            "watch --report-dir reports --memory-limit 1GiB --threshold 5 -- ./pages prefaulted await";
        let watch = Talk::start(scratch.command(STACKREEL, words));
        let report = await_report(&scratch, 1);
        assert_eq!(watch.finish(), Some(0));
        assert_eq!(report.json()["answer"]["view"], "heap");
        let answer = &report.json()["answer"];
        assert!(answer["text"].to_string().contains("estimated from samples"), "{answer}");
        assert!(answer["stacks"][0]["error"].is_i64(), "{answer}");
        let page = std::fs::read_to_string(report.0.join("report.html")).unwrap();
        let resident = &crate::page::unpacked::Unpacked::of(&page).head["views"][0];
        assert!(resident["name"] == "resident" && resident["quality"][1] == true, "{resident}");
    }
}

#[test]
fn the_uprobes_of_a_program_that_allocates_all_the_time_are_removed() {
    if !can_use_uprobes() {
        return;
    }
    let scratch = Scratch::new();
    scratch.compile("pages", "cc", "pages.c", AS_SHIPPED);
    let mut target = Talk::start(scratch.command("./pages", "await block await churn kept await"));
    target.hear();
    let watch =
        attach(&scratch, target.process.pid(), "--memory-limit 1GiB --heap-interval 16KiB --max-reports 99");
    let ask = || {
        let before = reports(&scratch, "reports").len();
        watch.signal(Signal::USR1);
        await_report(&scratch, before + 1)
    };
    target.say("");
    assert_mebibytes(ask().stacks("heap").under("block").total(), 8..=8);

    writeln!(target.process.0.stdin.as_mut().unwrap()).unwrap();
    eventually(|| ask().json()["warnings"].to_string().contains("uprobes cost it more than 2%"));
    target.say("");
    // Its free could not be seen any more, so the block would else stay for good.
    eventually(|| ask().stacks("heap").under("block").total() == 0);
    assert_mebibytes(ask().stacks("resident").under("main;kept").total(), 36..=44);
}
