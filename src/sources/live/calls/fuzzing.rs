//! Code that is made up, for tests and for fuzzing.

use std::ops::Range;

use super::code::Code;
use super::exits;
use crate::pipeline::Arch;
use crate::sources::live::uprobes::instructions::Callee;

/// Functions that follow each other from address 0.
pub(super) struct MadeUpCode {
    arch: Arch,
    bytes: Vec<u8>,
    extents: Vec<Range<u64>>,
    /// Whether the first function has any.
    pub has_landing_pads: bool,
}

impl MadeUpCode {
    pub(super) fn new(arch: Arch, functions: &[&[u8]]) -> Self {
        let mut end = 0;
        let extents = functions.iter().map(|it| {
            end += it.len() as u64;
            end - it.len() as u64..end
        });
        Self { arch, extents: extents.collect(), bytes: functions.concat(), has_landing_pads: false }
    }
}

impl Code for MadeUpCode {
    fn arch(&self) -> Arch {
        self.arch
    }

    fn bytes(&self, range: Range<u64>) -> Option<Vec<u8>> {
        Some(self.bytes.get(range.start as usize..self.bytes.len().min(range.end as usize))?.to_vec())
    }

    fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes.get(address as usize..)?.first_chunk()?))
    }

    fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.extents.iter().find(|it| it.contains(&address)).cloned()
    }

    fn is_stub(&self, _: u64) -> bool {
        false
    }

    fn import(&self, _: Callee) -> Option<String> {
        None
    }

    fn has_landing_pads(&self, start: u64) -> bool {
        self.has_landing_pads && start == 0
    }

    fn is_go(&self, _: u64) -> bool {
        false
    }
}

/// Finds the exits of the first of the functions that `bytes` hold, for each instruction set.
pub(crate) fn find_exits(bytes: &[u8]) {
    for arch in [Arch::X86_64, Arch::Aarch64] {
        let code = MadeUpCode::new(arch, &bytes.chunks(64).collect::<Vec<_>>());
        let found = exits::exits(&code, 0, &[], exits::entry(&code, 0, &[]).as_slice());
        assert!(found.iter().all(|(address, _)| *address < bytes.len() as u64));
    }
}
