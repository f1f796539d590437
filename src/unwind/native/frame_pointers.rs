//! The walk of `--unwind fp`, in which framehop follows the frame pointers of a copied stack.
//! `docs/performance.md` says why the walk by CFI does not use it.

use std::cell::RefCell;
use std::iter::successors;

use framehop::aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder};

use super::walk::Walk;
use crate::pipeline::{Arch, Need, RuntimeAddress, Snapshot, Unwound};

thread_local! {
    // An unwinder with no modules uses the frame pointer at every address. Its cache can hold only
    // that one rule, so it serves all processes and recordings.
    static X86_64: RefCell<(UnwinderX86_64<Vec<u8>>, CacheX86_64)> = RefCell::default();
    static AARCH64: RefCell<(UnwinderAarch64<Vec<u8>>, CacheAarch64)> = RefCell::default();
}

impl Walk<'_> {
    pub(super) fn by_frame_pointers(&mut self, snapshot: &Snapshot) -> Result<Unwound, Need> {
        let registers = snapshot.registers();
        let [sp, fp] = [registers.stack_pointer(), registers.frame_pointer()].map(|it| it.unwrap_or(0));
        if registers.arch() == Arch::Aarch64 {
            AARCH64.with_borrow_mut(|it| self.follow(it, UnwindRegsAarch64::new(0, sp, fp), snapshot))
        } else {
            X86_64.with_borrow_mut(|it| self.follow(it, UnwindRegsX86_64::new(0, sp, fp), snapshot))
        }
    }

    fn follow<U: Unwinder>(
        &mut self,
        (unwinder, cache): &mut (U, U::Cache),
        mut registers: U::UnwindRegs,
        snapshot: &Snapshot,
    ) -> Result<Unwound, Need> {
        let (space, mask) = (self.space, snapshot.registers().arch().address_mask(self.space));
        // On arm64 framehop drops the return address beside a saved frame pointer of 0. That address is
        // the root, which shows that the stack is whole, so 0 is read as the top of memory.
        let mut read =
            |address| snapshot.word(address).map(|it| if it == 0 { u64::MAX } else { it }).ok_or(());
        let chain = successors(Some(snapshot.registers().pc()), |pc| {
            let address = FrameAddress::from_instruction_pointer(pc.0);
            let caller = unwinder.unwind_frame(address, &mut registers, cache, &mut read).ok()?? & mask;
            space.find(RuntimeAddress(caller.wrapping_sub(1))).map(|_| RuntimeAddress(caller))
        });
        self.by_chain(chain, !snapshot.is_after_call)
    }
}
