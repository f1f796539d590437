//! The answer that a run closes with: the hottest path through the program's own code, and its top functions.

mod folding;
mod locks;
mod sums;
mod text;

use std::cmp::Reverse;

use folding::{Folded, Folding};
pub use locks::LockOverview;
use sums::{Entry, Sums};

use super::CodeKind;
use super::common::shares::Shares;
use crate::pipeline::{Binary, Location, Profile, Selection, View};
use crate::symbolize::spelling::name_to_type;

/// If the runtime alone has more than this share, the runtime is what was profiled, and its functions are listed.
const MAX_POOLED_SHARE: f64 = 0.9;

/// A view in a few lines. Each stack counts for its innermost function of the most telling [`CodeKind`] that it
/// has, so the time in `memcpy` or `json.loads` is that of the program's function that called it.
pub struct Overview {
    shares: Shares,
    /// Outermost first.
    path: Vec<Entry>,
    /// The library function that the path's last one spends most in, then perhaps the hottest one below that.
    path_end: Vec<Entry>,
    /// The costliest first, each with its total.
    functions: Vec<(Entry, i128)>,
    without_lines: Option<(Binary, bool)>,
}

impl Overview {
    /// That of the selected view. There is none for a view of memory or of file calls, which
    /// [`Top`](super::Top) sums up.
    pub fn of(profile: &Profile, selection: &Selection) -> Option<Self> {
        let column = selection.column(profile).ok()?;
        let view = &column.table.view;
        if view.name == View::IO || view.values.iter().any(|value| value.unit == "bytes") {
            return None;
        }
        let (functions, shares) = (profile.functions(), Shares::new(profile, &column));
        let kinds = CodeKind::of_all(profile, &functions);
        let folding = Folding::new(profile, &[&column], &functions, &kinds);
        let mut weighed = folding.weighed(&column);
        let is_of_runtime = |it: &Folded| it.kind == Some(CodeKind::Runtime);
        let in_runtime = weighed.iter().filter(|(it, _)| is_of_runtime(it)).map(|(_, value)| value).sum();
        let has_runtime = weighed.iter().any(|(it, _)| is_of_runtime(it));
        let pools_runtime = shares.fraction(in_runtime) <= MAX_POOLED_SHARE;
        weighed.retain(|(it, _)| !(pools_runtime && is_of_runtime(it)));

        let sums = Sums { functions, folding, weighed };
        let (mut path, last) = sums.hottest_path(&shares);
        // On the way through a stripped file, only its exported functions say anything.
        if path.iter().any(|it| it.is_named) {
            let (length, mut skipped) = (path.len(), 0);
            let kept = path.into_iter().zip(1..).filter_map(|(entry, number)| {
                let is_kept = entry.is_named || number == length;
                skipped += usize::from(!is_kept);
                is_kept.then(|| Entry { skipped: std::mem::take(&mut skipped), ..entry })
            });
            path = kept.collect();
        }
        let mut top = sums.top_functions();
        if pools_runtime && has_runtime {
            top.extend(sums.runtime_by_thread(&column));
        }
        top.sort_by_key(|(entry, _)| Reverse(entry.value.abs()));
        let without_lines = sums.without_lines(profile, &kinds, &shares);
        Some(Self { path, path_end: sums.below(&last), functions: top, without_lines, shares })
    }

    /// A name for the costliest function that [`FunctionReport`](super::FunctionReport) takes.
    pub fn top_function(&self) -> Option<String> {
        // Those names would stand for many functions.
        let is_wanted = |it: &Entry| {
            it.is_function
                && !["(anonymous)", "{closure}", Location::NO_STACK]
                    .iter()
                    .any(|name| it.name.starts_with(name))
        };
        self.functions.iter().find(|(it, _)| is_wanted(it)).map(|(it, _)| name_to_type(&it.name))
    }

    /// The program's own binary, if much ran there and it has names but no lines, and whether it is Rust.
    pub fn binary_without_lines(&self) -> Option<(&Binary, bool)> {
        self.without_lines.as_ref().map(|(binary, is_rust)| (binary, *is_rust))
    }
}
