//! Folded stacks: `thread;root;…;leaf value`, one line a stack.

use std::io::{self, BufWriter, Write};

use super::names::NamedStacks;
use crate::pipeline::{Profile, Selection, Sink, StackId};

/// Writes one view as folded stacks, with lines in the order of their bytes.
pub struct Folded<W> {
    output: W,
    selection: Selection,
}

impl<W: Write> Folded<W> {
    /// A sink that writes the first view's default value to `output`.
    pub fn new(output: W) -> Self {
        Self { output, selection: Selection::default() }
    }

    /// Writes another view or value.
    #[must_use]
    pub fn select(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }
}

impl<W: Write + Send> Sink for Folded<W> {
    /// The text can be far larger than the tree, so it is sorted node by node and never held.
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let stacks = NamedStacks::new(profile, &self.selection.column(profile)?);
        let callees = stacks.tree.callees(|name| name);
        let mut output = BufWriter::with_capacity(64 << 10, &mut self.output);
        let mut line = String::new();
        // Each is the length of a line's beginning, the text after it, and the stack that goes on.
        let mut pending = vec![(0, String::new(), Some(StackId::EMPTY))];
        while let Some((length, text, goes_on)) = pending.pop() {
            line.truncate(length);
            line.push_str(&text);
            let Some(caller) = goes_on else {
                writeln!(output, "{line}")?;
                continue;
            };
            let first = pending.len();
            for &(stack, name) in callees.of(caller) {
                let (name, value) = (stacks.name(name), stacks.values[stack.index()]);
                if value != 0 {
                    pending.push((line.len(), format!("{name} {value}"), None));
                }
                if !callees.of(stack).is_empty() {
                    pending.push((line.len(), format!("{name};"), Some(stack)));
                }
            }
            pending[first..].sort_unstable_by(|a, b| b.1.cmp(&a.1));
        }
        output.flush()
    }
}
