//! The label that says whether a thread held the global interpreter lock.

use std::sync::{Arc, LazyLock};

use crate::pipeline::{Filter, LabelValue, ManagedStack};
use crate::runtimes::ThreadFrames;

const KEY: &str = "gil";
const HELD: &str = "held";

pub(super) fn labelled(stack: ManagedStack, holds_gil: bool) -> ThreadFrames {
    static TEXTS: LazyLock<[Arc<str>; 3]> = LazyLock::new(|| ["released", HELD, KEY].map(Arc::from));
    let label = (TEXTS[2].clone(), LabelValue::Text(TEXTS[usize::from(holds_gil)].clone()));
    ThreadFrames { stack: Arc::new(stack), label: Some(label) }
}

impl Filter {
    /// Keeps the samples of threads that held Python's global lock.
    pub fn gil(self) -> Self {
        self.label(KEY, HELD)
    }
}
