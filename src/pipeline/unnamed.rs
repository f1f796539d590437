//! Why a frame has no name, and what would give it one.

use super::{Profile, Run};

/// The reason that a frame has no name. A capture numbers them in this order, so new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::FromRepr)]
#[non_exhaustive]
pub enum Unnamed {
    /// The recording has neither a name nor a reason.
    NotRecorded,
    /// It is outside every known mapping.
    Unmapped,
    /// Its file is gone, out of reach, or another build.
    NoFile,
    /// Its file is stripped, and no debug file was found.
    Stripped,
    /// Its file is stripped, and no debuginfod server has a debug file.
    NotOnServers,
    /// Its file is stripped, and a debug file could not be fetched.
    FetchFailed,
    /// No debug file was fetched, and the file's own names were not to be used then.
    FailedClosed,
    /// Its file or its debug file is damaged.
    Damaged,
    /// Its file has all its symbols, but none covers it.
    NoSymbol,
    /// It is generated code that its compiler did not list.
    Generated,
    /// It is generated code, at an address that held different functions at unknown times.
    Reused,
    /// The kernel hides its symbols from this user.
    KernelHidden,
    /// It is in another kernel than the one that runs here.
    OtherKernel,
    /// The system did not let its file be read, as when descriptors ran out.
    Unreadable,
    /// It is generated code that its runtime did not describe, or no longer, when it was read.
    Unread,
}

impl Unnamed {
    /// Whether a server may yet deliver what is lacking.
    pub(crate) fn awaits_server(self) -> bool {
        matches!(self, Self::NotOnServers | Self::FetchFailed | Self::FailedClosed)
    }

    /// The reason in a few words.
    pub fn cause(self) -> &'static str {
        self.words().0
    }

    /// What would give the frame a name, if anything would.
    pub fn remedy(self) -> Option<&'static str> {
        Some(self.words().1).filter(|remedy| !remedy.is_empty())
    }

    /// As [`remedy`](Self::remedy), but only if it applies to the way that `profile` was recorded.
    pub fn remedy_in(self, profile: &Profile) -> Option<&'static str> {
        self.remedy().filter(|_| self != Self::Unmapped || profile.sources().any(|it| it == Run::PERF_DATA))
    }

    fn words(self) -> (&'static str, &'static str) {
        const SEEK: &str = "give --symbol-path or --debuginfod-url";
        match self {
            Self::NotRecorded => ("the recording has no name for it", ""),
            Self::Unmapped => (
                "outside every known mapping",
                "if `perf record -g` made this, use `--call-graph dwarf` instead",
            ),
            Self::NoFile => ("the file is missing or is another build", SEEK),
            Self::Stripped => {
                ("stripped", "install its debug package, or give --symbol-path or --debuginfod-url")
            }
            Self::NotOnServers => (
                "stripped, and unknown to the debuginfod servers",
                "publish its debug file, or give --symbol-path",
            ),
            Self::FetchFailed => (
                "stripped, and its debug file could not be fetched",
                "see the warning, then replay the capture with --debuginfod-url",
            ),
            Self::FailedClosed => {
                ("no debug file was fetched", "publish its debug file, or leave --symbol-fail-closed out")
            }
            Self::Damaged => ("the file or its debug file is damaged", SEEK),
            Self::NoSymbol => ("no symbol covers the address", "give assembly functions a .type and a .size"),
            Self::Generated => (
                "generated code that no perf map or jitdump lists",
                "for perf.data, WebAssembly or an unsupported version, run node with --perf-basic-prof, or .NET with DOTNET_PerfMapEnabled=1",
            ),
            Self::Reused => (
                "generated code that was replaced at an unknown time",
                "record live with a perf map, or with `perf record -k mono` and a jitdump",
            ),
            Self::KernelHidden => {
                ("the kernel's symbols were hidden", "record as root, with kernel.kptr_restrict at 1 or less")
            }
            Self::OtherKernel => (
                "another kernel than runs here",
                "replay it where it ran, or give its vmlinux by --symbol-path",
            ),
            Self::Unreadable => ("the file could not be read", "see the warning for the cause"),
            Self::Unread => ("generated code that its runtime no longer described when it was read", ""),
        }
    }
}
