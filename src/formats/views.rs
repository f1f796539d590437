//! The views of waits and of threads, with the values that they have in pprof files.

use crate::pipeline::{Accumulation, ValueType, View};

impl View {
    /// The name of the view of threads at one moment.
    pub const THREADS: &'static str = "threads";

    /// Nanoseconds from switch-out to switch-in. A sample's count is its number of waits.
    pub fn off_cpu() -> Self {
        Self { period: 1, ..Self::new(Self::OFF_CPU, ValueType::new("offcpu", "nanoseconds")) }
    }

    /// Nanoseconds of threads' lives, sampled every `period` of them.
    pub fn wall(period: u64) -> Self {
        Self { period, ..Self::new(Self::WALL, ValueType::new("wall", "nanoseconds")) }
    }

    /// Waits for locks: their number, and their nanoseconds.
    pub fn mutex() -> Self {
        let mut view = Self::new(Self::MUTEX, ValueType::new("contentions", "count"));
        view.values.push(ValueType::new("delay", "nanoseconds"));
        Self { default_value: 1, period: 1, ..view }
    }

    /// The same waits, under the stacks that released the locks.
    pub fn lock_holders() -> Self {
        let period_type = ValueType::new(Self::RELEASES, "count");
        Self { name: Self::LOCK_HOLDERS.into(), period_type, ..Self::mutex() }
    }

    /// The number of threads at one moment.
    pub fn threads() -> Self {
        let view = Self::new(Self::THREADS, ValueType::new("threads", "count"));
        Self { period: 1, accumulation: Accumulation::Gauge, ..view }
    }
}
