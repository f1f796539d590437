//! The warnings that code has to tell apart, such as the one that explains an empty view.
//!
//! A warning is plain text, in captures too, so its kind can only be told from its wording. Each such wording is
//! written here and recognised here. Stored captures keep their text, so a phrase must stay recognisable.

use std::fmt::Display;

const UNREADABLE: &str = "cannot read ";
const EMPTY: &str = " has no samples after ";
const UNSAMPLED: &str = " on the CPU are not in the profile: ";

/// What a [warning](super::Event::Warning) is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WarningKind {
    /// A file that names or unwinds code could not be read.
    UnreadableFile,
    /// A view has no samples, and the warning says why.
    EmptyView,
    /// The targets used CPU time that was not sampled.
    UnsampledTime,
    /// Anything else.
    Other,
}

impl WarningKind {
    /// The kind of the warning with this text.
    pub fn of(warning: &str) -> Self {
        if warning.starts_with(UNREADABLE) {
            Self::UnreadableFile
        } else if warning.contains(EMPTY) {
            Self::EmptyView
        } else if warning.contains(UNSAMPLED) {
            Self::UnsampledTime
        } else {
            Self::Other
        }
    }
}

pub(crate) fn unreadable_file(path: impl Display, cause: impl Display) -> String {
    format!("{UNREADABLE}{path}: {cause}")
}

/// `targets` is what was sampled, such as "3 processes".
#[cfg(feature = "live")]
pub(crate) fn empty_view(view: &str, seconds: f64, targets: &str, cause: impl Display) -> String {
    format!("{view}{EMPTY}{seconds:.2} s of {targets}: {cause}")
}

#[cfg(feature = "live")]
pub(crate) fn unsampled_time(missing_ms: u64, total_ms: u64, cause: impl Display) -> String {
    format!("{missing_ms} of the target's {total_ms} ms{UNSAMPLED}{cause}")
}

/// A runtime's own profile of the view `view` could not be read from `program`.
#[cfg(feature = "live")]
pub(crate) fn unavailable_profile(runtime: &str, view: &str, program: &str, cause: &str) -> String {
    format!("{runtime}'s {view} profile of {program} is unavailable: {cause}")
}

#[cfg(feature = "live")]
pub(crate) fn is_unavailable_profile(warning: &str, view: &str) -> bool {
    warning.contains(&format!("'s {view} profile of "))
}

#[cfg(all(test, feature = "live"))]
mod tests {
    use super::*;

    #[test]
    fn each_wording_has_its_kind() {
        assert_eq!(WarningKind::of(&unreadable_file("/bin/x", "gone")), WarningKind::UnreadableFile);
        assert_eq!(WarningKind::of(&empty_view("on-cpu", 1.0, "1 process", "idle")), WarningKind::EmptyView);
        assert_eq!(WarningKind::of(&unsampled_time(5, 9, "no root")), WarningKind::UnsampledTime);
        assert_eq!(WarningKind::of("some threads are missing: cannot read those"), WarningKind::Other);
    }
}
