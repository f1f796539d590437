//! What is kept of a type: only the ways from a value to the things in it that matter, which are suspended functions
//! and lists of tasks. Addresses are the process's.

use std::sync::Arc;

use crate::pipeline::Location;
use crate::runtimes::Memory;

/// A longer slice is taken for damage. A runtime has a slice of about four lists for each worker.
const MAX_ELEMENTS: u64 = 1 << 14;

/// An index in [`Layout::shapes`](super::layout::Layout::shapes).
pub(super) type ShapeId = usize;

/// A value within another: its offset, and its shape.
pub(super) type Part = (u64, ShapeId);

pub(super) enum Shape {
    /// A struct or a tuple.
    Parts(Vec<Part>),
    Enum(Enum),
    Pointer(ShapeId),
    /// A pointer to a slice. The first two are the offsets of its words.
    Slice {
        pointer: u64,
        length: u64,
        stride: u64,
        element: ShapeId,
    },
    /// A pointer to a `dyn Future`, by the offsets of its words.
    Dyn {
        pointer: u64,
        vtable: u64,
    },
    /// A frame of a task's stack, and what it waits for if that has a shape.
    Frame(Arc<Location>, Option<Part>),
    /// A `JoinHandle`, by the offset of its pointer to a task.
    Join(u64),
    /// A `LinkedList` of tasks, by the offsets of its two pointers.
    List {
        head: u64,
        tail: u64,
    },
}

pub(super) struct Enum {
    /// The offset and the size of the discriminant. The size is from 0 to 8.
    pub discriminant: (u64, usize),
    /// A variant without a value stands for all other values.
    pub variants: Vec<(Option<u64>, Option<Part>)>,
}

impl Shape {
    /// The addresses and shapes of the values that the one at `address` holds or points to just now. There are none
    /// for the last four kinds, which the caller tells apart.
    pub(super) fn contents(&self, memory: &dyn Memory, address: u64) -> Option<Vec<(u64, ShapeId)>> {
        let word = |offset: u64| memory.word(address.wrapping_add(offset));
        let within = |(offset, shape): &Part| (address.wrapping_add(*offset), *shape);
        Some(match self {
            Self::Parts(parts) => parts.iter().map(within).collect(),
            Self::Enum(Enum { discriminant: (offset, size), variants }) => {
                let mut bytes = [0; 8];
                memory.read(address.wrapping_add(*offset), bytes.get_mut(..*size)?)?;
                let find = |value| variants.iter().find(|it| it.0 == value);
                find(Some(u64::from_le_bytes(bytes))).or_else(|| find(None))?.1.iter().map(within).collect()
            }
            Self::Pointer(target) => vec![(word(0)?, *target)],
            Self::Slice { pointer, length, stride, element } => {
                let (first, length) = (word(*pointer)?, word(*length).filter(|it| *it <= MAX_ELEMENTS)?);
                (0..length).map(|index| (first.wrapping_add(index.wrapping_mul(*stride)), *element)).collect()
            }
            Self::Dyn { .. } | Self::Frame(..) | Self::Join(_) | Self::List { .. } => Vec::new(),
        })
    }
}
