//! How much of its stacks a profile shows. It goes by names, so it is applied to the finished profile.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Profile, ProfileBuilder};
use crate::pipeline::{Binary, Location, StackId, StackTree, without_line};

/// How much of its stacks a profile shows. By default, lines are kept apart and plumbing is hidden.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Detail {
    /// Whether all lines and addresses of a function are one frame.
    pub by_function: bool,
    /// Whether stacks with managed frames keep the functions by which the interpreter runs them.
    pub plumbing: bool,
}

/// What a profile's frames were before its detail was applied, for the sinks that list samples.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Original {
    pub locations: Vec<Location>,
    pub detail: Detail,
    interpreters: BTreeSet<Arc<Binary>>,
}

impl Original {
    /// Copies `stacks`, whose frames are indices of `locations`, with the frames that are to be
    /// shown. `number` is given each of those, with the index of the one that it comes from. The
    /// result is indexed by [`StackId::index`].
    pub(crate) fn reshape<'a>(
        &self,
        (stacks, locations): (&StackTree, impl Iterator<Item = &'a Location>),
        plumbing: bool,
        mut number: impl FnMut(usize, Location) -> u32,
    ) -> (StackTree, Vec<StackId>) {
        let locations: Vec<_> = locations.collect();
        let languages: BTreeSet<_> =
            locations.iter().filter_map(|it| it.kind.language()).filter(|_| !plumbing).collect();
        let forms = locations.into_iter().enumerate().map(|(index, location)| {
            let mut location = location.clone();
            if self.detail.by_function {
                let start = location.function_start.unwrap_or(location.offset);
                location.offset = if location.symbols.is_empty() { start } else { 0 };
                for symbol in &mut location.symbols {
                    symbol.line = 0;
                    if let Cow::Owned(name) = without_line(&symbol.function) {
                        symbol.function = name.into();
                    }
                }
            }
            let is_managed = location.kind.is_managed();
            let is_its_own = location.binary.as_ref().is_some_and(|it| self.interpreters.contains(it));
            // `None` if no language changes the frame, and `Some(None)` if one hides all of it.
            let changed = languages.iter().find_map(|it| match (it.hide_plumbing)(&location, is_its_own) {
                Some(Cow::Borrowed(_)) => None,
                left => Some(left.map(Cow::into_owned)),
            });
            let reduced = changed.map(|left| left.map(|it| number(index, it)));
            let whole = number(index, location);
            (is_managed, whole, reduced.unwrap_or(Some(whole)))
        });
        let forms: Vec<_> = forms.collect();

        // Plumbing is hidden only in stacks with a managed frame, so both forms are built until one comes.
        let mut tree = StackTree::default();
        let both = stacks.derive((Some(StackId::EMPTY), StackId::EMPTY), |&(whole, reduced), index| {
            let (is_managed, whole_frame, reduced_frame) = forms[index as usize];
            (
                whole.filter(|_| !is_managed).map(|caller| tree.push(caller, whole_frame)),
                reduced_frame.map_or(reduced, |frame| tree.push(reduced, frame)),
            )
        });
        (tree, both.into_iter().map(|(whole, reduced)| whole.unwrap_or(reduced)).collect())
    }
}

impl Profile {
    /// Applies `detail`. `interpreters` are the binaries that ran its managed frames.
    pub(super) fn with_detail(self, detail: Detail, interpreters: BTreeSet<Arc<Binary>>) -> Self {
        if !detail.by_function && (detail.plumbing || interpreters.is_empty()) {
            return self;
        }
        let mut original = Original { locations: Vec::new(), detail, interpreters };
        let mut builder = ProfileBuilder::default();
        let stacks = (&self.stacks, self.locations.iter());
        let (tree, renumbered) = original.reshape(stacks, detail.plumbing, |_, it| builder.add_location(it));
        let shown = builder.refill(&self, tree, &renumbered).finish();
        original.locations = self.locations;
        Self { original: Some(original), ..shown }
    }
}
