//! Go, from 1.18 on. Its frames are native, but it has tables, stacks and profiles of its own.
//!
//! Names and frame sizes come from `pclntab`, which stripping leaves in. A thread (`m`) switches between its
//! own stack (`g0`) and that of a goroutine (`g`); see <https://go.dev/src/runtime/HACKING>. The runtime's
//! profiles are read from its memory, so the target needs no endpoint and is never paused.

mod buckets;
mod build;
mod error;
mod frames;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod goroutines;
mod labels;
mod layout;
mod names;
mod pclntab;
mod program;
mod reader;
mod scan;
mod stack_switch;
mod threads;
mod views;

use std::sync::Arc;

use error::Unavailable;
use pclntab::Pclntab;

use super::frame_table::Role;
use super::{Build, BuiltIn, ElfFile, Names, Runtime, Step};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{Coroutine, Registers, Section, Snapshot};

pub(crate) struct Go;

impl Runtime for Go {
    fn name(&self) -> &'static str {
        "Go"
    }

    fn recognise(&self, file: &ElfFile<'_>) -> Result<Option<Arc<dyn Build>>, String> {
        Ok(pclntab::is_go(file.0).then(|| Arc::new(build::GoBuild::new(file.0)) as _))
    }

    fn has_native_tasks(&self) -> bool {
        true
    }

    fn keeps_profiles(&self) -> bool {
        true
    }
}

impl BuiltIn for Go {
    fn bpf_map(&self) -> Option<&'static str> {
        Some("go_programs")
    }

    /// Damage is left for the symbolizer to report, since `.eh_frame` may serve without the table.
    fn frame_table(&self, file: &Elf) -> Option<Section> {
        Some(frames::frame_table(&Pclntab::read(file).ok()??))
    }

    fn leave_stack_switch(
        &self,
        function: (Role, Step<'_>),
        callee: (&Registers, bool),
        goroutine: &mut Coroutine,
        memory: &Snapshot,
    ) -> Option<Registers> {
        stack_switch::caller(function, callee, goroutine, memory)
    }

    fn names(&self, file: &Elf) -> Result<Option<Box<dyn Names>>, ElfError> {
        Ok(Pclntab::read(file)?.map(|table| Box::new(table) as _))
    }

    fn implies_dotted_names(&self, function: &str) -> bool {
        function.starts_with("runtime.")
    }
}
