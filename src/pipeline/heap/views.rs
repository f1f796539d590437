//! The heap's four views. A source samples only `allocs`, and the others are derived from it.

use crate::pipeline::{Accumulation, ValueType, View, ViewId};

/// The index of `inuse_objects` among the four values, which `inuse_space` follows.
pub(crate) const IN_USE: usize = 2;

const VALUES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

const TEMPORARY_VALUES: [(&str, &str); 2] = [("temporary_objects", "count"), ("temporary_space", "bytes")];

impl View {
    /// The name of the view of what is live at the end.
    pub const HEAP: &'static str = "heap";

    /// The name of the view of all that was allocated.
    pub const ALLOCS: &'static str = "allocs";

    /// The name of the view of what was live when the targets held most.
    pub const PEAK: &'static str = "peak";

    /// The name of the view of the allocations that were freed at once.
    pub const TEMPORARY: &'static str = "temporary";

    /// Allocations, sampled every `period` bytes on average, with the four values of pprof's heap profiles:
    /// `alloc_objects`, `alloc_space`, `inuse_objects` and `inuse_space`.
    ///
    /// In a recording that has [`heap`](Self::heap) too, the last two values of a sample with a
    /// [`block`](crate::pipeline::RawSample::block) count only until that is freed.
    pub fn allocs(period: u64) -> Self {
        Self {
            values: VALUES.map(|(name, unit)| ValueType::new(name, unit)).into(),
            default_value: 1,
            period,
            ..Self::new(Self::ALLOCS, ValueType::new("space", "bytes"))
        }
    }

    /// The values of [`allocs`](Self::allocs), with `inuse_space` as the default. It takes no samples
    /// of its own.
    pub fn heap(period: u64) -> Self {
        let (name, accumulation) = (Self::HEAP.into(), Accumulation::Gauge);
        Self { name, accumulation, default_value: IN_USE + 1, ..Self::allocs(period) }
    }

    /// The last two values of [`allocs`](Self::allocs), as they were at the peak. It takes no samples
    /// of its own.
    pub fn peak(period: u64) -> Self {
        let mut view = Self { name: Self::PEAK.into(), default_value: 1, ..Self::heap(period) };
        view.values.drain(..IN_USE);
        view
    }

    /// The objects and bytes of the blocks whose [frees](crate::pipeline::Free::is_temporary) came right after
    /// their allocations. It takes no samples of its own.
    pub fn temporary(period: u64) -> Self {
        let values = TEMPORARY_VALUES.map(|(name, unit)| ValueType::new(name, unit)).into();
        Self { name: Self::TEMPORARY.into(), values, default_value: 0, ..Self::allocs(period) }
    }

    /// Whether it has the heap's values, which count objects by themselves.
    pub(crate) fn is_of_heap(&self) -> bool {
        let values = || self.values.iter().map(|it| (it.name.as_str(), it.unit.as_str()));
        values().eq(VALUES) || values().eq(VALUES[IN_USE..].iter().copied()) || values().eq(TEMPORARY_VALUES)
    }

    /// The index of the value `name`. For a heap, `objects` and `bytes` are those that go with the default.
    pub fn value_named(&self, name: &str) -> Option<usize> {
        let of_pair = ["objects", "bytes"].iter().position(|it| *it == name && self.is_of_heap());
        let own = self.values.iter().position(|value| value.name == name);
        own.or(of_pair.map(|index| self.default_value / 2 * 2 + index))
    }
}

/// Which of a recording's views are the heap's.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeapViews {
    declared: u32,
    allocs: Option<ViewId>,
    pub heap: Option<ViewId>,
    pub peak: Option<ViewId>,
    pub temporary: Option<ViewId>,
}

impl HeapViews {
    /// Takes in the recording's next view.
    pub(crate) fn declare(&mut self, view: &View) {
        let kinds = [
            (&mut self.allocs, View::allocs(0)),
            (&mut self.heap, View::heap(0)),
            (&mut self.peak, View::peak(0)),
            (&mut self.temporary, View::temporary(0)),
        ];
        for (id, kind) in kinds {
            if (&kind.name, &kind.values) == (&view.name, &view.values) {
                id.get_or_insert(ViewId(self.declared));
            }
        }
        self.declared += 1;
    }

    /// The view that the others are derived from, if they are.
    pub(crate) fn sampled(&self) -> Option<ViewId> {
        self.heap.and(self.allocs)
    }

    /// The views that are derived from `view`.
    pub(crate) fn derived_from(&self, view: ViewId) -> impl Iterator<Item = ViewId> + use<> {
        let is_sampled = self.sampled() == Some(view);
        [self.heap, self.peak, self.temporary].into_iter().flatten().filter(move |_| is_sampled)
    }
}
