//! A diff as a flame graph, and as a page.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::{Change, Diff, table};
use crate::sinks::page::{ComparedView, write_comparison};
use crate::sinks::{Base, Picture, Verdict};

pub(super) fn write_page(diff: &Diff, output: &mut impl Write) -> io::Result<()> {
    let mut plain = Vec::new();
    table::write(diff, &mut plain)?;
    let views: Vec<_> = [diff].into_iter().chain(&diff.other_views).map(compared_view).collect();
    write_comparison(&diff.asked.names.join(" → "), &views, &String::from_utf8_lossy(&plain), output)
}

pub(super) fn write_flame_graph(diff: &Diff, output: &mut impl Write) -> io::Result<()> {
    let ComparedView { value, tree, functions, values: [base, new], verdicts, whole, .. } =
        compared_view(diff);
    let scaling = if is_scaled(diff) { " The base is scaled to the new whole." } else { "" };
    let legend = "Widths are the new ones. Red grew, blue shrank, grey is within noise.";
    let picture = Picture {
        title: &diff.asked.names.join(" → "),
        subtitle: &format!("{}. {legend}{scaling}", diff.summary()),
        value,
        tree,
        name: &|number| functions[number as usize],
        values: &new,
        base: Some(Base { values: &base, verdicts: verdicts.into_iter().collect(), whole }),
    };
    picture.draw(output)
}

/// Whether shares are compared, so that the base must be brought to the new profile's scale.
fn is_scaled(diff: &Diff) -> bool {
    diff.asked.normalize && !diff.wholes().contains(&0)
}

fn compared_view(diff: &Diff) -> ComparedView<'_> {
    let ([base, new], functions) = (diff.wholes(), diff.matched.names());
    let scaled = |value: i128| match is_scaled(diff) {
        true => (value as f64 * new as f64 / base as f64).round() as i128,
        false => value,
    };
    let numbers: FxHashMap<_, _> = functions.iter().copied().zip(0..).collect();
    let verdict = |change: &Change| match change {
        Change { is_regression: true, .. } => Verdict::Regression,
        Change { is_significant: true, .. } => Verdict::Real,
        _ => Verdict::Noise,
    };
    let qualities = diff.asked.names.iter().zip(&diff.qualities).map(|(name, it)| format!("{name}: {it}"));
    let notes = [diff.summary()].into_iter().chain(diff.verdict());
    let notes = notes.chain(is_scaled(diff).then(|| "The base is scaled to the new profile's whole.".into()));
    ComparedView {
        name: &diff.view,
        value: &diff.value,
        tree: &diff.matched.tree,
        values: [diff.matched.values(0).into_iter().map(scaled).collect(), diff.matched.values(1)],
        verdicts: diff.changes().iter().map(|it| (numbers[it.name.as_str()], verdict(it))).collect(),
        whole: if diff.findings.is_whole_significant { Verdict::Real } else { Verdict::Noise },
        notes: notes.chain(qualities).chain(diff.warnings.iter().cloned()).collect(),
        functions,
    }
}
