//! perf.data's container, events and order, in shapes that one machine's perf cannot make.

use perf_event_open_sys::bindings as sys;
use stackreel::pipeline::{RuntimeAddress, Stack, Task};
use stackreel::sources::Replay;

use super::builder::*;
use super::*;

fn faults() -> Attributes {
    Attributes::new("page-faults", sys::PERF_COUNT_SW_PAGE_FAULTS)
}

#[test]
fn every_byte_order_word_size_and_attribute_size_reads_alike() {
    for (big_endian, has_short_words) in [(false, false), (false, true), (true, false), (true, true)] {
        for attributes_size in [64, 72, 80, 96, 112, 136, 256] {
            let event = Attributes { name: "tick".into(), ..Attributes::clock() };
            let mut file =
                PerfFile { has_short_words, attributes_size, ..PerfFile::of(big_endian, &[event]) };
            file.samples([5, 6]);
            for bytes in [file.file(), file.pipe(), gzip(&file.file()), gzip(&file.pipe())] {
                let profile = read(&bytes);
                assert_eq!(text(&profile, Format::Folded), "app;[truncated];app+0x10 20\n", "{file:?}");
                assert_eq!((totals(&profile), &*warnings(&profile)), (vec![("tick", 20)], ""), "{file:?}");
            }
        }
    }
}

#[test]
fn no_sample_field_disturbs_the_others() {
    let all = sys::PERF_SAMPLE_MAX - 1;
    for (big_endian, fields) in
        [false, true].into_iter().flat_map(|it| (0..25).map(move |bit| (it, 1 << bit)))
    {
        for fields in [fields, all] {
            let event = Attributes {
                read_format: sys::PERF_FORMAT_MAX - 1 - sys::PERF_FORMAT_GROUP,
                branch_type: sys::PERF_SAMPLE_BRANCH_HW_INDEX | sys::PERF_SAMPLE_BRANCH_COUNTERS,
                ..Attributes::clock().with(fields | sys::PERF_SAMPLE_CPU)
            };
            let chain = vec![sys::PERF_CONTEXT_USER, 1, 2];
            let sample =
                Sample { tid: 8, cpu: 3, counts: vec![10], chain, branches: vec![4, 5], ..Sample::at(9) };
            let found = samples(&PerfFile::of(big_endian, &[event]).sample(sample).file());
            let found: Vec<_> =
                found.into_iter().map(|it| (it.time.0, it.task, it.cpu, it.values[0], it.stack)).collect();
            let stack = Stack::Chain([1, 2].map(RuntimeAddress).into());
            assert_eq!(found, [(9, Some(Task { pid: PID, tid: 8 }), Some(3), 10, stack)], "{fields:#x}");
        }
    }
}

#[test]
fn each_event_but_the_dummy_is_a_view() {
    let dummy = Attributes::new("dummy:u", sys::PERF_COUNT_SW_DUMMY);
    // With an identifier, events may differ in their other fields.
    for (id, more) in [(sys::PERF_SAMPLE_ID, 0), (sys::PERF_SAMPLE_IDENTIFIER, sys::PERF_SAMPLE_ADDR)] {
        let events = [dummy.clone(), Attributes::clock(), faults().with(more)].map(|it| it.with(id));
        let mut file = PerfFile::of(false, &events);
        for event in [1, 2, 2] {
            file.sample(Sample { event, ..Sample::at(5) });
        }
        for bytes in [file.file(), file.pipe(), file.unfinished()] {
            assert_eq!(totals(&read(&bytes)), [("cpu-clock", 10), ("page-faults", 20)]);
        }
    }
}

#[test]
fn each_member_of_a_group_gets_what_it_counted_since_the_last_sample() {
    for (big_endian, read_format) in
        [(false, sys::PERF_FORMAT_GROUP | sys::PERF_FORMAT_ID), (true, sys::PERF_FORMAT_MAX - 1)]
    {
        let member = |it: Attributes| Attributes {
            read_format,
            ..it.with(sys::PERF_SAMPLE_ID | sys::PERF_SAMPLE_READ)
        };
        let mut file = PerfFile::of(big_endian, &[Attributes::clock(), faults()].map(member));
        for (counts, time) in [[100, 3], [250, 3], [300, 7]].into_iter().zip(5..) {
            file.sample(Sample { counts: counts.into(), ..Sample::at(time) });
        }
        let found: Vec<_> = samples(&file.file()).iter().map(|it| (it.view.0, it.values[0])).collect();
        assert_eq!(found, [(0, 100), (1, 3), (0, 150), (0, 50), (1, 4)]);
    }
}

#[test]
fn a_sample_without_a_period_takes_its_events() {
    for (event, flags, period) in
        [(faults(), 0, 1000), (Attributes::clock(), FREQUENCY, 1_000_000), (faults(), FREQUENCY, 1)]
    {
        let event = Attributes { fields: event.fields & !sys::PERF_SAMPLE_PERIOD, flags, ..event };
        for big_endian in [false, true] {
            assert_eq!(
                samples(&PerfFile::of(big_endian, std::slice::from_ref(&event)).samples([5]).file())[0]
                    .values[0],
                period
            );
        }
    }
}

#[test]
fn both_kinds_of_compressed_record_unpack_though_records_straddle_them() {
    for (big_endian, kind) in [(false, COMPRESSED), (false, COMPRESSED_2), (true, COMPRESSED_2)] {
        let mut file = PerfFile::of(big_endian, &[Attributes::clock()]);
        file.samples(5..9000).compress(kind, 1001).round().samples([9000]);
        for bytes in [file.file(), file.pipe()] {
            assert!(times(&bytes).into_iter().eq(5..=9000), "{kind}");
        }
    }
}

#[test]
fn payloads_that_follow_their_record_are_skipped() {
    let decoy = PerfFile::plain().samples(100..5000).records.clone();
    let mut file = PerfFile::plain();
    let tracing_data = file.bytes().halves(&[decoy.len() as u32, 0]);
    let aux = file.bytes().words(&[decoy.len() as u64, 0, 0, 0, 0]);
    file.samples([5]).record(66, 0, &tracing_data.bytes).records.extend(&decoy);
    file.samples([6]).record(71, 0, &aux.bytes).records.extend(&decoy);
    file.record(200, 0, b"unknown!").samples([7]);
    assert_eq!([times(&file.file()), times(&file.pipe())], [[5, 6, 7]; 2]);
}

#[test]
fn a_mapping_from_a_later_round_applies_to_the_samples_after_its_time() {
    let mut file = PerfFile::plain();
    file.samples([30, 10]).round().map(20, PID, CODE, "new").samples([40, 25]).round().samples([35]);
    assert_eq!(times(&file.pipe()), [10, 25, 30, 35, 40]);
    assert_eq!(folded(&file.file()), "app;[truncated];app+0x10 10\napp;[truncated];new+0x10 40\n");
}

#[test]
fn where_only_samples_have_times_the_files_order_holds() {
    let mut file = PerfFile::of(false, &[Attributes { flags: 0, ..Attributes::clock() }]);
    file.samples([30]).map(0, PID, CODE, "new").samples([20, 40]);
    assert_eq!(folded(&file.file()), "app;[truncated];app+0x10 10\napp;[truncated];new+0x10 20\n");
}

#[test]
fn losses_count_once_and_throttling_is_a_warning() {
    let mut file = PerfFile::plain();
    let empty = file.bytes();
    file.samples([5]).side_band(6, sys::PERF_RECORD_LOST, 0, empty.clone().words(&[100, 3]));
    file.side_band(7, sys::PERF_RECORD_THROTTLE, 0, empty.clone().words(&[7, 100, 100]));
    assert_eq!(read(&file.file()).quality().lost, 3);
    // As it ends, perf adds the total, with no time.
    let profile = read(&file.side_band(0, sys::PERF_RECORD_LOST_SAMPLES, 0, empty.words(&[5])).file());
    assert_eq!(profile.quality().lost, 5);
    assert_says(&warnings(&profile), "the kernel paused the sampling in input");
}

#[test]
fn the_files_of_a_folder_are_merged_by_time_and_damage_names_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let part = |first: u64| {
        let mut part = PerfFile::new(false, &[Attributes::clock()]);
        part.samples((first..300).step_by(3).map(|it| it * 400_000));
        part
    };
    let write = |name, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    write("data", &PerfFile::plain().file());
    write("data.0", &part(1).records);
    write("data.1", &part(2).compress(COMPRESSED, 100).records);
    write("data.2", &[]);
    write("data.10", &[part(3).records, vec![0; 8]].concat());
    let open = || Replay::new().file(folder.path()).unwrap();
    let sampled = events_of(open()).into_iter().filter(|it| matches!(it, Event::Sample(_)));
    assert!(sampled.map(|it| it.time().unwrap().0 / 400_000).eq(1..300));
    assert_says(&warnings(&profile_of(open())), &format!("byte {}: in data.10, ", part(3).records.len()));
}

#[test]
fn a_perf_map_names_the_samples_on_both_sides_of_an_exec() {
    let (folder, mut file) = (tempfile::tempdir().unwrap(), PerfFile::plain());
    let (first, second) = (CODE + 0x1_0000, CODE + 0x2_0000);
    file.map(3, PID, first, "//anon").sample(Sample { ip: first, ..Sample::at(4) }).exec(5, PID, "next");
    file.map(6, PID, second, "//anon").sample(Sample { ip: second, ..Sample::at(7) });
    let map = format!("{first:x} 10 before\n{second:x} 10 after\n");
    std::fs::write(folder.path().join(format!("perf-{PID}.map")), map).unwrap();
    std::fs::write(folder.path().join("in"), file.file()).unwrap();
    let profile = profile_of(Replay::new().file(folder.path().join("in")).unwrap());
    assert_eq!(text(&profile, Format::Folded), "app;[truncated];before 10\nnext;[truncated];after 10\n");
}
