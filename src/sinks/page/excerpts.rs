//! Picks the source text that a page carries: the lines with samples, and a few around them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::SourceReader;
use super::document::text;
use crate::pipeline::Profile;

const CONTEXT_LINES: u32 = 3;
const MAX_LINE_BYTES: usize = 1000;
/// Once there is this much text, the files with fewer samples go without.
const MAX_BYTES: usize = 2 << 20;

/// The text of lines, by the number of their file among `files`.
pub(super) fn of(
    profile: &Profile,
    files: &IndexSet<&str, FxBuildHasher>,
    read: &SourceReader,
) -> BTreeMap<usize, BTreeMap<u32, String>> {
    // The first of `files` stands for none.
    if files.len() == 1 {
        return BTreeMap::new();
    }
    let rows = profile.tables().iter().flat_map(|table| &table.rows);
    let counts = rows.map(|row| (row.stack, u128::from(row.count)));
    let sums = profile.stacks().sums_by_frame(counts, profile.locations().len());
    let by_location = sums.into_iter().map(|(_, total)| total);
    let mut sampled = BTreeMap::<usize, (u128, BTreeSet<u32>)>::new();
    for (location, samples) in profile.locations().iter().zip(by_location).filter(|(_, it)| *it > 0) {
        for symbol in location.symbols.iter().filter(|symbol| symbol.line > 0) {
            if let Some(file) = symbol.file.as_deref().and_then(|file| files.get_index_of(file)) {
                let (sum, lines) = sampled.entry(file).or_default();
                *sum += samples;
                lines.insert(symbol.line);
            }
        }
    }
    let mut sampled: Vec<_> = sampled.into_iter().collect();
    sampled.sort_by_key(|(_, (samples, _))| Reverse(*samples));

    let (mut excerpts, mut bytes) = (BTreeMap::new(), 0);
    for (file, (_, lines)) in sampled {
        if bytes < MAX_BYTES
            && let Some(excerpt) = read.lock()(files[file]).and_then(|source| excerpt(&source, &lines))
        {
            bytes += excerpt.values().map(String::len).sum::<usize>();
            excerpts.insert(file, excerpt);
        }
    }
    excerpts
}

/// `None` if the file lacks a sampled line, since it then is not the one that was compiled.
fn excerpt(source: &str, sampled: &BTreeSet<u32>) -> Option<BTreeMap<u32, String>> {
    let is_near = |number: u32| {
        let near = number.saturating_sub(CONTEXT_LINES)..=number.saturating_add(CONTEXT_LINES);
        sampled.range(near).next().is_some()
    };
    let lines = (1..).zip(source.lines()).filter(|(number, _)| is_near(*number)).map(|(number, line)| {
        let (kept, rest) = line.split_at(line.floor_char_boundary(MAX_LINE_BYTES));
        (number, text(&kept.replace('\t', "    ")) + if rest.is_empty() { "" } else { "…" })
    });
    Some(lines.collect()).filter(|lines: &BTreeMap<_, _>| sampled.iter().all(|it| lines.contains_key(it)))
}
