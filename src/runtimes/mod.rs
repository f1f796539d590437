//! Everything that is specific to a language's runtime, behind three traits.
//!
//! | Trait | One for each | Job |
//! |---|---|---|
//! | [`Runtime`] | language | Recognises a mapped binary. |
//! | [`Build`] | binary | Holds the offsets and symbols of that version, and what BPF needs of them. |
//! | [`Instance`] | process | Reads frames, thread names, parked tasks and generated code. |
//!
//! Nothing here does I/O: a binary comes as an [`ElfFile`], and a process as [`Memory`]. What is read goes
//! into events, so a replay needs no process. `Live::runtime` adds a runtime from outside the crate, as
//! `examples/custom_runtime.rs` shows.

mod bounded;
mod built_in;
mod elf_file;
pub(crate) mod frame_table;
mod interpreter_loop;
mod locations;
#[cfg(all(feature = "live", any(fuzzing, test)))]
mod made_up;
mod memory;
#[cfg(feature = "live")]
mod program;
mod pthread;
mod readings;
mod recent_walks;
#[cfg(feature = "live")]
mod records;
mod startup;
mod traits;
mod walking;
mod x86_64;

pub(crate) mod dotnet;
pub(crate) mod go;
pub(crate) mod jvm;
pub(crate) mod php;
pub(crate) mod python;
pub(crate) mod ruby;
pub(crate) mod tokio;
pub(crate) mod v8;

#[cfg(feature = "live")]
pub(crate) use built_in::AllocationHook;
pub(crate) use built_in::{BuiltIn, GeneratedFrame, Names, NativeWalk, Step, is_dotted, split_frame};
pub use elf_file::ElfFile;
pub use memory::Memory;
pub(crate) use memory::Pages;
pub use readings::{
    BpfRecord, OwnProfile, ParkedTask, ParkedTasks, ProfileKind, RecordedStack, RunningTask, ThreadFrames,
};
pub use traits::{Build, Choose, Instance, Runtime};

use crate::formats::elf::Elf;
use crate::pipeline::Language;

/// The table of built-in runtimes. `runtimes.h` lists the BPF headers of those that have one.
pub(crate) static BUILT_IN: &[&dyn BuiltIn] = &[
    &python::Python,
    &go::Go,
    &jvm::HotSpot,
    &v8::V8,
    &php::Php,
    &ruby::Ruby,
    &tokio::Tokio,
    &dotnet::DotNet,
];

/// The languages of the built-in runtimes.
pub fn languages() -> impl Iterator<Item = &'static Language> {
    BUILT_IN.iter().filter_map(|runtime| runtime.language())
}

/// Whether `file` holds a built-in runtime that [keeps its own profiles](Runtime::keeps_profiles).
pub(crate) fn keeps_profiles(file: &Elf) -> bool {
    BUILT_IN.iter().any(|it| it.keeps_profiles() && matches!(it.recognise(&ElfFile(file)), Ok(Some(_))))
}

/// The name of the built-in runtime in `file` that has [allocation hooks](BuiltIn::allocation_hooks), and those.
#[cfg(feature = "live")]
pub(crate) fn allocation_hooks(file: &Elf) -> Option<(&'static str, Vec<AllocationHook>)> {
    BUILT_IN.iter().map(|it| (it.name(), it.allocation_hooks(file))).find(|(_, hooks)| !hooks.is_empty())
}

/// The [pooled objects](BuiltIn::pooled_objects) of a process that runs `language`.
#[cfg(feature = "live")]
pub(crate) fn pooled_objects(language: &Language, environment: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|it| it.language() == Some(language))?.pooled_objects(environment)
}

/// Whether `file` holds a built-in runtime that [has a private allocator](BuiltIn::has_private_allocator).
#[cfg(feature = "live")]
pub(crate) fn has_private_allocator(file: &Elf) -> bool {
    BUILT_IN.iter().any(|it| it.has_private_allocator() && !matches!(it.recognise(&ElfFile(file)), Ok(None)))
}
