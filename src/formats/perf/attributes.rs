//! `perf_event_attr`, of any size and byte order, and the names that perf gives to events.

use perf_event_open_sys::bindings as sys;

use super::{Fields, Layout};

// Positions among the flags.
const INHERIT: u32 = 1;
const FREQUENCY: u32 = 10;
const SAMPLE_ID_ALL: u32 = 18;
const OWN_CLOCK: u32 = 25;

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 10] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
];

/// One event of a recording.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attributes {
    pub kind: u32,
    pub config: u64,
    /// The distance between samples, unless the kernel adapts it to a frequency.
    pub period: Option<u64>,
    pub frequency: Option<u64>,
    pub is_inherited: bool,
    /// Whether its times are those of `CLOCK_MONOTONIC`.
    pub is_monotonic: bool,
    pub layout: Layout,
    /// The name that the file gives it, if any.
    pub name: Option<String>,
}

impl Attributes {
    /// Fields that an old, short structure lacks are 0, and those of a newer one are ignored.
    pub(crate) fn parse(mut fields: Fields<'_>) -> Option<Self> {
        let big_endian = fields.big_endian;
        let (kind, _size) = (fields.u32()?, fields.u32()?);
        let [config, interval, sample_type, read_format, flags] = [(); 5].map(|()| fields.u64());
        // C compilers for big-endian machines fill bit fields from the top.
        let flags = if big_endian { flags?.reverse_bits() } else { flags? };
        let has = |flag: u32| flags >> flag & 1 == 1;
        let later = |index| fields.iter().nth(index).unwrap_or(0);
        let clock = fields.rest.get(44..).and_then(|rest| Fields { rest, big_endian }.u32());
        Some(Self {
            kind,
            config: config?,
            period: interval.filter(|_| !has(FREQUENCY)),
            frequency: interval.filter(|_| has(FREQUENCY)),
            is_inherited: has(INHERIT),
            is_monotonic: has(OWN_CLOCK) && clock == Some(libc::CLOCK_MONOTONIC as u32),
            layout: Layout {
                big_endian,
                sample_type: sample_type?,
                read_format: read_format?,
                branch_sample_type: later(3),
                user_registers: later(4),
                sample_id_all: has(SAMPLE_ID_ALL),
            },
            name: None,
        })
    }

    /// The kind and the configuration of the event that perf calls `name`, if it is a common one.
    pub(crate) fn named(name: &str) -> Option<(u32, u64)> {
        let name = name.split(':').next()?;
        let find = |kind, names: [&str; 10]| Some((kind, names.iter().position(|it| *it == name)? as u64));
        find(sys::PERF_TYPE_HARDWARE, HARDWARE).or(find(sys::PERF_TYPE_SOFTWARE, SOFTWARE))
    }

    fn common_name(&self) -> Option<&'static str> {
        match self.kind {
            // On hybrid CPUs the upper half says which kind of core counts.
            sys::PERF_TYPE_HARDWARE => HARDWARE.get(self.config as u32 as usize).copied(),
            sys::PERF_TYPE_SOFTWARE => SOFTWARE.get(usize::try_from(self.config).ok()?).copied(),
            _ => None,
        }
    }

    pub(crate) fn name(&self) -> String {
        let known = self.name.as_deref().or(self.common_name());
        known.map_or_else(|| format!("event-{}:{:#x}", self.kind, self.config), str::to_owned)
    }

    /// Whether its periods are nanoseconds on the CPU.
    pub(crate) fn is_clock(&self) -> bool {
        matches!(self.common_name(), Some("cpu-clock" | "task-clock"))
    }

    /// Whether it is perf's `dummy` event, which takes no samples and only reports mappings, forks and names.
    pub(crate) fn is_dummy(&self) -> bool {
        self.common_name() == Some("dummy")
    }
}
