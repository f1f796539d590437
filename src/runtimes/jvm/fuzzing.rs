//! A made-up JVM, for tests that change it between samples, and for the fuzz target that damages it.

use std::sync::Arc;

use super::instance::Libjvm;
use crate::pipeline::{Arch, RawSample, Registers, RuntimeAddress, Snapshot, Stack, Time, ViewId};
use crate::runtimes::made_up::{BASE, MadeUpMemory};
use crate::runtimes::{Build, Instance, Memory};

/// The memory has the library's variables, the static fields, the stack, the code cache, and then all else.
const STATICS: u64 = BASE + 0x100;
pub(super) const STACK: u64 = BASE + 0x200;
const STACK_BYTES: u64 = 0x200;
const CODE: u64 = BASE + 0x400;
/// Each blob takes one segment: a word for its block, its header, and code from the middle on.
const SEGMENT_BYTES: u64 = 512;
const SEGMENTS: u64 = 4;
/// An address outside the code cache.
pub(super) const NATIVE: u64 = 1 << 30;
pub(super) const TID: u32 = 7;

/// Every field takes a word, in this order.
const CLASSES: [(&str, &str); 22] = [
    ("CodeBlob", "_name _size _frame_size _code_begin _frame_complete_offset"),
    (
        "nmethod",
        ". . . . . _method _compile_id _verified_entry_point _stub_offset _exception_offset _deopt_handler_offset \
         _orig_pc_offset _metadata_offset _scopes_data_offset _scopes_pcs_offset _dependencies_offset",
    ),
    ("CodeHeap", "_memory . _segmap _log2_segment_size"),
    ("VirtualSpace", "_low_boundary _high_boundary"),
    ("GrowableArrayBase", "_len"),
    ("GrowableArray<int>", ". _data"),
    ("HeapBlock::Header", "_used"),
    ("PcDesc", "_pc_offset _scope_decode_offset"),
    ("Method", "_constMethod"),
    ("ConstMethod", "_constants _constMethod_size _flags _code_size _name_index"),
    ("ConstantPool", "_length _pool_holder _source_file_name_index"),
    ("Klass", "_name _super"),
    ("InstanceKlass", ". . _constants _fields"),
    ("Symbol", "_length _body"),
    ("PerfDataPrologue", "entry_offset num_entries"),
    ("PerfDataEntry", "name_offset data_offset entry_length"),
    ("JavaThread", "_next _osthread _threadObj"),
    ("OSThread", "_thread_id"),
    ("JVMFlag", "_name _addr"),
    ("CollectedHeap", "_reserved . _total_collections"),
    ("ClassLoaderData", "_next _klasses"),
    ("MemRegion", "_start _word_size"),
];
const SIZES: [(&str, u64); 5] =
    [("HeapBlock", 8), ("PcDesc", 16), ("ConstMethod", 40), ("ConstantPool", 24), ("JVMFlag", 16)];

pub(super) struct MadeUpJvm {
    pub memory: MadeUpMemory,
    /// How much of `memory` precedes the tables of fields, which are most of it.
    data_bytes: usize,
    instance: Box<dyn Instance>,
    /// The addresses of the version, of the count of unloaded classes, and of the interpreted method's class name.
    #[cfg(test)]
    pub variables: [u64; 3],
}

/// The address of the code in a segment: 0 is `call_stub`, 1 the interpreter, and the others are methods.
pub(super) fn code(segment: u64) -> u64 {
    CODE + SEGMENT_BYTES * segment + SEGMENT_BYTES / 2
}

impl MadeUpJvm {
    /// Native code has called the interpreted `Main.main`, and that the compiled `Cart.total`, which has
    /// `Cart.price` inlined at 32 bytes into its code.
    pub(super) fn new() -> Self {
        let variables = std::array::from_fn(|index| 8 * index as u64);
        let mut jvm = Self {
            memory: MadeUpMemory::up_to(CODE + SEGMENTS * SEGMENT_BYTES),
            data_bytes: 0,
            instance: Arc::new(Libjvm { variables, code: 0, stub_list: None }).instance(1, BASE),
            #[cfg(test)]
            variables: [0; 3],
        };
        jvm.blob(0, "StubRoutines", &[0, code(0), 0]);
        jvm.blob(1, "Interpreter", &[0, code(1), 0]);
        jvm.compile(2, 1, ["price", "total"]);
        let (main, bytecode, class) = jvm.method("shop/Main", "main");
        let (interpreted, entry) = (STACK + 0x80, STACK + 0x100);
        jvm.memory.put(STACK + 16, &[interpreted, code(1)]);
        jvm.memory.put(
            interpreted - 72,
            &[interpreted - 72, bytecode + 2, 0, 0, 0, 0, main, 0, interpreted + 16, entry, code(0)],
        );
        jvm.memory.put(entry - 48, &[entry + 32, 0, 0, 0, 0, 0, entry + 64, NATIVE]);

        let segment_map = jvm.memory.add(&[0; SEGMENTS as usize]);
        let heap = jvm.memory.add_words(&[
            CODE,
            CODE + SEGMENTS * SEGMENT_BYTES,
            segment_map,
            SEGMENT_BYTES.ilog2().into(),
        ]);
        let heaps = jvm.memory.add_words(&[heap]);
        let counters = jvm.memory.add_words(&[16, 1, 32, 24, 0, 0]);
        jvm.memory.add_c_string("java.cls.unloadedClasses");
        let off = jvm.memory.add_words(&[0]);
        let flags =
            ["UseCompressedOops", "UseCompressedClassPointers"].map(|it| [jvm.memory.add_c_string(it), off]);
        let (collected_heap, loader) =
            (jvm.memory.add_words(&[1 << 32, 1 << 20, 0, 0]), jvm.memory.add_words(&[0, class]));
        let statics = [
            ("Abstract_VM_Version", "_vm_major_version", 17),
            ("StubRoutines", "_call_stub_return_address", code(0)),
            ("CodeCache", "_heaps", jvm.memory.add_words(&[1, heaps])),
            ("PerfMemory", "_prologue", counters),
            ("Threads", "_thread_list", jvm.thread("checkout")),
            ("JVMFlag", "flags", jvm.memory.add_words(flags.as_flattened())),
            ("JVMFlag", "numFlags", 2),
            ("Universe", "_collectedHeap", collected_heap),
            ("ClassLoaderDataGraph", "_head", loader),
        ];
        jvm.memory.put(STATICS, &statics.map(|it| it.2));
        #[cfg(test)]
        (jvm.variables = [STATICS, counters + 40, class]);

        jvm.data_bytes = jvm.memory.0.len();
        let statics = statics.iter().zip(0..).map(|(it, index)| (it.0, it.1, 1, STATICS + 8 * index));
        let fields = CLASSES.iter().flat_map(|(class, all)| {
            all.split(' ').zip(0..).map(|(name, index)| (*class, name, 0, 8 * index))
        });
        let fields: Vec<_> = (statics.chain(fields))
            .flat_map(|(class, name, is_static, place)| {
                [jvm.memory.add_c_string(class), jvm.memory.add_c_string(name), 0, is_static, place]
            })
            .chain([0])
            .collect();
        let sizes: Vec<_> =
            SIZES.iter().flat_map(|(name, size)| [jvm.memory.add_c_string(name), *size]).chain([0]).collect();
        let (fields, sizes) = (jvm.memory.add_words(&fields), jvm.memory.add_words(&sizes));
        jvm.memory.put(BASE, &[fields, 40, 0, 8, 16, 24, 32, 32, sizes, 16, 0, 8]);
        jvm
    }

    pub(super) fn symbol(&mut self, text: &str) -> u64 {
        self.memory.add(&[&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat())
    }

    /// A class and its pool, which has `texts` from 1 on and then a line map. Its source file is the first text.
    fn class(&mut self, name: &str, texts: [&str; 2], fields: u64) -> (u64, u64) {
        let [name, first, second] = [name, texts[0], texts[1]].map(|it| self.symbol(it));
        let class = self.memory.add_words(&[name, 0, 0, fields]);
        let map = self.symbol("SMAP\n*S KotlinDebug\n*F\n1 Shop.kt\n*L\n5#1:9,2\n*E\n");
        let pool = self.memory.add_words(&[4, class, 1, 0, first, second, map]);
        self.memory.put(class + 16, &[pool]);
        (class, pool)
    }

    /// The method, its bytecode, and its class. Its bytecodes 0 and 2 begin the lines 3 and 10, and the class
    /// says that 10 is code that Kotlin inlined at line 5.
    fn method(&mut self, class: &str, name: &str) -> (u64, u64, u64) {
        let (class, pool) = self.class(class, ["Shop.kt", name], 0);
        let constant = self.memory.add_words(&[
            pool,
            7,
            1,
            8,
            2,
            0,
            u64::from_le_bytes([3, 2 << 3 | 7, 0, 0, 0, 0, 0, 0]),
        ]);
        (self.memory.add_words(&[constant]), constant + 40, class)
    }

    fn blob(&mut self, segment: u64, name: &str, rest: &[u64]) {
        let header = [&[1, self.memory.add_c_string(name), SEGMENT_BYTES - 8], rest].concat();
        self.memory.put(CODE + SEGMENT_BYTES * segment, &header);
    }

    /// A method with a frame of 32 bytes, which calls native code from the inlined one. It has a deoptimized
    /// frame's address in its second word, and the handler for that 128 bytes into its code.
    pub(super) fn compile(&mut self, segment: u64, id: u64, names: [&str; 2]) {
        let ([inlined, outer], start) = (names.map(|it| self.method("shop/Cart", it).0), code(segment));
        let (metadata, scopes) =
            (self.memory.add_words(&[inlined, outer]), self.memory.add(&[0, 0, 2, 3, 1, 1, 1]));
        let records = self.memory.add_words(&[32, 4]);
        let [stubs, handler] = [start + 120, start + 128];
        let header = [
            4,
            start,
            0,
            outer,
            id,
            start,
            stubs,
            handler,
            handler,
            8,
            metadata,
            scopes,
            records,
            records + 16,
        ];
        self.blob(segment, "nmethod", &header);
        let nothing = u64::from_le_bytes([0x90; 8]);
        self.memory.put(
            start,
            &[nothing, nothing, nothing, u64::from_le_bytes([0x90, 0x90, 0x90, 0xe8, 0, 0, 0, 0x10]), 0xf4],
        );
    }

    fn thread(&mut self, name: &str) -> u64 {
        let field = |name: u16, offset: u16| [0, name, 0, 0, offset << 2, 0].map(u16::to_le_bytes).concat();
        let fields = self.memory.add(&[12u32.to_le_bytes().to_vec(), field(1, 16), field(2, 24)].concat());
        let classes = [
            ("[B", ["a", "b"]),
            ("java/lang/String", ["value", "coder"]),
            ("java/lang/Thread", ["name", "eetop"]),
        ];
        let [bytes, string, thread] = classes.map(|(name, texts)| self.class(name, texts, fields).0);
        let array = self.memory.add_words(&[0, bytes, name.len() as u64]);
        self.memory.add_c_string(name);
        let string = self.memory.add_words(&[0, string, array, 0]);
        let (object, os_thread) =
            (self.memory.add_words(&[0, thread, string, 0]), self.memory.add_words(&[TID.into()]));
        let thread = self.memory.add_words(&[0, os_thread, object]);
        self.memory.put(object + 24, &[thread]);
        thread
    }

    /// A sample of a thread with `sp` at `pc`, which is read at `now`. Both times are in milliseconds.
    pub(super) fn sample(
        &mut self,
        (sp, pc): (u64, u64),
        [taken, now]: [u64; 2],
        is_alive: bool,
    ) -> RawSample {
        let memory = |address: u64, to: &mut [u8]| self.memory.read(address, to).filter(|()| is_alive);
        let stack = self.memory.copy(STACK, STACK_BYTES);
        let mut registers = Registers::new(Arch::X86_64, RuntimeAddress(pc));
        // The others come from the end of the stack, so that the fuzzer chooses them too.
        for (number, word) in (0..16).zip(stack.bytes().as_chunks().0.iter().rev()) {
            registers.set(number, u64::from_le_bytes(*word));
        }
        registers.set(Arch::X86_64.stack_pointer(), sp);
        let stack = Stack::Raw(Box::new(Snapshot::new(registers, vec![stack])));
        let mut sample = RawSample::new(ViewId(0), Time(taken * 1_000_000), &[1], stack);
        self.instance.heap_at(&memory, pc);
        self.instance.complete(&memory, Time(now * 1_000_000), Some(TID), &mut sample);
        sample
    }

    /// As with `-XX:-UsePerfData`. Returns the addresses of the head of the loaders, and of the count of full
    /// collections.
    #[cfg(test)]
    pub(super) fn remove_counters(&mut self) -> [u64; 2] {
        self.memory.put(STATICS + 8 * 3, &[0]);
        [STATICS + 8 * 8, self.memory.word(STATICS + 8 * 7).unwrap() + 24]
    }

    #[cfg(test)]
    pub(super) fn instance(&mut self) -> &mut dyn Instance {
        &mut *self.instance
    }
}

/// Each five bytes of `input` overwrite one word of a JVM, or have a sample taken.
pub fn jvm(input: &[u8]) {
    // Overwritten words would hardly ever be such text.
    let map = super::smap::LineMap::parse(&format!("*S Kotlin\n*L\n{}", String::from_utf8_lossy(input)), "a");
    std::hint::black_box([0, 1, u32::MAX].map(|line| map.own_line(line)));
    let mut jvm = MadeUpJvm::new();
    let [low, high] = ((code(2) - CODE + 32) as u16).to_le_bytes();
    let last = [0, 0, 0, low, high];
    for (&[sort, a, b, c, d], time) in
        input.as_chunks().0.iter().take(256).chain([&last]).zip((0..).step_by(150))
    {
        let [place, value] = [[a, b], [c, d]].map(|it| u64::from(u16::from_le_bytes(it)));
        // Random bytes would never be a pointer, so `sort` says what the word is.
        let word = match sort % 8 {
            0..=2 => CODE + value % (SEGMENTS * SEGMENT_BYTES),
            3 => STACK + 8 * (value % 64),
            4 => BASE + 8 * (value % (jvm.data_bytes as u64 / 8)),
            5 => value % 300,
            6 => value.wrapping_neg(),
            _ => (value ^ u64::from(sort)).wrapping_mul(0x0001_0001_0001_0001),
        };
        let words = if sort < 224 { jvm.data_bytes } else { jvm.memory.0.len() } as u64 / 8;
        if sort % 8 > 0 {
            jvm.memory.put(BASE + 8 * (place % words), &[word]);
            continue;
        }
        let pc = if sort & 8 == 0 { word } else { NATIVE };
        let sample = jvm.sample((STACK + 8 * (place % 64), pc), [time, time + 50], sort & 48 != 48);
        let walked = sample.managed.as_ref().and_then(|it| it.walked.as_ref());
        assert!(walked.is_some_and(|it| it.frames().len() < 1024));
    }
}
