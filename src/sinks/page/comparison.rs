//! The page that sets two profiles side by side.

use std::io::{self, Write};

use super::document::{Document, Entry, Kind, Names, Origin, View, text};
use super::html;
use crate::pipeline::StackId;
use crate::sinks::Picture;

/// Two profiles whose functions have been matched.
pub(crate) struct Comparison<'a> {
    /// The stacks with both profiles' values. Its frames are indices of `names`.
    pub picture: Picture<'a>,
    pub view: &'a str,
    /// Function names as in folded stacks, each followed by its file or binary if another has the same name.
    pub names: &'a [&'a str],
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
            let (name, kind) =
                name.strip_suffix("_[k]").map_or((name, Kind::Native), |it| (it, Kind::Kernel));
            let function = names.function(name.into(), home.into(), kind);
            [1, function, 0, 0].into_iter().for_each(|number| numbers.push(number));
            functions.push(function);
        }
        names.finish(head);

        let callees = self.picture.tree.callees();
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

        head.title = text(self.picture.title);
        head.notes = self.notes.iter().map(|note| text(note)).collect();
        head.flagged = Some(self.flagged.iter().map(|name| functions[*name as usize]).collect());
        head.origins = vec![Origin::default()];
        head.opening = (0, 1);
        head.timeline = (1, 0);
        head.views = vec![View {
            name: text(self.view),
            values: ["base", "new"].map(|name| (name.into(), text(&self.picture.value.unit))).into(),
            main: 1,
            excuses: Vec::from_iter(entries.is_empty().then(|| "Neither profile has any samples.".into())),
            ..View::default()
        }];
        html::write(&document, output)
    }

    fn own(&self, stack: StackId) -> [i128; 2] {
        [self.picture.base.unwrap_or_default(), self.picture.values]
            .map(|values| values.get(stack.index()).copied().unwrap_or(0))
    }
}
