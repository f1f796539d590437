//! Reads this machine's binaries and debug files, to answer the stages' needs.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which binaries are read"
)]

mod code_files;
mod confined;
mod file;
mod finder;
mod folders;
#[cfg(any(feature = "debuginfod", feature = "push"))]
pub(crate) mod http;
mod inode_check;
mod jit;
pub(crate) mod kernel;
#[cfg(feature = "live")]
mod local_symbols;
mod mapping;
mod module_symbols;
mod resolver;
mod root;
mod search;
mod source_files;
mod vdso;

pub(crate) use code_files::CodeFile;
pub use code_files::CodeFiles;
pub(crate) use confined::Confinement;
pub(crate) use file::{FileIdentity, HeldFile, Located, descriptor_path};
#[cfg(feature = "debuginfod")]
pub(crate) use finder::{Artifact, Fetcher};
pub(crate) use folders::{MAX_LINKS, OutputFolder, make_folders, open_folder};
pub(crate) use jit::JitFile;
#[cfg(feature = "live")]
pub(crate) use local_symbols::LocalSymbols;
pub use resolver::LocalResolver;
pub(crate) use root::TargetRoot;
pub use source_files::SourceFiles;
pub(crate) use vdso::{VDSO, own_vdso};

/// The user's cache folder: `$XDG_CACHE_HOME`, or else `~/.cache`.
pub(crate) fn user_cache() -> Option<std::path::PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(std::path::PathBuf::from);
    named.filter(|it| it.is_absolute()).or_else(|| Some(std::env::home_dir()?.join(".cache")))
}
