//! `stackreel diff`: its exit status and its outputs.

use crate::support::*;

const HOSTILE: &str = "</code><img src=x>`|[a](b)\x1b[2J@team";

fn with_inputs() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("base.folded", format!("main;steady 1501\nmain;{HOSTILE} 499\nmain;gone 40\n"));
    scratch.write("new.folded", format!("main;steady 1497\nmain;{HOSTILE} 803\n"));
    scratch
}

#[test]
fn the_gate_exits_with_3_only_if_it_is_set_and_trips() {
    let scratch = with_inputs();
    let table =
        scratch.stackreel("diff base.folded new.folded --fail-above 5%").ends(3, "no sample counts").stdout;
    assert!(
        table.contains("+14.9%  REGRESSION  </code>") && table.contains("and 1 other function grew"),
        "{table}"
    );
    assert!(!table.contains('\x1b') && table.split_once("Shrank").unwrap().1.contains("gone"), "{table}");
    assert!(scratch.stackreel("diff new.folded base.folded --fail-above 5").ok().stdout.contains("Passed"));
    scratch.stackreel("diff base.folded new.folded --fail-above 15").ok();
    scratch.stackreel("diff base.folded new.folded").ok();
}

#[test]
fn outputs_are_written_though_the_gate_trips_and_hold_names_as_text() {
    let scratch = with_inputs();
    let ran = scratch
        .shell(
            "$0 diff base.folded - --fail-above 5 -o d.json -o d.svg -o d.html -o - --format md <new.folded",
        )
        .ends(3, "Failed");
    let row = ran.stdout.lines().find(|line| line.starts_with('|') && line.contains("img")).unwrap();
    assert!(row.starts_with("| <code>&#60;/code&#62;&#60;img src=x&#62;&#96;&#124;&#91;a&#93;(b) "), "{row}");
    assert_eq!(row.matches('|').count(), 7);
    let json = scratch.json("d.json");
    assert_eq!((&json["failed"], &json["new"]["whole"]), (&true.into(), &2300.into()));
    assert_eq!(json["functions"][0]["new"]["total"], 803);
    for picture in ["d.svg", "d.html"].map(|name| scratch.text(name)) {
        assert!(
            picture.contains("&lt;img src=x") && !picture.contains("<img src=x") && !picture.contains('\x1b')
        );
    }
}

#[test]
fn filters_apply_to_both_inputs() {
    with_inputs().stackreel("diff base.folded new.folded --fail-above 5 --ignore img").ok();
}

#[test]
fn the_gate_refuses_a_filter_that_leaves_no_waits_on_either_side() {
    let scratch = Scratch::new();
    scratch.write("a.reel", std::fs::read(fixture("waiter.reel")).unwrap());
    let diff = "diff a.reel a.reel --view off-cpu --fail-above 5";
    scratch.stackreel(diff).ok();
    scratch.stackreel(&format!("{diff} --thread absent")).ends(1, "a.reel has no samples of off-cpu");
}

#[test]
fn wrong_calls_and_bad_inputs_are_told_from_a_regression() {
    let scratch = with_inputs();
    for (words, status, cause) in [
        ("base.folded", 2, "NEW"),
        ("- -", 2, "only once"),
        ("base.folded new.folded --fail-above nan", 2, "percentage"),
        ("base.folded new.folded -o d.png", 2, "d.png"),
        ("base.folded new.folded -o new.folded --format json", 2, "both read and written"),
        ("base.folded new.folded -o d.md -o ./d.md", 2, "two outputs"),
        ("base.folded new.folded --fail-above 5 --thread absent", 1, "base.folded has no samples"),
        ("base.folded absent --fail-above 5", 1, "absent"),
        ("base.folded new.folded --fail-above 5 -o absent/d.md", 1, "absent/d.md"),
        ("base.folded new.folded --fail-above 5 -o /dev/full --format md", 1, "No space"),
    ] {
        scratch.stackreel(&format!("diff {words}")).ends(status, cause);
    }
    assert_eq!(scratch.files(), ["base.folded", "new.folded"]);
}

#[test]
fn each_file_of_a_folder_is_a_run() {
    let scratch = Scratch::new();
    scratch.shell("mkdir base new empty base/inner; echo junk | tee base/.hidden base/1.reel.old").ok();
    for run in 0..4 {
        scratch.write(&format!("base/{run}"), format!("main;a {}\nmain;b 1000", 1001 + 2 * run));
        scratch.write(&format!("new/{run}"), format!("main;a {}\nmain;b 1100", 1101 + 2 * run));
    }
    scratch.stackreel("diff base new --fail-above 5 -o d.json -o d.html").ends(3, "");
    let json = scratch.json("d.json");
    assert_eq!((&json["base"]["runs"], &json["base"]["whole"]), (&4.into(), &2004.into()));
    assert_eq!(json["outcome"], "failed");
    scratch.stackreel("diff base new/0 --fail-above 5").ends(3, "");
    assert!(scratch.stackreel("diff base/0 new/0 --fail-above 5").ok().stdout.contains("Undecided"));
    scratch.stackreel("diff base empty").ends(1, "empty has no recordings");
    scratch.stackreel("diff base new -o new/0 --format md").ends(2, "both read and written");
    scratch.write("new/notes", "these are no stacks");
    scratch.stackreel("diff base new").ends(1, "new/notes");
}
