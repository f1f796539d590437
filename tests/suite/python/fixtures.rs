//! Replays the committed capture of each version, which takes no interpreter and no privilege.

use super::functions;
use crate::support::{Scratch, Stacks, fixture};

fn replay(version: &str, flags: &str, output: &str) -> String {
    let (scratch, capture) = (Scratch::new(), fixture(&format!("python/{version}.reel")));
    scratch.stackreel(&format!("replay {} {flags} -o {output}", capture.display())).ok();
    String::from_utf8_lossy(&scratch.read(output)).into_owned()
}

fn stacks(version: &str, flags: &str) -> Stacks {
    Stacks::parse(&replay(version, flags, "out.folded"))
}

#[test]
fn each_version_replays_to_its_frames_and_tasks() {
    for version in ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.13t", "3.14t"] {
        for view in ["on-cpu", "wall"] {
            let expected =
                std::fs::read_to_string(fixture(&format!("python/{version}-{view}.folded"))).unwrap();
            assert_eq!(
                replay(version, &format!("--view {view}"), "out.folded"),
                expected,
                "{version} {view}"
            );
        }
        let (on_cpu, wall) = (functions(&stacks(version, "")), functions(&stacks(version, "--view wall")));
        on_cpu.assert_mostly(&on_cpu.under("Shop.sort;builtin_sorted;Shop.weigh"));
        assert!(wall.under("MainThread;[task Task-1];main;[task order];order;sleep").total() > 0, "{wall}");
    }
}

#[test]
fn plumbing_is_shown_when_asked_for_in_sums_and_in_lists() {
    let (lean, whole) = (stacks("3.12", ""), stacks("3.12", "--python-plumbing"));
    assert_eq!(lean.total(), whole.total());
    whole.assert_mostly(
        &functions(&whole)
            .under("_PyEval_EvalFrameDefault;work;builtin_sorted;_PyEval_EvalFrameDefault;Shop.weigh"),
    );
    for output in ["out.jsonl", "out.speedscope.json"] {
        let [lean, whole] = ["", "--python-plumbing"].map(|flags| replay("3.12", flags, output));
        assert!(
            lean.contains("Shop.weigh") && !lean.contains("_PyEval") && whole.contains("_PyEval"),
            "{output}"
        );
    }
}

#[test]
fn tables_merge_a_functions_lines_and_so_does_every_sink_by_function() {
    let table = replay("3.12", "", "out.txt");
    assert_eq!(table.matches("Shop.weigh").count(), 1, "{table}");
    for output in ["out.folded", "out.jsonl", "out.svg"] {
        assert!(replay("3.12", "", output).contains("Shop.weigh (shop.py:"), "{output}");
        let merged = replay("3.12", "--by function", output);
        assert!(merged.contains("Shop.weigh (shop.py)") && !merged.contains("shop.py:"), "{output}");
    }
}

#[test]
fn python_frames_come_back_from_pprof_and_folded_stacks() {
    let scratch = Scratch::new();
    let capture = fixture("python/3.12.reel");
    scratch
        .stackreel(&format!("replay {} --view wall -o first.folded -o first.pb.gz", capture.display()))
        .ok();
    scratch.stackreel("replay first.folded -o second.folded -o second.txt").ok();
    scratch.stackreel("replay first.pb.gz -o third.folded").ok();
    assert_eq!(scratch.read("second.folded"), scratch.read("first.folded"));
    assert!(scratch.text("second.txt").contains("Shop.weigh (shop.py)\n"));
    let frames =
        |name| scratch.stacks(name).matching(|all| all.iter().any(|it| it.starts_with("order (shop.py:")));
    assert!(
        frames("third.folded").total() > 0
            && frames("third.folded").total() == frames("first.folded").total()
    );
}
