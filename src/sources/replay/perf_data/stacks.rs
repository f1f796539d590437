//! A sample's stack, from whichever of its fields says the most.

use std::sync::Arc;

use perf_event_open_sys::bindings as sys;

use crate::formats::perf::{Header, Layout, Metadata, Sample};
use crate::pipeline::{Arch, Location, RuntimeAddress, Stack};

#[derive(Default)]
pub(super) struct Stacks {
    pub kernel: Vec<RuntimeAddress>,
    pub user: Stack,
    /// The kernel walks the user's part later, and reports it under this cookie.
    pub deferred: Option<u64>,
}

pub(super) fn stacks(header: Header, sample: &Sample<'_>, layout: &Layout, metadata: &Metadata) -> Stacks {
    let mode = header.mode();
    if header.is_of_guest() || mode == sys::PERF_RECORD_MISC_HYPERVISOR {
        // Its addresses mean nothing in this machine's files.
        let place = if header.is_of_guest() { "[guest]" } else { "[hypervisor]" };
        return Stacks { user: Stack::Named(vec![Arc::new(Location::named(place))]), ..Stacks::default() };
    }

    let is_in_kernel = mode == sys::PERF_RECORD_MISC_KERNEL;
    let (mut stacks, mut user) = (Stacks::default(), Vec::new());
    let mut context = if is_in_kernel { sys::PERF_CONTEXT_KERNEL } else { sys::PERF_CONTEXT_USER };
    for word in sample.chain.iter() {
        match context {
            _ if word >= sys::PERF_CONTEXT_MAX && context != sys::PERF_CONTEXT_USER_DEFERRED => {
                context = word
            }
            sys::PERF_CONTEXT_KERNEL => stacks.kernel.push(RuntimeAddress(word)),
            sys::PERF_CONTEXT_USER => user.push(RuntimeAddress(word)),
            sys::PERF_CONTEXT_USER_DEFERRED => stacks.deferred = Some(word),
            _ => {}
        }
    }
    let interrupted = if is_in_kernel { &mut stacks.kernel } else { &mut user };
    interrupted.extend(sample.ip.filter(|ip| *ip != 0 && interrupted.is_empty()).map(RuntimeAddress));

    let arch = metadata.arch.as_deref();
    user.extend(sample.user_pc(layout, arch).filter(|_| user.is_empty()));
    let arch = layout.arch(arch);
    let snapshot = (!sample.stack.is_empty() && arch != Arch::Other).then(|| sample.snapshot(layout, arch));
    stacks.user = match snapshot.flatten().filter(|snapshot| snapshot.size() > 0) {
        Some(snapshot) => Stack::Raw(Box::new(snapshot)),
        None if layout.has_branch(sys::PERF_SAMPLE_BRANCH_CALL_STACK) && !user.is_empty() => {
            // LBR records the address of each call. Frames are looked up one byte before their address, so
            // add one.
            let calls = sample.branches.iter().step_by(3).map(|from| RuntimeAddress(from.wrapping_add(1)));
            Stack::Calls(user.into_iter().take(1).chain(calls).collect())
        }
        // With no chain at all, a sample in the kernel is cut off above its one frame.
        None if user.is_empty() && (layout.has(sys::PERF_SAMPLE_CALLCHAIN) || stacks.kernel.is_empty()) => {
            Stack::Absent
        }
        // stackreel writes address 0 to mark a truncated stack. Alone, it means that there are no frames.
        None if metadata.has_whole_chains && user == [RuntimeAddress(0)] => Stack::Calls(Vec::new()),
        None if metadata.has_whole_chains => Stack::Calls(user),
        None => Stack::Chain(user),
    };
    stacks
}
