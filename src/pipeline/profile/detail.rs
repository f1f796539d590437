//! How much of its stacks a profile shows. It goes by names, so it is applied to the finished profile.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Profile, ProfileBuilder};
use crate::pipeline::{Binary, Location, StackId, StackMap, StackTree, without_line};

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

/// How a frame is shown.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub is_managed: bool,
    /// Its number in a stack with no managed frame.
    pub whole: u32,
    /// Its number in any other stack, unless it is hidden there as plumbing.
    pub reduced: Option<u32>,
}

impl Original {
    /// How each of `locations` is shown. `number` is given each frame that can be shown.
    pub(crate) fn forms(
        &self,
        locations: &[&Location],
        plumbing: bool,
        mut number: impl FnMut(Location) -> u32,
    ) -> Vec<Form> {
        let languages: BTreeSet<_> =
            locations.iter().filter_map(|it| it.kind.language()).filter(|_| !plumbing).collect();
        let forms = locations.iter().map(|&location| {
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
            let reduced = changed.map(|left| left.map(&mut number));
            let whole = number(location);
            Form { is_managed, whole, reduced: reduced.unwrap_or(Some(whole)) }
        });
        forms.collect()
    }
}

/// Copies `stacks`, whose frames are indices of `forms`, with the frames that are to be shown.
fn reshape(stacks: &StackTree, forms: &[Form]) -> (StackTree, StackMap) {
    // Plumbing is hidden only in stacks with a managed frame, so both forms are built until one comes.
    let mut tree = StackTree::default();
    let both = stacks.derive((Some(StackId::EMPTY), StackId::EMPTY), |&(whole, reduced), index| {
        let form = forms[index as usize];
        (
            whole.filter(|_| !form.is_managed).map(|caller| tree.push(caller, form.whole)),
            form.reduced.map_or(reduced, |frame| tree.push(reduced, frame)),
        )
    });
    (tree, both.into_iter().map(|(whole, reduced)| whole.unwrap_or(reduced)).collect())
}

impl Profile {
    /// Applies `detail`. `interpreters` are the binaries that ran its managed frames.
    pub(super) fn with_detail(self, detail: Detail, interpreters: BTreeSet<Arc<Binary>>) -> Self {
        if !detail.by_function && (detail.plumbing || interpreters.is_empty()) {
            return self;
        }
        let mut original = Original { locations: Vec::new(), detail, interpreters };
        let mut builder = ProfileBuilder::default();
        let locations: Vec<_> = self.locations.iter().collect();
        let forms = original.forms(&locations, detail.plumbing, |it| builder.add_location(it));
        let (tree, renumbered) = reshape(&self.stacks, &forms);
        let shown = builder.refill(&self, tree, &renumbered).finish();
        original.locations = self.locations;
        Self { original: Some(original), ..shown }
    }
}
