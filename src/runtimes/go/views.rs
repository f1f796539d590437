//! The views that have the names and the values of Go's profiles, for programs in any language.

use crate::pipeline::{Accumulation, ValueType, View};

/// Go's own mean number of bytes between samples of the heap.
const HEAP_PERIOD: u64 = 512 << 10;

impl View {
    /// The name of the view of a Go program's goroutines.
    pub const GOROUTINE: &'static str = "goroutine";

    /// The name of the view of the stacks that blocked.
    pub const BLOCK: &'static str = "block";

    /// The name of the view of the stacks that started threads.
    pub const THREAD_CREATE: &'static str = "threadcreate";

    /// Go's six profiles: `goroutine`, `heap`, `allocs`, `block`, `mutex` and `threadcreate`.
    pub fn of_go() -> [Self; 6] {
        let counting =
            |name| Self { period: 1, counted: false, ..Self::new(name, ValueType::new(name, "count")) };
        let mutex = Self { counted: false, ..Self::mutex() };
        [
            Self { accumulation: Accumulation::Gauge, ..counting(Self::GOROUTINE) },
            Self::heap(HEAP_PERIOD),
            Self::allocs(HEAP_PERIOD),
            Self { name: Self::BLOCK.into(), ..mutex.clone() },
            mutex,
            counting(Self::THREAD_CREATE),
        ]
    }
}
