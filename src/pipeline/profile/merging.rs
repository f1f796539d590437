//! Which view of the earlier recordings a view joins.

use super::table_builder::TableBuilder;
use crate::pipeline::View;

/// Two recordings cannot be added up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot merge {first} with {second}: {cause}")]
#[non_exhaustive]
pub struct MergeError {
    /// The values of the earlier view, as `name/unit`, or its name if both have those values.
    pub first: String,
    /// The same of the later view.
    pub second: String,
    cause: String,
}

impl MergeError {
    pub(super) fn unlike(first: &View, second: &View) -> Self {
        let describe =
            |view: &View| if first.units() == second.units() { view.name.clone() } else { view.units() };
        let cause = "they measure different things".into();
        Self { first: describe(first), second: describe(second), cause }
    }

    /// A converted file with the values of `view` fits both of the views that have these names.
    fn ambiguous(view: &View, [one, other]: [&str; 2]) -> Self {
        let cause = format!(
            "a pprof file does not name its view, and with these values it could be {one} or {other}"
        );
        Self { first: view.units(), second: view.units(), cause }
    }
}

/// The table that `view` joins, if any: the one of its name, or else one of the `earlier` ones, those of
/// other recordings, that measures the same. It stays apart from the earlier tables that its recording's
/// other views have `taken`, or time would count twice.
pub(super) fn find(
    tables: &[TableBuilder],
    view: &View,
    earlier: usize,
    taken: &[usize],
) -> Result<Option<usize>, MergeError> {
    let is_converted = |view: &View| view.name == View::CONVERTED;
    let is_free = |table: &usize| *table >= earlier || !taken.contains(table);
    if let Some(table) = (0..tables.len()).filter(is_free).find(|table| tables[*table].view.name == view.name)
    {
        let first = &tables[table].view;
        return if first.is_like(view) { Ok(Some(table)) } else { Err(MergeError::unlike(first, view)) };
    }
    // A converted file that this recording's other view has joined may fit this one as well.
    let is_in_doubt = |table: usize| !is_free(&table) && tables[table].has_borrowed_name;
    let is_like = |table: &usize| {
        let own = &tables[*table].view;
        own.is_like(view)
            || is_in_doubt(*table) && View { name: View::CONVERTED.into(), ..own.clone() }.is_like(view)
    };
    let alike: Vec<_> = (0..earlier).filter(is_like).collect();
    let name = |table: usize| tables[table].view.name.as_str();
    match alike[..] {
        [one, other, ..] if is_converted(view) => Err(MergeError::ambiguous(view, [name(one), name(other)])),
        [one] if is_in_doubt(one) => Err(MergeError::ambiguous(view, [name(one), &view.name])),
        // Other profilers write what is live at the end with just the two values of `peak`.
        [one] if name(one) == View::PEAK || view.name == View::PEAK => {
            Err(MergeError::ambiguous(view, [View::HEAP, View::PEAK]))
        }
        _ => Ok(alike.into_iter().find(is_free)),
    }
}
