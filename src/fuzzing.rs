//! Ways in for the fuzz targets to parsers that no public item exposes. Only fuzzing and tests build it.

mod names;
mod push;
mod threads;

pub use crate::runtimes::dotnet::fuzzing::dotnet;
pub use crate::runtimes::jvm::fuzzing::jvm;
pub use crate::runtimes::php::fuzzing::php;
pub use crate::runtimes::python::fuzzing::python;
pub use crate::runtimes::ruby::fuzzing::ruby;
pub use crate::runtimes::tokio::fuzzing::tokio;
pub use crate::runtimes::v8::fuzzing::v8;
pub use names::{cgroups, jit, kallsyms, symbol};
pub use push::{push_reply, service};

use crate::formats::perf::{Body, Header, Layout, Record};
use crate::linux::procfs::{MemoryCounts, Stat, parse_maps, residency::parse_smaps};

/// Parses `text` as each of the files of `/proc` that a target has a say in.
pub fn procfs(text: &[u8]) {
    threads::threads(text);
    assert!(parse_maps(text).all(|file| file.plain_path().len() <= text.len()));
    let text = String::from_utf8_lossy(text);
    assert!(parse_smaps(&text).len() <= text.len());
    MemoryCounts::parse(&text, ["RssAnon:", "VmSwap:", "RssShmem:"]);
    assert!(Stat::parse(&text).is_none_or(|stat| text.contains(&stat.name)));
}

/// Parses a record of a perf event whose samples have the fields in `sample_type`.
pub fn perf_record(sample_type: u64, user_registers: u64, bytes: &[u8]) {
    let layout = Layout { sample_type, user_registers, sample_id_all: true, ..Layout::default() };
    let Some(header) = Header::parse(bytes, false) else { return };
    if let Some(Record { body: Body::Sample(sample), .. }) =
        Record::parse(header, &bytes[Header::BYTES..], &layout)
    {
        assert!(
            sample
                .snapshot(
                    &layout,
                    layout.arch(Some(if sample_type.is_multiple_of(2) { "x86_64" } else { "aarch64" }))
                )
                .is_none_or(|snapshot| snapshot.size() <= bytes.len())
        );
    }
}

/// Reads all of Go's profiles from `memory`, as a runtime of one of several versions keeps them.
pub fn go_memory(version: u8, memory: &[u8]) {
    crate::runtimes::go::fuzzing::read_all(version, memory);
}

/// Takes a watch's readings from files that all hold `text`.
pub fn memory_limits(text: &str) {
    crate::watch::fuzzing::read_all(text);
}

/// Reads the heap's buffer after a target has overwritten it.
pub fn heap_buffer(writes: &[u8]) {
    crate::sources::live::heap::rings::fuzzing::read_corrupted(writes);
}

/// Finds the places for probes in `bytes`, taken as machine code and as a binary.
pub fn probes(bytes: &[u8]) {
    crate::sources::live::calls::fuzzing::find_exits(bytes);
    if let Ok(file) = crate::formats::elf::Elf::parse(std::sync::Arc::new(bytes.to_vec())) {
        assert!(file.usdt_probes().iter().all(|it| it.name.len() < bytes.len()));
        file.dynamic_strings(object::elf::DT_NEEDED);
        file.sections.iter().for_each(|it| drop(file.slot_target(it.address)));
    }
}
