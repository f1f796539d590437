//! A made-up runtime, for tests that change it between samples, and for the fuzz target that damages it.

use std::hint::black_box;
use std::sync::Arc;

use super::bounds::Bounds;
use super::image::{Image, Storage};
use super::instance::CoreClr;
use super::layout::{Layout, descriptor};
use super::pdb::{MAX_PDB_BYTES, Pdb};
use super::ready_to_run::{ReadyToRun, list_methods};
use super::unwind::{UnwindInfo, epilogue_rule};
use crate::pipeline::{
    AddressSpace, Arch, FileOffset, Mapping, Module, ModuleStorage, RawSample, Registers, RuntimeAddress,
    Snapshot, Stack, Time, ViewId, WalkedCode,
};
use crate::runtimes::bounded::memory_at;
use crate::runtimes::made_up::{BASE, MadeUpMemory};
use crate::runtimes::{Build, Instance, Memory};

/// `Tiny.cs`, with its PDB embedded. Its methods 1 and 3 are `Total` and `Price`, of the types 2 and 3.
const TINY: &[u8] = include_bytes!("../../../fixtures/dotnet/Tiny.dll");

/// The memory has the table of globals, the stack, the code heap, and then all else.
pub(super) const STACK: u64 = BASE + 0x200;
const STACK_BYTES: usize = 0x100;
const CODE: u64 = BASE + 0x300;
/// Each method has a unit of the nibble map to itself.
const METHODS: u64 = 3;
pub(super) const NATIVE: u64 = 1 << 30;

/// `push rbp; sub rsp, 16; lea rbp, [rsp+16]; call …; add rsp, 16; pop rbp; ret`
const BODY: [u8; 21] = [
    0x55, 0x48, 0x83, 0xec, 16, 0x48, 0x8d, 0x6c, 0x24, 16, 0xe8, 0, 0, 0, 0, 0x48, 0x83, 0xc4, 16, 0x5d,
    0xc3,
];
const UNWIND_INFO: [u8; 8] = [1, 5, 2, 0, 5, 0x12, 1, 0x50];
/// IL 0 begins at 0, and IL 5 at 15.
const DEBUG_INFO: [u8; 7] = [0, 5, 0x02, 0x03, 0x79, 0x09, 0x00];
pub(super) const AFTER_CALL: u64 = 15;

/// The address of a method's code.
pub(super) fn code(method: u64) -> u64 {
    CODE + 256 * method + 16
}

pub(super) struct Target {
    pub memory: MadeUpMemory,
    space: AddressSpace,
    pub is_alive: bool,
}

impl Memory for Target {
    fn read(&self, address: u64, to: &mut [u8]) -> Option<()> {
        self.memory.read(address, to).filter(|()| self.is_alive)
    }

    fn code(&self) -> Option<&AddressSpace> {
        Some(&self.space)
    }
}

pub(super) struct MadeUpRuntime {
    pub target: Target,
    pub instance: Box<dyn Instance>,
    /// That of the samples; `None` for a blocked thread.
    pub cpu: Option<u32>,
    layout: Layout,
    module: u64,
}

impl MadeUpRuntime {
    /// Native code has called method 0, `Total`, and that method 1, `Price`. The structures are those of .NET 9,
    /// whatever `version` the binary states.
    pub(super) fn new(version: u32) -> Self {
        let mut space = AddressSpace::default();
        for (start, path) in [(CODE, Module::ANONYMOUS), (NATIVE, "/libcoreclr.so")] {
            let module = Module::new(path, &[], ModuleStorage::Unavailable);
            space.insert(Mapping::new(RuntimeAddress(start), 256 * METHODS, FileOffset(0), module));
        }
        let build = CoreClr { version: Some(version), globals: 0, descriptor: None, code: NATIVE - BASE };
        let mut made = Self {
            target: Target { memory: MadeUpMemory::up_to(CODE + 256 * METHODS), space, is_alive: true },
            instance: Arc::new(build).instance(1, BASE),
            layout: Layout::new(9, &serde_json::Value::Null).expect("a known version"),
            module: 0,
            cpu: Some(0),
        };
        let memory = &mut made.target.memory;
        let map = memory.add([0x5000_0000u32.to_le_bytes(); METHODS as usize].as_flattened());
        let heap = memory.add_words(&[0, 0, 0, 0, CODE, map]);
        let section = memory.add_words(&[CODE, 0, 2, 0, 0, heap]);
        let fragment = memory.add_words(&[0, CODE, CODE + 256 * METHODS, section]);
        let lowest_level = memory.object(8 * 256, &[(8 * (CODE >> 17), fragment)]);
        let range_map = (0..4).fold(lowest_level, |below, _| memory.add_words(&[below]));
        let heap_bounds = memory.add_words(&[1 << 32, 1 << 33]);
        memory.put(BASE, &[range_map]);
        memory.put(BASE + made.layout.global_heap_start.offset(), &[heap_bounds, heap_bounds + 8]);
        let image = memory.add(TINY);
        made.module = memory.add_words(&[image]) - made.layout.module_image.offset();
        made.compile(0, 2, 1);
        made.compile(1, 3, 3);
        made.target.memory.put(STACK + 16, &[STACK + 48, code(0) + AFTER_CALL, 0, 0, STACK + 96, NATIVE + 5]);
        made
    }

    fn place(&mut self, method: u64, description: u64) {
        let memory = &mut self.target.memory;
        let (start, unwind_info, debug_info) =
            (code(method) - CODE, memory.add(&UNWIND_INFO) - CODE, memory.add(&DEBUG_INFO));
        let function = [1 | start << 32, (start + BODY.len() as u64) | unwind_info << 32];
        let header = memory.add_words(&[debug_info, 0, 0, description, function[0], function[1]]);
        memory.put(code(method) - 8, &[header]);
        memory.write(code(method), &BODY);
    }

    /// Makes `method` the code of the method in `row`, whose `MethodTable` claims to be of `type_row`.
    pub(super) fn compile(&mut self, method: u64, type_row: u64, row: u64) {
        let class = self.target.memory.add_words(&[0, type_row << 8, 0, self.module]);
        let chunk = self.target.memory.add_words(&[class, 0, 0, row]);
        self.place(method, chunk + self.layout.chunk_size.offset());
    }

    /// Makes `method` the code of a dynamic method.
    pub(super) fn emit(&mut self, method: u64, name: &str) {
        let name = self.target.memory.add_c_string(name);
        let description = self.target.memory.add_words(&[7 << 48, 0, 0, 0, name]);
        self.place(method, description);
    }

    /// What is found in a sample that is read at `now`. Both times are in milliseconds.
    pub(super) fn sample(&mut self, [pc, sp, fp]: [u64; 3], [taken, now]: [u64; 2]) -> WalkedCode {
        let mut registers = Registers::new(Arch::X86_64, RuntimeAddress(pc));
        registers.set(Arch::X86_64.stack_pointer(), sp);
        registers.set(Arch::X86_64.frame_pointer(), fp);
        let stack = Snapshot::new(registers, vec![self.target.memory.copy(STACK, STACK_BYTES as u64)]);
        let mut sample =
            RawSample::new(ViewId(0), Time(taken * 1_000_000), &[1], Stack::Raw(Box::new(stack)));
        sample.cpu = self.cpu;
        self.instance.complete(&self.target, Time(now * 1_000_000), None, &mut sample);
        sample.managed.and_then(|it| it.walked.clone()).expect("every copied stack is walked")
    }
}

/// The first byte of `input` chooses a parser, or else the whole reader.
pub fn dotnet(input: &[u8]) {
    let Some((choice, input)) = input.split_first() else { return };
    let memory: &dyn Memory = &memory_at(0, input);
    match choice % 8 {
        0 => damaged_pdb(input),
        1 => precompiled(input),
        2 => {
            let layout = Layout::new(9 + u32::from(choice >> 7), &serde_json::Value::Null);
            black_box(layout.and_then(|it| Bounds::of_jit(memory, 0, &it)?.il_offset(1000)));
            black_box((UnwindInfo(input.into()).rule(100), epilogue_rule(input, 0, 0..100)));
            let header =
                [b"DNCCDAC\0\0\0\0\0", &(input.len() as u32).to_le_bytes()[..], &4096u64.to_le_bytes()]
                    .concat();
            let described = descriptor(&memory_at(0, &[&header, &[0; 4072][..], input].concat()), 0);
            black_box(described.and_then(|it| Layout::new(10, &it)).is_some());
        }
        _ => damaged_process(input),
    }
}

/// Each three bytes overwrite one.
fn damaged_pdb(input: &[u8]) {
    let nothing = memory_at(0, &[]);
    let image = Image::parse(Storage::of_file(Arc::new(TINY.to_vec())), &nothing).expect("an assembly");
    let pdb = Pdb::find((&image.view(&nothing), image.debug), (&nothing, None), MAX_PDB_BYTES);
    let mut bytes = pdb.expect("an embedded PDB").bytes;
    for &[low, high, value] in input.as_chunks().0 {
        // The rest lists the assemblies that the compiler was given.
        bytes[usize::from(u16::from_le_bytes([low, high])) % 1024] = value;
    }
    black_box(Pdb::parse(bytes).map(|pdb| [1, 3].map(|row| pdb.line(row, 5))));
}

/// The input is the four sections that are read, in equal parts.
fn precompiled(input: &[u8]) {
    let (plain, generic) = input.split_at(input.len() / 2);
    black_box((list_methods(plain, &[]), list_methods(&[], generic)));
    let size = input.len() as u32 / 4;
    let sections =
        [102, 103, 105, 109].into_iter().zip(0..).flat_map(|(kind, index)| [kind, 64 + index * size, size]);
    let header = [u32::from_le_bytes(*b"RTR\0"), 16, 0, 4].into_iter().chain(sections);
    let bytes: Vec<_> = header.flat_map(u32::to_le_bytes).chain(input.iter().copied()).collect();
    let image = &memory_at(0, &bytes);
    let tables = ReadyToRun::parse(image, 0).expect("a header");
    let owner = tables.owner(image, tables.function_at(image, 100).map_or(0, |it| it.0));
    black_box(owner.and_then(|it| tables.bounds(image, &it)?.il_offset(10)));
}

/// Each five bytes change the memory, or have a sample taken.
fn damaged_process(input: &[u8]) {
    let mut made = MadeUpRuntime::new(9);
    made.emit(2, "Emitted");
    let size = made.target.memory.0.len() as u64 - 8;
    for (&[sort, a, b, c, d], time) in input.as_chunks().0.iter().take(256).zip((0..).step_by(100)) {
        let (place, value) = (u64::from(u16::from_le_bytes([a, b])), u64::from(u16::from_le_bytes([c, d])));
        let (word, in_stack) = (BASE + place % size / 8 * 8, STACK + 8 * (place % 32));
        let in_code = code(value % METHODS) + value / METHODS % 24;
        match sort % 8 {
            0 => made.target.memory.0[(place % size) as usize] = c,
            1 => made.target.memory.put(word, &[BASE + value % size]),
            2 => made.target.memory.put(word, &[value.wrapping_neg() >> (sort / 4)]),
            3 => made.target.memory.put(in_stack, &[in_code]),
            4 => made.target.memory.put(in_stack, &[STACK + 8 * (value % 32)]),
            5 => made.target.is_alive ^= true,
            _ => {
                made.instance.heap_at(&made.target, value << 20);
                let pc = if sort % 8 == 6 { in_code } else { NATIVE };
                assert!(
                    made.sample([pc, in_stack, STACK + u64::from(b)], [time, time + 50]).frames().len()
                        <= STACK_BYTES * 2
                );
            }
        }
    }
    made.sample([code(1) + AFTER_CALL, STACK, STACK + 16], [1 << 20; 2]);
}
