//! Writes pages, and has the scripts in `tests/page` use them in Chromium. They need `npm ci`.

use std::path::Path;

use stackreel::pipeline::{Change, Event, FrameKind, LabelValue, Location, Task, TaskEvent, Time};

use super::shop::{self, MILLISECOND, WEB, around, frame, sample};
use crate::support::*;

const MARKUP: &str = "</script></pre></title><img src=x onerror=document.title='ran'>&amp \"'@@data@@";

fn has_browser() -> bool {
    let modules = Path::new(env!("CARGO_MANIFEST_DIR")).join("node_modules/playwright-core");
    has_program("node") && has_program("chromium") && requires("`npm ci`", modules.exists())
}

/// Runs the tests of `script` on the files in `scratch`.
#[track_caller]
fn run(scratch: &Scratch, script: &str) {
    let script = format!("{}/tests/page/{script}.test.js", env!("CARGO_MANIFEST_DIR"));
    let ran = Ran::of(scratch.command("node", "--test-reporter=spec").arg(script));
    assert!(ran.status == Some(0), "{}{}", ran.stdout, ran.stderr);
}

fn replay(scratch: &Scratch, events: &[Event], words: &str) {
    scratch.write("in.reel", capture_of(events));
    scratch.stackreel(&format!("replay in.reel {words}")).ok();
}

fn on_the_shop(script: &str) {
    if has_browser() {
        let scratch = Scratch::new();
        scratch.write("shop.c", shop::source());
        replay(&scratch, &shop::events(), "-o shop.html -o shop.speedscope.json --source-dir /build=.");
        run(&scratch, script);
    }
}

#[test]
#[ignore = "slow: starts a browser"]
fn the_flame_graph_zooms_searches_and_inverts() {
    on_the_shop("flame");
}

#[test]
#[ignore = "slow: starts a browser"]
fn the_tables_sort_and_lead_to_callers_callees_and_lines() {
    on_the_shop("tables");
}

#[test]
#[ignore = "slow: starts a browser"]
fn the_timeline_and_the_filters_narrow_all_else() {
    on_the_shop("filters");
}

#[test]
#[ignore = "slow: starts a browser"]
fn speedscope_itself_opens_our_file() {
    on_the_shop("speedscope");
}

#[test]
#[ignore = "slow: starts a browser"]
fn odd_profiles_stay_text_and_say_what_they_lack() {
    if has_browser() {
        let scratch = Scratch::new();
        let name = format!("{MARKUP}\x1b[2J\u{202e}");
        let mut named = sample(0, WEB, 9 * MILLISECOND, 5, &[frame(FrameKind::Native, &name, &[(&name, 1)])]);
        named.labels.insert(name.as_str().into(), LabelValue::Text(name.as_str().into()));
        let mut events = around([sample(0, Task::leader(20), 1, 1, &[]), named], 10 * MILLISECOND);
        let renamed = TaskEvent::new(Time(0), WEB, Change::Named(name.as_str().into()));
        events.splice(7..7, [Event::Task(renamed), Event::Warning(name.clone())]);
        let Event::Start(start) = &mut events[0] else { unreachable!() };
        (start.subject, start.tags) = (name.clone(), vec![name]);
        replay(&scratch, &events, "-o markup.html");

        replay(&scratch, &around([], 1), "-o empty.html");
        let deep = vec![Location::named("again"); 60_000];
        replay(&scratch, &around([sample(0, WEB, 1, 1, &deep)], 1), "-o deep.html");
        scratch.write("signed.folded", "main;freed -30\nmain;kept 10\n");
        scratch.stackreel("replay signed.folded -o signed.html").ok();
        let long = format!("shop::Matcher::operator()({}) const", ["std::char_traits<char>"; 20].join(", "));
        scratch.write("long.folded", format!("{long} 0.25\npay (a/b.py:1) 0.0625\npay (a/b.py:2) 0.0625\n"));
        scratch.stackreel("replay long.folded -o long.html -o long.svg").ok();
        run(&scratch, "odd");
    }
}

#[test]
#[ignore = "slow: starts a browser"]
fn a_comparison_shows_what_grew_and_shrank() {
    if has_browser() {
        let scratch = Scratch::new();
        scratch.write("base.folded", "main;grown 1001\nmain;same 2000\nmain;gone 500\n");
        scratch.write("new.folded", "main;grown 3001\nmain;same 2000\n");
        scratch.stackreel("diff base.folded new.folded --fail-above 5 -o diff.html").ends(3, "");
        run(&scratch, "comparison");
    }
}

#[test]
#[ignore = "slow: starts a browser"]
fn the_scheduler_s_and_the_files_figures_are_those_of_the_run() {
    if can_use_ebpf() && has_browser() {
        let scratch = Scratch::new();
        let copy = "dd if=/dev/zero of=copy bs=1024 count=300";
        scratch.stackreel(&format!("record --pmu --pmu-output pmu.json -o pmu.html -- {copy}")).ok();
        scratch.stackreel(&format!("record --io -o io.html -- {copy}")).ok();
        run(&scratch, "metrics");
    }
}
