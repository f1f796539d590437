//! Folded stacks: `thread;root;…;leaf value`, one line a stack.

use std::cmp::Ordering;
use std::io::{self, BufWriter, Write};

use super::common::names::NamedStacks;
use super::common::numbered::Numbered;
use crate::pipeline::{Profile, Sink, StackId};

sink_struct! {
    /// Writes one view as folded stacks, with lines in the order of their bytes.
    Folded
}

impl<W: Write + Send> Sink for Folded<W> {
    /// The text can be far larger than the tree, so each node's children are sorted and written in turn.
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let column = self.selection.column(profile)?;
        let (stacks, kind) = (NamedStacks::new(profile, &column, &Numbered::default()), column.value_type());
        let callees = stacks.tree.callees();
        let mut output = BufWriter::with_capacity(64 << 10, &mut self.output);
        let mut line = Vec::new();
        // Each entry is the length of the prefix that a line shares with the one before, and the rest of it.
        let mut pending = Vec::new();
        let mut caller = Some(StackId::EMPTY);
        loop {
            let first = pending.len();
            for (stack, name) in caller.into_iter().flat_map(|caller| callees.of(caller)) {
                let (name, value) = (stacks.name(name), stacks.values[stack.index()]);
                pending.extend(
                    (value != 0).then(|| (line.len(), Rest::Value(name, format!(" {}", kind.number(value))))),
                );
                pending.extend(callees.has_any(stack).then_some((line.len(), Rest::Callees(name, stack))));
            }
            pending[first..].sort_unstable_by(|a, b| b.1.order(&a.1));
            let Some((length, rest)) = pending.pop() else { break };
            line.truncate(length);
            rest.parts().iter().for_each(|part| line.extend_from_slice(part.as_bytes()));
            caller = match rest {
                Rest::Callees(_, stack) => Some(stack),
                Rest::Value(..) => {
                    line.push(b'\n');
                    output.write_all(&line).map(|()| None)?
                }
            };
        }
        output.flush()
    }
}

/// What follows a prefix: a frame's name, and then either its value or its callees.
enum Rest<'a> {
    Value(&'a str, String),
    Callees(&'a str, StackId),
}

impl Rest<'_> {
    fn parts(&self) -> [&str; 2] {
        match self {
            Self::Value(name, value) => [name, value],
            Self::Callees(name, _) => [name, ";"],
        }
    }

    /// Compares the text of the two. The names mostly decide it, and slices compare far faster than
    /// iterators.
    fn order(&self, other: &Self) -> Ordering {
        let [own, others] = [self, other].map(|it| it.parts().map(str::as_bytes));
        let shared = own[0].len().min(others[0].len());
        let [rest, other_rest] = [own, others].map(|[name, end]| name[shared..].iter().chain(end));
        own[0][..shared].cmp(&others[0][..shared]).then_with(|| rest.cmp(other_rest))
    }
}
