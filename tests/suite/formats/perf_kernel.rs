//! The kernel's frames in perf.data from another machine.

use perf_event_open_sys::bindings as sys;
use stackreel::LocalResolver;
use stackreel::pipeline::Unnamed;

use super::builder::*;
use super::*;

const KERNEL: u16 = sys::PERF_RECORD_MISC_KERNEL as u16;
const TEXT: u64 = 0xffff_ffff_9000_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;
const PROGRAM: u64 = 0xffff_ffff_c100_0000;

/// A sample in a BPF program, called by a module, called by the kernel's first function.
fn recording(build_id: &[u8]) -> Vec<u8> {
    let mut file = PerfFile::plain();
    for (start, offset, id, path) in [
        (TEXT - 0x1000, TEXT, build_id, "[kernel.kallsyms]_text"),
        (MODULE, 0, &[7; 20], "/lib/modules/6.1/ext4.ko.xz"),
    ] {
        let body = file.bytes().halves(&[u32::MAX, 0]).words(&[start, 0x9000, offset]).raw(&[20, 0, 0, 0]);
        let misc = KERNEL | sys::PERF_RECORD_MISC_MMAP_BUILD_ID as u16;
        file.side_band(0, sys::PERF_RECORD_MMAP2, misc, body.raw(id).halves(&[5, 2]).text(path));
    }
    let program = file.bytes().words(&[PROGRAM]).halves(&[64, 1]).text("bpf_prog_1_filter");
    file.side_band(3, sys::PERF_RECORD_KSYMBOL, 0, program);
    let chain = vec![sys::PERF_CONTEXT_KERNEL, PROGRAM + 8, MODULE + 0x21, TEXT + 1];
    file.sample(Sample { mode: KERNEL, chain, ..Sample::at(5) }).file()
}

#[test]
fn frames_are_placed_in_the_kernel_its_modules_and_bpf_programs() {
    let profile = read(&recording(&[9; 20]));
    let expected = "app;[kernel.kallsyms]+0x0_[k];ext4.ko.xz+0x20_[k];bpf_prog_1_filter_[k] 10\n";
    assert_eq!((&*text(&profile, Format::Folded), &*warnings(&profile)), (expected, ""));
    let reasons: Vec<_> = profile.locations().iter().filter_map(|location| location.unnamed).collect();
    assert_eq!(reasons, [Unnamed::OtherKernel; 2]);
}

#[test]
fn another_kernel_is_named_by_its_image() {
    // Any program stands for one. This one's first segment of code begins with the file.
    let image = std::fs::read(fixture("perf/search")).unwrap();
    let file = object::File::parse(&*image).unwrap();
    let mut bytes = recording(object::Object::build_id(&file).unwrap().unwrap());
    let caller = bytes.windows(8).position(|word| word == (TEXT + 1).to_le_bytes()).unwrap();
    let entry = TEXT + 1 + object::Object::entry(&file) % 0x1000;
    bytes[caller..][..8].copy_from_slice(&entry.to_le_bytes());
    let resolver = LocalResolver::with_symbol_paths([fixture("perf")]);
    let profile = Profiler::builder(from_bytes(&bytes).unwrap()).resolver(resolver).run().unwrap();
    assert_says(&text(&profile, Format::Folded), "app;_start_[k];");
}

#[cfg(feature = "cli")]
#[test]
fn another_kernel_is_named_by_perfs_copy_of_its_symbols() {
    let scratch = Scratch::new();
    let folder = format!(".debug/.build-id/09/{}", "09".repeat(19));
    std::fs::create_dir_all(scratch.path(&folder)).unwrap();
    scratch.write(&format!("{folder}/kallsyms"), "1000 T _text\n1000 T startup\n2000 T _etext\n");
    scratch.write("in", recording(&[9; 20]));
    let ran = scratch.shell("PERF_BUILDID_DIR=.debug $0 replay in --format folded -o -").ok();
    assert_says(&ran.stdout, "app;startup_[k];");
}
