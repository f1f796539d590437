//! A run that keeps only its latest events, and replays them whenever its outputs are to be written.
//!
//! Until then it only unwinds. Names are looked up, and samples summed, in those replays.

use std::sync::Arc;
use std::time::Duration;

use crate::pipeline::{Aggregator, Catalog, Filter, Resolver, Sink, Site, Symbol, Symbolizer, Time, Window};

/// How much recorded time passes before the stages forget what only ended processes needed.
const FORGET_PERIOD: Duration = Duration::from_secs(15);

/// The symbolizer of the pipeline that feeds the window.
pub(super) struct NoNames;

impl Symbolizer for NoNames {
    fn symbols(&self, _: Site, _: &Catalog) -> Vec<Symbol> {
        Vec::new()
    }
}

pub(super) struct FlightRecorder {
    pub window: Window,
    /// The sinks that wait for the last replay, each with its place among those that were added.
    pub outputs: Vec<(usize, Box<dyn Sink>)>,
    /// The caller's stages, of which there is only one each. They are for the last replay too.
    pub symbolizer: Box<dyn Symbolizer>,
    pub aggregator: Box<dyn Aggregator>,
    pub resolver: Arc<dyn Resolver>,
    pub filter: Filter,
    pub next_forgetting: Time,
}

impl FlightRecorder {
    /// Forgets what has ended, if that is due, and says whether it was.
    pub(super) fn forget_ended(&mut self, now: Time) -> bool {
        let is_due = now >= self.next_forgetting;
        if is_due {
            self.next_forgetting = now.after(FORGET_PERIOD);
            self.window.forget_ended();
        }
        is_due
    }
}
