//! Writes pages, and has the scripts in `tests/page` use them in Chromium. They need `npm ci`.

use std::path::Path;

use super::pages;
use crate::support::*;

fn has_browser() -> bool {
    let modules = Path::new(env!("CARGO_MANIFEST_DIR")).join("node_modules/playwright-core");
    has_program("node") && has_program("chromium") && requires("`npm ci`", modules.exists())
}

/// Runs the tests of `script` on the files in `scratch`.
#[track_caller]
fn run(scratch: &Scratch, script: &str) {
    let script = format!("{}/tests/page/{script}", env!("CARGO_MANIFEST_DIR"));
    let ran = Ran::of(scratch.command("node", "--test-reporter=spec").arg(script));
    assert!(ran.status == Some(0), "{}{}", ran.stdout, ran.stderr);
}

#[test]
#[ignore = "slow: starts a browser"]
fn the_pages_of_made_up_recordings_work() {
    if has_browser() {
        let scratch = Scratch::new();
        pages::write_all(&scratch);
        run(&scratch, "made-up.js");
    }
}

#[test]
#[ignore = "slow: starts a browser"]
fn the_figures_of_the_scheduler_the_files_and_a_watch_are_those_of_the_run() {
    if can_use_ebpf() && has_browser() {
        let scratch = Scratch::new();
        let copy = "dd if=/dev/zero of=copy bs=1024 count=300";
        scratch.stackreel(&format!("record --pmu --pmu-output pmu.json -o pmu.html -- {copy}")).ok();
        scratch.stackreel(&format!("record --io -o io.html -- {copy}")).ok();
        scratch.compile("greedy", "cc", "greedy.c", AS_SHIPPED);
        // The watch sees the growth whenever it looks, since the program stays until there is a report.
        let program = "{ echo leak 60; for _ in $(seq 900); do ls reports/*/report.html >/dev/null 2>&1 && break; sleep 0.1; done; }";
        let watch =
            "timeout 100 $0 watch --memory-limit 100MiB --threshold 50 --report-dir reports -- ./greedy";
        scratch.shell(&format!("{program} | {watch} && cp $(ls reports/*/report.html | tail -1) .")).ok();
        run(&scratch, "metrics.test.js");
    }
}
