//! Names the class that a method belongs to.
//!
//! From 3.3 on, a class has fields for its name and, if it is a singleton class, for its one instance. Before
//! that, both are among its instance variables, as `__classpath__` and `__attached__`.

use super::layout::kind;
use super::objects::{Objects, as_pointer};
use super::symbols::Symbols;

const MAX_VARIABLES: u64 = 256;
/// An `st_table_entry` is a hash, a key and a value.
const ENTRY_BYTES: u64 = 24;
/// The hash of an entry that has been deleted.
const DELETED: u64 = u64::MAX;

pub(super) struct Classes<'a> {
    pub objects: &'a Objects<'a>,
    pub symbols: &'a Symbols,
    /// The address of `ruby_current_vm_ptr`.
    pub vm_pointer: u64,
}

impl Classes<'_> {
    /// What stands before the name of a method of `owner`: `Job#`, or `Job.` for a method of the class itself.
    /// There is nothing for an anonymous class, or for the singleton class of a plain object.
    pub(super) fn prefix(&self, owner: u64) -> Option<String> {
        let (at, flags) = (self.objects.at, self.objects.word(as_pointer(owner)?)?);
        if flags & kind::MASK == kind::CLASS && flags & at.singleton_flag != 0 {
            Some(self.name(self.field(owner, at.class_attached, "__attached__")?)? + ".")
        } else {
            Some(self.name(owner)? + "#")
        }
    }

    fn name(&self, class: u64) -> Option<String> {
        self.objects.word(class).filter(|it| [kind::CLASS, kind::MODULE].contains(&(it & kind::MASK)))?;
        let path = self.objects.text(self.field(class, self.objects.at.class_path, "__classpath__")?)?;
        // A class in an anonymous one has a name with an address, which would differ in every run.
        Some(path).filter(|it| !it.starts_with("#<"))
    }

    /// The object at `offset` in `class`, or if this version has no such field, in its variable `name`.
    fn field(&self, class: u64, offset: u64, name: &str) -> Option<u64> {
        let is_named = |id| self.symbols.text(self.objects, id).is_some_and(|it| it == name);
        as_pointer(match offset {
            0 if self.objects.at.vm_shapes == 0 => self.variable_in_table(class, &is_named)?,
            0 => self.variable_by_shape(class, &is_named)?,
            _ => self.objects.word(class + offset)?,
        })
    }

    /// In 3.1 the variables are in a hash table, whose entries form an array.
    fn variable_in_table(&self, class: u64, is_named: &dyn Fn(u64) -> bool) -> Option<u64> {
        let (objects, at) = (self.objects, self.objects.at);
        let table = objects.pointer(objects.pointer(class + at.class_extension)? + at.class_variables)?;
        let (entries, count) =
            (objects.pointer(table + at.table_entries)?, objects.word(table + at.table_end)?);
        let mut all =
            (0..count.min(MAX_VARIABLES)).map_while(|it| objects.memory.words(entries + it * ENTRY_BYTES));
        all.find(|&[hash, id, _]| hash != DELETED && is_named(id)).map(|[_, _, value]| value)
    }

    /// In 3.2 they are in an array. The class's *shape* names the last of them, and its parent the one before.
    fn variable_by_shape(&self, class: u64, is_named: &dyn Fn(u64) -> bool) -> Option<u64> {
        let (objects, at) = (self.objects, self.objects.at);
        let shapes = objects.pointer(objects.pointer(self.vm_pointer)? + at.vm_shapes)?;
        let shape = |id: u32| (id != 0).then(|| shapes + u64::from(id) * at.shape_size);
        let own = shape((objects.word(class)? >> 32) as u32);
        let chain = std::iter::successors(own, |child| shape(objects.int(child + at.shape_parent)?));
        let found = chain
            .take(MAX_VARIABLES as usize)
            .find(|it| objects.word(it + at.shape_name).is_some_and(is_named))?;
        let index = objects.int(found + at.shape_next_index)?.checked_sub(1)?;
        objects.word(objects.pointer(class + at.class_variables)? + 8 * u64::from(index))
    }
}
