//! Decides which calls are traced, from the families, names and patterns that were given.

use regex::Regex;

use super::calls::{self, SystemCall};
use super::layout::{Call, IS_TRACED, SKIPS_ANONYMOUS};
use crate::pipeline::Family;

/// With `FS` and `AIO`, these are the file calls, which are traced if no others are chosen.
const OTHER_FILE_CALLS: &[&str] = &[
    "fanotify_mark",
    "finit_module",
    "mmap",
    "mmap2",
    "recvfrom",
    "recvmmsg",
    "recvmmsg_time64",
    "recvmsg",
    "sendfile",
    "sendfile64",
    "sendmmsg",
    "sendmsg",
    "sendto",
    "splice",
    "syslog",
    "tee",
    "vmsplice",
];

/// No architecture has a system call of this name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("there is no system call {name}; the nearest name is {nearest}")]
pub struct UnknownCall {
    name: String,
    nearest: &'static str,
}

/// A family of system calls, or one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syscalls(Group);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Group {
    Family(Family),
    Named(&'static str),
}

impl From<Family> for Syscalls {
    fn from(family: Family) -> Self {
        Self(Group::Family(family))
    }
}

impl Syscalls {
    /// The call that strace or the kernel's tracepoints call `name`, in any case. `unknown` stands for all
    /// numbers that have no name.
    pub fn named(name: &str) -> Result<Self, UnknownCall> {
        let given = name.to_ascii_lowercase();
        let names = || calls::all().flat_map(|call| call.names().collect::<Vec<_>>());
        names().find(|it| *it == given).map(|it| Self(Group::Named(it))).ok_or_else(|| UnknownCall {
            name: name.into(),
            nearest: names().min_by_key(|it| strsim::damerau_levenshtein(it, &given)).unwrap_or_default(),
        })
    }

    fn contains(self, call: &SystemCall) -> bool {
        match self.0 {
            Group::Family(family) => call.family == family,
            Group::Named(name) => call.names().any(|it| it == name),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct CallSelection {
    pub traced: Vec<Syscalls>,
    pub skipped: Vec<Syscalls>,
    pub included: Vec<Regex>,
    pub excluded: Vec<Regex>,
    /// One call in so many gets a row.
    pub rates: Vec<(Syscalls, u32)>,
}

impl CallSelection {
    /// Whether nothing that was given rules the call out.
    pub(super) fn admits(&self, call: &SystemCall) -> bool {
        let is_in = |all: &[Syscalls]| all.iter().any(|it| it.contains(call));
        let tracepoints =
            || call.names().flat_map(|name| [format!("sys_enter_{name}"), format!("sys_exit_{name}")]);
        let matches = |all: &[Regex]| all.iter().any(|it| tracepoints().any(|text| it.is_match(&text)));
        (self.traced.is_empty() || is_in(&self.traced))
            && (self.included.is_empty() || matches(&self.included))
            && !is_in(&self.skipped)
            && !matches(&self.excluded)
    }

    fn is_of_file_calls(&self) -> bool {
        self.traced.is_empty() && self.included.is_empty()
    }

    pub(super) fn traces(&self, call: &SystemCall) -> bool {
        let is_file_call =
            || matches!(call.family, Family::Fs | Family::Aio) || OTHER_FILE_CALLS.contains(&call.name);
        (!self.is_of_file_calls() || is_file_call()) && self.admits(call)
    }

    /// The call's own rate comes before its family's, and a later one before an earlier one.
    fn rate(&self, call: &SystemCall) -> u32 {
        let rates = self.rates.iter().filter(|(calls, _)| calls.contains(call));
        rates.max_by_key(|(calls, _)| matches!(calls.0, Group::Named(_))).map_or(1, |(_, rate)| *rate)
    }

    /// What the programs are to do with the call.
    pub(super) fn entry(&self, call: &SystemCall) -> Call {
        if !self.traces(call) {
            return call.signature;
        }
        let skips =
            if self.is_of_file_calls() && call.name.starts_with("mmap") { SKIPS_ANONYMOUS } else { 0 };
        Call { rate: self.rate(call), ..call.signature.with(IS_TRACED | skips) }
    }
}
