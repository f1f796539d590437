//! A made-up second in the life of a shop, whose every figure is known. `tests/page` relies on them.
//!
//! | Milliseconds | Thread | Label | On the CPU, a sample a millisecond |
//! |---|---|---|---|
//! | 0 to 400 | web 10/10 | route=/cart | main, serve, parse with scan inlined |
//! | 400 to 700 | worker 10/11 | route=/sum | start, fib, fib, fib |
//! | 700 to 900 | db 20/20 | | main, Python's handle, query, the kernel's write |
//! | 900 to 1000 | db 20/20 | | a cut stack in a stripped library |
//!
//! Seven samples were lost, and web is off the CPU from 400 to 1000.

use std::sync::Arc;

use stackreel::pipeline::profile::Binary;
use stackreel::pipeline::{
    Change, Event, FrameKind, LabelValue, Location, Loss, RawSample, Run, Stack, Symbol, Task, TaskEvent,
    Time, ValueType, View, ViewId,
};

pub const MILLISECOND: u64 = 1_000_000;
pub const WEB: Task = Task { pid: 10, tid: 10 };
const WORKER: Task = Task { pid: 10, tid: 11 };
const DB: Task = Task { pid: 20, tid: 20 };

/// A frame with these functions, innermost first, and their lines in `file`.
pub fn frame(kind: FrameKind, file: &str, functions: &[(&str, u32)]) -> Location {
    let mut location = Location::new(kind);
    for (name, line) in functions {
        let mut symbol = Symbol::new(name);
        (symbol.file, symbol.line) = (Some(file.into()).filter(|_| !file.is_empty()), *line);
        location.symbols.push(symbol);
    }
    location
}

/// Its `frames` come root first.
pub fn sample(view: u32, task: Task, time: u64, value: i64, frames: &[Location]) -> RawSample {
    let stack = Stack::Named(frames.iter().rev().cloned().map(Arc::new).collect());
    let mut sample = RawSample::new(ViewId(view), Time(time), &[value], stack);
    sample.task = Some(task);
    sample
}

/// A recording of the shop's views and threads that has `samples`, and ends at `end`.
pub fn around(samples: impl IntoIterator<Item = RawSample>, end: u64) -> Vec<Event> {
    let mut run = Run::new("test", Time(0));
    run.subject = "shop".into();
    let mut events = vec![
        Event::Start(Box::new(run)),
        Event::View(Box::new(View::on_cpu(MILLISECOND))),
        Event::View(Box::new(View::new("off-cpu", ValueType::new("offcpu", "nanoseconds")))),
    ];
    let changes = [
        (WEB, Change::Exec("web".into())),
        (WORKER, Change::BornOf(WEB)),
        (WORKER, Change::Named("worker".into())),
        (DB, Change::Exec("db".into())),
    ];
    events.extend(changes.map(|(task, change)| Event::Task(TaskEvent::new(Time(0), task, change))));
    events.extend(samples.into_iter().map(Event::Sample).chain([Event::End(Time(end))]));
    events
}

pub fn events() -> Vec<Event> {
    let native = |functions: &[_]| frame(FrameKind::Native, "/build/shop.c", functions);
    let (main, fib) = (native(&[("main", 30)]), native(&[("fib", 40)]));
    let mut stripped = Location::new(FrameKind::Native);
    (stripped.binary, stripped.offset) = (Some(Arc::new(Binary::new("/lib/libx.so", ""))), 0x10);

    let on_cpu = (0..1000).map(|tick| {
        let (task, route, frames) = match tick {
            ..400 => {
                let scan = ("scan", if tick % 4 == 0 { 5 } else { 6 });
                (
                    WEB,
                    Some("/cart"),
                    vec![main.clone(), native(&[("serve", 20)]), native(&[scan, ("parse", 12)])],
                )
            }
            400..700 => {
                (WORKER, Some("/sum"), vec![native(&[("start", 45)]), fib.clone(), fib.clone(), fib.clone()])
            }
            700..900 => {
                let python = frame(
                    FrameKind::Managed(
                        stackreel::runtimes::languages().find(|it| it.name() == "Python").unwrap(),
                    ),
                    "/app/db.py",
                    &[("handle", 3)],
                );
                let kernel = frame(FrameKind::Kernel, "", &[("write", 0)]);
                (DB, None, vec![main.clone(), python, native(&[("query", 48)]), kernel])
            }
            _ => (DB, None, vec![Location::new(FrameKind::Truncated), stripped.clone()]),
        };
        let mut sample = sample(0, task, tick * MILLISECOND + MILLISECOND / 2, MILLISECOND as i64, &frames);
        sample.labels.extend(route.map(|route| ("route".into(), LabelValue::Text(route.into()))));
        sample
    });
    let end = 1000 * MILLISECOND;
    let wait = sample(1, WEB, end, 600 * MILLISECOND as i64, &[main.clone(), native(&[("accept", 25)])]);
    let mut events = around(on_cpu.chain([wait]), end);
    events.insert(events.len() - 1, Event::Lost(Loss::new(ViewId(0), 7)));
    events
}

/// The text of `shop.c`, in which each line says its number.
pub fn source() -> String {
    (1..=50).map(|line| format!("\tstep({line}); // <b>\n")).collect()
}
