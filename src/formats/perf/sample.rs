//! `PERF_RECORD_SAMPLE`. The fields after the stack dump, such as weights, data sources and AUX
//! data, are left unparsed.

use perf_event_open_sys::bindings as sys;

use super::record::task;
use super::{Fields, Layout};
use crate::pipeline::Task;

#[derive(Clone, Debug, Default)]
pub(crate) struct Sample<'a> {
    pub ip: Option<u64>,
    pub task: Option<Task>,
    pub time: Option<u64>,
    /// The address of the data, as of a page fault.
    pub address: Option<u64>,
    pub cpu: Option<u32>,
    pub period: Option<u64>,
    /// The id and the count so far of each event that was read with it.
    pub counters: Vec<(u64, u64)>,
    pub chain: Fields<'a>,
    /// The branch stack, latest first. Each entry is three words: source, target and flags.
    pub branches: Fields<'a>,
    pub registers_abi: u64,
    pub registers: Fields<'a>,
    /// The memory from the stack pointer up.
    pub stack: &'a [u8],
    /// The fields after it.
    pub rest: Fields<'a>,
}

impl<'a> Sample<'a> {
    pub(super) fn parse(mut fields: Fields<'a>, layout: &Layout) -> Option<Self> {
        let mut sample = Self::default();
        fields.words(layout.count(sys::PERF_SAMPLE_IDENTIFIER))?;
        sample.ip = fields.optional(layout.has(sys::PERF_SAMPLE_IP))?;
        if layout.has(sys::PERF_SAMPLE_TID) {
            sample.task = Some(task(&mut fields)?);
        }
        sample.time = fields.optional(layout.has(sys::PERF_SAMPLE_TIME))?;
        sample.address = fields.optional(layout.has(sys::PERF_SAMPLE_ADDR))?;
        fields.words(layout.count(sys::PERF_SAMPLE_ID | sys::PERF_SAMPLE_STREAM_ID))?;
        if layout.has(sys::PERF_SAMPLE_CPU) {
            sample.cpu = fields.words(1)?.u32();
        }
        sample.period = fields.optional(layout.has(sys::PERF_SAMPLE_PERIOD))?;
        if layout.has(sys::PERF_SAMPLE_READ) {
            sample.counters = counters(&mut fields, layout.read_format)?;
        }
        if layout.has(sys::PERF_SAMPLE_CALLCHAIN) {
            sample.chain = fields.counted_words()?;
        }
        if layout.has(sys::PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            fields.bytes(size.into())?;
        }
        if layout.has(sys::PERF_SAMPLE_BRANCH_STACK) {
            let count = fields.u64()?;
            fields.optional(layout.has_branch(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?;
            sample.branches = fields.words(count.checked_mul(3)?)?;
            fields.words(if layout.has_branch(sys::PERF_SAMPLE_BRANCH_COUNTERS) { count } else { 0 })?;
        }
        if layout.has(sys::PERF_SAMPLE_REGS_USER) {
            sample.registers_abi = fields.u64()?;
            if sample.registers_abi != 0 {
                sample.registers = fields.words(layout.user_registers.count_ones().into())?;
            }
        }
        if layout.has(sys::PERF_SAMPLE_STACK_USER)
            && let room @ 1.. = fields.u64()?
        {
            sample.stack = fields.bytes(room)?.get(..usize::try_from(fields.u64()?).ok()?)?;
        }
        Some(Self { rest: fields, ..sample })
    }
}

/// `struct read_format`. Counts without ids belong to no event, and are left out.
fn counters(fields: &mut Fields<'_>, format: u64) -> Option<Vec<(u64, u64)>> {
    let has = |part: sys::perf_event_read_format| format & u64::from(part) != 0;
    let times = u64::from(has(sys::PERF_FORMAT_TOTAL_TIME_ENABLED))
        + u64::from(has(sys::PERF_FORMAT_TOTAL_TIME_RUNNING));
    let group_size = fields.optional(has(sys::PERF_FORMAT_GROUP))?;
    fields.words(group_size.map_or(0, |_| times))?;
    let mut counters = Vec::new();
    for _ in 0..group_size.unwrap_or(1) {
        let count = fields.u64()?;
        fields.words(group_size.map_or(times, |_| 0))?;
        counters.extend(fields.optional(has(sys::PERF_FORMAT_ID))?.map(|id| (id, count)));
        fields.optional(has(sys::PERF_FORMAT_LOST))?;
    }
    Some(counters)
}
