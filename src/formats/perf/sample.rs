//! `PERF_RECORD_SAMPLE`, as far as the last field that a profile has use for.

use perf_event_open_sys::bindings as sys;

use super::record::task;
use super::{Fields, Layout};
use crate::pipeline::Task;

#[derive(Clone, Debug, Default)]
pub(crate) struct Sample<'a> {
    pub task: Option<Task>,
    pub time: Option<u64>,
    pub cpu: Option<u32>,
    pub period: Option<u64>,
    pub registers_abi: u64,
    pub registers: Fields<'a>,
    /// The memory from the stack pointer up.
    pub stack: &'a [u8],
}

impl<'a> Sample<'a> {
    pub(super) fn parse(mut fields: Fields<'a>, layout: &Layout) -> Option<Self> {
        let mut sample = Self::default();
        if layout.has(sys::PERF_SAMPLE_TID) {
            sample.task = Some(task(&mut fields)?);
        }
        sample.time = fields.optional(layout.has(sys::PERF_SAMPLE_TIME))?;
        if layout.has(sys::PERF_SAMPLE_CPU) {
            sample.cpu = fields.words(1)?.u32();
        }
        sample.period = fields.optional(layout.has(sys::PERF_SAMPLE_PERIOD))?;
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
        Some(sample)
    }
}
