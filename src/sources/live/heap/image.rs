//! What is known of the program that a process runs, and what the heap profile therefore lacks of it.

use std::sync::Arc;

use super::binaries::Binary;
use crate::pipeline::{Language, Time};

pub(super) const LATE: &str = "some processes began before uprobes could be placed in them, so their first \
                    allocations are missing";

/// The program that a process runs.
#[derive(Clone, Default)]
pub(super) struct Image {
    pub name: Arc<str>,
    /// How many files it has mapped. In a new one, the first is the program, and the second its loader.
    pub files: usize,
    pub is_new: bool,
    pub is_preloaded: bool,
    pub has_own_heap: bool,
    /// That of its managed frames, if it has any.
    pub language: Option<&'static Language>,
    /// Whether the library can read those frames by itself.
    pub reads_frames: bool,
    /// Whether it has loaded a library with `RTLD_DEEPBIND`.
    pub binds_deep: bool,
    /// Whether a file could not be read, as when its process was gone.
    pub is_unknown: bool,
    /// The binaries whose allocators need probes.
    pub watched: Vec<Arc<Binary>>,
    /// Those that need none if they turn out to forward, each with the time when it was mapped.
    pub postponed: Vec<(Time, Arc<Binary>)>,
    /// When this very process loaded the library.
    pub loaded: Option<Time>,
    /// When the thread that has its probes ended.
    pub leader_exited: Option<Time>,
}

impl Image {
    /// Whether it has mapped only itself and its loader, so that it may yet load the preloaded library.
    pub(super) fn is_starting(&self) -> bool {
        self.is_new && !self.is_preloaded && self.files == 2
    }

    /// The warnings to give when it ends, in a run that `can_probe` or not.
    pub(super) fn gaps(&self, can_probe: bool) -> impl Iterator<Item = String> + use<> {
        let unread = self.language.filter(|_| self.is_preloaded && !self.reads_frames && !can_probe);
        let frames = unread.map(|it| {
            format!("the heap's stacks have no {} frames, which take eBPF, and so root", it.name())
        });
        frames.into_iter().chain(self.missing_blocks(can_probe))
    }

    fn missing_blocks(&self, can_probe: bool) -> Option<String> {
        let missing = |cause: &str| Some(format!("the heap of {} is missing: {cause}", self.name));
        let is_postponed = !self.postponed.is_empty();
        let is_unseen = self.watched.is_empty() && !self.is_preloaded;
        if self.files == 0 || self.has_own_heap {
            None
        } else if (is_postponed || !self.watched.is_empty()) && !can_probe {
            missing("its allocator is linked in, or it does not preload libraries, so it takes root")
        } else if is_postponed || (is_unseen && self.is_unknown) {
            Some(LATE.into())
        } else if is_unseen {
            missing("it has no known allocator, or is static and has no symbols")
        } else {
            None
        }
    }
}
