//! Finds the view and the value that two profiles have in common.

use super::DiffError;
use crate::pipeline::{Column, Profile, Row, Selection, Table, ValueType, View};

/// Folded stacks whose sum is further than this from the other input's are in another unit.
const MOST_PLAUSIBLE_RATIO: f64 = 100.0;

/// One of the two inputs.
pub(super) struct Input<'a> {
    pub name: &'a str,
    pub profile: &'a Profile,
    pub column: Column<'a>,
    /// The number of decimals that both inputs are compared at: the larger of theirs.
    decimals: u32,
}

impl Input<'_> {
    /// Whether it is folded stacks, which have no unit and no mark on a thread's name.
    pub(super) fn is_folded(&self) -> bool {
        is_folded(self.profile)
    }

    /// The type and unit of its values, once they are scaled.
    pub(super) fn value_type(&self) -> ValueType {
        self.column.value_type().with_decimals(self.decimals)
    }

    /// What its values are multiplied by, to be in the unit of both inputs.
    pub(super) fn scale(&self) -> i128 {
        10i128.pow(self.decimals - self.column.value_type().decimals())
    }

    /// The weight to assume for one sample, if the input has no sample counts.
    pub(super) fn assumed_weight(&self) -> Option<u64> {
        let Column { table: Table { view, rows, .. }, .. } = self.column;
        let divisor = || {
            let each = rows.iter().map(|row| self.column.value(row).unsigned_abs());
            let period = Some(view.period).filter(|_| view.period_type.unit == self.column.value_type().unit);
            each.fold(0, gcd).max(period.unwrap_or(0)).max(1)
        };
        (!view.counted).then(divisor)
    }

    fn size(&self) -> f64 {
        let each =
            self.column.table.rows.iter().map(|row: &Row| self.column.value(row).unsigned_abs() as f64);
        each.sum::<f64>() * self.scale() as f64
    }

    fn describe(&self) -> String {
        let ValueType { name, unit } = self.column.value_type();
        match self.column.table.view.name.as_str() {
            _ if self.is_folded() => format!("the folded stacks of {} ({name}/{unit})", self.name),
            View::CONVERTED => format!("{name}/{unit} of {}", self.name),
            view => format!("{view} ({name}/{unit}) of {}", self.name),
        }
    }

    /// Whether both measure the same thing. Names alone cannot tell: converted views have lost theirs, and
    /// each source names CPU time differently.
    fn is_like(&self, other: &Self) -> bool {
        let (one, two) = (&self.column.table.view, &other.column.table.view);
        let is_converted = [one, two].iter().any(|view| view.name == View::CONVERTED);
        let tells = |value: &ValueType| is_converted || View::on_cpu(0).values.contains(value);
        let is_one_kind = (one.name == two.name && !is_converted)
            || one.values.iter().any(|value| two.values.contains(value) && tells(value));
        self.is_folded()
            || other.is_folded()
            || is_one_kind
                && self.column.value_type().with_decimals(0) == other.column.value_type().with_decimals(0)
    }
}

fn gcd(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { gcd(other, one % other) }
}

fn is_folded(profile: &Profile) -> bool {
    profile.sources().eq(["folded"])
}

/// Each view of `profile` that has the selected value. There is at least one.
fn candidates<'a>(
    (name, profile): (&'a str, &'a Profile),
    selection: &Selection,
) -> Result<Vec<Input<'a>>, DiffError> {
    let value = selection.value.clone().filter(|_| !is_folded(profile));
    let has_view = profile.tables().iter().any(|table| Some(&table.view.name) == selection.view.as_ref());
    let wanted = Selection { view: selection.view.clone().filter(|_| has_view), value };
    let views = profile.tables().iter().map(|table| Some(table.view.name.clone()));
    let views = views.filter(|view| !has_view || *view == wanted.view);
    let columns = views.filter_map(|view| Selection { view, ..wanted.clone() }.column(profile).ok());
    let all: Vec<_> = columns
        .map(|column| Input { name, profile, decimals: column.value_type().decimals(), column })
        .collect();
    match wanted.column(profile) {
        Err(cause) if all.is_empty() => Err(DiffError::Select { input: name.into(), cause }),
        _ => Ok(all),
    }
}

/// The first of the base's views that the new profile has too, among those that `selection` allows.
pub(super) fn pair<'a>(
    inputs: [(&'a str, &'a Profile); 2],
    selection: &Selection,
    compares_shares: bool,
) -> Result<[Input<'a>; 2], DiffError> {
    if let [Err(cause), Err(_)] =
        inputs.map(|(_, it)| Selection { value: None, ..selection.clone() }.column(it))
    {
        return Err(DiffError::Select { input: inputs[0].0.into(), cause });
    }
    let (mut bases, mut news) = (candidates(inputs[0], selection)?, candidates(inputs[1], selection)?);
    let found = bases.iter().enumerate().find_map(|(place, base)| {
        let alike = news.iter().enumerate().filter(|(_, new)| base.is_like(new));
        let namesake = alike.min_by_key(|(_, new)| new.column.table.view.name != base.column.table.view.name);
        Some((place, namesake?.0))
    });
    let (base, new) = found.unwrap_or_default();
    let (mut base, mut new) = (bases.swap_remove(base), news.swap_remove(new));
    let is_count = |it: &Input<'_>| it.value_type().with_decimals(0).unit == "count";
    // Fractions cannot be nanoseconds or bytes.
    if base.decimals != new.decimals && !(is_count(&base) && is_count(&new)) && !compares_shares {
        return Err(DiffError::Unlike { base: base.describe(), new: new.describe() });
    } else if is_count(&base) && is_count(&new) {
        let decimals = base.decimals.max(new.decimals);
        (base.decimals, new.decimals) = (decimals, decimals);
    }
    let sizes = [base.size(), new.size()];
    let is_far =
        !sizes.contains(&0.0) && (sizes[0] / sizes[1]).max(sizes[1] / sizes[0]) > MOST_PLAUSIBLE_RATIO;
    match found {
        None => Err(DiffError::Unlike { base: base.describe(), new: new.describe() }),
        Some(_) if base.is_folded() != new.is_folded() && is_far && !compares_shares => {
            Err(DiffError::UnknownUnit { base: base.describe(), new: new.describe() })
        }
        Some(_) => Ok([base, new]),
    }
}
