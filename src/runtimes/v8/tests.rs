//! What a frame without BPF's note is called while a made-up heap's functions come and go.

use crate::runtimes::made_up::{BASE, MadeUpMemory, feed_random};
use std::sync::Arc;

use super::build::{PAGE_BYTES, V8Build};
use super::layout::LAYOUTS;
use super::reader::Reader;
use super::script;
use crate::pipeline::{
    Arch, MemoryRange, RawSample, Registers, RuntimeAddress, Snapshot, Stack, Time, ViewId,
};
use crate::runtimes::{Instance, Memory};

/// The memory begins with a map for each type. Each place for a function after that has a page for its objects.
const CLOSURE: u64 = 0;
const SHARED: u64 = 256;
const SCOPE: u64 = 512;
const BYTECODE: u64 = 768;
const SCRIPT: u64 = 1024;
const NAME: u64 = 1280;
const ONE_BYTE_STRING: u32 = 8;
const CLOSURE_TYPE: u32 = 200;
/// The place of a function of Node's own, and the array of its map in which collections leave their number.
const NODE: u64 = 9;
const DESCRIPTORS: u64 = BASE + 0xf000;
const STACK: u64 = 1 << 30;

struct Process {
    build: Arc<V8Build>,
    memory: MadeUpMemory,
    reader: Reader,
}

fn tagged(place: u64, object: u64) -> u64 {
    BASE + PAGE_BYTES * (1 + place) + object + 1
}

impl Process {
    fn new() -> Self {
        let (_, layout) = LAYOUTS[LAYOUTS.len() - 1];
        let (build, memory) = (Arc::new(V8Build::made_up(layout)), MadeUpMemory::up_to(BASE + (1 << 16)));
        let mut process = Self { reader: Reader::new(build.clone(), 0), build, memory };
        process.load(NODE, 99, "main");
        process.memory.write(tagged(NODE, NAME + 64) - 1 + 12, b"\x05\0\0\0node:");
        process.memory.set(BASE + 16 * u64::from(CLOSURE_TYPE) + 40, DESCRIPTORS + 1);
        process.memory.set(DESCRIPTORS + 8, 3);
        process
    }

    fn collect(&mut self, number: u64) {
        self.memory.set(DESCRIPTORS + 8, 3 | (12 + number % 4) << 32);
    }

    /// Puts the function `name` of the script with the id `script` in `place`, over what was there.
    fn load(&mut self, place: u64, script: u64, name: &str) {
        let (types, layout, at) = (self.build.types, self.build.layout, |object| tagged(place, object));
        let of_script = [(8, at(NAME + 64)), (16, at(NAME + 64)), (script::ID, script << 32)];
        let of_shared = [
            (8, at(BYTECODE)),
            (layout.shared_scope, at(SCOPE)),
            (layout.shared_script, at(SCRIPT)),
            (layout.shared_literal_id, place),
        ];
        let objects: [(_, _, &[_]); 7] = [
            (CLOSURE, CLOSURE_TYPE, &[(layout.closure_shared, at(SHARED))]),
            (SHARED, types.shared, &of_shared),
            (SCOPE, types.scope, &[(48, at(NAME))]),
            (BYTECODE, types.bytecode, &[]),
            (SCRIPT, types.script, &of_script),
            (NAME, ONE_BYTE_STRING, &[(12, name.len() as u64)]),
            (NAME + 64, ONE_BYTE_STRING, &[(12, 1), (16, b's'.into())]),
        ];
        for (object, kind, fields) in objects {
            let map = BASE + 16 * u64::from(kind);
            self.memory.write(map + 12, &kind.to_le_bytes());
            for (offset, word) in [(0, map + 1)].iter().chain(fields) {
                self.memory.write(at(object) - 1 + offset, &word.to_le_bytes());
            }
        }
        self.memory.write(at(NAME) - 1 + 16, name.as_bytes());
    }

    /// The name of an interpreted frame of what is in `place`, or `?`. The times are in milliseconds.
    fn name(&mut self, place: u64, times: [u64; 2]) -> String {
        self.name_if_alive(place, times, true)
    }

    fn name_if_alive(&mut self, place: u64, times: [u64; 2], is_alive: bool) -> String {
        let [taken, now] = times.map(|it| Time(it * 1_000_000));
        let frames = [(place, STACK + 56), (NODE, STACK + 112)].map(|(place, pointer)| {
            [pointer, PAGE_BYTES, 0, tagged(place, BYTECODE), 0, tagged(place, CLOSURE), BASE + 1]
        });
        let range = MemoryRange::new(RuntimeAddress(STACK), bytemuck::cast_slice(&frames).to_vec());
        let stack = Snapshot::new(Registers::new(Arch::X86_64, RuntimeAddress(PAGE_BYTES)), vec![range]);
        let mut sample = RawSample::new(ViewId(0), taken, &[1], Stack::Raw(Box::new(stack)));
        let memory = |address: u64, to: &mut [u8]| self.memory.read(address, to).filter(|()| is_alive);
        self.reader.complete(&memory, now, None, &mut sample);
        let location = sample.managed.unwrap().walked.as_ref().unwrap().frames()[0].location.clone();
        location.unwrap().symbols.first().map_or("?".into(), |it| it.function.to_string())
    }
}

#[test]
fn a_collection_that_frees_only_functions_that_were_never_read_gives_no_wrong_name() {
    let mut process = Process::new();
    for (place, name) in (0..).zip(["kept", "freed", "later"]) {
        process.load(place, place + 1, name);
    }
    assert_eq!(process.name(0, [0, 50]), "kept");
    process.collect(0);
    process.load(1, 4, "successor");
    assert_eq!([0, 1].map(|place| process.name(place, [60, 100])), ["kept", "?"]);
    assert_eq!([process.name(0, [250, 300]), process.name(2, [400, 450])], ["kept", "later"]);
}

#[test]
fn a_heap_that_has_been_collected_before_is_trusted_only_while_it_is_watched() {
    let mut process = Process::new();
    process.collect(0);
    (0..3).for_each(|place| process.load(place, 1, "new"));
    let names = [(0, [0, 50]), (1, [60, 100]), (2, [5000, 5050])].map(|(at, times)| process.name(at, times));
    assert_eq!(names, ["?", "new", "?"]);
}

#[test]
fn the_last_samples_of_a_process_are_named_unless_it_was_collecting() {
    for (has_collected, last) in [(false, "known"), (true, "?")] {
        let mut process = Process::new();
        process.load(0, 1, "known");
        process.name(0, [0, 50]);
        has_collected.then(|| process.collect(0));
        assert_eq!(process.name(0, [60, 100]), "known");
        assert_eq!(process.name_if_alive(0, [110, 150], false), last);
    }
}

#[test]
fn new_scripts_are_named_at_once_while_no_function_has_left() {
    let mut process = Process::new();
    for (place, name) in (0..).zip(["a", "b", "c"]) {
        process.load(place, place + 1, name);
        assert_eq!(process.name(place, [50 * place, 50 * place + 50]), name);
    }
}

#[test]
fn a_function_at_the_addresses_of_another_names_only_later_samples() {
    let mut process = Process::new();
    process.load(0, 1, "old");
    assert_eq!(process.name(0, [0, 50]), "old");
    process.load(0, 2, "new");
    assert_eq!([[60, 100], [70, 101], [110, 150]].map(|times| process.name(0, times)), ["?", "?", "new"]);
}

#[test]
fn a_function_that_was_never_read_does_not_get_the_name_of_its_successor() {
    let mut process = Process::new();
    process.load(0, 1, "kept");
    process.load(1, 2, "freed");
    assert_eq!([0, 1].map(|place| process.name(place, [0, 50])), ["kept", "freed"]);
    process.load(1, 3, "other");
    process.load(2, 1, "successor");
    assert_eq!([0, 2].map(|place| process.name(place, [60, 100])), ["kept", "?"]);
}

#[test]
fn once_functions_have_left_a_new_script_waits_but_a_known_one_does_not() {
    let mut process = Process::new();
    for (script, times) in [(1, [0, 50]), (2, [60, 100])] {
        process.load(0, script, "a");
        process.name(0, times);
    }
    process.load(1, 2, "known");
    process.load(2, 3, "new");
    assert_eq!([1, 2].map(|place| process.name(place, [5000, 5050])), ["known", "?"]);
}

#[test]
fn any_memory_is_read_to_an_end() {
    feed_random(super::fuzzing::v8, 200, 800);
}
