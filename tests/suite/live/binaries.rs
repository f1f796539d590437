//! Binaries as different toolchains make them, and as they come and go.

use crate::support::*;

fn is_unwound_and_named(compiler: &str) {
    if can_sample() && can_build(compiler) {
        let scratch = Scratch::new();
        scratch.build("work", compiler);
        scratch.record("-- ./work both 75").assert_time("main;both;larger;spend", 225);
    }
}

macro_rules! builds {
    ($($name:ident: $compiler:literal;)*) => {$(
        #[test]
        fn $name() {
            is_unwound_and_named($compiler);
        }
    )*};
}

builds! {
    at_a_fixed_address: "cc -no-pie";
    static_and_relocatable: "cc -static-pie";
    linked_by_lld: "clang-19 -fuse-ld=lld";
    linked_by_mold: "cc -fuse-ld=mold";
    with_musl_which_has_no_tables: "musl-gcc -static";
    without_an_index_of_its_tables: "cc -Wl,--no-eh-frame-hdr";
    with_compressed_debug_frame_alone: "cc -fno-asynchronous-unwind-tables -gz";
    with_frame_pointers_alone: "cc -g0 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer";
    with_neither_tables_nor_frame_pointers: "cc -g0 -fno-asynchronous-unwind-tables";
}

with_each_source!(a_deleted_binary_keeps_its_names, two_libraries_at_one_address_are_told_apart);

fn a_deleted_binary_keeps_its_names(source: &str) {
    // Without a privilege, only the program itself can be reached, through /proc/PID/exe.
    let scratch = Scratch::with_work();
    let server = scratch.serve("./work", "serve");
    std::fs::remove_file(scratch.path("work")).unwrap();
    scratch.write("work", "another file");
    let stacks = scratch.record(&format!("{source} --pid {} --sample-rate 999 -d 500ms", server.pid()));
    stacks.assert_mostly(&stacks.whole().under("first;endless;both;spend"));
}

fn two_libraries_at_one_address_are_told_apart(source: &str) {
    let scratch = Scratch::with_work();
    scratch.build("one.so", "cc -shared -fPIC -DPLUGIN=one");
    scratch.build("two.so", "cc -shared -fPIC -DPLUGIN=two");
    let stacks = scratch.record(&format!("{source} -- ./work plugins"));
    stacks.assert_time("main;use_plugin;one;spend", 150);
    stacks.assert_time("main;use_plugin;two;spend", 150);
}

#[test]
fn more_libraries_than_descriptors_keep_their_names() {
    if can_sample() {
        let scratch = Scratch::with_work();
        scratch.build("one.so", "cc -shared -fPIC -DPLUGIN=one");
        scratch.build("two.so", "cc -shared -fPIC -DPLUGIN=two");
        // The perf events of many CPUs need descriptors of their own.
        let limit = 56 + 4 * std::fs::read_to_string("/proc/cpuinfo").unwrap().matches("processor\t").count();
        let copies = format!("for n in $(seq {limit}); do cp one.so $n.so; all=\"$all ./$n.so\"; done");
        let record = "$0 record -o out.folded -- env LD_PRELOAD=\"$all\" ./work plugins";
        let ran = scratch.shell(&format!("{copies}; ulimit -n {limit}; {record}")).ok();
        assert!(!ran.stderr.contains("cannot read"), "{}", ran.stderr);
        let stacks = scratch.stacks("out.folded");
        assert!(stacks.whole().under("main;use_plugin;two").total() > 0, "{stacks}");
    }
}

#[test]
fn the_system_s_debug_files_name_a_stripped_library() {
    if can_sample() && requires("libc6-dbg", std::path::Path::new("/usr/share/doc/libc6-dbg").exists()) {
        Scratch::with_work().record("-- ./work both 50").assert_time("__libc_start_call_main;main;both", 200);
    }
}

#[test]
fn a_damaged_binary_costs_its_names_and_a_warning_but_no_stack() {
    if can_sample() {
        let scratch = Scratch::with_work();
        let mut program = scratch.read("work");
        // e_shoff, which the loader does not look at.
        program[0x28..0x30].copy_from_slice(&(1u64 << 40).to_le_bytes());
        scratch.write("work", program);
        scratch
            .stackreel("record -o out.folded -- ./work both 50")
            .ends(0, "work are lost: damaged ELF file");
        let stacks = scratch.stacks("out.folded");
        stacks
            .assert_mostly(&stacks.whole().matching(|frames| frames.last().unwrap().starts_with("work+0x")));
    }
}
