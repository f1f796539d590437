//! Keeps probes off what follows a call that never returns. In assembly, that may be data which happens to decode.

use std::collections::{BTreeMap, BTreeSet};

use super::code::{Code, Part, sweep};
use crate::sources::live::uprobes::instructions::{Callee, Effect, Flow, Indirect, Instruction};
use crate::sources::live::uprobes::returns::{MAX_INSTRUCTIONS, walk};

/// Those of the C library, and of C++'s runtime.
#[rustfmt::skip]
const NEVER_RETURN: [&str; 20] = [
    "abort", "exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "err", "errx", "verr", "verrx",
    "longjmp", "_longjmp", "siglongjmp", "__longjmp_chk", "__assert_fail", "__stack_chk_fail", "__chk_fail",
    "__cxa_throw", "__cxa_rethrow", "_Unwind_Resume",
];

fn never_returns(code: &impl Code, callee: Callee) -> bool {
    let start = match callee {
        Callee::At(start) if !code.is_stub(start) => start,
        _ => return code.import(callee).is_some_and(|name| NEVER_RETURN.contains(&&*name)),
    };
    let Some(extent) = code.extent(start).filter(|it| it.start == start) else { return false };
    let stays = |it: &Instruction| {
        !matches!(it.flow, Flow::Return | Flow::Indirect(_))
            && it.target().is_none_or(|to| extent.contains(&to))
    };
    // Assembly may run on into the next function.
    let ends = |last: &Instruction| matches!(last.flow, Flow::Call(_) | Flow::Jump(_) | Flow::Stop);
    sweep(code, &extent).is_some_and(|all| {
        all.iter().all(stays) && all.iter().rfind(|it| it.effect != Effect::Nothing).is_some_and(ends)
    }) && !code.has_landing_pads(start)
}

/// If the function at `start` makes such a call: the addresses of those of its instructions that can run.
///
/// `None` also if some of its code is reached without a direct jump, as a `catch` block, a case of a `switch` or Go's
/// recovery from a panic is. A compiler made that function, and compilers keep data elsewhere.
pub(super) fn reachable(code: &impl Code, start: u64, parts: &[Part]) -> Option<BTreeSet<u64>> {
    (!code.is_go(start) && !code.has_landing_pads(start)).then_some(())?;
    let flows = parts.iter().flat_map(|it| &it.instructions).map(|it| it.flow);
    let mut is_last = BTreeMap::new();
    for callee in flows.filter_map(|flow| if let Flow::Call(callee) = flow { Some(callee) } else { None }) {
        is_last.entry(callee).or_insert_with(|| never_returns(code, callee));
    }
    let decoded = |address| parts.iter().find_map(|it| it.get(address));
    let stopping = |address| match decoded(address)? {
        it @ Instruction { flow: Flow::Call(callee), .. } if is_last[&callee] => {
            Some(Instruction { flow: Flow::Stop, ..it })
        }
        it => Some(it),
    };
    let reached = walk(start, stopping, Instruction::target);
    let was_stopped = |it: &Instruction| decoded(it.address).is_some_and(|original| original.flow != it.flow);
    let may_switch =
        |it: &Instruction| matches!(it.flow, Flow::Indirect(to) if !matches!(to, Indirect::Slot(_)));
    let is_complete = reached.len() < MAX_INSTRUCTIONS && !reached.iter().any(may_switch);
    (reached.iter().any(was_stopped) && is_complete).then(|| reached.iter().map(|it| it.address).collect())
}
