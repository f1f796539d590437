//! CPython 3.8 to 3.14, read from outside.
//!
//! `_PyRuntime` lists the interpreters, each of which lists its `PyThreadState`s. A state points to the
//! innermost frame, and each frame to its code object and its caller. One native call of
//! `_PyEval_EvalFrameDefault` runs a chain of frames, and that call is their anchor. See
//! <https://github.com/python/cpython/blob/main/InternalDocs/frames.md>. `python.h` walks the same chain in
//! the kernel.

mod asyncio;
mod awaiting;
mod binary;
#[cfg(feature = "live")]
mod bpf;
mod code;
mod coroutines;
mod cython_coroutines;
mod cython_names;
mod dicts;
mod frames;
#[cfg(all(feature = "live", any(fuzzing, test)))]
pub(crate) mod fuzzing;
mod generated_code;
mod gil;
mod greenlets;
mod instance;
mod layout;
mod lines;
mod modules;
mod objects;
mod offsets;
mod plumbing;
mod qualified;
mod reader;
mod suspended;
mod text;
mod threads;
mod waits;

use std::sync::Arc;

use binary::{Interpreter, PythonBuild};
#[cfg(any(fuzzing, test))]
pub(crate) use cython_names::Cython;
use offsets::Offsets;

use super::built_in::recognised;
use super::{Build, BuiltIn, ElfFile, GeneratedFrame, Names, NativeWalk, Runtime};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{FrameKind, Language, Need, Registers, Symbol};

pub(crate) struct Python;

impl Runtime for Python {
    fn name(&self) -> &'static str {
        plumbing::PYTHON.name()
    }

    fn language(&self) -> Option<&'static Language> {
        Some(&plumbing::PYTHON)
    }

    fn recognise(&self, file: &ElfFile<'_>) -> Result<Option<Arc<dyn Build>>, String> {
        recognised(PythonBuild::recognise(file.0), "CPython 3.8 to 3.14 can be read")
    }
}

impl BuiltIn for Python {
    fn bpf_map(&self) -> Option<&'static str> {
        Some("pythons")
    }

    /// It runs Python code within a millisecond or two of its start, and many scripts are over in 20 ms.
    #[cfg(feature = "live")]
    fn is_bpf_deferred(&self) -> bool {
        false
    }

    /// From 3.13 it has mimalloc.
    #[cfg(feature = "live")]
    fn has_private_allocator(&self) -> bool {
        true
    }

    /// See <https://docs.python.org/3/using/cmdline.html#envvar-PYTHONMALLOC>.
    #[cfg(feature = "live")]
    fn pooled_objects(&self, environment: &str) -> Option<&'static str> {
        let allocator = environment.split('\0').find_map(|it| it.strip_prefix("PYTHONMALLOC="));
        (!matches!(allocator, Some("malloc" | "malloc_debug"))).then_some("Python's small objects")
    }

    fn leave_generated_code(
        &self,
        walk: &mut dyn NativeWalk,
        frame: &GeneratedFrame<'_>,
    ) -> Result<Option<(Registers, bool)>, Need> {
        generated_code::caller(walk, frame)
    }

    fn names(&self, _: &Elf) -> Result<Option<Box<dyn Names>>, ElfError> {
        Ok(Some(Box::new(cython_names::CythonNames::default())))
    }

    fn parse_frame(&self, symbol: &mut Symbol) -> Option<FrameKind> {
        text::parse_frame(symbol)
    }

    fn entry_argument<'a>(&self, program: &str, arguments: &[&'a str]) -> Option<(usize, &'a str)> {
        text::is_launcher(program).then(|| text::main_module(arguments))?
    }

    fn module_argument<'a>(
        &self,
        program: &str,
        argument: &'a str,
        is_file: &mut dyn FnMut(&str) -> bool,
    ) -> Option<&'a str> {
        text::is_launcher(program).then(|| text::application_module(argument, is_file))?
    }
}
