//! The parked tasks of tokio 1.x, read from outside with the layouts in the program's DWARF.
//!
//! A thread that has entered a runtime has its handle in the thread-local `CONTEXT`. The handle owns lists of all
//! tasks. A task's `Header` leads through its vtable to a function that was compiled for its future's type alone,
//! and so to that type. An `async fn` is an enum with a variant for each `.await`, which has the line and the
//! awaited future. See <https://github.com/tokio-rs/tokio/blob/master/tokio/src/runtime/task/mod.rs>.
//!
//! `index` and `types` read DWARF, from which `layout` and `shapes` make a [`Layout`]. The other files read a
//! process with only that.

mod awaits;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod index;
mod layout;
mod lists;
mod process;
mod shape;
mod shapes;
#[cfg(test)]
mod tests;
mod types;

use std::sync::{Arc, OnceLock};

use memchr::memmem;

use super::{Build, BuiltIn, ElfFile, Instance, Runtime};
use crate::formats::elf::Elf;
use crate::pipeline::{Arch, Language};
use layout::Layout;

const NO_TYPES: &str = "its binary has no debug information on types; set `debug = true` under [profile.release] \
                        in Cargo.toml, and neither strip it nor split that off";

pub(crate) struct Tokio;

struct TokioBuild {
    file: Elf,
    layout: OnceLock<Arc<Layout>>,
}

impl Runtime for Tokio {
    fn name(&self) -> &'static str {
        "tokio"
    }

    fn language(&self) -> Option<&'static Language> {
        Some(&shapes::RUST)
    }

    /// Every mode asks this, so it looks no further than for an executable that rustc has had a part in.
    fn recognise(&self, ElfFile(file): &ElfFile<'_>) -> Result<Option<Arc<dyn Build>>, String> {
        let comment = file.section(".comment").filter(|_| file.entry.0 != 0 && file.tls_bytes.is_some());
        let comment = comment.and_then(|it| file.read(it).ok());
        let is_rust = comment.is_some_and(|it| memmem::find((*it).as_ref(), b"rustc version").is_some());
        Ok(is_rust.then(|| Arc::new(TokioBuild { file: (*file).clone(), layout: OnceLock::new() }) as _))
    }

    fn has_native_tasks(&self) -> bool {
        true
    }
}

impl BuiltIn for Tokio {}

impl Build for TokioBuild {
    fn instance(self: Arc<Self>, _: u32, bias: u64) -> Box<dyn Instance> {
        Box::new(process::Process::new(self.layout.get().cloned().unwrap_or_default(), bias))
    }

    fn load_task_layouts(&self) -> Result<bool, String> {
        let constants = self.file.section(".rodata").and_then(|it| self.file.read(it).ok());
        if !constants.is_some_and(|it| names_tokios_source((*it).as_ref())) {
            return Ok(false);
        }
        if self.file.arch() != Arch::X86_64 {
            return Err("they can be read only on x86-64".into());
        }
        let layout = Layout::read(&self.file).map_err(|error| error.to_string())?.ok_or(NO_TYPES)?;
        let has_tasks = !layout.futures.is_empty();
        self.layout.get_or_init(|| Arc::new(layout));
        Ok(has_tasks)
    }
}

/// Whether `constants` have a path such as `tokio-1.40.0/src/runtime/task/state.rs`. The messages of panics do, even
/// in a stripped binary.
fn names_tokios_source(constants: &[u8]) -> bool {
    memmem::find_iter(constants, b"/src/runtime/task/").any(|end| {
        let folder = constants[..end].rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        folder.ends_with(b"tokio") || memmem::find(folder, b"tokio-1.").is_some()
    })
}
