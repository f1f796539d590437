//! Samples real programs whose stacks and times are known by construction.

/// Makes two tests of a function that takes `--source NAME`, one for each live source.
macro_rules! with_each_source {
    ($($(#[$attribute:meta])* $name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            $(#[$attribute])*
            fn ebpf() {
                if crate::support::can_use_ebpf() {
                    super::$name("--source ebpf");
                }
            }

            #[test]
            $(#[$attribute])*
            fn perf() {
                if crate::support::can_sample() {
                    super::$name("--source perf");
                }
            }
        }
    )*};
}

mod binaries;
mod containers;
mod cpus;
pub mod dotnet;
mod go;
mod goroutines;
mod java;
mod jit;
mod kernel;
mod labels;
mod lifecycle;
mod node;
mod older_kernel;
mod php;
mod ruby;
mod scheduler;
mod stacks;
mod targets;
mod tokio;
mod waiting;
