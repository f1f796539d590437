//! A profile as the text formats show it: stacks of names under their threads' names.

use std::borrow::Cow;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::numbered::Numbered;
use crate::pipeline::{Column, Location, Profile, StackId, StackTree};

/// `text` with a space for each character that a terminal, a line-based file or XML would not
/// take as text: control characters, line separators and overrides of the writing direction.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |it: char| {
        it.is_control()
            || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    let is_plain = text.bytes().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(&byte));
    if !is_plain && text.contains(acts) { text.replace(acts, " ").into() } else { text.into() }
}

/// `name` as a field of folded stacks: printable, not empty, and without `;`.
pub(crate) fn field(name: &str) -> Cow<'_, str> {
    match printable(name) {
        name if name.is_empty() => "[unnamed]".into(),
        name if name.contains(';') => name.replace(';', ":").into(),
        name => name,
    }
}

/// What was profiled and the view's name, such as `app on-cpu`.
pub(crate) fn title_of(profile: &Profile, column: &Column<'_>) -> String {
    profile.subjects().chain([column.table.view.name.as_str()]).collect::<Vec<_>>().join(" ")
}

/// Rows that differ only in addresses, lines, ids or labels are one stack here.
pub(crate) struct NamedStacks {
    /// Printable, not empty, and without `;`.
    names: IndexSet<String, FxBuildHasher>,
    pub tree: StackTree,
    /// The value of each stack itself, without its callees; indexed by [`StackId::index`].
    pub values: Vec<i128>,
}

impl NamedStacks {
    /// The tasks and threads in `merged` go by the names of their groups.
    pub(crate) fn new(profile: &Profile, column: &Column<'_>, merged: &Numbered<'_>) -> Self {
        let mut names = IndexSet::<String, FxBuildHasher>::default();
        let mut number = |name: &str| {
            let name = field(name);
            names.get_index_of(&*name).unwrap_or_else(|| names.insert_full(name.into_owned()).0) as u32
        };
        let by_location: Vec<SmallVec<[u32; 4]>> = (profile.locations().iter())
            .map(|location| match merged.group_of_frame(location) {
                Some(group) => [number(group)].into_iter().collect(),
                None => location.names().rev().map(|name| number(&name)).collect(),
            })
            .collect();

        let (mut tree, mut of_row) = (StackTree::default(), Vec::with_capacity(column.table.rows.len()));
        // A cache by the profile's stack id: the thread that the stack was last named under, and the result.
        let (mut known, mut unknown) = (vec![(0u32, StackId::EMPTY); profile.stacks().len()], Vec::new());
        for (rows, thread) in column.table.rows.chunk_by(|a, b| thread_name(a) == thread_name(b)).zip(1..) {
            let name = thread_name(&rows[0]).map(|name| merged.group_of_thread(name).unwrap_or(name));
            let root = name.map(|name| tree.push(StackId::EMPTY, number(name)));
            known[StackId::EMPTY.index()] = (thread, root.unwrap_or_default());
            for row in rows {
                let mut stack = row.stack;
                while known[stack.index()].0 != thread
                    && let Some((caller, location)) = profile.stacks().pop(stack)
                {
                    unknown.push((stack, location));
                    stack = caller;
                }
                let mut named = known[stack.index()].1;
                for (stack, location) in unknown.drain(..).rev() {
                    named = by_location[location as usize]
                        .iter()
                        .fold(named, |caller, name| tree.push(caller, *name));
                    known[stack.index()] = (thread, named);
                }
                if named == StackId::EMPTY {
                    named = tree.push(named, number(Location::NO_STACK));
                }
                of_row.push(named);
            }
        }
        drop((known, by_location));
        let mut values = vec![0; tree.len()];
        for (row, named) in column.table.rows.iter().zip(of_row) {
            values[named.index()] += i128::from(column.value(row));
        }
        Self { names, tree, values }
    }

    pub(crate) fn name(&self, number: u32) -> &str {
        &self.names[number as usize]
    }
}

fn thread_name(row: &crate::pipeline::Row) -> Option<&str> {
    row.origin.thread.as_ref().map(|thread| &*thread.name)
}
