//! Runs the commands of `docs/tasks.md` on the programs in `examples/tasks`, and looks for the cause that the
//! page names. Figures vary from run to run, so none is compared.

use std::path::Path;

use crate::support::*;

/// What the commands of one section print, on standard output and standard error together.
struct Outputs {
    on_the_page: String,
    now: String,
}

impl Outputs {
    /// Runs the lines that begin with `$` under `heading` as one script, which must end with `status`.
    fn of_section(heading: &str, status: i32) -> Self {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/tasks.md")).unwrap();
        let section = page.split("\n## ").find(|it| it.starts_with(heading)).expect(heading);
        let blocks = section.split("```console\n").skip(1).map(|it| it.split_once("```").unwrap().0);
        let (commands, shown): (Vec<_>, Vec<_>) =
            blocks.flat_map(str::lines).partition(|line| line.starts_with("$ "));
        let script: Vec<_> = commands.iter().map(|line| &line["$ ".len()..]).collect();

        let scratch = Scratch::new();
        let programs = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tasks/.");
        Ran::of(scratch.command("cp", "-r").args([programs, "."])).ok();
        let folder = Path::new(STACKREEL).parent().unwrap();
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        let script = format!("exec 2>&1\n{}", script.join("\n"));
        let ran = Ran::of(scratch.command("sh", "-ec").arg(script).env("PATH", path)).ends(status, "");
        Self { on_the_page: shown.join("\n"), now: ran.stdout }
    }

    #[track_caller]
    fn assert_both(&self, holds: impl Fn(&str) -> bool) {
        assert!(holds(&self.on_the_page), "the page shows:\n{}", self.on_the_page);
        assert!(holds(&self.now), "the commands printed:\n{}", self.now);
    }

    #[track_caller]
    fn assert_line_with(&self, words: [&str; 2]) {
        self.assert_both(|text| text.lines().any(|line| words.iter().all(|word| line.contains(word))));
    }

    /// Asserts that `cause` is in the top row of the first table that has the column `column`.
    #[track_caller]
    fn assert_top_row(&self, column: &str, cause: &str) {
        self.assert_both(|text| {
            let mut table = text.lines().skip_while(|line| !line.contains(&format!("  {column}")));
            table.nth(1).is_some_and(|row| row.contains(cause))
        });
    }
}

#[test]
fn a_slow_program_leads_to_its_linear_search() {
    if !can_sample() {
        return;
    }
    let outputs = Outputs::of_section("A slow program", 0);
    outputs.assert_top_row("function", "find_word");
    outputs.assert_line_with(["%", "strcmp(seen[at], word)"]);
}

#[test]
fn a_stuck_service_shows_both_threads_of_its_deadlock() {
    if !can_sample() {
        return;
    }
    let outputs = Outputs::of_section("A stuck service", 0);
    outputs.assert_line_with(["transfer", "service.c"]);
    outputs.assert_line_with(["audit", "service.c"]);
}

#[test]
fn a_leak_leads_to_the_function_whose_memory_is_never_freed() {
    if !can_sample() {
        return;
    }
    Outputs::of_section("A leak", 0).assert_top_row("function", "open_session");
}

#[test]
fn a_slow_build_leads_to_the_file_that_compiles_slowly() {
    // Plain perf events can miss the processes of a build.
    if !(has_program("make") && can_use_ebpf()) {
        return;
    }
    Outputs::of_section("A slow build", 0).assert_top_row("process", "mix.c");
}

#[test]
fn a_regression_fails_the_gate_and_names_the_new_function() {
    if !can_sample() {
        return;
    }
    Outputs::of_section("A regression in CI", 3).assert_line_with(["REGRESSION", "verify_block"]);
}
