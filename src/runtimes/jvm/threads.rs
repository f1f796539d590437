//! Java's names for threads. The kernel has only 15 bytes of each, and calls the main thread `java`.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::methods::Methods;
use super::objects::{Objects, retain_object_fields};
use super::vm_structs::{Field, VmStructs};
use crate::pipeline::Time;
use crate::runtimes::Memory;

/// How many threads are listed, and how many are remembered.
const MAX_THREADS: usize = 32_768;
/// A thread can be renamed at any time, so its name is read again after this long.
const NAME_LASTS: Duration = Duration::from_millis(100);
/// A thread that is not in the list is sought again at doubling intervals, up to this one. The collector's
/// threads never are, and a new thread is not at once.
const MAX_PAUSE: Duration = Duration::from_secs(10);

enum List {
    /// Up to JDK 12: the newest thread, and each one's next.
    Linked { first: Field, next: Field },
    /// A `ThreadsList`, with the newest thread last.
    Array { list: Field, length: Field, threads: Field },
}

#[derive(Default)]
struct Thread {
    /// Its `JavaThread`.
    address: Option<u64>,
    name: Option<Arc<str>>,
    /// Its name before that, and when the change was noticed.
    earlier: Option<(Arc<str>, Time)>,
    due: Time,
    pause: Duration,
}

pub(super) struct Threads {
    list: List,
    os_thread: Field,
    tid: Field,
    object: Field,
    /// Whether `object` points to a reference, and is none itself.
    is_handle: bool,
    vm: VmStructs,
    objects: Option<Objects>,
    by_tid: FxHashMap<u32, Thread>,
}

impl Threads {
    pub(super) fn new(vm: VmStructs) -> Result<Self, &'static str> {
        let list = match vm.field(&["Threads::_thread_list"]) {
            Ok(first) => List::Linked { first, next: vm.field(&["JavaThread::_next"])? },
            Err(_) => List::Array {
                list: vm.field(&["ThreadsSMRSupport::_java_thread_list"])?,
                length: Field { bytes: 4, ..vm.field(&["ThreadsList::_length"])? },
                threads: vm.field(&["ThreadsList::_threads"])?,
            },
        };
        let mut threads = Self {
            list,
            os_thread: vm.field(&["Thread::_osthread", "JavaThread::_osthread"])?,
            tid: Field { bytes: 4, ..vm.field(&["OSThread::_thread_id"])? },
            object: vm.field(&["JavaThread::_threadObj"])?,
            is_handle: vm.has_type("JavaThread::_threadObj", "OopHandle"),
            vm,
            objects: None,
            by_tid: FxHashMap::default(),
        };
        retain_object_fields(&mut threads.vm);
        Ok(threads)
    }

    /// The name that the thread had when the sample was taken.
    pub(super) fn name(
        &mut self,
        memory: &dyn Memory,
        (taken, now): (Time, Time),
        methods: &Methods,
        tid: u32,
    ) -> Option<Arc<str>> {
        if self.by_tid.len() >= MAX_THREADS {
            self.by_tid.clear();
        }
        let mut thread = self.by_tid.remove(&tid).unwrap_or_default();
        if taken >= thread.due {
            let is_it = |address: &u64| self.tid_of(memory, *address) == Some(tid);
            thread.address = thread.address.filter(is_it).or_else(|| self.newest_first(memory).find(is_it));
            let name = thread.address.and_then(|it| self.read_name(memory, methods, it));
            thread.pause = if name.is_some() {
                NAME_LASTS
            } else {
                (2 * thread.pause).clamp(Duration::from_millis(5), MAX_PAUSE)
            };
            thread.due = now.after(thread.pause);
            match name {
                Some(name) if thread.name.as_deref() != Some(&name) => {
                    thread.earlier = thread.name.replace(name.into()).map(|earlier| (earlier, now));
                }
                Some(_) => {}
                // The thread has ended, or its `JavaThread` is another's by now.
                None => thread.address = None,
            }
        }
        let earlier = thread.earlier.as_ref().filter(|(_, noticed)| taken < *noticed);
        let name = earlier.map(|(name, _)| name).or(thread.name.as_ref()).cloned();
        self.by_tid.insert(tid, thread);
        name
    }

    fn tid_of(&self, memory: &dyn Memory, thread: u64) -> Option<u32> {
        Some(self.tid.number(memory, self.os_thread.pointer(memory, thread)?)? as u32)
    }

    fn newest_first<'a>(&self, memory: &'a dyn Memory) -> impl Iterator<Item = u64> + use<'a> {
        let all: Box<dyn Iterator<Item = u64>> = match self.list {
            List::Linked { first, next } => Box::new(memory.list(first.offset, next.offset, MAX_THREADS)),
            List::Array { list, length, threads } => {
                let array = list
                    .pointer(memory, 0)
                    .and_then(|it| length.size(memory, it).zip(threads.pointer(memory, it)));
                let (length, start) = array.unwrap_or_default();
                Box::new((0..length).rev().map_while(move |index| memory.pointer(start + 8 * index)))
            }
        };
        all.take(MAX_THREADS)
    }

    fn read_name(&mut self, memory: &dyn Memory, methods: &Methods, thread: u64) -> Option<String> {
        const THREAD: &str = "java/lang/Thread";
        let mut reference = self.object.number(memory, thread).filter(|it| *it != 0)?;
        if self.is_handle {
            reference = memory.word(reference)?;
        }
        if self.objects.is_none() {
            self.objects = Objects::read(memory, &self.vm, methods.version);
        }
        let objects = self.objects.as_mut()?;
        let object = objects.uncoloured(reference)?;
        // A thread's object points back at it, unless the collector has put another object there.
        memory.word(objects.field(memory, methods, object, (THREAD, "eetop"))?).filter(|it| *it == thread)?;
        let field = objects.field(memory, methods, object, (THREAD, "name"))?;
        objects.text(memory, methods, objects.reference(memory, field)?).filter(|it| !it.is_empty())
    }
}
