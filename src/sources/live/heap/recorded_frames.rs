//! Has the preloaded library read managed frames, in a run without BPF. The library is told what a runtime's BPF
//! header would be told, and writes the same records.

use super::rings::Rings;
use crate::pipeline::RawSample;
use crate::runtimes::BpfRecord;
use crate::sources::live::runtimes::{RecordReader, RuntimeTable};

pub(super) struct RecordedFrames {
    runtimes: RuntimeTable,
    reader: RecordReader,
    /// How many builds have been published, and the highest of their numbers.
    published: usize,
    latest: u32,
}

impl RecordedFrames {
    pub(super) fn new(runtimes: RuntimeTable) -> Self {
        Self { reader: RecordReader::new(runtimes.clone()), runtimes, published: 0, latest: 0 }
    }

    /// Tells the library of the builds that have been recognised since the last call.
    pub(super) fn publish_layouts(&mut self, rings: Rings<'_>) {
        for (runtime, number, value) in self.runtimes.programs_after(self.latest) {
            rings.publish_layout(self.published, runtime, &value);
            (self.published, self.latest) = (self.published + 1, self.latest.max(number));
        }
    }

    pub(super) fn add_to(&mut self, sample: &mut RawSample, pid: u32, records: &[BpfRecord]) {
        if let Some(frames) = self.reader.read(pid, sample.time, records) {
            frames.add_to(sample);
        }
    }
}
