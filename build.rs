//! Compiles the heap's recorder: as an archive for the Rust allocator, and as the forms of the
//! preloaded library, which the crate embeds.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "live")]
    heap::build();
}

#[cfg(feature = "live")]
#[expect(clippy::disallowed_methods, reason = "a build script is all edge")]
mod heap {
    use std::path::{Path, PathBuf};

    const FOLDER: &str = "src/sources/live/heap/c";
    const RECORDER: [&str; 4] = ["blocks.c", "recorder.c", "stacks.c", "waiting.c"];

    /// The preloaded library's files for languages' runtimes.
    const RUNTIMES: [&str; 3] = [
        "src/runtimes/preloaded.c",
        "src/runtimes/python/preloaded_allocator.c",
        "src/runtimes/python/preloaded_frames.c",
    ];

    fn sources(own: &[&str]) -> Vec<PathBuf> {
        RECORDER.iter().chain(own).map(|name| Path::new(FOLDER).join(name)).collect()
    }

    /// It runs inside other programs' allocators, so it is optimised in every profile, and has no
    /// calls put in by the compiler.
    fn recorder() -> cc::Build {
        let mut build = cc::Build::new();
        build.opt_level(2).debug(false).force_frame_pointer(false).pic(true).inherit_rustflags(false);
        build.define("_GNU_SOURCE", None).std("gnu11");
        build.flags(["-fvisibility=hidden", "-fno-builtin", "-fno-stack-protector", "-fno-lto"]);
        build.flags(["-fno-sanitize=all", "-fasynchronous-unwind-tables", "-U_FORTIFY_SOURCE"]);
        build
    }

    pub fn build() {
        println!("cargo::rerun-if-changed={FOLDER}");
        println!("cargo::rerun-if-changed=src/sources/live/heap/bpf/distance.h");
        let headers = ["preloaded.h", "python_frames.h", "python_layout.h"]
            .map(|it| format!("src/runtimes/python/{it}"));
        for path in RUNTIMES.into_iter().chain(headers.iter().map(String::as_str)) {
            println!("cargo::rerun-if-changed={path}");
        }
        recorder().files(sources(&["linked.c"])).compile("stackreel_recorder");

        let output = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
        for allocator in ["libc", "jemalloc", "tcmalloc", "mimalloc"] {
            let own = ["attach.c", "binding.c", "preload.c", "symbols.c", "extensions.c"];
            let own = if allocator == "libc" { &own[..4] } else { &own };
            let mut command = recorder().include(FOLDER).get_compiler().to_command();
            command.arg(format!("-DFOR_{}", allocator.to_uppercase()));
            // Other models of thread-local storage allocate, and lazy binding takes the loader's lock.
            command.args(["-shared", "-ftls-model=initial-exec", "-Wl,-z,now,--build-id", "-o"]);
            command
                .arg(output.join(format!("heap-{allocator}.so")))
                .args(sources(own))
                .args(RUNTIMES)
                .arg("-ldl");
            assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
        }
    }
}
