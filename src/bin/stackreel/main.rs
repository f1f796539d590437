//! The `stackreel` command: arguments, progress and exit status around the library.
#![expect(clippy::disallowed_methods, reason = "the command is all edge")]

mod args;
mod child;
mod outputs;
mod record;
mod replay;
mod run;
mod signals;
mod terminal;
mod values;

use std::process::ExitCode;

use args::{Cli, Job};

/// glibc raises this threshold whenever a large block is freed, and from then on keeps such blocks:
/// the kernel's BTF and each binary's sections would stay resident long after their use.
fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a parameter of the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
    }
}

fn main() -> ExitCode {
    return_large_blocks();
    let result = match Cli::from_environment().job {
        Job::Record(args) => record::record(*args),
        Job::Replay(args) => replay::replay(*args),
    };
    result.unwrap_or_else(|error| {
        terminal::error(&error);
        ExitCode::from(if error.is::<args::WrongCall>() { 2 } else { 1 })
    })
}
