//! The view `io` with stacks that are made of its calls' fields, such as process, path and call.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::call_table::Entry;
use crate::pipeline::profile::table_builder::TableBuilder;
use crate::pipeline::profile::{Origin, Profile, ProfileBuilder, Table};
use crate::pipeline::{FileCall, Location, SelectError, Selection, StackId, StackMap, View};

/// Something about a file call that gives it frames; see [`Profile::regroup`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// The process's id.
    Pid,
    /// The thread's id.
    Tid,
    /// The thread's name.
    Comm,
    /// A frame for each part of the path. A second path follows a frame `->`.
    Path,
    /// The call's name.
    Call,
    /// What the file is opened with.
    Flags,
    /// The error's name, or `OK`.
    Errno,
    /// The code that made the call.
    Stack,
}

struct Regrouping<'a> {
    profile: &'a Profile,
    fields: &'a [Field],
    builder: ProfileBuilder,
    /// The builder's numbers of the profile's locations.
    code: FxHashMap<u32, u32>,
    /// The latest stack's named frames. Entries are sorted by path, so the next mostly begins alike.
    latest: Vec<(Cow<'a, str>, u32)>,
    depth: usize,
}

impl Profile {
    /// A profile of the view `io` alone, whose stacks are the values of `fields`, root first.
    ///
    /// With both the path and the stack, a call whose stack is another's has `[stack not sampled]`.
    pub fn regroup(&self, fields: &[Field]) -> Result<Self, SelectError> {
        let Table { view, lost, .. } = Selection::of_view(View::IO).column(self)?.table;
        let mut regrouping = Regrouping {
            profile: self,
            fields,
            builder: ProfileBuilder::default(),
            code: FxHashMap::default(),
            latest: Vec::new(),
            depth: 0,
        };
        let mut table = TableBuilder::new(view.clone());
        table.lost = *lost;
        for entry in self.files.table.entries() {
            let values = &entry.values[..view.values.len().min(4)];
            table.add_row((0, regrouping.stack_of(&entry)), entry.values[0].unsigned_abs(), values);
        }
        let mut builder = regrouping.builder;
        (builder.about, builder.binaries) = (self.about.clone(), self.binaries.clone());
        builder.tables.push(table);
        builder.origins.insert(Origin::default());
        Ok(Self { files: self.files.with_stacks(&StackMap::default()), ..builder.finish() })
    }
}

impl<'a> Regrouping<'a> {
    fn stack_of(&mut self, entry: &Entry) -> StackId {
        let table = &*self.profile.files.table;
        let (origin, code) = &self.profile.files.contexts[entry.key.context as usize];
        let operation = &table.operations[entry.key.operation as usize];
        let thread = origin.thread.as_ref();
        let task = thread.and_then(|thread| thread.task);
        let no_thread =
            if origin.labels.contains_key(Origin::OTHER) { Origin::OTHER } else { FileCall::UNKNOWN };
        let id = |id: Option<u32>| id.map_or(Cow::Borrowed(no_thread), |id| id.to_string().into());
        self.depth = 0;
        self.fields.iter().fold(StackId::EMPTY, |stack, field| match field {
            Field::Pid => self.push(stack, id(task.map(|task| task.pid))),
            Field::Tid => self.push(stack, id(task.map(|task| task.tid))),
            Field::Comm => self.push(stack, thread.map_or(no_thread, |thread| &thread.name)),
            Field::Call => self.push(stack, &*operation.call),
            Field::Flags => self.push(stack, operation.flags.as_deref().unwrap_or("[no flags]")),
            Field::Errno => self.push(stack, operation.error.as_deref().unwrap_or("OK")),
            Field::Path => {
                let [first, second] = entry.key.paths.map(|path| table.path(path).map(|it| &**it));
                let second = second.into_iter().flat_map(|path| ["->"].into_iter().chain(parts(path)));
                let all = parts(first.unwrap_or("[no file]")).chain(second);
                all.fold(stack, |stack, part| self.push(stack, part))
            }
            Field::Stack if operation.has_borrowed_stack && self.fields.contains(&Field::Path) => {
                self.push(stack, "[stack not sampled]")
            }
            Field::Stack => self.push_code(stack, *code),
        })
    }

    fn push(&mut self, caller: StackId, name: impl Into<Cow<'a, str>>) -> StackId {
        let name = name.into();
        if self.latest.get(self.depth).is_none_or(|(latest, _)| *latest != name) {
            let location = self.builder.add_location(Location::named(&name));
            self.latest.truncate(self.depth);
            self.latest.push((name, location));
        }
        self.depth += 1;
        self.builder.add_stack(caller, self.latest[self.depth - 1].1)
    }

    /// The innermost frame of `code` is the call, which is a field of its own.
    fn push_code(&mut self, caller: StackId, code: StackId) -> StackId {
        let frames: Vec<_> = self.profile.stacks.frames(code).skip(1).collect();
        if frames.is_empty() {
            return self.push(caller, Location::NO_STACK);
        }
        frames.into_iter().rev().fold(caller, |caller, frame| {
            let location = || self.builder.add_location(self.profile.locations[frame as usize].clone());
            let location = *self.code.entry(frame).or_insert_with(location);
            self.builder.add_stack(caller, location)
        })
    }
}

/// `/var/log` is `/var` and `/log`.
fn parts(mut path: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = path.bytes().skip(1).position(|byte| byte == b'/').map_or(path.len(), |it| it + 1);
        let part;
        (part, path) = path.split_at(end);
        (!part.is_empty()).then_some(part)
    })
}
