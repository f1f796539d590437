//! `stackreel bench`, on programs whose costs differ many times over.

use crate::support::*;

fn with_programs() -> Scratch {
    let (scratch, source) = (Scratch::new(), program_source("regression.c"));
    scratch.shell(&format!("cc -O1 {source} -o base && cc -O1 -DEXTRA=200 {source} -o new")).ok();
    scratch
}

#[test]
fn it_reports_times_memory_and_the_cause_without_root() {
    if !can_sample_as_nobody() {
        return;
    }
    let ran = with_programs().as_nobody("bench --runs 2 --warmup 2 --fail-above 5 ./base ./new").ends(3, "");
    let places = ["95% interval", "wall time", "CPU time", "peak memory", "Causes", "validate", "Failed"]
        .map(|it| ran.stdout.find(it).unwrap_or_else(|| panic!("no {it} in {}", ran.stdout)));
    assert!(places.is_sorted(), "{}", ran.stdout);
}

#[test]
fn it_gates_allocations_and_measures_the_command_s_own_memory() {
    if !can_sample() {
        return;
    }
    let scratch = Scratch::new();
    let [base, new] = [1, 100].map(|size| format!("'dd if=/dev/zero of=/dev/null count=1 bs={size}M'"));
    scratch.shell(&format!("$0 bench --runs 1 --warmup 1 --heap -o d.json {base} {new}")).ok();
    let json = scratch.json("d.json");
    assert!(json["unit"] == "bytes" && json["new"]["whole"].as_u64() > Some(90 << 20), "{json}");
    let [base, new] = ["base", "new"].map(|side| json["usage"][2][side]["mean"].as_f64().unwrap() / 1e6);
    assert!(base < 50.0 && new > 100.0, "{base} and {new} MB");
}

#[test]
fn wrong_calls_and_failing_commands_are_told_from_a_regression() {
    for (words, status, cause) in [
        ("true", 2, "NEW"),
        ("true ' '", 2, "empty"),
        ("true true --runs 0", 2, "--runs"),
        ("true true --pmu", 2, "no functions"),
        ("true 'true; exit 3'", 1, "`true; exit 3`: it ended with exit status: 3"),
        ("true 'echo boom >&2; exit 4'", 1, "boom\n"),
        ("'cd /' 'exit 5'", 1, "`exit 5`: it ended with exit status: 5"),
        ("./absent true", 1, "./absent"),
    ] {
        Scratch::new().shell(&format!("$0 bench {words}")).ends(status, cause);
    }
}

#[test]
fn a_signal_ends_it_with_a_report_of_the_runs_so_far() {
    if can_sample() {
        let second_run = "'if [ -e seen ]; then kill $PPID; fi; : >seen'";
        let ran =
            Scratch::new().shell(&format!("$0 bench --warmup 0 true {second_run}")).ends(0, "interrupted");
        assert!(ran.stdout.contains("wall time"), "{}", ran.stdout);
    }
}

#[test]
fn the_recipe_for_ci_posts_the_report_and_fails_the_job() {
    if !(can_sample() && has_program("git") && has_program("make")) {
        return;
    }
    let (_, recipe) = include_str!("../../../docs/diff.md").split_once("run: |\n").unwrap();
    let scratch = Scratch::new();
    scratch.write("recipe", recipe.split("```").next().unwrap());
    scratch
        .write("gh", "#!/bin/sh\n[ \"$1 $2 $3 $4\" = 'pr comment 7 --body-file' ] && cp \"$5\" ../comment\n");
    scratch.write(
        "Makefile",
        format!("workload:\n\tcc -O1 -DEXTRA=0 {} -o $@\n", program_source("regression.c")),
    );
    let job = "unset GIT_DIR GIT_WORK_TREE; chmod +x gh; ln -s \"$0\" stackreel; export PATH=$PWD:$PATH
        git init -q -b main origin && mv Makefile origin && git -C origin add . &&
        git -C origin -c user.name=a -c user.email=a@example.com commit -qm base &&
        git clone -q origin change && cd change && sed -i s/=0/=200/ Makefile &&
        GITHUB_BASE_REF=main GITHUB_STEP_SUMMARY=../summary PULL_REQUEST=7 bash -e ../recipe";
    scratch.shell(job).ends(3, "");
    let comment = scratch.text("comment");
    assert!(comment.contains("**Failed: `validate`") && comment.contains("| CPU time |"), "{comment}");
    assert_eq!(scratch.read("summary"), comment.as_bytes());
}

#[test]
fn a_command_that_only_waits_longer_is_pointed_to_wall() {
    if can_sample() {
        let _lock = TimingLock::acquire();
        Scratch::new().shell("$0 bench --runs 4 --warmup 0 'sleep 0' 'sleep 0.7'").ends(0, "add --wall");
    }
}

#[test]
fn a_duration_is_refused_since_it_would_hide_a_slower_run() {
    Scratch::new().stackreel("bench -d 1s true true").ends(2, "--max-time");
}
