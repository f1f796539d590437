//! Adds the profiles that runtimes keep themselves to a dump of their threads.

use super::{RuntimeProfiles, RuntimeTable};
use crate::pipeline::{Change, Event, Processes, TaskEvent, Time, View, ViewId};
use crate::runtimes::ProfileKind;

/// Appends the views that are `wanted`, if `events`, a recording so far, has a process with such a runtime.
pub(crate) fn add_views(
    runtimes: &RuntimeTable,
    wanted: &[String],
    time: Time,
    targets: &Processes,
    events: &mut Vec<Event>,
) {
    let (mut profiles, mut threads, mut declared) = (RuntimeProfiles::new(runtimes.clone()), Vec::new(), 0);
    for event in events.iter() {
        match event {
            Event::Task(TaskEvent { task, change: Change::Mapped(it), .. }) => profiles.notice(task.pid, it),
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
        View::of_go().into_iter().filter(|view| is_wanted(view) && !profiles.is_empty()).collect();
    let mut added: Vec<_> = views.iter().map(|view| Event::View(Box::new(view.clone()))).collect();
    for (View { name, .. }, id) in views.iter().zip((declared..).map(ViewId)) {
        let samples = match name.as_str() {
            View::GOROUTINE => {
                profiles.count_tasks(id, targets);
                profiles.tasks((id, time), &threads)
            }
            View::ALLOCS => profiles.changes(ProfileKind::Heap, (id, time), targets),
            View::BLOCK => profiles.changes(ProfileKind::Block, (id, time), targets),
            View::MUTEX => profiles.changes(ProfileKind::Mutex, (id, time), targets),
            View::THREAD_CREATE => profiles.changes(ProfileKind::ThreadCreations, (id, time), targets),
            _ => continue,
        };
        added.extend(samples.into_iter().map(Event::Sample));
        let name = if is_of_heap(name) { View::HEAP } else { name };
        added.extend(profiles.lacks(id, name, |_| true).into_iter().map(Event::Warning));
    }
    events.append(&mut added);
}
