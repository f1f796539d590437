//! Adds the profiles of Go processes to a dump of their threads.

use super::{Gophers, Moment, Sum};
use crate::pipeline::{Change, Event, Processes, TaskEvent, Time, View, ViewId};

/// Appends those of Go's views that are `wanted`, if `events`, a recording so far, has a Go process.
pub(crate) fn add_views(wanted: &[String], time: Time, targets: &Processes, events: &mut Vec<Event>) {
    let (mut gophers, mut threads, mut declared) = (Gophers::new(), Vec::new(), 0);
    for event in events.iter() {
        match event {
            Event::Task(TaskEvent { task, change: Change::Mapped(it), .. }) => gophers.notice(task.pid, it),
            Event::Sample(sample) => threads.push(sample),
            Event::View(_) => declared += 1,
            _ => {}
        }
    }
    // The pipeline derives `heap` from `allocs`.
    let is_of_heap = |name: &str| [View::HEAP, View::ALLOCS].contains(&name);
    let is_wanted =
        |view: &View| wanted.iter().any(|it| *it == view.name || (is_of_heap(it) && view.is_of_heap()));
    let views: Vec<_> =
        View::of_go().into_iter().filter(|view| is_wanted(view) && !gophers.is_empty()).collect();
    let mut added: Vec<_> = views.iter().map(|view| Event::View(Box::new(view.clone()))).collect();
    for (View { name, .. }, id) in views.iter().zip((declared..).map(ViewId)) {
        let samples = match name.as_str() {
            View::GOROUTINE => {
                gophers.count_goroutines(id, targets);
                gophers.goroutines((id, time), &threads)
            }
            View::ALLOCS => gophers.sum(Sum::Heap(Moment::Collected), (id, time), targets),
            View::BLOCK => gophers.sum(Sum::Block, (id, time), targets),
            View::MUTEX => gophers.sum(Sum::Mutex, (id, time), targets),
            View::THREAD_CREATE => gophers.sum(Sum::ThreadCreations, (id, time), targets),
            _ => continue,
        };
        added.extend(samples.into_iter().map(Event::Sample));
        let name = if is_of_heap(name) { View::HEAP } else { name };
        added.extend(gophers.lacks(id, name, |_| true).into_iter().map(Event::Warning));
    }
    events.append(&mut added);
}
