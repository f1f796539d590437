//! Puts a sample's stack together: the kernel's frames, the native ones, and those of a language's runtime.

use super::{
    Catalog, Frame, MAX_DEPTH, Need, Processes, RawSample, RuntimeAddress, Site, Stack, Task, Unwinder,
    Unwound,
};

/// Replaces `frames` with those of `raw`, innermost first, unless the unwinder lacks something.
pub(super) fn gather(
    raw: &RawSample,
    unwinder: &mut dyn Unwinder,
    processes: &Processes,
    catalog: &mut Catalog,
    frames: &mut Vec<Frame>,
) -> Result<(), Need> {
    let pid = raw.task.unwrap_or_default().pid;
    let (space, kernel) = (processes.space(pid), processes.space(Task::KERNEL.pid));
    frames.clear();
    frames.extend(raw.kernel.iter().zip(0..).map(|(&address, depth)| {
        let inside_call = address.0.wrapping_sub(u64::from(depth > 0));
        Frame::new(address, catalog.kernel_site(RuntimeAddress(inside_call), raw.time, kernel))
    }));
    let unwound = match &raw.stack {
        Stack::Absent => Unwound::Whole,
        Stack::Unwound(stack) => stack.append_frames(space, catalog, frames),
        Stack::Named(given) => {
            let sites = given.iter().map(|location| catalog.add_given(location));
            frames.extend(sites.map(|site| Frame::new(RuntimeAddress(0), site)));
            Unwound::Whole
        }
        _ => unwinder.unwind_sample(raw, space, frames),
    };
    let mut is_truncated = match unwound {
        Unwound::Whole => false,
        Unwound::Truncated => true,
        Unwound::Waiting(need) => return Err(need),
    };
    if let Some(managed) = &raw.managed {
        catalog.interpreters.extend(space.find(managed.interpreter).map(|it| it.module.id));
        is_truncated |= managed.merge(frames, (raw.kernel.len(), is_truncated), |it| catalog.add_given(it));
    }
    if let Some(leaf) = raw.leaf_frame() {
        frames.insert(raw.kernel.len(), Frame::new(RuntimeAddress(0), catalog.add_call(leaf)));
    }
    if is_truncated || frames.len() > MAX_DEPTH {
        frames.truncate(MAX_DEPTH);
        frames.push(Frame::new(RuntimeAddress(0), Site::Truncated));
    }

    // A return address outside every mapping may be any word of the stack, such as part of a key.
    let callers = frames.iter_mut().skip(raw.kernel.len() + usize::from(raw.leaf_frame().is_some()) + 1);
    callers.filter(|it| it.site == Site::Unknown).for_each(|it| it.address = RuntimeAddress(0));
    catalog.place_generated(pid, raw.time, space, frames);
    Ok(())
}
