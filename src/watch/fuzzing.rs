//! Reads the files that a watch reads, with one text in all of them.

use std::path::Path;
use std::time::Duration;

use super::deaths::KillDetector;
use super::meter::Meter;
use crate::pipeline::Task;

/// Returns whether there was a reading.
pub(crate) fn read_all(text: &str) -> bool {
    let files = |_: &Path| Some(text.to_owned());
    let looks = |limit| {
        let (mut meter, mut kill_detector) = (Meter::new(limit, None, &files), KillDetector::default());
        let tasks = [1, 2].map(Task::leader);
        let reading = meter.read(Duration::ZERO, &tasks, &files, &|_, _| false);
        kill_detector.look(Duration::ZERO, &meter.processes, &files);
        assert!(kill_detector.look(Duration::from_secs(1), &meter.processes, &files).len() <= tasks.len());
        reading.is_some_and(|it| it.usage.share() >= 0.0)
    };
    looks(None) | looks(Some(1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const LINE: &str = "((RssAnon|VmSwap|Pss_Anon|PPid|MemAvailable|oom_kill|active_file):? [0-9]{1,20}( kB)?\
                        |0::/[a./]{0,6}|4:memory:/[a./]{0,6}|1 1 0:1 /[a\\\\0-9é]{0,5} /c - cgroup2? x memory)\n";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_figures_and_paths_give_a_reading(lines in prop::collection::vec(LINE, 0..12)) {
            let text = lines.concat() + "MemTotal: 9 kB\n";
            prop_assert!(super::read_all(&text));
        }
    }
}
