//! Which of a perf.data sample's fields becomes its stack.

use perf_event_open_sys::bindings as sys;
use stackreel::pipeline::unwinding::Arch;
use stackreel::pipeline::{RuntimeAddress, Stack};

use super::builder::*;
use super::*;

const KERNEL: u16 = sys::PERF_RECORD_MISC_KERNEL as u16;
const DUMPS: u32 = sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;

fn addresses(addresses: &[u64]) -> Vec<RuntimeAddress> {
    addresses.iter().copied().map(RuntimeAddress).collect()
}

#[test]
fn markers_split_a_chain_into_the_kernels_part_and_the_users() {
    let chain = vec![sys::PERF_CONTEXT_HV, 9, sys::PERF_CONTEXT_KERNEL, 1, 2, sys::PERF_CONTEXT_USER, 3, 4];
    let found = samples(&PerfFile::plain().sample(Sample { mode: KERNEL, chain, ..Sample::at(5) }).file());
    assert_eq!((&found[0].kernel, &found[0].stack), (&addresses(&[1, 2]), &Stack::Chain(addresses(&[3, 4]))));
}

#[test]
fn a_deferred_chain_joins_the_sample_that_waits_for_it() {
    let chain = vec![sys::PERF_CONTEXT_KERNEL, 1, sys::PERF_CONTEXT_USER_DEFERRED, 77];
    let mut file = PerfFile::plain();
    let later = file.bytes().words(&[77, 2, 3, 4]);
    file.sample(Sample { mode: KERNEL, chain, ..Sample::at(5) }).round();
    file.side_band(6, sys::PERF_RECORD_CALLCHAIN_DEFERRED, USER, later);
    assert_eq!(samples(&file.file())[0].stack, Stack::Chain(addresses(&[3, 4])));
}

#[test]
fn branches_are_a_stack_only_if_they_are_a_call_stack() {
    let stack = |branch_type| {
        let event = Attributes { branch_type, ..Attributes::clock().with(sys::PERF_SAMPLE_BRANCH_STACK) };
        let sample = Sample { branches: vec![CODE + 0x200, CODE + 0x300], ..Sample::at(5) };
        folded(&PerfFile::of(false, &[event]).sample(sample).file())
    };
    let calls = sys::PERF_SAMPLE_BRANCH_CALL_STACK;
    for branch_type in [calls, calls | sys::PERF_SAMPLE_BRANCH_HW_INDEX] {
        assert_eq!(stack(branch_type), "app;[truncated];app+0x300;app+0x200;app+0x10 10\n");
    }
    assert_eq!(stack(sys::PERF_SAMPLE_BRANCH_ANY), "app;[truncated];app+0x10 10\n");
}

#[test]
fn registers_and_stack_are_found_behind_all_other_fields() {
    let event = Attributes {
        registers: 0xff_0fff,
        branch_type: sys::PERF_SAMPLE_BRANCH_HW_INDEX | sys::PERF_SAMPLE_BRANCH_COUNTERS,
        ..Attributes::clock().with(sys::PERF_SAMPLE_MAX - 1)
    };
    let dumps = Sample { abi: 2, registers: (100..120).collect(), stack: vec![1; 24], ..Sample::at(5) };
    let mut file = PerfFile { arch: "x86_64".into(), ..PerfFile::of(false, &[event]) };
    file.sample(Sample { counts: vec![1], branches: vec![1, 2], ..dumps });
    for bytes in [file.file(), file.unfinished()] {
        let Stack::Raw(snapshot) = samples(&bytes).remove(0).stack else { panic!("no snapshot") };
        let registers = snapshot.registers();
        assert_eq!((registers.arch(), registers.pc().0, snapshot.size()), (Arch::X86_64, 108, 24));
        // rdx, rbx, rsp and r15, which perf and DWARF number differently.
        assert_eq!([1, 3, 7, 15].map(|it| registers.get(it)), [103, 101, 107, 119].map(Some));
    }
}

#[test]
fn a_sample_that_cannot_be_unwound_counts_under_its_program_counter() {
    for (arch, abi, count, pc) in
        [("aarch64", 2, 33, 32), ("armv7l", 1, 16, 15), ("s390x", 2, 34, 33), ("x86_64", 1, 16, 8)]
    {
        let event = Attributes { registers: (1 << count) - 1, ..Attributes::clock().with(DUMPS) };
        let mut registers = vec![1; count];
        registers[pc] = CODE + 0x20;
        let mut file = PerfFile { arch: arch.into(), ..PerfFile::of(arch == "s390x", &[event]) };
        file.sample(Sample { mode: KERNEL, abi, registers, stack: vec![0; 64], ..Sample::at(5) });
        assert!(folded(&file.file()).starts_with("app;[truncated];app+0x20;"), "{arch}");
    }
}

#[test]
fn another_architectures_path_is_not_taken_for_this_machines_file() {
    let mut file = PerfFile { arch: "sparc64".into(), ..PerfFile::plain() };
    let profile = read(&file.map(3, PID, CODE, "/bin/sh").samples([5]).file());
    assert_eq!(text(&profile, Format::Folded), "app;[truncated];sh+0x10 10\n");
    assert_says(&warnings(&profile), "cannot read /bin/sh");
}

#[test]
fn a_guests_addresses_are_not_looked_up_in_the_host() {
    let sample = Sample { mode: sys::PERF_RECORD_MISC_GUEST_USER as u16, ..Sample::at(5) };
    assert_eq!(folded(&PerfFile::plain().sample(sample).file()), "app;[guest] 10\n");
}

#[test]
fn a_child_has_its_parents_mappings_and_data_mappings_replace_none() {
    let mut file = PerfFile::plain();
    let old = |path| file.bytes().halves(&[8, 8]).words(&[CODE, 0x1000, 0x2000]).text(path);
    let (data, code) = (old("data"), old("old"));
    let of_child = |time| Sample { pid: 8, tid: 8, ..Sample::at(time) };
    file.task(3, sys::PERF_RECORD_FORK, 8, 8);
    file.side_band(4, sys::PERF_RECORD_MMAP, USER | sys::PERF_RECORD_MISC_MMAP_DATA as u16, data)
        .sample(of_child(5));
    file.side_band(6, sys::PERF_RECORD_MMAP, USER, code).sample(of_child(7));
    assert_eq!(folded(&file.file()), "app;[truncated];app+0x10 10\napp;[truncated];old+0x2010 10\n");
}

#[test]
fn a_written_header_names_the_architecture_of_the_recording() {
    let arch_of = |source: Vec<stackreel::pipeline::Event>| {
        let scratch = Scratch::new();
        let sink = stackreel::sinks::PerfData::new(std::fs::File::create(scratch.path("out")).unwrap());
        stackreel::Profiler::builder(source).sink(sink).run().unwrap();
        match &events_of(from_bytes(&scratch.read("out")).unwrap())[0] {
            stackreel::pipeline::Event::Start(run) => run.arch.clone(),
            other => panic!("{other:?}"),
        }
    };
    let events = |bytes: &[u8]| events_of(from_bytes(bytes).unwrap());
    let mut file = PerfFile { arch: "sparc64".into(), ..PerfFile::plain() };
    let foreign = events(&file.samples([5]).file());
    assert_eq!(arch_of(events(&capture_of(&foreign))), "sparc64");
    assert_eq!(arch_of(events(&std::fs::read(fixture("released/format-1/arm64.reel")).unwrap())), "aarch64");
}
