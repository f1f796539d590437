//! `--locks` on `tests/programs/locks/locks.py`.

use super::{Python, functions};
use crate::support::program_source;

with_each_version!(the_gil_and_locks_have_holders_and_events_are_no_contention: v3_8 "3.8", v3_13 "3.13", v3_14 "3.14",
    debian "debian");

fn the_gil_and_locks_have_holders_and_events_are_no_contention(Python { path, scratch }: Python) {
    scratch
        .stackreel(&format!("record --locks -o run.reel -- {path} {}", program_source("locks/locks.py")))
        .ok();
    scratch.stackreel("replay run.reel -o {view}.folded").ok();
    scratch.stackreel("replay run.reel --where lock=[GIL] -o gil-{view}.folded").ok();
    let [waiters, holders, gil_waiters, gil_holders] =
        ["mutex", "lock-holders", "gil-mutex", "gil-lock-holders"]
            .map(|it| functions(&scratch.stacks(&format!("{it}.folded"))));
    assert!(gil_waiters.under("wait_for_gil").total() > 0, "{waiters}");
    assert!(gil_holders.under("hold_gil").total() > 0, "{holders}");
    // The idle threads each wait for longer than the one that wants the lock.
    let for_lock = waiters.under("wait_for_lock").total() - gil_waiters.under("wait_for_lock").total();
    assert!(for_lock > (waiters.total() - gil_waiters.total()) / 2, "{waiters}");
    assert!(holders.under("hold_lock").total() >= for_lock / 2, "{holders}");
}
