//! Programs and libraries that do not reach the preloaded library by the usual search order.

use super::programs::*;
use crate::support::*;

fn compile(scratch: &Scratch, compiler: &str, source: &str, flags: &str) {
    let mut command = scratch.command(compiler, "-O2 -g -fno-builtin -fno-optimize-sibling-calls");
    Ran::of(command.arg(program_source(source)).args(flags.split_whitespace()).arg("-ldl")).ok();
}

/// The program `host`, which finds `plugin.so` only by its own run path.
fn with_plugin(plugin_flags: &str, host_flags: &str) -> Scratch {
    let scratch = Scratch::new();
    compile(&scratch, "cc", "plugin.c", &format!("-DPLUGIN -shared -fPIC -o plugin.so {plugin_flags}"));
    compile(
        &scratch,
        "cc",
        "plugin.c",
        &format!("-Wl,--enable-new-dtags,-rpath,$ORIGIN -o host {host_flags}"),
    );
    scratch
}

const WITH_PLUGIN: [(&str, i64, i64); 3] =
    [("at_load", 111, 111), ("main;keep", 2222, 2222), ("main;lent", 6666, 0)];

#[test]
fn a_malloc_that_hands_calls_on_runs_unharmed_and_counts_once() {
    if !can_sample() {
        return;
    }
    let scratch = Scratch::new();
    for flags in ["", "-DIN_CONSTRUCTOR -Wl,--hash-style=sysv"] {
        compile(&scratch, "cc", "wrapper.c", &format!("{flags} -o wrapper"));
        for source in ["auto", "perf"] {
            assert_quiet(scratch.stackreel(&format!("{RECORD_ALL} --source {source} -- ./wrapper")));
            assert_bytes(&scratch, &[("keep", 300_000, 200_000), ("regrow", 1020, 0)]);
        }
    }
}

/// Nothing in the file shows that it will, so it gets uprobes at first.
#[test]
fn a_malloc_that_unexpectedly_hands_calls_on_counts_once() {
    if can_use_uprobes() {
        let scratch = Scratch::new();
        let source = "void *memalign(long, long), *volatile kept;\n\
                      void *malloc(long size) { return memalign(16, size); }\n\
                      void free(void *block) {}\n\
                      int main(void) { for (int i = 0; i < 100; i++) kept = malloc(1000); }";
        scratch.write("aligned.c", source);
        Ran::of(&mut scratch.command("cc", "-fno-builtin aligned.c -o aligned")).ok();
        assert_quiet(scratch.stackreel(&format!("{RECORD_ALL} -- ./aligned")));
        assert_eq!(scratch.stacks("allocs.folded").total(), 100_000);
    }
}

#[test]
fn an_allocator_is_still_watched_after_a_call_of_a_function_that_it_lacks() {
    if can_use_uprobes() {
        let scratch = Scratch::new();
        let source = "int posix_memalign(void **, long, long); void *kept; char pool[1 << 20], *next = pool;\n\
                      void *malloc(long size) { return (next += size) - size; }\n\
                      void free(void *block) {}\n\
                      void fill(void) { for (int i = 0; i < 100; i++) kept = malloc(1024); }\n\
                      int main(void) { posix_memalign(&kept, 64, 64); fill(); }";
        scratch.write("pool.c", source);
        scratch.shell(&format!("cc -fno-builtin pool.c && $0 {RECORD_ALL} -- ./a.out")).ok();
        assert_eq!(scratch.stacks("allocs.folded").under("fill").total(), 102_400);
    }
}

#[test]
fn with_musl_too_a_malloc_is_not_called_before_its_constructor() {
    if can_sample() && has_program("musl-gcc") {
        let scratch = Scratch::new();
        compile(&scratch, "musl-gcc", "wrapper.c", "-DIN_CONSTRUCTOR -o wrapper");
        scratch.stackreel(&format!("{RECORD_ALL} -- ./wrapper alone")).ok();
        assert_eq!(scratch.stacks("heap.folded").under("keep").total(), 100_000);
    }
}

#[test]
fn a_deep_bound_library_is_seen_and_still_found_by_its_loaders_run_path() {
    if can_sample() {
        let scratch = with_plugin("", "");
        for way in ["now", "lazy"] {
            assert_quiet(scratch.stackreel(&format!("{RECORD_ALL} -- ./host {way}")));
            assert_bytes(&scratch, &WITH_PLUGIN);
        }
    }
}

#[test]
fn a_deep_bound_library_is_seen_beside_a_malloc_that_hands_calls_on() {
    if can_sample() {
        let scratch = Scratch::new();
        compile(&scratch, "cc", "wrapper.c", "-Dmain=unused -c -o wrapper.o");
        let scratch = with_plugin("", &scratch.path("wrapper.o").display().to_string());
        assert_quiet(scratch.stackreel(&format!("{RECORD_ALL} -- ./host now")));
        assert_bytes(&scratch, &WITH_PLUGIN);
    }
}

#[test]
fn a_library_that_cannot_be_seen_is_named() {
    if can_sample() {
        let (scratch, missing) = (with_plugin("", ""), "allocations and frees of plugin.so are missing");
        scratch.stackreel(&format!("{RECORD_ALL} -- ./host namespace")).ends(0, missing);

        // The library prefers glibc's `malloc` to this one, and must go on doing so.
        scratch
            .write("other.c", "void *__libc_malloc(long); void *malloc(long n) { return __libc_malloc(n); }");
        Ran::of(&mut scratch.command("cc", "-fno-builtin -shared -fPIC other.c -o other.so")).ok();
        let script = "LD_PRELOAD=$LD_PRELOAD:./other.so exec ./host now";
        scratch.shell(&format!("$0 {RECORD_ALL} -- sh -c '{script}'")).ends(0, missing);

        let pooled = with_plugin("-DPOOL", "");
        pooled
            .stackreel(&format!("{RECORD_ALL} -- ./host now"))
            .ends(0, "plugin.so has an allocator of its own");
    }
}
