//! Memory use over time, in a fixed number of points. The latest readings are all kept, and older ones thinned.

use std::time::Duration;

use super::Usage;

const POINTS: usize = 512;

#[derive(Default)]
pub(super) struct History(Vec<(Duration, Usage)>);

impl History {
    pub(super) fn add(&mut self, now: Duration, usage: Usage) {
        if self.0.len() == POINTS {
            // The older part is cut into equal stretches of time, and each keeps its peak.
            let latest = self.0.split_off(POINTS / 4 * 3);
            // Their length only ever doubles, so that each new one is made of whole old ones.
            let stretch = (latest[0].0.as_nanos() / (POINTS as u128 / 2) + 1).next_power_of_two();
            let stretches = self.0.chunk_by(|a, b| a.0.as_nanos() / stretch == b.0.as_nanos() / stretch);
            let peaks = stretches.filter_map(|points| points.iter().max_by_key(|(_, usage)| usage.used));
            self.0 = peaks.copied().chain(latest).collect();
        }
        self.0.push((now, usage));
    }

    pub(super) fn points(&self) -> &[(Duration, Usage)] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_watch_keeps_its_whole_span_its_peak_and_its_latest_readings() {
        let mut history = History::default();
        for second in 0..100_000 {
            history.add(Duration::from_secs(second), Usage { used: (second == 777).into(), limit: 1 });
        }
        let seconds: Vec<_> = history.points().iter().map(|(time, _)| time.as_secs()).collect();
        assert!(seconds.len() <= POINTS && seconds.contains(&777) && seconds.ends_with(&[99_998, 99_999]));
        assert!(seconds.windows(2).all(|it| (1..2000).contains(&(it[1] - it[0]))), "{seconds:?}");
    }
}
