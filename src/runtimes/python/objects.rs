//! Reads Python's plain objects, such as strings and lists. Whatever cannot be read, or has the wrong type,
//! gives `None`. Their layouts are in <https://github.com/python/cpython/tree/main/Include/cpython>.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;

use super::{Offsets, cython_coroutines};
use crate::runtimes::Memory;
use crate::runtimes::memory::ADDRESSES;

/// Longer names are cut. `python.h` has the same limit.
const MAX_CHARACTERS: u64 = 2048;
/// The most that is read at once: a table of lines, a dict's entries or a set's.
const MAX_BYTES: u64 = 32 << 20;
const MAX_BASES: usize = 32;
const HEAP_TYPE: u64 = 1 << 9;

/// The types that are looked into, by their `tp_name`, since most are not exported. A subclass is of its
/// base's kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Kind {
    Str,
    Int,
    Tuple,
    List,
    Set,
    #[strum(serialize = "collections.deque")]
    Deque,
    Dict,
    Type,
    Code,
    Frame,
    Function,
    Method,
    #[strum(serialize = "builtin_function_or_method")]
    BuiltIn,
    /// It holds a function in one of its first three fields.
    #[strum(serialize = "property", serialize = "staticmethod", serialize = "classmethod")]
    Descriptor,
    #[strum(serialize = "functools.partial")]
    Partial,
    #[strum(serialize = "coroutine", serialize = "iterable_coroutine")]
    #[strum(serialize = "generator", serialize = "async_generator")]
    Generator,
    /// A generator or coroutine that Cython compiled, which has what it awaits at this offset.
    #[strum(disabled)]
    Compiled(u16),
    /// A wrapper of the object in its first field.
    #[strum(serialize = "cell", serialize = "weakref", serialize = "weakref.ReferenceType")]
    #[strum(serialize = "coroutine_wrapper", serialize = "TaskWakeupMethWrapper")]
    #[strum(serialize = "async_generator_asend", serialize = "async_generator_athrow")]
    #[strum(serialize = "anext_awaitable")]
    Wrapper,
    #[strum(serialize = "_asyncio.Future")]
    Future,
    /// What `await` makes of a future.
    #[strum(serialize = "_asyncio.FutureIter")]
    FutureIterator,
    #[strum(serialize = "_asyncio.Task")]
    Task,
    #[strum(serialize = "greenlet.greenlet")]
    Greenlet,
    #[strum(disabled)]
    Other,
}

/// The kinds of the types that have been met, by address.
pub(super) type Kinds = RefCell<FxHashMap<u64, Kind>>;

#[derive(Clone, Copy)]
pub(super) struct Objects<'a> {
    pub memory: &'a dyn Memory,
    pub at: &'a Offsets,
    pub kinds: &'a Kinds,
    /// How many more reads are allowed. It bounds every walk, whatever the memory holds.
    pub reads_left: &'a Cell<u64>,
}

impl Objects<'_> {
    pub(super) fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.reads_left.set(self.reads_left.get().checked_sub(1 + bytes.len() as u64 / 64)?);
        self.memory.read(Some(address).filter(|it| ADDRESSES.contains(it))?, bytes)
    }

    pub(super) fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub(super) fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        (length <= MAX_BYTES && length / 64 < self.reads_left.get()).then_some(())?;
        let mut bytes = vec![0; length as usize];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub(super) fn words(&self, address: u64, count: u64) -> Option<Vec<u64>> {
        let bytes = self.bytes(address, count.checked_mul(8)?)?;
        Some(bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect())
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    pub(super) fn int(&self, address: u64) -> Option<i32> {
        self.array(address).map(i32::from_le_bytes)
    }

    pub(super) fn byte(&self, address: u64) -> Option<u8> {
        self.array(address).map(u8::from_le_bytes)
    }

    /// The pointer at `address`, unless it is null. From 3.14, a frame's references have tags.
    pub(super) fn pointer(&self, address: u64) -> Option<u64> {
        as_pointer(self.word(address)? & !3)
    }

    pub(super) fn type_of(&self, object: u64) -> Option<u64> {
        self.pointer(object + self.at.object_type)
    }

    /// The objects from `first` on, each of which points to the next at `link`. A cycle ends them.
    pub(super) fn chain(&self, first: Option<u64>, link: u64) -> impl Iterator<Item = u64> {
        let (mut met, all) = (0, std::iter::successors(first, move |it| self.pointer(it + link)));
        all.zip(1u64..).map_while(move |(object, count)| {
            let is_new = object != met;
            met = if count.is_power_of_two() { object } else { met };
            is_new.then_some(object)
        })
    }

    /// The beginning of the C string to which `address` points.
    pub(super) fn c_text(&self, address: u64) -> Option<Vec<u8>> {
        let name = as_pointer(self.word(address)?)?;
        (name..name + 64).map(|at| self.byte(at)).take_while(|byte| *byte != Some(0)).collect()
    }

    pub(super) fn is_heap_type(&self, class: u64) -> bool {
        self.word(class + self.at.type_flags).is_some_and(|flags| flags & HEAP_TYPE != 0)
    }

    pub(super) fn kind(&self, object: u64) -> Kind {
        let Some(class) = self.type_of(object) else { return Kind::Other };
        if let Some(kind) = self.kinds.borrow().get(&class) {
            return *kind;
        }
        let mut kind = Kind::Other;
        for base in self.chain(Some(class), self.at.type_base).take(MAX_BASES) {
            let Some(name) = self.c_text(base + self.at.type_name) else { return Kind::Other };
            let named =
                str::from_utf8(cython_coroutines::without_module(&name)).ok().and_then(|it| it.parse().ok());
            // A user's class could be called `list`, so a name without a dot counts only for a static type.
            if let Some(found) = named.filter(|_| name.contains(&b'.') || !self.is_heap_type(base)) {
                let awaited =
                    (found == Kind::Generator).then(|| cython_coroutines::awaited_offset(self, base));
                kind = awaited.flatten().map_or(found, Kind::Compiled);
                break;
            }
        }
        if self.reads_left.get() > 0 {
            self.kinds.borrow_mut().insert(class, kind);
        }
        kind
    }

    /// `object`, if it is of this kind.
    pub(super) fn of_kind(&self, kind: Kind, object: u64) -> Option<u64> {
        (self.kind(object) == kind).then_some(object)
    }

    /// What a cell, a weak reference, a module or a wrapper holds.
    pub(super) fn first_field(&self, object: u64) -> Option<u64> {
        self.pointer(object + self.at.object_size)
    }

    pub(super) fn length(&self, object: u64) -> Option<u64> {
        self.word(object + self.at.object_length).filter(|length| *length < 1 << 32)
    }

    /// Reads a `str`. Its type is not checked, since BPF copies only the string object itself.
    pub(super) fn text(&self, object: u64) -> Option<String> {
        let state = self.int(object + self.at.text_state)? >> self.at.text_kind_bit;
        let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        (width == 1 || (matches!(width, 2 | 4) && !is_ascii)).then_some(())?;
        let start = match (is_compact, is_ascii) {
            (true, true) => object + self.at.text_ascii,
            (true, false) => object + self.at.text_wide,
            (false, _) => self.pointer(object + self.at.text_wide)?,
        };
        let bytes = self.bytes(start, self.length(object)?.min(MAX_CHARACTERS) * width as u64)?;
        let limit = if is_ascii { 0x7f } else { u32::from(char::MAX) };
        let characters = bytes.chunks(width).map(|unit| {
            let number = unit.iter().rfold(0, |number, byte| number << 8 | u32::from(*byte));
            // Python keeps the bytes of a path that is not UTF-8 as lone surrogates.
            (number <= limit).then(|| char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER))
        });
        characters.collect()
    }

    /// The `str` to which `address` points.
    pub(super) fn text_at(&self, address: u64) -> Option<String> {
        self.text(self.pointer(address)?)
    }

    pub(super) fn is_text(&self, object: u64, wanted: &str) -> bool {
        self.length(object) == Some(wanted.len() as u64) && self.text(object).is_some_and(|it| it == wanted)
    }

    /// A number that is not negative and fits in 64 bits.
    pub(super) fn integer(&self, object: u64) -> Option<u64> {
        const DIGIT_BITS: u32 = 30;
        let size = self.length(self.of_kind(Kind::Int, object)?)?;
        let digits = Some(if self.at.minor >= 12 { size >> 3 } else { size }).filter(|it| *it <= 3)?;
        (0..digits).try_rfold(0u64, |number, index| {
            let digit = self.int(object + self.at.integer_digits + 4 * index)?;
            number.checked_mul(1 << DIGIT_BITS)?.checked_add(digit.try_into().ok()?)
        })
    }

    /// The oldest member of a deque. `dequeobject` in `Modules/_collectionsmodule.c` has its length,
    /// its first and last blocks, and an index into each. A block has a link before its members.
    pub(super) fn front(&self, deque: u64) -> Option<u64> {
        let fields = self.words(self.of_kind(Kind::Deque, deque)? + self.at.object_length, 4)?;
        let [length, block, _, index] = fields[..] else { return None };
        (length > 0 && index < 64).then_some(())?;
        self.pointer(as_pointer(block)? + 8 + 8 * index)
    }

    /// The members of a tuple, a list or a set.
    pub(super) fn items(&self, object: u64) -> Option<Vec<u64>> {
        let (words, stride) = match self.kind(object) {
            Kind::Tuple => (self.words(object + self.at.tuple_items, self.length(object)?)?, 1),
            Kind::List => (self.words(self.pointer(object + self.at.list_items)?, self.length(object)?)?, 1),
            Kind::Set => {
                let slots = self.word(object + self.at.set_mask)?.checked_add(1)?;
                (self.words(self.pointer(object + self.at.set_table)?, slots.checked_mul(2)?)?, 2)
            }
            _ => return None,
        };
        // A set's slot is a member and its hash, which is -1 once the member has been removed.
        let slots = words.chunks(stride).filter(|slot| slot.get(1) != Some(&u64::MAX));
        Some(slots.filter_map(|slot| as_pointer(slot[0])).collect())
    }
}

pub(super) fn as_pointer(word: u64) -> Option<u64> {
    ADDRESSES.contains(&word).then_some(word)
}
