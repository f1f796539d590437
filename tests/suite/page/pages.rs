//! Writes the pages and pictures that the scripts in `tests/page` look at. All are of made-up recordings.

use std::sync::Arc;

use stackreel::pipeline::profile::Binary;
use stackreel::pipeline::{
    Change, Event, FileCall, FrameKind, LabelValue, Location, RawSample, Task, TaskEvent, Time, View,
};

use super::memory;
use super::shop::{self, MILLISECOND, WEB, around, frame, sample};
use crate::support::*;

const MARKUP: &str = "</script></pre></title><img src=x onerror=document.title='ran'>&amp \"'@@data@@";

pub fn write_all(scratch: &Scratch) {
    scratch.write("shop.c", shop::source());
    replay(scratch, &shop::events(), "-o shop.html -o shop.speedscope.json --source-dir /build=.");
    replay(scratch, &memory::leak(), "-o leak.html");
    replay(scratch, &memory::freed_at_exit(), "-o freed.html");
    replay(scratch, &crate::locks::contended(), "-o locks.html");
    replay(scratch, &crate::locks::idling(), "-o idle.html");
    for write in [odd_profiles, long_names, build, tasks, files, instructions, comparisons] {
        write(scratch);
    }
}

fn replay(scratch: &Scratch, events: &[Event], words: &str) {
    scratch.write("in.reel", capture_of(events));
    scratch.stackreel(&format!("replay in.reel {words}")).ok();
}

fn named(names: &[&str]) -> Vec<Location> {
    names.iter().map(|name| Location::named(name)).collect()
}

/// One millisecond on the CPU, in the middle of the millisecond `at`.
fn tick(task: Task, at: u64, frames: &[Location]) -> RawSample {
    sample(0, task, at * MILLISECOND + MILLISECOND / 2, MILLISECOND as i64, frames)
}

/// A recording of one second, with more changes to its threads.
fn second(changes: Vec<(Task, Change)>, samples: impl IntoIterator<Item = RawSample>) -> Vec<Event> {
    let mut events = around(samples, 1000 * MILLISECOND);
    let changes =
        changes.into_iter().map(|(task, change)| Event::Task(TaskEvent::new(Time(0), task, change)));
    events.splice(7..7, changes);
    events
}

fn odd_profiles(scratch: &Scratch) {
    let name = format!("{MARKUP}\x1b[2J\u{202e}");
    let mut marked = sample(0, WEB, 9 * MILLISECOND, 5, &[frame(FrameKind::Native, &name, &[(&name, 1)])]);
    for key in [&name, "command"] {
        marked.labels.insert(key.into(), LabelValue::Text(name.as_str().into()));
    }
    let mut events = around([sample(0, Task::leader(20), 1, 1, &[]), marked], 10 * MILLISECOND);
    let renamed = TaskEvent::new(Time(0), WEB, Change::Named(name.as_str().into()));
    events.splice(7..7, [Event::Task(renamed), Event::Warning(name.clone())]);
    let Event::Start(start) = &mut events[0] else { unreachable!() };
    (start.subject, start.tags) = (name.clone(), vec![name]);
    replay(scratch, &events, "-o markup.html");

    replay(scratch, &around([], 1), "-o empty.html");
    let deep = vec![Location::named("again"); 60_000];
    replay(scratch, &around([sample(0, WEB, 1, 1, &deep)], 1), "-o deep.html");
    scratch.write("signed.folded", "main;freed -30\nmain;kept 10\n");
    scratch.stackreel("replay signed.folded -o signed.html").ok();
    let long = format!("shop::Matcher::operator()({}) const", ["std::char_traits<char>"; 20].join(", "));
    scratch.write("long.folded", format!("{long} 0.25\npay (a/b.py:1) 0.0625\npay (a/b.py:2) 0.0625\n"));
    scratch.stackreel("replay long.folded -o long.html -o long.svg").ok();
}

/// Two instances of a template on a long line of a file with a long name, a Go method, and a function far down.
fn long_names(scratch: &Scratch) {
    let file = "the_index_of_all_prices_in_every_warehouse_of_the_shop.cc";
    let line = format!("{}total += {}last_term;\n", " ".repeat(24), "price * quantity + ".repeat(8));
    scratch.write(file, "\n".repeat(1233) + &line);
    let instance = |key: &str| {
        let parameters = ["std::allocator<char> const&"; 5].join(", ");
        let name = format!("warehouse::inventory::matching::Index<{key}, double>::rebalance({parameters})");
        vec![frame(FrameKind::Native, &format!("/build/{file}"), &[(&name, 1234)])]
    };
    let mut buried = named(&["layer"; 60]);
    buried.push(Location::named("compress"));
    buried[60].binary = Some(Arc::new(Binary::new("/lib/libz.so.1", "")));
    let method = named(&["example.com/warehouse/internal/inventory/ledgers/monthly.(*ledgerOfOrders).Close"]);
    let stacks = [(instance("long"), 40), (instance("std::string"), 30), (method, 20), (buried, 10)];
    let stacks = stacks.iter().flat_map(|(frames, count)| std::iter::repeat_n(frames, *count));
    let samples = stacks.zip(0..).map(|(frames, at)| tick(WEB, at, frames));
    replay(scratch, &second(Vec::new(), samples), "-o names.html -o names.svg --source-dir /build=.");
}

/// 100 compilers, one after the other, for 10 ms each. That of `unit7.c` alone optimizes.
fn build(scratch: &Scratch) {
    let compiler = |number: u64| Task::leader(1000 + number as u32);
    let samples = (0..1000).map(|at| {
        let mut sample =
            tick(compiler(at / 10), at, &named(&["main", if at / 10 == 7 { "optimize" } else { "parse" }]));
        sample.labels.insert("command".into(), LabelValue::Text(format!("cc1 src/unit{}.c", at / 10).into()));
        sample
    });
    let starts = (0..100).map(|number| (compiler(number), Change::Exec("cc1".into())));
    replay(scratch, &second(starts.collect(), samples), "-o build.html");
}

/// 100 numbered tasks on four numbered threads, and then one named task.
fn task_samples(first_task: u64) -> Vec<Event> {
    let python = stackreel::runtimes::languages().find(|it| it.name() == "Python").unwrap();
    let worker = |number: u64| Task { pid: 10, tid: 100 + number as u32 % 4 };
    let samples = (0..125).map(|at| {
        let (thread, name) =
            if at < 100 { (worker(at), format!("Task-{}", first_task + at)) } else { (WEB, "cron".into()) };
        let task = frame(FrameKind::Task(python), "", &[(&format!("[task {name}]"), 0)]);
        tick(thread, at, &[task, Location::named("handle")])
    });
    let starts = (0..4).flat_map(|it| {
        [Change::BornOf(WEB), Change::Named(format!("pool-{it}").into())].map(|change| (worker(it), change))
    });
    second(starts.collect(), samples)
}

fn tasks(scratch: &Scratch) {
    scratch.write("later.reel", capture_of(&task_samples(500)));
    replay(scratch, &task_samples(1), "-o tasks.html -o tasks.svg");
    scratch.stackreel("diff in.reel later.reel -o tasks-diff.html").ok();
}

/// `load` reads `/etc/shop.conf`, `save` writes `/var/orders`, and `scan` opens 1,010 other files.
fn files(scratch: &Scratch) {
    let call = |caller: &str, name: &str, path: &str, calls: i64| {
        let mut sample = sample(2, WEB, MILLISECOND, 0, &named(&["main", caller]));
        (sample.values, sample.count) = ([calls, 1000 * calls, 10 * calls, 0][..].into(), calls as u64);
        sample.file_call = Some(FileCall::new(name.into(), Some(path.into())).into());
        sample
    };
    let others = (0..1010).map(|number| call("scan", "openat", &format!("/var/cache/{number}"), 1));
    let busy = [call("load", "read", "/etc/shop.conf", 30), call("save", "write", "/var/orders", 20)];
    let mut events =
        second(Vec::new(), [tick(WEB, 0, &named(&["main"]))].into_iter().chain(busy).chain(others));
    events.insert(3, Event::View(Box::new(View::io())));
    replay(scratch, &events, "-o files.html");
}

/// A real function, `crunch`, with a sample at each of its bytes; then the same without its binary.
fn instructions(scratch: &Scratch) {
    let program = crate::tools::assembly::recorded("-Wl,--build-id");
    program.stackreel("replay run.reel --asm --source-dir . -o found.html").ok();
    program.shell("rm crunch && $0 replay run.reel --asm -o lost.html").ok();
    for name in ["found.html", "lost.html"] {
        scratch.write(name, program.read(name));
    }
}

/// On the CPU `grown` triples by its callee, `gone` goes, and `same` moves within noise. Off it, `wait` grows.
fn comparisons(scratch: &Scratch) {
    for (file, [grown, same, gone, wait]) in
        [("base.reel", [100, 2000, 50, 100]), ("new.reel", [300, 2060, 0, 900])]
    {
        let stacks = [
            (0, named(&["main", "grown", "spin"]), grown),
            (0, named(&["main", "same"]), same),
            (0, named(&["main", "gone"]), gone),
            (1, named(&["main", "wait"]), wait),
        ];
        let samples = stacks.into_iter().filter(|(.., count)| *count > 0).map(|(view, frames, count)| {
            let mut sample = sample(view, WEB, 1, (count * MILLISECOND) as i64, &frames);
            sample.count = count;
            sample
        });
        scratch.write(file, capture_of(&second(Vec::new(), samples)));
    }
    scratch.stackreel("diff base.reel new.reel --fail-above 5 -o diff.html -o diff.svg").ends(3, "");
}
