//! CRuby 3.1 to 4.0, read from outside.
//!
//! The VM lists its Ractors, and each Ractor its threads. A thread points to the execution context of the fiber
//! that it is running, which has an array of control frames. A frame points to its instruction sequence (an
//! *iseq*), and through its environment to its method entry, which knows the class. A frame with the flag `FINISH`
//! is the first that one native call of `rb_vm_exec` runs, and that call is its anchor.
//!
//! The structures are in [`vm_core.h`](https://github.com/ruby/ruby/blob/v3_4_0/vm_core.h). `frames` walks them
//! from outside, `ruby.h` does so in the kernel, and `naming` names what either has found.

mod binary;
#[cfg(feature = "live")]
mod bpf;
mod classes;
mod frames;
#[cfg(all(feature = "live", any(fuzzing, test)))]
pub(crate) mod fuzzing;
mod heap;
mod jit;
mod layout;
mod lines;
#[cfg(all(feature = "live", any(fuzzing, test)))]
mod made_up;
mod naming;
mod objects;
mod offsets;
mod plumbing;
mod reader;
mod stripped;
mod symbols;
#[cfg(all(feature = "live", test))]
mod tests;
mod threads;
mod waits;

use std::sync::Arc;

use super::built_in::recognised;
use super::{Build, BuiltIn, ElfFile, GeneratedFrame, NativeWalk, Runtime, split_frame};
#[cfg(feature = "live")]
use crate::formats::elf::Elf;
use crate::pipeline::{FrameKind, Language, Need, Registers, Symbol};

pub(crate) struct Ruby;

impl Runtime for Ruby {
    fn name(&self) -> &'static str {
        plumbing::RUBY.name()
    }

    fn language(&self) -> Option<&'static Language> {
        Some(&plumbing::RUBY)
    }

    fn recognise(&self, file: &ElfFile<'_>) -> Result<Option<Arc<dyn Build>>, String> {
        recognised(binary::RubyBuild::recognise(file.0), "Ruby 3.1 to 4.0 can be read on x86-64")
    }
}

impl BuiltIn for Ruby {
    fn bpf_map(&self) -> Option<&'static str> {
        Some("rubies")
    }

    #[cfg(feature = "live")]
    fn is_linked_to(&self, program: &Elf) -> bool {
        binary::is_linked_to(program)
    }

    fn leave_generated_code(
        &self,
        walk: &mut dyn NativeWalk,
        frame: &GeneratedFrame<'_>,
    ) -> Result<Option<(Registers, bool)>, Need> {
        Ok(jit::caller(walk, frame)?.zip(Some(true)))
    }

    /// See `coroutine_initialize` in [`Context.h`](https://github.com/ruby/ruby/blob/v3_4_0/coroutine/amd64/Context.h).
    fn has_null_roots(&self) -> bool {
        true
    }

    fn parse_frame(&self, symbol: &mut Symbol) -> Option<FrameKind> {
        let is_source = |file: &str| {
            [".rb", ".rake", ".ru", ".erb"].iter().any(|it| file.ends_with(it))
                || file.starts_with("<internal:")
                || file == "(eval)"
                || file.contains("(eval at ")
        };
        split_frame(symbol, is_source).then_some(FrameKind::Managed(&plumbing::RUBY))
    }
}
