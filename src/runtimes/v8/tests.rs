//! What a frame without BPF's note is called while a made-up heap's functions come and go.

use super::build::{PAGE_BYTES, V8Build};
use super::cache::Cache;
use super::heap::Heap;
use super::layout::LAYOUTS;
use super::naming::Namer;
use super::script;
use super::stack::StackFrame;
use crate::pipeline::{Arch, MemoryRange, Registers, RuntimeAddress, Snapshot, Time};

/// The memory begins with a map for each type. Each place for a function after that has a page for its objects.
const BASE: u64 = 1 << 20;
const CLOSURE: u64 = 0;
const SHARED: u64 = 256;
const SCOPE: u64 = 512;
const BYTECODE: u64 = 768;
const SCRIPT: u64 = 1024;
const NAME: u64 = 1280;
const ONE_BYTE_STRING: u32 = 8;

struct Process {
    build: V8Build,
    bytes: Vec<u8>,
    cache: Cache,
}

fn tagged(place: u64, object: u64) -> u64 {
    BASE + PAGE_BYTES * (1 + place) + object + 1
}

impl Process {
    fn new() -> Self {
        let (_, layout) = LAYOUTS[LAYOUTS.len() - 1];
        Self { build: V8Build::made_up(layout), bytes: vec![0; 1 << 16], cache: Cache::default() }
    }

    fn put(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[(address - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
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
            (CLOSURE, 200, &[(layout.closure_shared, at(SHARED))]),
            (SHARED, types.shared, &of_shared),
            (SCOPE, types.scope, &[(48, at(NAME))]),
            (BYTECODE, types.bytecode, &[]),
            (SCRIPT, types.script, &of_script),
            (NAME, ONE_BYTE_STRING, &[(12, name.len() as u64)]),
            (NAME + 64, ONE_BYTE_STRING, &[(12, 1), (16, b's'.into())]),
        ];
        for (object, kind, fields) in objects {
            let map = BASE + 16 * u64::from(kind);
            self.put(map + 12, &kind.to_le_bytes());
            for (offset, word) in [(0, map + 1)].iter().chain(fields) {
                self.put(at(object) - 1 + offset, &word.to_le_bytes());
            }
        }
        self.put(at(NAME) - 1 + 16, name.as_bytes());
    }

    /// The name of an interpreted frame of what is in `place`, or `?`. The times are in milliseconds.
    fn name(&mut self, place: u64, times: [u64; 2]) -> String {
        let [taken, now] = times.map(|it| Time(it * 1_000_000));
        let slots = [0, tagged(place, BYTECODE), 0, tagged(place, CLOSURE), BASE + 1];
        let range = MemoryRange::new(RuntimeAddress(1 << 30), slots.map(u64::to_le_bytes).concat());
        let stack = Snapshot::new(Registers::new(Arch::X86_64, RuntimeAddress(PAGE_BYTES)), vec![range]);
        let memory = |address: u64, to: &mut [u8]| {
            to.copy_from_slice(self.bytes.get(address.checked_sub(BASE)? as usize..)?.get(..to.len())?);
            Some(())
        };
        let heap = &Heap::new(&self.build, &memory, now);
        let mut namer = Namer { heap, bias: 0, taken, cache: &mut self.cache, notes: Default::default() };
        let location = namer.name(StackFrame { stack: &stack, pointer: (1 << 30) + 40 }, PAGE_BYTES, true);
        location.unwrap().symbols.first().map_or("?".into(), |it| it.function.to_string())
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
