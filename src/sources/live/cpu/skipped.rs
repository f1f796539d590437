//! The weight of the samples that were skipped to keep stacks whole. It goes to each thread's next sample.

use rustc_hash::FxHashMap;

use crate::pipeline::{Task, Time};

/// One sample takes over at most this much time or this many skipped samples, whichever is more.
const LONGEST_SPAN_NANOSECONDS: u64 = 250_000_000;
const MOST_SAMPLES: u64 = 16;
/// A thread that has had no sample for this long has ended, or turned to other work.
const MAX_WAIT_NANOSECONDS: u64 = 2_000_000_000;

struct Run {
    first: Time,
    samples: u64,
    weight: u64,
}

#[derive(Default)]
pub(super) struct Skipped {
    by_thread: FxHashMap<Task, Run>,
    /// Skipped samples whose weight no later sample took over.
    lost: u64,
}

impl Skipped {
    pub(super) fn add(&mut self, task: Task, time: Time, weight: u64) {
        let run = self.by_thread.entry(task).or_insert(Run { first: time, samples: 0, weight: 0 });
        if run.samples >= MOST_SAMPLES && time.0 > run.first.0 + LONGEST_SPAN_NANOSECONDS {
            self.lost += std::mem::replace(run, Run { first: time, samples: 0, weight: 0 }).samples;
        }
        run.samples += 1;
        run.weight += weight;
    }

    /// The weight that the thread's next sample is to stand for, beside its own.
    pub(super) fn take(&mut self, task: Task) -> u64 {
        self.by_thread.remove(&task).map_or(0, |run| run.weight)
    }

    /// Gives up on what has waited too long by `now`, and returns how many samples were lost since the last call.
    pub(super) fn newly_lost(&mut self, now: Time) -> u64 {
        let is_old = |_: &Task, run: &mut Run| now.0.saturating_sub(run.first.0) > MAX_WAIT_NANOSECONDS;
        std::mem::take(&mut self.lost)
            + self.by_thread.extract_if(is_old).map(|(_, run)| run.samples).sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn every_skipped_sample_goes_to_its_own_thread_or_is_counted_as_lost() {
        let ([brief, stalled, ended], mut skipped) = ([1, 2, 3].map(Task::leader), Skipped::default());
        for (task, ticks) in [(brief, 5), (stalled, 300), (ended, 7)] {
            (0..ticks).for_each(|tick| skipped.add(task, Time(tick * MS), MS));
        }
        assert_eq!([brief, stalled, brief].map(|task| skipped.take(task) / MS), [5, 49, 0]);
        assert_eq!([300, 3000].map(|now| skipped.newly_lost(Time(now * MS))), [251, 7]);
    }
}
