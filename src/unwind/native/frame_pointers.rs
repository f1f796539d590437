//! The walk of `--unwind fp`, which follows the chain of frame records in a copied stack.

use super::isa;
use super::walk::{Walk, stack_position};
use crate::pipeline::{Need, RuntimeAddress, Snapshot, Unwound};

impl Walk<'_> {
    pub(super) fn by_frame_pointers(&mut self, snapshot: &Snapshot) -> Result<Unwound, Need> {
        let (space, arch) = (self.space, snapshot.registers().arch());
        let frames = std::iter::successors(Some(snapshot.registers().clone()), |callee| {
            let caller =
                isa::of(arch).frame_pointer_rule().apply(callee, snapshot)?.masked(arch.address_mask(space));
            let in_call = RuntimeAddress(caller.pc().0.wrapping_sub(1));
            (stack_position(&caller) > stack_position(callee) && space.find(in_call).is_some())
                .then_some(caller)
        });
        self.by_chain(frames.map(|registers| registers.pc()), !snapshot.is_after_call)
    }
}
