//! The page that sets two profiles side by side.

use std::io::{self, Write};

use super::document::{Document, Kind, Names, Origin, View, text};
use super::html;
use super::numbers::{Entry, Numbers};
use crate::pipeline::{StackId, StackMap, StackTree, ValueType};
use crate::sinks::Verdict;

/// One view of two profiles whose functions have been matched.
pub(crate) struct ComparedView<'a> {
    pub name: &'a str,
    pub value: &'a ValueType,
    /// Its frames are indices of `functions`.
    pub tree: &'a StackTree,
    /// Names as in folded stacks, each followed by its file or binary if another has the same name.
    pub functions: Vec<&'a str>,
    /// Each stack's value without its callees, in the base and in the new profile.
    pub values: [Vec<i128>; 2],
    /// Indices of `functions`, with the strongest evidence of a change first.
    pub verdicts: Vec<(u32, Verdict)>,
    /// That of the sum of all samples.
    pub whole: Verdict,
    pub notes: Vec<String>,
}

/// Writes a page that opens with the first of `views`. `plain` is for a browser that runs no scripts.
pub(crate) fn write_comparison(
    title: &str,
    views: &[ComparedView<'_>],
    plain: &str,
    output: &mut dyn Write,
) -> io::Result<()> {
    let mut document = Document { plain: plain.into(), ..Document::default() };
    let Document { head, numbers, .. } = &mut document;
    // All views share one list of functions and one tree.
    let (mut names, mut tree) = (Names::new(), StackTree::default());
    let shared = views.iter().map(|view| {
        let functions: Vec<_> = view.functions.iter().map(|name| add_function(name, &mut names)).collect();
        let stacks =
            view.tree.derive(StackId::EMPTY, |caller, it| tree.push(*caller, functions[it as usize] as u32));
        (functions, stacks)
    });
    let shared: Vec<_> = shared.collect();
    names.finish(head);
    // Each function is a location of one frame, with no file and no line.
    numbers.push(head.functions.len());
    (0..head.functions.len()).flat_map(|function| [1, function, 0, 0]).for_each(|it| numbers.push(it));
    let places = add_stacks(&tree, head.functions.len(), numbers);

    for (view, (functions, stacks)) in views.iter().zip(shared) {
        let entries = stacks.iter().enumerate().filter_map(|(own, stack)| {
            let value = |side: &Vec<i128>| side.get(own).map_or(0, |it| *it);
            let values =
                view.values.each_ref().map(|it| value(it).clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            let (stack, value) = (places.get(*stack).index(), move |side: usize| values[side]);
            (values != [0, 0]).then_some(Entry { origin: 0, stack, bucket: 0, values: value })
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|entry| entry.stack);
        numbers.entries(entries.iter().cloned(), 2);
        head.views.push(View {
            name: text(view.name),
            values: ["base", "new"].map(|name| (name.into(), text(&view.value.unit))).into(),
            main: 1,
            why_empty: Vec::from_iter(entries.is_empty().then(|| "Neither profile has any samples.".into())),
            notes: view.notes.iter().map(|note| text(note)).collect(),
            changes: view
                .verdicts
                .iter()
                .map(|(it, verdict)| (functions[*it as usize], verdict.into()))
                .collect(),
            verdict: Some(view.whole.into()),
            ..View::default()
        });
    }
    head.title = text(title);
    head.is_comparison = true;
    head.origins = vec![Origin::default()];
    head.opening = (0, 1);
    head.timeline = (1, 0);
    html::write(&document, output)
}

fn add_function<'a>(name: &'a str, names: &mut Names<'a>) -> usize {
    let (name, home) = name.strip_suffix(')').and_then(|it| it.rsplit_once("  (")).unwrap_or((name, ""));
    let (name, kind) = name.strip_suffix("_[k]").map_or((name, Kind::Native), |it| (it, Kind::Kernel));
    names.function(name.into(), home.into(), kind)
}

/// Appends the stacks depth first, and returns each one's place in that order.
fn add_stacks(tree: &StackTree, functions: usize, numbers: &mut Numbers) -> StackMap {
    let (sorted, places) = tree.sorted(&vec![true; tree.len()], &Vec::from_iter(0..functions as u32));
    numbers.stacks(&sorted, &vec![1; functions]);
    places
}
