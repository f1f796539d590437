//! What a stream of samples measures.

/// A view's place among the [`Event::View`](super::Event::View)s of its recording, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(clippy::exhaustive_structs, reason = "a number with a type")]
pub struct ViewId(pub u32);

/// The meaning of one of a sample's values, as pprof states it: `cpu` in `nanoseconds`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValueType {
    /// What is measured.
    pub name: String,
    /// Its unit.
    pub unit: String,
}

impl ValueType {
    /// A value of `name`, in `unit`.
    pub fn new(name: &str, unit: &str) -> Self {
        Self { name: name.into(), unit: unit.into() }
    }

    /// `value` as text, in a unit that suits its size: `1.25 ms`.
    pub fn amount(&self, value: i128) -> String {
        let scales: &[(f64, &str)] = match self.unit.as_str() {
            "nanoseconds" => &[(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns")],
            "bytes" => &[(1_073_741_824.0, "GiB"), (1_048_576.0, "MiB"), (1024.0, "KiB"), (1.0, "B")],
            _ => &[],
        };
        match scales.iter().find(|(size, _)| value.unsigned_abs() as f64 >= *size) {
            Some((size, name)) => format!("{:.2} {name}", value as f64 / size),
            None => value.to_string(),
        }
    }

    /// What a view's sample counts go by when they are shown as a value.
    pub(crate) fn samples() -> Self {
        Self::new("samples", "count")
    }
}

/// How a view's values relate over time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accumulation {
    /// Amounts spent, which add up over consecutive intervals.
    #[default]
    Sum,
    /// A level at one moment. Levels of consecutive intervals must not be added.
    Gauge,
}

/// One kind of sample, such as time on the CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct View {
    /// The name that `--view` takes.
    pub name: String,
    /// What each of a sample's values means. There is at least one.
    pub values: Vec<ValueType>,
    /// The index in `values` of what sinks with room for one value show.
    pub default_value: usize,
    /// Whether samples' counts are numbers of observations. They are not in converted files.
    pub counted: bool,
    /// The nominal distance between samples, or 0. Each sample still carries its own weight.
    pub period: u64,
    /// What `period` is measured in.
    pub period_type: ValueType,
    /// Whether it is a sum or a gauge.
    pub accumulation: Accumulation,
}

impl View {
    /// The name of the view of time on the CPU.
    pub const ON_CPU: &'static str = "on-cpu";

    /// The name of the view of time off the CPU.
    pub const OFF_CPU: &'static str = "off-cpu";

    /// The name of the view of threads' time, running or not.
    pub const WALL: &'static str = "wall";

    /// The name of the view of waits for locks.
    pub const MUTEX: &'static str = "mutex";

    /// The name of the view of threads at one moment.
    pub const THREADS: &'static str = "threads";

    /// The name of the view of a pprof or folded file, unless it is time on the CPU.
    pub(crate) const CONVERTED: &'static str = "profile";

    /// A sum of one value, from counted samples.
    pub fn new(name: &str, value: ValueType) -> Self {
        Self {
            name: name.into(),
            values: vec![value.clone()],
            default_value: 0,
            counted: true,
            period: 0,
            period_type: value,
            accumulation: Accumulation::Sum,
        }
    }

    /// Nanoseconds on the CPU, sampled every `period` of them.
    pub fn on_cpu(period: u64) -> Self {
        Self { period, ..Self::new(Self::ON_CPU, ValueType::new("cpu", "nanoseconds")) }
    }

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

    /// The number of threads at one moment.
    pub fn threads() -> Self {
        let view = Self::new(Self::THREADS, ValueType::new("threads", "count"));
        Self { period: 1, accumulation: Accumulation::Gauge, ..view }
    }

    /// Its values as `name/unit`, for messages.
    pub(crate) fn units(&self) -> String {
        let each = self.values.iter().map(|value| format!("{}/{}", value.name, value.unit));
        each.collect::<Vec<_>>().join(", ")
    }
}
