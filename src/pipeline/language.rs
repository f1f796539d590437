//! What the core and the sinks need to know of a language whose runtime keeps frames of its own.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use super::{Location, Role, Symbol};

/// See [`Language::hiding`].
type HidePlumbing = fn(&Location, bool) -> Option<Cow<'_, Location>>;

/// The language of [managed frames](super::ManagedFrame). Each frame refers to it, so no stage needs a
/// list of languages. Two languages with the same name are equal.
#[derive(Clone, Copy, derive_more::Debug, derive_more::PartialEq, derive_more::Eq)]
#[debug("{name}")]
#[must_use]
pub struct Language {
    name: &'static str,
    #[eq(skip)]
    frame_type: &'static str,
    #[eq(skip)]
    pub(crate) hide_plumbing: HidePlumbing,
    #[eq(skip)]
    pub(super) counts_loops_from_root: bool,
    #[eq(skip)]
    pub(super) wait_role: fn(&Symbol) -> Option<Role>,
}

impl Language {
    /// Stands in for a language that a capture names, but that the replay was not told of.
    pub const OTHER: &'static Self = &Self::new("Managed", "unknown");

    /// `name` is shown, and stored in captures. `frame_type` is OpenTelemetry's
    /// [`profile.frame.type`](https://opentelemetry.io/docs/specs/semconv/registry/attributes/profile/).
    pub const fn new(name: &'static str, frame_type: &'static str) -> Self {
        Self {
            name,
            frame_type,
            hide_plumbing: |location, _| Some(Cow::Borrowed(location)),
            counts_loops_from_root: false,
            wait_role: |_| None,
        }
    }

    /// What OpenTelemetry calls its frames.
    pub fn frame_type(&self) -> &'static str {
        self.frame_type
    }

    /// Hides the native functions by which the interpreter runs any code, unless
    /// [`Detail::plumbing`](super::Detail::plumbing) is set. The function returns what is left of a native
    /// frame, if anything is. Its second argument says whether the frame is in the interpreter's own binary.
    pub const fn hiding(self, hide_plumbing: HidePlumbing) -> Self {
        Self { hide_plumbing, ..self }
    }

    /// Has its frames with [`Anchor::Loop`](super::Anchor::Loop) matched to the native loops from the outermost
    /// on. This is for an interpreter that pushes a frame before it calls the loop that runs it, or pops it well
    /// before that loop returns, so that the innermost frame or the innermost loop may be without the other.
    pub(crate) const fn counting_loops_from_root(self) -> Self {
        Self { counts_loops_from_root: true, ..self }
    }

    /// Says which of its functions take a lock or wait for an event. A waiting thread's frames are read from the
    /// innermost on, up to the first for which `wait_role` returns `None`.
    pub(crate) const fn waiting(self, wait_role: fn(&Symbol) -> Option<Role>) -> Self {
        Self { wait_role, ..self }
    }

    /// Its name, such as `Ruby`.
    pub fn name(&self) -> &'static str {
        self.name
    }
}

impl PartialOrd for Language {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Language {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name.cmp(other.name)
    }
}

impl Hash for Language {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
