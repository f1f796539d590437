//! The names of kernel tracepoints and USDT probes.

use std::fmt;
use std::str::FromStr;

use crate::pipeline::{ValueType, View};

/// A place that the kernel or a program offers for tracing. It is parsed from `GROUP:NAME` for the kernel's, as in
/// `sched:sched_switch`, and from `usdt:PROVIDER:NAME` or perf's `sdt_PROVIDER:NAME` for a program's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tracepoint {
    pub(super) is_usdt: bool,
    pub(super) group: String,
    pub(super) name: String,
}

/// A text does not have the form of a tracepoint's name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a kernel tracepoint is GROUP:NAME, and a USDT probe usdt:PROVIDER:NAME")]
#[non_exhaustive]
pub struct NotATracepoint;

impl Tracepoint {
    pub(super) fn view(&self) -> View {
        let name = self.to_string();
        View { period: 1, ..View::new(&name, ValueType::new(&name, "count")) }
    }
}

impl FromStr for Tracepoint {
    type Err = NotATracepoint;

    fn from_str(text: &str) -> Result<Self, NotATracepoint> {
        let usdt = ["usdt:", "sdt_"].iter().find_map(|prefix| text.trim().strip_prefix(prefix));
        let (group, name) = usdt.unwrap_or(text.trim()).split_once(':').ok_or(NotATracepoint)?;
        // The parts become a path in tracefs.
        let is_word = |part: &str| {
            !part.is_empty() && part.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it))
        };
        let parsed = Self { is_usdt: usdt.is_some(), group: group.into(), name: name.into() };
        (is_word(group) && is_word(name)).then_some(parsed).ok_or(NotATracepoint)
    }
}

impl fmt::Display for Tracepoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}:{}", if self.is_usdt { "usdt:" } else { "" }, self.group, self.name)
    }
}
