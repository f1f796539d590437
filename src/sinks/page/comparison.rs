//! The page and the picture that set two profiles side by side.

use std::io::{self, Write};

use super::document::{Document, Entry, Kind, Names, Origin, View, text};
use super::html;
use crate::pipeline::{StackId, StackTree, ValueType};
use crate::sinks::flame_graph::Picture;

/// Two profiles whose functions have been matched.
pub(crate) struct Comparison<'a> {
    pub title: &'a str,
    pub view: &'a str,
    pub value: &'a ValueType,
    /// Function names as in folded stacks, each followed by its file or binary if another has the same name.
    pub names: &'a [&'a str],
    /// Its frames are indices of `names`.
    pub stacks: &'a StackTree,
    /// The value of each stack itself, without its callees; indexed by [`StackId::index`].
    pub base: &'a [i128],
    pub new: &'a [i128],
    /// The functions that count as regressions, as indices of `names`.
    pub flagged: &'a [u32],
    pub notes: &'a [String],
    /// The text for a browser that runs no scripts.
    pub plain: &'a str,
}

impl Comparison<'_> {
    /// Writes the page.
    pub(crate) fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        let mut document = Document { plain: self.plain.into(), ..Document::default() };
        let Document { head, numbers, .. } = &mut document;
        let mut names = Names::new();
        numbers.push(self.names.len());
        let mut functions = Vec::new();
        for name in self.names {
            let (name, home) =
                name.strip_suffix(')').and_then(|it| it.rsplit_once("  (")).unwrap_or((name, ""));
            let function = match name.strip_suffix("_[k]") {
                Some(name) => names.function(name.into(), home.into(), Kind::Kernel),
                None => names.function(name.into(), home.into(), Kind::Native),
            };
            [1, function, 0, 0].into_iter().for_each(|number| numbers.push(number));
            functions.push(function);
        }
        names.finish(head);

        let callees = self.stacks.callees();
        // Depth first: each stack, its caller's place in this order, and its frame.
        let (mut order, mut pending) = (Vec::new(), vec![(StackId::EMPTY, StackId::EMPTY, 0)]);
        while let Some(next) = pending.pop() {
            let place = StackId::at(order.len());
            pending.extend(callees.of(next.0).iter().map(|&(stack, frame)| (stack, place, frame)));
            order.push(next);
        }
        numbers.stacks(order[1..].iter().map(|&(_, caller, frame)| (caller, frame)));
        let entries = order.iter().enumerate().filter_map(|(place, (stack, ..))| {
            let values = self.own(*stack).map(|value| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            (values != [0, 0]).then_some(Entry {
                origin: 0,
                stack: place,
                bucket: 0,
                values: move |it: usize| values[it],
            })
        });
        let entries: Vec<_> = entries.collect();
        numbers.entries(&entries, 2);

        head.title = text(self.title);
        head.notes = self.notes.iter().map(|note| text(note)).collect();
        head.flagged = Some(self.flagged.iter().map(|name| functions[*name as usize]).collect());
        head.origins = vec![Origin::default()];
        head.opening = (0, 1);
        head.timeline = (1, 0);
        head.views = vec![View {
            name: text(self.view),
            values: ["base", "new"].map(|name| (name.into(), text(&self.value.unit))).into(),
            main: 1,
            excuses: entries
                .is_empty()
                .then(|| "Neither profile has any samples.".into())
                .into_iter()
                .collect(),
            ..View::default()
        }];
        html::write(&document, output)
    }

    /// Writes the SVG, in which widths are the new profile's.
    pub(crate) fn draw(&self, output: &mut dyn Write) -> io::Result<()> {
        let picture = Picture {
            title: self.title,
            subtitle: self.notes.first().map_or("", String::as_str),
            value: self.value,
            tree: self.stacks,
            name: &|number| self.names[number as usize],
            values: self.new,
            base: Some(self.base),
        };
        picture.draw(output)
    }

    fn own(&self, stack: StackId) -> [i128; 2] {
        [self.base, self.new].map(|values| values.get(stack.index()).copied().unwrap_or(0))
    }
}
