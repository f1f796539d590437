//! The Firefox Profiler's
//! [processed format](https://github.com/firefox-devtools/profiler/blob/main/docs-developer/CHANGELOG-formats.md).

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use fxprof_processed_profile::{
    self as fx, CategoryColor, CpuDelta, FrameFlags, FrameInfo, ReferenceTimestamp, SamplingInterval,
    StackHandle, ThreadHandle, Timestamp, WeightType,
};
use rustc_hash::FxHashMap;

use super::common::names::printable;
use super::common::timeline::Timeline;
use super::common::tracks::Tracks;
use crate::pipeline::{Column, FrameKind, Profile, Selection, StackId, Task};

const MILLISECOND: u64 = 1_000_000;
/// A weight has 32 bits, so a larger value is split over several samples. This bounds how many are added.
const MAX_EXTRA_SAMPLES: u64 = 1 << 20;

timeline_sink! {
    /// Writes one view for the Firefox Profiler. Its weights are whole numbers: of sampling periods
    /// for sampled time, of milliseconds for other time, and else the values themselves.
    Firefox, write, is_by_address: false
}

pub(super) fn write(
    timeline: &Timeline,
    profile: &Profile,
    selection: &Selection,
    output: &mut dyn Write,
) -> io::Result<()> {
    let column = selection.column(profile)?;
    let tracks = Tracks::new(timeline, profile, &column)?;
    let (kind, unit) = weight_unit(&column);
    let extra = tracks.samples().map(|sample| u128::from((sample.value / unit).unsigned_abs() >> 31));
    if extra.sum::<u128>() > MAX_EXTRA_SAMPLES.into() {
        return Err(io::Error::other("the values are larger than the Firefox Profiler's weights can hold"));
    }

    let view = &column.table.view;
    let interval = period(&column).unwrap_or(MILLISECOND);
    let mut file = fx::Profile::new(
        &printable(&tracks.title(profile, &column)),
        ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(
            profile.wall_time().unwrap_or(0),
        )),
        SamplingInterval::from_nanos(interval),
    );
    file.set_symbolicated(true);
    let mut stacks = Stacks::new(&tracks, &mut file);
    let is_cpu = column.value_type().name == "cpu" && column.value_type().unit == "nanoseconds";
    let start = Timestamp::from_nanos_since_reference(0);

    let mut processes = BTreeMap::new();
    for ((task, name), samples) in &tracks.threads {
        let Task { pid, tid } = task.unwrap_or_default();
        let name = printable(name.as_deref().unwrap_or(&view.name));
        // A process that ran several programs has a first thread for each of their names.
        let is_main = pid == tid;
        if is_main || !processes.contains_key(&pid) {
            processes.insert(pid, file.add_process(&name, pid, start));
        }
        let thread = file.add_thread(processes[&pid], tid, start, is_main);
        file.set_thread_name(thread, &name);
        file.set_thread_samples_weight_type(thread, kind.clone());
        stacks.known.clear();
        // The rounding error is carried to the next sample, so that the thread's total stays exact.
        let mut due = 0;
        for (sample, number) in samples.iter().zip(0u64..) {
            due += i128::from(sample.value);
            let mut weight = (due + i128::from(unit / 2)).div_euclid(unit.into());
            due -= weight * i128::from(unit);
            let time = if tracks.is_timed { sample.time } else { number.saturating_mul(interval) };
            let stack = stacks.handle(&mut file, thread, sample.stack);
            let mut cpu = if is_cpu { sample.value.try_into().unwrap_or(0) } else { 0 };
            while weight != 0 {
                let part = weight.clamp(i32::MIN.into(), i32::MAX.into());
                let (time, cpu) = (Timestamp::from_nanos_since_reference(time), std::mem::take(&mut cpu));
                file.add_sample(thread, time, stack, CpuDelta::from_nanos(cpu), part as i32);
                weight -= part;
            }
        }
    }
    let mut output = BufWriter::with_capacity(64 << 10, output);
    serde_json::to_writer(&mut output, &file)?;
    output.write_all(b"\n")?;
    output.flush()
}

/// The nanoseconds between samples, if they were taken by the clock.
fn period(column: &Column<'_>) -> Option<u64> {
    let view = &column.table.view;
    Some(view.period).filter(|period| *period > 1 && view.period_type.unit == "nanoseconds")
}

/// The type of the weights, and how much of the column's value makes a weight of 1.
fn weight_unit(column: &Column<'_>) -> (WeightType, i64) {
    match (column.value_type().unit.as_str(), period(column).and_then(|it| it.try_into().ok())) {
        ("nanoseconds", Some(period)) => (WeightType::Samples, period),
        ("nanoseconds", None) => (WeightType::TracingMs, MILLISECOND as i64),
        ("bytes", _) => (WeightType::Bytes, 1),
        _ => (WeightType::Samples, 1),
    }
}

/// Copies stacks into the file, in which each thread has its own.
struct Stacks<'a> {
    tracks: &'a Tracks<'a>,
    /// For each location, its frames from the outermost on.
    frames: Vec<Vec<FrameInfo>>,
    /// The stacks that the current thread already has.
    known: FxHashMap<StackId, Option<StackHandle>>,
}

impl<'a> Stacks<'a> {
    fn new(tracks: &'a Tracks<'a>, file: &mut fx::Profile) -> Self {
        let native = file.add_category("Native", CategoryColor::Yellow);
        let mut managed = FxHashMap::default();
        for language in
            crate::runtimes::languages().chain(tracks.locations.iter().filter_map(|it| it.kind.language()))
        {
            managed
                .entry(language)
                .or_insert_with(|| file.add_category(language.name(), CategoryColor::Green));
        }
        let kernel = file.add_category("Kernel", CategoryColor::Orange);
        let frames = tracks.locations.iter().map(|location| {
            let category = match location.kind {
                FrameKind::Native => native,
                FrameKind::Kernel => kernel,
                FrameKind::Managed(language) => managed[language],
                _ => fx::CategoryHandle::OTHER,
            };
            let frame = |name: std::borrow::Cow<'_, str>| FrameInfo {
                frame: fx::Frame::Label(file.intern_string(&printable(&name))),
                category_pair: category.into(),
                flags: FrameFlags::empty(),
            };
            location.function_names().rev().map(frame).collect()
        });
        Self { tracks, frames: frames.collect(), known: FxHashMap::default() }
    }

    fn handle(
        &mut self,
        file: &mut fx::Profile,
        thread: ThreadHandle,
        mut stack: StackId,
    ) -> Option<StackHandle> {
        let mut unknown = Vec::new();
        while !self.known.contains_key(&stack)
            && let Some((caller, location)) = self.tracks.stacks.pop(stack)
        {
            unknown.push((stack, location));
            stack = caller;
        }
        let mut handle = self.known.get(&stack).copied().flatten();
        for (stack, location) in unknown.into_iter().rev() {
            for frame in &self.frames[location as usize] {
                let frame = file.intern_frame(thread, frame.clone());
                handle = Some(file.intern_stack(thread, handle, frame));
            }
            self.known.insert(stack, handle);
        }
        handle
    }
}
