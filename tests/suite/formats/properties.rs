//! Laws of reading and writing that hold for any samples.

use std::io::{Cursor, Read};

use perf_event_open_sys::bindings as sys;
use proptest::collection::vec;
use proptest::prelude::*;
use stackreel::pipeline::Change;
use stackreel::sources::Replay;

use super::builder::*;
use super::*;
use crate::properties::seeded;

fn sample() -> impl Strategy<Value = Sample> {
    let chains = (vec(1..1u64 << 63, 0..3), vec(CODE - 0x100..CODE + 0x1100, 0..5));
    (3..1u64 << 62, PID..PID + 2, PID..PID + 3, any::<u32>(), 0..1u64 << 50, chains).prop_map(
        |(time, pid, tid, cpu, period, (kernel, user))| {
            let mode = if kernel.is_empty() { USER } else { sys::PERF_RECORD_MISC_KERNEL as u16 };
            let chain = [&[sys::PERF_CONTEXT_KERNEL], &kernel[..], &[sys::PERF_CONTEXT_USER], &user].concat();
            Sample { mode, pid, tid, cpu, period, chain, ..Sample::at(time) }
        },
    )
}

fn perf_file() -> impl Strategy<Value = PerfFile> {
    (any::<bool>(), vec(sample(), 0..30)).prop_map(|(big_endian, samples)| {
        let mut file = PerfFile::of(big_endian, &[Attributes::clock().with(sys::PERF_SAMPLE_CPU)]);
        samples.into_iter().fold(&mut file, PerfFile::sample);
        file
    })
}

fn folded_text() -> impl Strategy<Value = String> {
    vec("[a-cé]{1,2}(;[a-c](_\\[k\\]|\\+0x1f| b)?){0,4} -?[1-9][0-9]{0,9}(\n|\r\n|\r)", 1..90)
        .prop_map(|it| it.concat())
}

fn any_input() -> impl Strategy<Value = Vec<u8>> {
    let pipe =
        (perf_file(), prop_oneof![Just(None), Just(Some(COMPRESSED)), Just(Some(COMPRESSED_2))], 0..40usize);
    let pipe = pipe.prop_map(|(mut file, packing, cut)| {
        packing.into_iter().fold(&mut file, |file, kind| file.compress(kind, 50));
        let aux = file.bytes().words(&[100]);
        file.round().record(71, 0, &aux.bytes).records.extend([0; 100]);
        let bytes = file.samples([1 << 62]).round().samples([1 << 63]).pipe();
        bytes[..bytes.len() - cut].to_vec()
    });
    let file = perf_file().prop_map(|it| it.file());
    let pprof = folded_text().prop_map(|it| render(&read(it.as_bytes()), Format::Pprof));
    prop_oneof![4 => pipe, 1 => file, 2 => folded_text().prop_map(String::into_bytes), 1 => pprof]
}

/// Gives its bytes in pieces of these sizes, over and over.
struct Pieces(Cursor<Vec<u8>>, Vec<usize>);

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.1.rotate_left(1);
        (&mut self.0).take(self.1[0] as u64).read(buffer)
    }
}

/// The events as text, without the ids of modules, which are new in each reading.
fn described(source: Replay) -> Vec<String> {
    let describe = |event| match event {
        Event::Task(it) if matches!(it.change, Change::Mapped(_)) => format!("{:?} {:?}", it.time, it.task),
        event => format!("{event:?}"),
    };
    events_of(source).into_iter().map(describe).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn samples_come_back_from_perf_data_as_they_went_in(file in perf_file()) {
        let output = |bytes: &[u8], format| convert(from_bytes(bytes).unwrap(), format, Filter::new()).unwrap();
        let lines = |bytes: &[u8]| String::from_utf8(output(bytes, Format::JsonLines)).unwrap();
        prop_assert_eq!(lines(&output(&file.file(), Format::PerfData)), lines(&file.file()));
    }

    #[test]
    fn stacks_come_back_from_pprof_as_they_went_in(stacks in folded_text()) {
        let profile = read(stacks.as_bytes());
        prop_assert_eq!(folded(&render(&profile, Format::Pprof)), text(&profile, Format::Folded));
    }

    #[test]
    fn any_split_of_the_input_gives_the_same_events(bytes in any_input(), sizes in vec(1..100usize, 1..5)) {
        let split = Replay::new().reader("input", Pieces(Cursor::new(bytes.clone()), sizes)).unwrap();
        prop_assert_eq!(described(split), described(from_bytes(&bytes).unwrap()));
    }
}
