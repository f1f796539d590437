//! Functions of one name are told apart, and those of two builds are not.

use stackreel::diff::{Comparison, DiffFormat};
use stackreel::pipeline::{Selection, Sink};
use stackreel::sinks::{Format, FunctionReport};

use super::*;
use crate::page::unpacked::Unpacked;

const FILES: [&str; 3] = ["util.c", "net/util.c", "returns.c"];

/// Builds `FOLDER/shop`, in which each of `FILES` has a `process` of so many steps, after `blank` lines.
fn build(scratch: &Scratch, folder: &str, flags: &str, blank: usize, steps: [usize; 3]) {
    std::fs::create_dir_all(scratch.path(format!("{folder}/net"))).unwrap();
    let header = "extern volatile int sink;\n__attribute__((always_inline)) static inline void shared(void) { sink++; }\n";
    scratch.write(&format!("{folder}/shared.h"), header);
    for (number, (file, steps)) in FILES.iter().zip(steps).enumerate() {
        let up = if file.contains('/') { "../" } else { "" };
        let source = format!(
            "#include \"{up}shared.h\"\n{}static void process(void) {{ {} }}\nvoid run{number}(void) {{ shared(); process(); }}\n",
            "\n".repeat(blank),
            "sink++;".repeat(steps),
        );
        scratch.write(&format!("{folder}/{file}"), source);
    }
    scratch.write(&format!("{folder}/main.c"), "volatile int sink;\nint main(void) {}\n");
    scratch
        .shell(&format!("cd {folder} && cc -Wl,--build-id {flags} main.c {} -o shop", FILES.join(" ")))
        .ok();
}

fn built(folder: &str, flags: &str, blank: usize, steps: [usize; 3]) -> Profile {
    let scratch = Scratch::new();
    build(&scratch, folder, flags, blank, steps);
    profile_at_every_byte(&scratch, &[&format!("{folder}/shop")])
}

/// The ends of the lines of `text` that begin with the function `name`.
fn rows<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    text.lines().filter_map(|line| Some(&line[line.find(name)?..])).collect()
}

const ROWS: [&str; 3] =
    ["process  (returns.c, shop)", "process  (net/util.c, shop)", "process  (util.c, shop)"];

#[test]
fn static_functions_are_rows_of_their_own_and_keep_their_folded_name() {
    let profile = built("one", "-g", 0, [10, 20, 30]);
    let table = text(&profile, Format::Top);
    assert_eq!(rows(&table, "process"), ROWS);
    assert_eq!(rows(&table, "shared"), ["shared  (shop)"]);
    assert_eq!(Vec::from_iter(names(&profile).iter().filter(|it| it.contains("process"))), ["process"]);

    let through_pprof = profile_of(from_bytes(&render(&profile, Format::Pprof)).unwrap());
    assert_eq!(rows(&text(&through_pprof, Format::Top), "process"), ROWS);
}

#[test]
fn without_debug_information_the_symbol_table_gives_their_files() {
    let table = text(&built("one", "", 0, [10, 10, 30]), Format::Top);
    assert_eq!(rows(&table, "process"), ["process  (returns.c, shop)", "process  (util.c, shop)"]);
}

#[test]
fn each_has_its_own_lines_in_a_report() {
    let mut report = Vec::new();
    FunctionReport::new(&mut report, "process").profile(&built("one", "-g", 0, [10, 20, 30])).unwrap();
    let report = String::from_utf8(report).unwrap();
    for (part, file) in report.split("\nprocess  (").skip(1).zip(["returns.c", "net/util.c", "util.c"]) {
        assert!(part.starts_with(file) && part.contains(&format!("/one/{file} ")), "{report}");
        assert_eq!(part.matches("/one/").count(), 1, "{report}");
    }
    assert_eq!(rows(&report, "process"), ROWS);
}

#[test]
fn the_page_lists_each_with_its_file() {
    let page = Unpacked::of(&text(&built("one", "-g", 0, [10, 20, 30]), Format::Page)).head;
    let functions = page["functions"].as_array().unwrap().iter().filter(|it| it[0] == "process");
    let homes: BTreeSet<_> = functions.map(|it| it[1].as_str().unwrap()).collect();
    assert_eq!(Vec::from_iter(homes), ["net/util.c, shop", "returns.c, shop", "util.c, shop"]);
}

#[test]
fn two_builds_match_in_a_merge_and_in_a_diff() {
    let (base, new) = (built("one", "-g", 0, [10, 20, 100]), built("two", "-g", 7, [10, 90, 100]));
    let table = text(&base.merge(&new).unwrap(), Format::Top);
    assert_eq!((rows(&table, "process"), rows(&table, "run0")), (ROWS.into(), vec!["run0  (shop)"]));

    let diff = Comparison::new().fail_above(5.0).run(&base, &new).unwrap();
    assert_eq!(Vec::from_iter(diff.regressions().map(|it| &it.name)), ["process  (net/util.c)"]);
    let mut page = Vec::new();
    diff.write(DiffFormat::Page, &mut page).unwrap();
    let page = Unpacked::of(str::from_utf8(&page).unwrap()).head;
    let flagged = &page["functions"][page["views"][0]["changes"][0][0].as_u64().unwrap() as usize];
    assert_eq!(*flagged, serde_json::json!(["process", "net/util.c", "native"]));
}

#[test]
fn they_count_as_one_against_a_profile_that_has_no_files() {
    let profile = built("one", "-g", 0, [10, 20, 30]);
    let folded = profile_of(from_bytes(&render(&profile, Format::Folded)).unwrap());
    let diff = Comparison::new().run(&folded, &profile).unwrap();
    let changes: Vec<_> = diff.changes().iter().filter(|it| it.name.contains("process")).collect();
    assert!(matches!(changes[..], [it] if it.name == "process" && it.base == it.new), "{changes:?}");
}

#[test]
fn a_diff_tells_binaries_apart_though_one_was_renamed() {
    let profiles = [("old", "libx.so.1", 10), ("new", "libx.so.2", 90)].map(|(program, library, steps)| {
        let scratch = Scratch::new();
        for (name, steps) in [(program, 50), (library, steps)] {
            scratch.write(
                "x.c",
                format!("volatile int sink; void parse(void) {{ {} }}", "sink++;".repeat(steps)),
            );
            scratch.shell(&format!("cc -g -shared -fPIC x.c -o {name}")).ok();
        }
        profile_at_every_byte(&scratch, &[program, library])
    });
    let diff = Comparison::new().fail_above(5.0).run(&profiles[0], &profiles[1]).unwrap();
    assert_eq!(Vec::from_iter(diff.regressions().map(|it| &it.name)), ["parse  (libx.so)"]);
}

#[test]
fn rust_s_closures_in_one_function_are_told_apart_by_their_lines() {
    if has_program("rustc") {
        let scratch = Scratch::new();
        scratch.write(
            "two.rs",
            "fn main() {\n(|| std::hint::black_box(1))();\n(|| std::hint::black_box(2))();\n}",
        );
        scratch.shell("rustc -g -Cprefer-dynamic two.rs").ok();
        let profile = profile_at_every_byte(&scratch, &["two"]);
        let costs = profile.costs(&Selection::default()).unwrap();
        let closures = costs.functions.iter().filter(|it| it.name.starts_with("two::main::{"));
        let closures: BTreeSet<_> = closures.map(|it| (it.definition.line, &it.name, &it.source)).collect();
        assert_eq!(Vec::from_iter(closures.iter().map(|it| it.0)), [2, 3]);
        assert_eq!(BTreeSet::from_iter(closures.iter().map(|it| (it.1, it.2))).len(), 2);
    }
}
