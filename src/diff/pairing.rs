//! Finds the view and the value that two profiles have in common.

use super::DiffError;
use crate::pipeline::{Column, Profile, Row, Selection, Table, ValueType, View};

/// Folded stacks whose sum is further than this from the other input's are in another unit.
const MOST_PLAUSIBLE_RATIO: f64 = 100.0;

/// One run of one side.
pub(super) struct Input<'a> {
    /// The name of its side, and its own.
    pub side: &'a str,
    pub name: String,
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

    /// Whether the compared value is 0 in every row.
    pub(super) fn is_empty(&self) -> bool {
        self.column.values().all(|(_, value)| value == 0)
    }

    /// Whether its values depend on the machine's speed. Bytes and the counts of calls and of objects do not.
    pub(super) fn is_timed(&self) -> bool {
        let view = &self.column.table.view;
        match self.column.value_type().with_decimals(0).unit.as_str() {
            "bytes" => false,
            "count" => !view.is_of_heap() && ![View::IO, View::CALLS].contains(&view.name.as_str()),
            _ => true,
        }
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
            // A fraction anywhere in the input makes the values' unit smaller than the period's.
            let value = self.column.value_type();
            let more = value.decimals().checked_sub(view.period_type.decimals());
            let more = more.filter(|_| view.period_type.with_decimals(0).unit == value.with_decimals(0).unit);
            let period = more.map_or(0, |decimals| view.period.saturating_mul(10u64.pow(decimals)));
            each.fold(0, gcd).max(period).max(1)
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
    profile.sources().eq([crate::pipeline::Run::FOLDED])
}

struct Run<'a> {
    side: &'a str,
    name: String,
    profile: &'a Profile,
}

/// Each view of `profile` that has the selected value. There is at least one.
fn candidates<'a>(
    Run { side, name, profile }: &Run<'a>,
    selection: &Selection,
) -> Result<Vec<Input<'a>>, DiffError> {
    let value = selection.value.clone().filter(|_| !is_folded(profile));
    let has_view = profile.tables().iter().any(|table| Some(&table.view.name) == selection.view.as_ref());
    let wanted = Selection { view: selection.view.clone().filter(|_| has_view), value };
    let views = profile.tables().iter().map(|table| Some(table.view.name.clone()));
    let views = views.filter(|view| !has_view || *view == wanted.view);
    let columns = views.filter_map(|view| Selection { view, ..wanted.clone() }.column(profile).ok());
    let all: Vec<_> = columns
        .map(|column| Input {
            side,
            name: name.clone(),
            profile,
            decimals: column.value_type().decimals(),
            column,
        })
        .collect();
    match wanted.column(profile) {
        Err(cause) if all.is_empty() => Err(DiffError::Select { input: name.clone(), cause }),
        _ => Ok(all),
    }
}

/// Finds the same view and value in every run of both sides. Each side has at least one run.
pub(super) fn pair_all<'a>(
    names: &'a [String; 2],
    sides: &[Vec<&'a Profile>; 2],
    selection: &Selection,
    compares_shares: bool,
) -> Result<[Vec<Input<'a>>; 2], DiffError> {
    let run = |side: usize, index: usize| {
        let name = match sides[side].len() {
            1 => names[side].clone(),
            _ => format!("run {} of {}", index + 1, names[side]),
        };
        Run { side: &names[side], name, profile: sides[side][index] }
    };
    let mut inputs = pair([run(0, 0), run(1, 0)], selection, compares_shares)?.map(|input| vec![input]);
    for (side, index) in (0..2).flat_map(|side| (1..sides[side].len()).map(move |index| (side, index))) {
        // Folded stacks are like any view, so a run is held to a first run that states its view, if one does.
        let model = if inputs[side][0].is_folded() { 1 - side } else { side };
        let view = Some(inputs[model][0].column.table.view.name.clone());
        let selection = Selection { view, ..selection.clone() };
        let [_, input] = pair([run(model, 0), run(side, index)], &selection, compares_shares)?;
        inputs[side].push(input);
    }
    let decimals = inputs.iter().flatten().map(|input| input.decimals).max().unwrap_or(0);
    if inputs.iter().flatten().all(is_count) {
        inputs.iter_mut().flatten().for_each(|input| input.decimals = decimals);
    }
    Ok(inputs)
}

fn is_count(input: &Input<'_>) -> bool {
    input.value_type().with_decimals(0).unit == "count"
}

/// The first of the base's views that the new profile has too, among those that `selection` allows.
fn pair<'a>(
    inputs: [Run<'a>; 2],
    selection: &Selection,
    compares_shares: bool,
) -> Result<[Input<'a>; 2], DiffError> {
    if let [Err(cause), Err(_)] =
        inputs.each_ref().map(|it| Selection { value: None, ..selection.clone() }.column(it.profile))
    {
        return Err(DiffError::Select { input: inputs[0].name.clone(), cause });
    }
    let (mut bases, mut news) = (candidates(&inputs[0], selection)?, candidates(&inputs[1], selection)?);
    let found = bases.iter().enumerate().find_map(|(place, base)| {
        let alike = news.iter().enumerate().filter(|(_, new)| base.is_like(new));
        let namesake = alike.min_by_key(|(_, new)| new.column.table.view.name != base.column.table.view.name);
        Some((place, namesake?.0))
    });
    let (base, new) = found.unwrap_or_default();
    let (mut base, mut new) = (bases.swap_remove(base), news.swap_remove(new));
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
