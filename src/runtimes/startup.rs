//! Tells a runtime that is still starting, or has just ended, from one that can never be read.

use std::time::Duration;

use crate::pipeline::Time;

/// A runtime fills its tables in while it is loaded. What still cannot be read after this long never will.
const PATIENCE: Duration = Duration::from_millis(200);

pub(super) const FORBIDDEN: &str = "this user may not read its memory; run as root";

pub(super) struct Startup {
    /// What the warning says is missing.
    frames: &'static str,
    /// When the attempts began to fail.
    failed_at: Option<Time>,
    pub has_given_up: bool,
    pub warning: Option<String>,
}

impl Startup {
    pub(super) fn new(frames: &'static str) -> Self {
        Self { frames, failed_at: None, has_given_up: false, warning: None }
    }

    /// Takes in an attempt to read the runtime's tables `now`, for a sample that was `taken` earlier. `Ok(None)` says
    /// that the runtime has yet to start.
    pub(super) fn note<T>(
        &mut self,
        attempt: Result<Option<T>, String>,
        taken: Time,
        now: Time,
    ) -> Option<T> {
        match &attempt {
            Ok(_) => self.failed_at = None,
            // A sample that was taken after a failure shows that the process had not merely ended.
            Err(reason) if taken > self.failed_at.get_or_insert(now).after(PATIENCE) => self.give_up(reason),
            Err(_) => {}
        }
        attempt.ok()?
    }

    pub(super) fn give_up(&mut self, reason: &str) {
        self.warning =
            Some(format!("{} are missing, and its stacks are marked as cut: {reason}", self.frames));
        self.has_given_up = true;
    }
}
