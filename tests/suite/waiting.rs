//! Replays the committed capture of `fixtures/programs/waiter.c`, whose waits are known from its source.

use stackreel::pipeline::Selection;
use stackreel::sinks::Format;

use crate::support::*;

fn view(name: &str, format: Format) -> String {
    let mut bytes = Vec::new();
    format.sink(&mut bytes, Selection::of_view(name)).profile(&replay_fixture("waiter.reel")).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn the_capture_replays_to_its_committed_views() {
    for name in ["on-cpu", "off-cpu", "wall", "mutex"] {
        let expected = std::fs::read_to_string(fixture(&format!("expected/waiter-{name}.folded"))).unwrap();
        assert_eq!(view(name, Format::Folded), expected, "{name}");
    }
}

#[test]
fn each_wait_is_in_the_views_that_it_belongs_to() {
    let [off_cpu, wall, mutex] =
        ["off-cpu", "wall", "mutex"].map(|it| Stacks::parse(&view(it, Format::Folded)));
    for (path, milliseconds) in
        [("back_off;nap", 70), ("await_reply", 200), ("serve;nap", 200), ("take_lock", 150)]
    {
        off_cpu.assert_time(path, milliseconds);
        wall.assert_time(path, milliseconds);
    }
    mutex.assert_time("take_lock", 150);
    assert_eq!(mutex.under("take_lock").total(), mutex.total());
}

#[test]
fn listed_stacks_have_their_threads_states_wakers_and_lines() {
    let text = view("off-cpu", Format::Stacks);
    let entry = text.split("\n\n").find(|entry| entry.contains("await_reply")).unwrap();
    let lines: Vec<_> = entry.lines().collect();
    assert!(
        lines[0].contains("\"waiter\" of process")
            && lines[0].contains(": sleeping, waker=server, waker_tid=")
    );
    assert!(lines[1].starts_with("    await_reply  /tmp/fixtures/waiter.c:"), "{entry}");
}
