//! Copies the live part of a blocked thread's stack, by the same bounds as `stack.h`.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::linux::memory::{read_exactly, read_memory};
use crate::linux::procfs::{self, Area, ThreadState};
use crate::pipeline::{Labels, MemoryRange, RuntimeAddress, Snapshot, Stack, Task};
use crate::runtimes::Build;

/// Leaf functions may keep saved registers this far below the stack pointer.
const RED_ZONE: u64 = 128;
/// The outermost frame's return address may lie this far past the end.
const BYTES_PAST_END: u64 = 16;
/// How much is copied of a stack whose beginning is unknown, such as a fiber's.
const FOREIGN_STACK_BYTES: u64 = 64 << 10;
/// Of the bytes for a stack that is too long, one in so many is spent on its beginning.
const OUTERMOST_SHARE: u64 = 64;
/// The kernel maps nothing else this close below the main stack.
const MAIN_STACK_GAP: u64 = 128 << 20;

/// Whether this user may not read the thread's memory.
pub(super) fn is_forbidden(tid: u32) -> bool {
    read_memory(tid, 0, &mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Where one process has its stacks.
#[derive(Default)]
pub(super) struct Stacks {
    areas: Vec<Area>,
    /// Whether `areas` was read in this round. That takes milliseconds with thousands of threads, so it is
    /// done at most once a round, and only for a stack pointer outside the known areas.
    are_current: bool,
    /// A change in it shows an exec or a reused pid, which invalidates `areas`.
    main_stack_end: u64,
    /// The process's runtime, if that allocates stacks itself.
    pub runtime: Option<Arc<dyn Build>>,
}

impl Stacks {
    pub(super) fn may_have_changed(&mut self) {
        self.are_current = false;
    }

    /// The registers of `status`, with at most `limit` bytes of stack.
    pub(super) fn copy(&mut self, task: Task, status: &ThreadState, limit: u64) -> io::Result<Stack> {
        let Some(registers) = status.registers.clone() else { return Ok(Stack::Absent) };
        let (mut memory, mut coroutine) = (Vec::new(), None);
        if let Some(sp) = status.stack_pointer() {
            let live = |address: u64, bytes: &mut [u8]| read_exactly(task.tid, address, bytes);
            let mut copy_from = |sp: u64, limit: u64| {
                let end = self.end(task, status, sp);
                let own = self.runtime.as_ref().and_then(|it| it.stacks(&live, status.tls?, sp..end));
                let (found, spans) = own.unzip();
                coroutine = coroutine.or(found);
                let Some(spans) = spans else { return copy_both_ends(task.tid, sp..end, limit) };
                let limit = limit / spans.len().max(1) as u64;
                spans.into_iter().map(|span| copy(task.tid, span, limit)).collect::<io::Result<Vec<_>>>()
            };
            memory = copy_from(sp, limit)?;
            let used = memory.iter().map(|range| range.bytes().len() as u64).sum();
            if let Some(sp) = memory.first().and_then(|range| interrupted_stack_pointer(range, sp)) {
                memory.extend(copy_from(sp, limit.saturating_sub(used))?);
            }
        }
        Ok(Stack::Raw(Box::new(Snapshot::new(registers, memory).with_coroutine(coroutine))))
    }

    /// See [`Build::current_task`]. It is asked only if the thread's copied `stack` shows a coroutine.
    pub(super) fn current_task(
        &self,
        task: Task,
        status: &ThreadState,
        stack: &Stack,
    ) -> Option<(u64, Labels)> {
        let has_coroutine = matches!(stack, Stack::Raw(it) if it.coroutine.is_some_and(|it| it.low != 0));
        let live = |address: u64, bytes: &mut [u8]| read_exactly(task.tid, address, bytes);
        self.runtime.as_ref().filter(|_| has_coroutine)?.current_task(&live, status.tls?)
    }

    /// The upper end of the stack that holds `sp`, or a guess at it.
    fn end(&mut self, task: Task, status: &ThreadState, sp: u64) -> u64 {
        if status.main_stack_end.wrapping_sub(sp) < MAIN_STACK_GAP {
            return status.main_stack_end;
        }
        if std::mem::replace(&mut self.main_stack_end, status.main_stack_end) != status.main_stack_end {
            (self.areas, self.are_current) = (Vec::new(), false);
        }
        if self.area(sp).is_none() && !std::mem::replace(&mut self.are_current, true) {
            self.areas = procfs::areas(task).unwrap_or_default();
        }
        let foreign = sp.saturating_add(FOREIGN_STACK_BYTES);
        let Some(Area { end, is_guarded, .. }) = self.area(sp) else { return foreign };
        match status.tls {
            _ if (sp..end).contains(&status.main_stack_end) => status.main_stack_end,
            // C libraries put a thread's TLS on top of its stack.
            Some(tls) if (sp..end).contains(&tls) && self.runtime.is_none() => tls,
            None if is_guarded && self.runtime.is_none() => end,
            _ => end.min(foreign),
        }
    }

    fn area(&self, address: u64) -> Option<Area> {
        let next = self.areas.get(self.areas.partition_point(|area| area.end <= address));
        next.filter(|area| area.start <= address).copied()
    }
}

/// As `copy_both_ends` in `stack.h`, which says why.
fn copy_both_ends(tid: u32, stack: Range<u64>, limit: u64) -> io::Result<Vec<MemoryRange>> {
    let outermost = if stack.end.saturating_sub(stack.start) > limit { limit / OUTERMOST_SHARE } else { 0 };
    let beginning = stack.end.saturating_add(RED_ZONE) - outermost..stack.end;
    let mut memory = vec![copy(tid, stack, limit - outermost)?];
    if outermost > 0 {
        memory.push(copy(tid, beginning, outermost)?);
    }
    Ok(memory)
}

/// Copies as much of `span` as can be read. Only a denied permission is an error.
fn copy(tid: u32, span: Range<u64>, limit: u64) -> io::Result<MemoryRange> {
    let read = |start: u64| {
        let mut bytes =
            vec![0; span.end.saturating_add(BYTES_PAST_END).saturating_sub(start).min(limit) as usize];
        let length = read_memory(tid, start, &mut bytes)?;
        bytes.truncate(length);
        Ok(MemoryRange::new(RuntimeAddress(start), bytes))
    };
    // The red zone may overlap the guard page, so try again without it.
    read(span.start.saturating_sub(RED_ZONE)).or_else(|_: io::Error| read(span.start)).or_else(|error| {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Err(error),
            _ => Ok(MemoryRange::new(RuntimeAddress(span.start), Vec::new())),
        }
    })
}

/// If `sp` is on a signal stack, the stack pointer of the code that the signal interrupted. The
/// kernel's `ucontext` is recognised by its description of that very stack, near whose end it lies.
pub(crate) fn interrupted_stack_pointer(stack: &MemoryRange, sp: u64) -> Option<u64> {
    const ALIGNMENT: u64 = 16;
    /// The places, in words, of `uc_link`, the stack's base and size, and the saved stack pointer.
    const FIELDS: [usize; 4] = [1, 2, 4, if cfg!(target_arch = "aarch64") { 54 } else { 20 }];
    /// The floating-point state lies between the context and the end.
    const MAX_DISTANCE: u64 = 16 << 10;

    let first = stack.start().0.checked_next_multiple_of(ALIGNMENT)?;
    let words = stack.bytes().get((first - stack.start().0) as usize..)?.as_chunks::<8>().0;
    words.windows(FIELDS[3] + 1).zip(0..).step_by(2).find_map(|(context, index)| {
        let [link, base, size, saved] = FIELDS.map(|place| u64::from_le_bytes(context[place]));
        let to_end = base.wrapping_add(size).wrapping_sub(first.wrapping_add(8 * index));
        let is_on_it = |address: u64| address.wrapping_sub(base) < size;
        (link == 0 && to_end < MAX_DISTANCE && is_on_it(sp) && saved != 0 && !is_on_it(saved))
            .then_some(saved)
    })
}
