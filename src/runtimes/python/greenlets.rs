//! Greenlets, of version 2 and later. Nothing lists them, so they are sought among all the objects
//! that the collector tracks. Their fields are in
//! <https://github.com/python-greenlet/greenlet/blob/master/src/greenlet/TGreenlet.hpp>.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::Interpreter;
use super::frames::RawFrame;
use super::objects::{Kind, Objects};
use super::threads::{State, Threads};
use crate::pipeline::Time;

const GENERATIONS: u64 = 3;
/// The offsets of the links in a `PyGC_Head`.
const NEXT: u64 = 0;
const PREVIOUS: u64 = 8;
const MAX_OBJECTS: usize = 1 << 22;
/// A quick search reads this many objects at the end of each GC list, where new ones are, at most this often.
const NEWEST_OBJECTS: usize = 1500;
const NEWEST_NANOSECONDS: u64 = 50_000_000;
/// After a full search, the next waits this long for each object that was read. That holds the cost near half
/// a percent of a core.
const REST_NANOSECONDS: u64 = 40_000;

/// The most words of a greenlet's C++ object in which its frame is sought.
const MAX_FIELDS: u64 = 48;
/// In that object, the `StackState` begins this many words before the pointer to the frame.
const STACK_FIELDS: u64 = 6;
/// How far below its `pthread_t` a thread's stack may reach.
const MAX_STACK_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Greenlets {
    /// Some may have ended since.
    pub known: IndexSet<u64, FxBuildHasher>,
    quick_search: Search,
    full_search: Search,
    /// Which word points to the frame. It differs between versions, and is learned from a parked greenlet.
    frame_field: Option<u64>,
}

#[derive(Default)]
struct Search {
    due: Time,
    /// Whether the process has run since the last.
    is_stale: bool,
}

impl Search {
    fn begins(&mut self, now: Time, has_run: bool) -> bool {
        self.is_stale |= has_run;
        now >= self.due && std::mem::take(&mut self.is_stale)
    }
}

/// A greenlet that has begun and not ended.
pub(super) struct Greenlet {
    object: u64,
    /// The frame object that it will go on with; `None` while it runs.
    pub frame: Option<u64>,
    /// Where its native stack ends and begins. While it is parked, the `saved` bytes from `start`
    /// on are at `copy` instead.
    start: u64,
    stop: u64,
    copy: u64,
    saved: u64,
}

impl Greenlets {
    /// Runs whichever search is due, and returns whether it found a new greenlet.
    pub(super) fn search(
        &mut self,
        objects: &Objects<'_>,
        (interpreter, main): (&Interpreter, u64),
        now: Time,
        has_run: bool,
    ) -> bool {
        let (at, before) = (objects.at, self.known.len());
        let gc =
            if at.runtime_gc == 0 { main + at.interpreter_gc } else { interpreter.runtime() + at.runtime_gc };
        let generations = (0..GENERATIONS).map(|it| gc + at.gc_generations + it * at.gc_generation_size);
        let heads: Vec<_> = generations.chain([gc + at.gc_permanent]).collect();
        let mut search = |link: u64, most: usize| {
            // A collection moves objects to another list, so any list's head ends the walk.
            let lists = heads.iter().map(|head| objects.chain(objects.pointer(head + link), link));
            let nodes = lists.flat_map(|list| list.take_while(|node| !heads.contains(node)).take(most));
            let all = nodes.map(|node| node + at.gc_head_size);
            all.inspect(|it| self.known.extend(objects.of_kind(Kind::Greenlet, *it))).count() as u64
        };
        let (wants_newest, wants_all) =
            (self.quick_search.begins(now, has_run), self.full_search.begins(now, has_run));
        if wants_all {
            self.full_search.due =
                Time(now.0 + NEWEST_NANOSECONDS + search(NEXT, MAX_OBJECTS) * REST_NANOSECONDS);
        } else if wants_newest {
            search(PREVIOUS, NEWEST_OBJECTS);
            self.quick_search.due = Time(now.0 + NEWEST_NANOSECONDS);
        }
        let has_found = self.known.len() > before;
        if wants_all {
            self.known.retain(|object| is_greenlet(objects, *object));
        }
        has_found
    }

    pub(super) fn read(&mut self, objects: &Objects<'_>, object: u64) -> Option<Greenlet> {
        // After the object's head come its weak references, its dict, and the C++ object.
        let fields =
            objects.pointer(object + objects.at.object_size + 16).filter(|_| is_greenlet(objects, object))?;
        let with_frame_at = |field: u64| {
            let words = objects.words(fields + 8 * (field - STACK_FIELDS), STACK_FIELDS + 1)?;
            let [start, stop, copy, saved, _, _, frame] = *words else { return None };
            let frame = super::objects::as_pointer(frame);
            let is_sound = start != 0 && start < stop && saved <= stop - start;
            let is_frame_valid = || frame.is_none_or(|it| objects.kind(it) == Kind::Frame);
            (is_sound && is_frame_valid()).then_some(Greenlet { object, frame, start, stop, copy, saved })
        };
        if self.frame_field.is_none() {
            self.frame_field =
                (STACK_FIELDS..MAX_FIELDS).find(|it| with_frame_at(*it).is_some_and(|it| it.frame.is_some()));
        }
        with_frame_at(self.frame_field?)
    }
}

/// Checks the reference count too, since a freed object keeps its type pointer.
fn is_greenlet(objects: &Objects<'_>, object: u64) -> bool {
    objects.word(object).is_some_and(|references| references != 0) && objects.kind(object) == Kind::Greenlet
}

impl Greenlet {
    /// Whether it is its thread's main greenlet, which owns the whole stack.
    pub(super) fn is_main(&self) -> bool {
        self.stop == u64::MAX
    }

    /// gevent's name for it if it has been given one, and else that of its class.
    pub(super) fn name(&self, objects: &Objects<'_>) -> Option<String> {
        let given = objects.attribute(self.object, "name");
        let given = given.and_then(|it| objects.text(objects.of_kind(Kind::Str, it)?));
        given.or_else(|| self.is_main().then(|| "main".into())).or_else(|| {
            let class = objects.c_text(objects.type_of(self.object)? + objects.at.type_name)?;
            String::from_utf8_lossy(&class).rsplit('.').next().map(Into::into)
        })
    }

    /// Finds its thread by address: a `pthread_t` lies at the top of its thread's stack, except for `main`'s.
    pub(super) fn thread(&self, threads: &Threads, main: u32) -> Option<State> {
        // `start` is not valid in a running greenlet, nor is `stop` in a main one.
        let place = if self.is_main() { self.start } else { self.stop };
        let above =
            threads.all().filter(|it| it.tid != main && it.pthread.wrapping_sub(place) < MAX_STACK_BYTES);
        above.min_by_key(|it| it.pthread).or_else(|| threads.all().find(|it| it.tid == main))
    }

    /// Appends the frames of a parked one. From 3.12, their chain leads through its native stack,
    /// unless greenlet has taken those links out.
    pub(super) fn walk(&self, objects: &Objects<'_>, frames: &mut Vec<RawFrame>) -> Option<()> {
        let top = match objects.at.frame_object_frame {
            0 => self.frame?,
            offset => objects.pointer(self.frame? + offset)?,
        };
        let memory = |address: u64, bytes: &mut [u8]| {
            let within = Some(address.wrapping_sub(self.start)).filter(|it| *it < self.saved);
            objects.memory.read(within.map_or(address, |it| self.copy.wrapping_add(it)), bytes)
        };
        Objects { memory: &memory, ..*objects }.walk((top, None), false, frames)
    }
}
