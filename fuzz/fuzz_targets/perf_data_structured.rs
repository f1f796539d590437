//! perf.data with a sound header and records that fit their events, so that what follows the
//! parser is reached: ordering, counters, stacks and the sinks.
#![no_main]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/formats/builder.rs"]
mod builder;

use arbitrary::Arbitrary;
use builder::{Attributes, CODE, COMPRESSED, COMPRESSED_2, PerfFile, Sample};
use perf_event_open_sys::bindings as sys;

/// Mostly a number that means something.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Word {
    Small(u8),
    Code(u16),
    /// The markers in a call chain are small negative numbers.
    Marker(u8),
    Any(u64),
}

impl Word {
    fn value(self) -> u64 {
        match self {
            Self::Small(number) => number.into(),
            Self::Code(offset) => CODE + u64::from(offset % 0x2000),
            Self::Marker(number) => (32 * u64::from(number % 96)).wrapping_neg(),
            Self::Any(value) => value,
        }
    }
}

#[derive(Arbitrary, Debug)]
struct Event {
    name: String,
    kind: u8,
    config: Word,
    interval: Word,
    flags: u32,
    fields: u32,
    read_format: u8,
    branch_type: u32,
    /// Those of x86-64, if none.
    registers: Option<u64>,
}

#[derive(Arbitrary, Debug)]
enum Record {
    Sample { event: u8, small: [u8; 5], words: [Word; 3], lists: [Vec<Word>; 5] },
    Exec(Word, u8, String),
    Map(Word, u8, Word, String),
    Fork(Word, u8, u8),
    Exit(Word, u8, u8),
    SideBand(Word, u8, u16, Vec<Word>),
    Other(u8, u16, Vec<u8>),
    Round,
    Compress(bool, u8),
}

#[derive(Arbitrary, Debug)]
enum Form {
    File,
    Unfinished,
    Pipe,
}

#[derive(Arbitrary, Debug)]
struct Input {
    form: Form,
    big_endian: bool,
    has_short_words: bool,
    attributes_words: u8,
    arch: u8,
    events: (Event, Vec<Event>),
    records: Vec<Record>,
}

fn attributes(event: Event) -> Attributes {
    Attributes {
        name: event.name,
        kind: (event.kind % 4).into(),
        config: event.config.value(),
        interval: event.interval.value(),
        flags: event.flags.into(),
        fields: event.fields,
        read_format: event.read_format.into(),
        branch_type: event.branch_type,
        registers: event.registers.unwrap_or(0xff_0fff),
    }
}

fn add(file: &mut PerfFile, record: Record) -> &mut PerfFile {
    let values = |words: Vec<Word>| words.into_iter().map(Word::value).collect::<Vec<_>>();
    match record {
        Record::Sample { event, small, words, lists } => {
            let event = usize::from(event) % file.events.len();
            let ([mode, pid, tid, cpu, abi], [ip, time, period]) =
                (small.map(|it| u32::from(it % 8)), words.map(Word::value));
            let [counts, chain, branches, mut registers, stack] = lists.map(values);
            registers
                .resize(if abi == 0 { 0 } else { file.events[event].registers.count_ones() as usize }, ip);
            let (mode, stack) = (mode as u16, file.bytes().words(&stack).bytes);
            file.sample(Sample {
                event,
                mode,
                ip,
                pid,
                tid,
                time,
                cpu,
                period,
                counts,
                chain,
                branches,
                abi,
                registers,
                stack,
            })
        }
        Record::Exec(time, pid, name) => file.exec(time.value(), (pid % 8).into(), &name),
        Record::Map(time, pid, start, path) => file.map(time.value(), (pid % 8).into(), start.value(), &path),
        Record::Fork(time, pid, tid) => {
            file.task(time.value(), sys::PERF_RECORD_FORK, (pid % 8).into(), (tid % 8).into())
        }
        Record::Exit(time, pid, tid) => {
            file.task(time.value(), sys::PERF_RECORD_EXIT, (pid % 8).into(), (tid % 8).into())
        }
        Record::SideBand(time, kind, misc, body) => {
            file.side_band(time.value(), (kind % 24).into(), misc, file.bytes().words(&values(body)))
        }
        Record::Other(kind, misc, body) => file.record(64 + u32::from(kind % 24), misc, &body),
        Record::Round => file.round(),
        Record::Compress(is_new, piece) => {
            file.compress(if is_new { COMPRESSED_2 } else { COMPRESSED }, 64 + usize::from(piece))
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let events: Vec<_> = [input.events.0].into_iter().chain(input.events.1).map(attributes).collect();
    let mut file = PerfFile {
        has_short_words: input.has_short_words,
        attributes_size: 8 * u32::from(20 - input.attributes_words % 13),
        arch: ["x86_64", "i686", "aarch64", "armv7l", "s390x", "riscv64"][usize::from(input.arch % 6)].into(),
        ..PerfFile::of(input.big_endian, &events)
    };
    // Packing what is packed already makes it grow with each turn, and perf never does.
    let mut is_packed = false;
    let is_sensible =
        |it: &Record| !matches!(it, Record::Compress(..)) || !std::mem::replace(&mut is_packed, true);
    input.records.into_iter().filter(is_sensible).fold(&mut file, add);
    stackreel_fuzz::replay(match input.form {
        Form::File => file.file(),
        Form::Unfinished => file.unfinished(),
        Form::Pipe => file.pipe(),
    });
});
