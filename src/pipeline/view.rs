//! What a stream of samples measures.

use itertools::Itertools;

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

/// `bytes` as text, in a unit that suits their number: `1.50 MiB`.
pub(crate) fn amount_of_bytes(bytes: impl Into<i128>) -> String {
    ValueType::new("space", "bytes").amount(bytes.into())
}

impl ValueType {
    pub(crate) const MAX_DECIMALS: u32 = 18;

    /// A value of `name`, in `unit`.
    pub fn new(name: &str, unit: &str) -> Self {
        Self { name: name.into(), unit: unit.into() }
    }

    /// How many of a value's digits stand after the decimal point. Values are whole numbers, so an
    /// input's fractions are counted in a smaller unit: with 0.125 it is `count/1000`, and this is 3.
    pub fn decimals(&self) -> u32 {
        let zeros = self.unit.strip_prefix("count/1").filter(|it| it.bytes().all(|digit| digit == b'0'));
        zeros.map(|it| it.len() as u32).filter(|it| *it <= Self::MAX_DECIMALS).unwrap_or(0)
    }

    /// The same in the unit that has so many [`decimals`](Self::decimals), which only a count can have.
    pub(crate) fn with_decimals(&self, decimals: u32) -> Self {
        match decimals {
            _ if decimals == self.decimals() => self.clone(),
            0 => Self::new(&self.name, "count"),
            _ => Self::new(&self.name, &format!("count/{}", 10u64.pow(decimals))),
        }
    }

    /// `value` as a plain number, with its [`decimals`](Self::decimals) but no zeros at their end.
    pub(crate) fn number(&self, value: i128) -> String {
        let decimals = self.decimals();
        let (sign, size, one) =
            (if value < 0 { "-" } else { "" }, value.unsigned_abs(), 10u128.pow(decimals));
        match (size / one, size % one) {
            (whole, 0) => format!("{sign}{whole}"),
            (whole, part) => {
                format!("{sign}{whole}.{part:00$}", decimals as usize).trim_end_matches('0').into()
            }
        }
    }

    /// The same for JSON.
    pub(crate) fn json(&self, value: i128) -> serde_json::Value {
        match (i64::try_from(value), self.decimals()) {
            (Ok(whole), 0) => whole.into(),
            (_, decimals) => (value as f64 / 10u64.pow(decimals) as f64).into(),
        }
    }

    /// `value` as text, in a unit that suits its size: `1.25 ms`. Bytes and nanoseconds are whole: `843 B`.
    pub fn amount(&self, value: i128) -> String {
        let scales: &[(f64, &str)] = match self.unit.as_str() {
            "nanoseconds" => &[(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns")],
            "bytes" => &[(1_073_741_824.0, "GiB"), (1_048_576.0, "MiB"), (1024.0, "KiB"), (1.0, "B")],
            _ => &[],
        };
        match scales.iter().find(|(size, _)| value.unsigned_abs() as f64 >= *size) {
            Some((1.0, name)) => format!("{value} {name}"),
            Some((size, name)) => format!("{:.2} {name}", value as f64 / size),
            None => self.number(value),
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

    /// The name of the view of threads' time, running or not.
    pub const WALL: &'static str = "wall";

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

    /// Nanoseconds of threads' lives, sampled every `period` of them.
    pub fn wall(period: u64) -> Self {
        Self { period, ..Self::new(Self::WALL, ValueType::new("wall", "nanoseconds")) }
    }

    /// The number of threads at one moment.
    pub fn threads() -> Self {
        let view = Self::new(Self::THREADS, ValueType::new("threads", "count"));
        Self { period: 1, accumulation: Accumulation::Gauge, ..view }
    }

    /// Whether it samples what any running program spends: time on the CPU, or a counter such as `cycles`. A counter's
    /// view is named as its value is. Its period is 0 if a frequency set it, and 1 if every event is counted, as calls
    /// and tracepoints are.
    pub(crate) fn is_sampled_cpu(&self) -> bool {
        let value = &self.values[0].name;
        let is_counter = *value == self.name && self.period != 1 && self.name != Self::WALL;
        self.accumulation == Accumulation::Sum && (self.name == Self::ON_CPU || value == "cpu" || is_counter)
    }

    /// Whether it has the values of `other`, however many decimals each has.
    pub(crate) fn has_values_of(&self, other: &Self) -> bool {
        let whole = |value: &ValueType| value.with_decimals(0);
        self.values.iter().map(whole).eq(other.values.iter().map(whole))
    }

    /// Whether `other`, a view of another recording, can measure the same thing. A converted file
    /// has lost its view's name, and each source has its own for time on the CPU.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let is_converted = self.name == Self::CONVERTED || other.name == Self::CONVERTED;
        // `heap` and `allocs` have the same values, and differ in which is the default.
        let is_other_half = self.is_of_heap() && self.default_value / 2 != other.default_value / 2;
        let is_of_holders = |view: &Self| view.period_type.name == Self::RELEASES;
        self.has_values_of(other)
            && match is_converted {
                true => !is_other_half && is_of_holders(self) == is_of_holders(other),
                false => self.name == other.name || self.values == Self::on_cpu(0).values,
            }
    }

    /// Its values as `name/unit`, for messages. A heap goes by its default value.
    pub(crate) fn units(&self) -> String {
        let shown = if self.is_of_heap() { &self.values[self.default_value..][..1] } else { &self.values };
        shown.iter().map(|value| format!("{}/{}", value.name, value.with_decimals(0).unit)).join(", ")
    }
}
