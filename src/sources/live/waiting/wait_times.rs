//! One thread's waits without eBPF. perf's context-switch records give their lengths, and snapshots that are
//! taken from outside give their stacks.

use super::wait::Amount;
use crate::formats::perf::Switch;
use crate::pipeline::Time;

/// What some of the thread's time off the CPU is to be charged to.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Attribution<S> {
    Snapshot(S),
    Preempted,
    Unknown,
}

#[derive(Clone, Copy)]
struct Open {
    since: Time,
    /// `None` before the thread's first context-switch record, when it may be running or blocked.
    switch: Option<Switch>,
    /// Whether an earlier part of it has been charged.
    is_counted: bool,
}

pub(super) struct WaitTimes<S> {
    open: Option<Open>,
    /// The latest snapshot of it while it was blocked.
    snapshot: Option<(Time, S)>,
    /// The short waits that no snapshot saw, and the latest snapshot of a short wait.
    missed: Amount,
    last_short: Option<S>,
}

impl<S: Clone> WaitTimes<S> {
    /// `since` is the start of the run for a thread that existed then, and `None` for a new one.
    pub(super) fn new(since: Option<Time>) -> Self {
        let open = since.map(|since| Open { since, switch: None, is_counted: false });
        Self { open, snapshot: None, missed: Amount::default(), last_short: None }
    }

    /// Whether it may be in a wait that has no stack yet.
    pub(super) fn wants_snapshot(&self) -> bool {
        self.snapshot.is_none() && self.open.is_some_and(|open| open.switch != Some(Switch::Preempted))
    }

    pub(super) fn set_snapshot(&mut self, time: Time, snapshot: S) {
        self.snapshot = Some((time, snapshot));
    }

    /// Handles a context switch, and returns the wait that it ends, if any. A wait under `short` nanoseconds
    /// may fall between two snapshots, so it is charged with the next short wait that has one.
    pub(super) fn switched(
        &mut self,
        time: Time,
        switch: Switch,
        short: u64,
    ) -> Option<(Attribution<S>, Amount)> {
        let snapshot = self.snapshot.take_if(|(when, _)| *when <= time);
        if switch != Switch::In {
            self.open = Some(Open { since: time, switch: Some(switch), is_counted: false });
            return None;
        }
        let open = self.open.take()?;
        let (amount, snapshot) = (open.amount(time), snapshot.map(|(_, snapshot)| snapshot));
        if open.switch == Some(Switch::Preempted) {
            return Some((Attribution::Preempted, amount));
        }
        if amount.nanoseconds >= short || open.is_counted {
            return Some((snapshot.map_or(Attribution::Unknown, Attribution::Snapshot), amount));
        }
        self.missed = self.missed + amount;
        self.last_short = Some(snapshot?);
        Some(self.missed())
    }

    /// Takes out the short waits that have not been charged.
    pub(super) fn missed(&mut self) -> (Attribution<S>, Amount) {
        (
            self.last_short.clone().map_or(Attribution::Unknown, Attribution::Snapshot),
            std::mem::take(&mut self.missed),
        )
    }

    /// Takes out the part up to `time` of the unfinished wait.
    pub(super) fn sweep(&mut self, time: Time) -> Option<(Attribution<S>, Amount)> {
        let open = self.open.as_mut()?;
        let place = match (open.switch, &self.snapshot) {
            (Some(Switch::Preempted), _) => Attribution::Preempted,
            (_, Some((_, snapshot))) => Attribution::Snapshot(snapshot.clone()),
            (Some(_), None) => Attribution::Unknown,
            (None, None) => return None,
        };
        let amount = open.amount(time);
        (open.since, open.is_counted) = (open.since.max(time), true);
        Some((place, amount))
    }
}

impl Open {
    fn amount(self, until: Time) -> Amount {
        Amount { waits: u64::from(!self.is_counted), nanoseconds: until.0.saturating_sub(self.since.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: u64 = 100;

    fn plain((place, amount): (Attribution<char>, Amount)) -> (Attribution<char>, u64, u64) {
        (place, amount.waits, amount.nanoseconds)
    }

    fn wait(
        wait_times: &mut WaitTimes<char>,
        since: u64,
        until: u64,
    ) -> Option<(Attribution<char>, u64, u64)> {
        assert!(wait_times.switched(Time(since), Switch::Blocked, SHORT).is_none());
        wait_times.switched(Time(until), Switch::In, SHORT).map(plain)
    }

    #[test]
    fn short_waits_that_were_missed_go_to_a_short_one_and_never_to_a_long_one() {
        let mut wait_times = WaitTimes::new(None);
        assert_eq!(wait(&mut wait_times, 0, 10), None);
        wait_times.set_snapshot(Time(50), 'l');
        assert_eq!(wait(&mut wait_times, 20, 520), Some((Attribution::Snapshot('l'), 1, 500)));
        wait_times.set_snapshot(Time(705), 's');
        assert_eq!(wait(&mut wait_times, 600, 610), None);
        assert_eq!(wait(&mut wait_times, 700, 710), Some((Attribution::Snapshot('s'), 3, 30)));
        assert_eq!(wait(&mut wait_times, 800, 805), None);
        assert_eq!(plain(wait_times.missed()), (Attribution::Snapshot('s'), 1, 5));
    }

    #[test]
    fn a_snapshot_from_before_a_wait_does_not_place_it() {
        let mut wait_times = WaitTimes::new(None);
        wait_times.set_snapshot(Time(5), 'a');
        assert_eq!(wait(&mut wait_times, 10, 510), Some((Attribution::Unknown, 1, 500)));
    }

    #[test]
    fn a_swept_wait_counts_once_and_a_thread_without_records_only_if_it_is_seen_blocked() {
        let mut wait_times = WaitTimes::new(Some(Time(0)));
        assert!(wait_times.sweep(Time(100)).is_none());
        wait_times.set_snapshot(Time(150), 'a');
        assert_eq!(wait_times.sweep(Time(200)).map(plain), Some((Attribution::Snapshot('a'), 1, 200)));
        assert_eq!(
            wait_times.switched(Time(230), Switch::In, SHORT).map(plain),
            Some((Attribution::Snapshot('a'), 0, 30))
        );
    }
}
