//! Finds the PMU of a CPU in a hybrid Intel processor, which has one for each kind of core.
//!
//! The kernel tries a generic event on each PMU, but `PERF_TYPE_RAW` names only that of the large cores. See
//! <https://github.com/torvalds/linux/blob/v6.1/tools/perf/Documentation/intel-hybrid.txt>.

use std::fs;
use std::path::Path;

pub(super) const EVENT_SOURCES: &str = "/sys/bus/event_source/devices";
const SMALL_CORES: [&str; 2] = ["cpu_atom", "cpu_lowpower"];

/// The event type of the PMU among `sources` that serves `cpu`, if that is a small core.
pub(super) fn small_core_type(sources: &Path, cpu: u32) -> Option<u32> {
    let has_cpu = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().is_ok_and(|first: u32| first <= cpu) && last.parse().is_ok_and(|last: u32| cpu <= last)
    };
    SMALL_CORES.iter().find_map(|pmu| {
        let read = |name| fs::read_to_string(sources.join(pmu).join(name)).ok();
        read("cpus")?.trim().split(',').find(|range| has_cpu(range))?;
        read("type")?.trim().parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_small_core_gets_the_type_of_its_own_pmu() {
        let sources = tempfile::tempdir().unwrap();
        assert_eq!(small_core_type(sources.path(), 4), None);
        for (pmu, kind, cpus) in
            [("cpu_core", 4, "0-3"), ("cpu_atom", 10, "4-7,9"), ("cpu_lowpower", 11, "10-11")]
        {
            let folder = sources.path().join(pmu);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("type"), format!("{kind}\n")).unwrap();
            fs::write(folder.join("cpus"), format!("{cpus}\n")).unwrap();
        }
        let types = [3, 4, 7, 8, 9, 11].map(|cpu| small_core_type(sources.path(), cpu));
        assert_eq!(types, [None, Some(10), Some(10), None, Some(10), Some(11)]);
    }
}
