//! The memory of a small Ruby process in any version's layout, for tests and fuzzing.

use std::sync::Arc;

use super::binary::RubyBuild;
use super::layout::{frame, kind};
use super::lines::index_of;
use super::offsets::Offsets;
use crate::runtimes::made_up::{BASE, MadeUpMemory};
use crate::runtimes::{Build, Instance, Memory};

/// The memory begins with the binary's data: the pointer to the VM, and the table of IDs.
const DATA_BYTES: u64 = 64;
const CONTROL_FRAMES: u64 = 8;
/// The thread that runs the frames. It is not the first.
pub(super) const TID: u32 = 8;
const ELSEWHERE_OR_EMBEDDED: u64 = 1 << 13;

pub(super) struct Process {
    pub at: Offsets,
    pub memory: MadeUpMemory,
    pub vm: u64,
    pub thread: u64,
    context: u64,
    /// The strings of the IDs from 512 on, and how many there are.
    ids: (u64, u64),
    shapes: (u64, u64),
}

impl Process {
    /// A process whose thread `worker` is in `Job.create`, `Job#perform`, `Array#each` and a block.
    pub(super) fn new(release: [u32; 3]) -> Self {
        let at = Offsets::of(release).unwrap();
        let memory = MadeUpMemory::up_to(BASE + DATA_BYTES);
        let mut made = Self { at, memory, vm: 0, thread: 0, context: 0, ids: (0, 0), shapes: (0, 1) };
        made.add_ids();
        made.add_threads();
        made.add_frames();
        made
    }

    pub(super) fn reader(&self) -> Box<dyn Instance> {
        let (offsets, data, loops) = (self.at.clone(), BASE..BASE + DATA_BYTES, [0x5000..0x5100, 0..0]);
        Arc::new(RubyBuild { offsets, vm_pointer: BASE, code: 0x4000..0x8000, data, loops }).instance(1, 0)
    }

    pub(super) fn string(&mut self, text: &str) -> u64 {
        let (length, mask) = (text.len() as u64, self.at.string_length_mask);
        let (string, bytes) = if length < 16 {
            let flags = kind::STRING | (length << (mask.trailing_zeros() % 64) & mask);
            let string = self.memory.add_words(&[flags, 0, length, 0, 0]);
            (string, string + self.at.string_embedded)
        } else {
            let bytes = self.memory.object(length, &[]);
            (self.memory.add_words(&[kind::STRING | ELSEWHERE_OR_EMBEDDED, 0, length, bytes, 0]), bytes)
        };
        self.memory.write(bytes, text.as_bytes());
        string
    }

    fn pair(&mut self, [first, second]: [u64; 2]) -> u64 {
        let length = 2 << self.at.array_length_mask.trailing_zeros();
        self.memory.add_words(&[kind::ARRAY | ELSEWHERE_OR_EMBEDDED | length, 0, first, second, 0])
    }

    fn add_ids(&mut self) {
        let plus = self.string("+");
        let strings =
            [self.memory.object(1024, &[(16 * u64::from(b'+'), plus)]), self.memory.object(1024, &[])];
        let arrays = strings.map(|it| self.memory.add_words(&[kind::ARRAY, 0, 128, 128, it]));
        let ids = self.pair(arrays);
        self.memory.set(BASE + 40, ids);
        self.ids.0 = strings[1];
    }

    fn id(&mut self, name: &str) -> u64 {
        let (string, (strings, count)) = (self.string(name), self.ids);
        self.memory.set(strings + 16 * count, string);
        self.ids.1 += 1;
        (512 + count) << 4 | 1
    }

    fn add_threads(&mut self) {
        let at = self.at.clone();
        self.vm = self.memory.object(512, &[]);
        self.shapes.0 = self.memory.object(16 * at.shape_size, &[]);
        self.memory.set(self.vm + at.vm_shapes, self.shapes.0);
        let [main, worker] = [TID - 1, TID].map(|tid| {
            let (pthread, name) = (self.memory.object(0x2d8, &[(0x2d0, tid.into())]), self.string("worker"));
            self.memory.set(pthread + 0x10, pthread);
            let thread = self.memory.object(512, &[(at.thread_vm, self.vm), (at.thread_name, name)]);
            let native = if at.thread_native == 0 { thread } else { self.memory.object(32, &[]) };
            self.memory.set(thread + at.thread_native, native);
            self.memory.set(native + at.native_pthread, pthread);
            thread
        });
        let head = self.memory.object(256, &[(64, main)]);
        let ractor = head + 64 + at.ractor_main_to_node;
        for list in [&[head, main, worker][..], &[self.vm + at.vm_ractors, ractor]] {
            for (node, next) in list.iter().zip(list.iter().cycle().skip(1)) {
                self.memory.set(*node, *next);
                self.memory.set(next + 8, *node);
            }
        }
        let size = CONTROL_FRAMES * at.frame_size;
        let stack = self.memory.object(size, &[]);
        (self.thread, self.context) = (worker, self.memory.add_words(&[stack, size / 8, stack + size]));
        self.memory.set(worker + at.thread_context, self.context);
        self.memory.set(self.vm + at.vm_main_thread, main);
        self.memory.set(BASE, self.vm);
    }

    /// A class that has `value` at `offset`, or else as the first of two instance variables.
    fn class_with(&mut self, flags: u64, (offset, name): (u64, &str), value: u64) -> u64 {
        let (at, ids) = (self.at.clone(), [self.id(name), self.id("@other")]);
        if offset != 0 {
            return self.memory.object(160, &[(0, flags), (offset, value)]);
        }
        if at.vm_shapes == 0 {
            let entries = self.memory.add_words(&[u64::MAX, ids[0], 0, 1, ids[0], value, 2, ids[1], 0]);
            let table = self.memory.object(64, &[(at.table_entries, entries), (at.table_end, 3)]);
            let extension = self.memory.object(16, &[(at.class_variables, table)]);
            return self.memory.object(40, &[(0, flags), (at.class_extension, extension)]);
        }
        let mut parent = 0;
        for (id, count) in ids.into_iter().zip(1..) {
            let shape = self.shapes.0 + self.shapes.1 * at.shape_size;
            self.memory.set(shape + at.shape_name, id);
            self.memory.set(shape + at.shape_next_index, count);
            self.memory.write(shape + at.shape_parent, &(parent as u32).to_le_bytes());
            parent = self.shapes.1;
            self.shapes.1 += 1;
        }
        let values = self.memory.add_words(&[value, 0]);
        self.memory.object(160, &[(0, flags | parent << 32), (at.class_variables, values)])
    }

    pub(super) fn class(&mut self, name: &str) -> u64 {
        let name = self.string(name);
        self.class_with(kind::CLASS, (self.at.class_path, "__classpath__"), name)
    }

    /// Code of 700 positions in `jobs.rb`. It begins on line 10, and has a new line at every 50th position.
    pub(super) fn iseq(&mut self, label: &str, base_label: &str, method_iseq: Option<u64>) -> u64 {
        let (at, starts) = (self.at.clone(), Vec::from_iter((0..700).step_by(50)));
        let [label, base_label, path] =
            [label, base_label, "/srv/shop/lib/jobs.rb"].map(|it| self.string(it));
        let (path, index) = (self.pair([path, 0]), self.memory.add_words(&index_of(&starts, 700)));
        let lines = Vec::from_iter((0..starts.len() as u64).map(|it| (it * at.line_size, 11 + it)));
        let lines = self.memory.object(16 * at.line_size, &lines);
        let iseq = self.memory.object(40, &[(0, kind::ISEQ)]);
        #[rustfmt::skip]
        let body = self.memory.object(200, &[
            (at.body_size, 700), (at.body_instructions, 16 * iseq),
            (at.body_path, path), (at.body_label, label), (at.body_base_label, base_label),
            (at.body_first_line, 10 << at.first_line_shift), (at.body_method_iseq, method_iseq.unwrap_or(iseq)),
            (at.body_lines, lines), (at.body_line_count, starts.len() as u64), (at.body_line_index, index),
        ]);
        self.memory.set(iseq + at.iseq_body, body);
        iseq
    }

    pub(super) fn method(&mut self, owner: u64, name: &str, (sort, iseq): (u64, u64)) -> u64 {
        let (at, id) = (self.at.clone(), self.id(name));
        let fields =
            [(0, sort), (at.definition_iseq, iseq), (at.definition_name, id), (at.definition_serial, id)];
        let definition = self.memory.object(48, &fields);
        self.memory.object(
            40,
            &[(0, kind::METHOD_ENTRY), (at.method_definition, definition), (at.method_owner, owner)],
        )
    }

    /// Pushes a frame that is running the instruction at `position`, and returns its environment.
    pub(super) fn push(
        &mut self,
        flags: u64,
        (iseq, position): (u64, u64),
        [slot, enclosing]: [u64; 2],
    ) -> u64 {
        let environment = self.memory.add_words(&[slot, enclosing | 1, flags]) + 16;
        let top = self.memory.word(self.context + 16).unwrap() - self.at.frame_size;
        let pc = 16 * iseq + 8 * (position + 1);
        for (address, word) in
            [(self.context + 16, top), (top, pc), (top + 16, iseq), (top + 32, environment)]
        {
            self.memory.set(address, word);
        }
        environment
    }

    fn add_frames(&mut self) {
        let (job, array) = (self.class("Job"), self.class("Array"));
        let attached = (self.at.class_attached, "__attached__");
        let singleton = self.class_with(kind::CLASS | self.at.singleton_flag, attached, job);
        let [create, perform] = ["create", "perform"].map(|name| self.iseq(name, name, None));
        let block = self.iseq("block in perform", "perform", Some(perform));
        let methods =
            [(singleton, "create", (0, create)), (job, "perform", (0, perform)), (array, "each", (1, 0))];
        let methods = methods.map(|(owner, name, definition)| self.method(owner, name, definition));
        let special = self.memory.add_words(&[kind::SPECIAL_VARIABLES, methods[1]]);

        self.push(frame::DUMMY | frame::IS_LOCAL | frame::FINISH, (0, 0), [0, 0]);
        self.push(frame::METHOD | frame::IS_LOCAL | frame::FINISH, (create, 49), [methods[0], 0]);
        let enclosing = self.push(frame::METHOD | frame::IS_LOCAL, (perform, 50), [special, 0]);
        self.push(frame::C_METHOD | frame::IS_LOCAL, (0, 0), [methods[2], 0]);
        self.push(frame::BLOCK | frame::FINISH, (block, 699), [0, enclosing]);
    }
}
