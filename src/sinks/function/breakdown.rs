//! Sums up a function's callers, callees and lines.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::pipeline::{Column, Cost, Functions, Location, Profile};
use crate::sinks::shorten;

/// The most characters in the name of a caller or a callee.
const NAME_WIDTH: usize = 80;

/// A sum to which each row adds at most once, so that recursion is not counted twice.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    pub value: i128,
    row: usize,
}

impl Sum {
    fn add(&mut self, row: usize, value: i64) {
        self.value += if std::mem::replace(&mut self.row, row) == row { 0 } else { value.into() };
    }
}

#[derive(Default)]
pub(super) struct Breakdown<'a> {
    /// Both lists have the costliest first.
    pub callers: Vec<(String, i128)>,
    pub callees: Vec<(String, i128)>,
    /// By file and line: its own cost, and that with its callees.
    pub lines: BTreeMap<&'a str, BTreeMap<u32, (Sum, Sum)>>,
    /// The indices of the profile's locations that have the function.
    pub locations: Vec<u32>,
}

/// One function in one frame.
struct Call<'a> {
    function: usize,
    is_subject: bool,
    line: Option<(&'a str, u32)>,
}

impl<'a> Breakdown<'a> {
    pub(super) fn new(
        profile: &'a Profile,
        functions: &Functions<'_>,
        column: &Column<'_>,
        function: &Cost<'_>,
    ) -> Self {
        let is_wanted = |it: &Cost<'_>| {
            (&it.name, it.binary, &it.source) == (&function.name, function.binary, &function.source)
        };
        let subject = functions.all.iter().position(is_wanted);
        let calls_at = |(location, numbers): (&'a Location, &SmallVec<[u32; 4]>)| -> Vec<Call<'a>> {
            let each = numbers.iter().enumerate().map(|(index, &number)| Call {
                function: number as usize,
                is_subject: Some(number as usize) == subject,
                line: location.symbols.get(index).and_then(|it| Some((it.file.as_deref()?, it.line))),
            });
            each.collect()
        };
        let calls: Vec<_> = profile.locations().iter().zip(&functions.by_location).map(calls_at).collect();
        let has_subject = profile
            .stacks()
            .derive(false, |has, at| *has || calls[at as usize].iter().any(|it| it.is_subject));

        let (mut breakdown, mut callers, mut callees) =
            (Self::default(), FxHashMap::default(), FxHashMap::default());
        let with_subject = calls.iter().zip(0..).filter(|(calls, _)| calls.iter().any(|it| it.is_subject));
        breakdown.locations = with_subject.map(|(_, index)| index).collect();
        for (row, number) in column.table.rows.iter().filter(|row| has_subject[row.stack.index()]).zip(1..) {
            let (value, mut callee) = (column.value(row), None::<&Call<'_>>);
            for call in profile.stacks().frames(row.stack).flat_map(|at| &calls[at as usize]) {
                if callee.is_some_and(|callee| callee.is_subject) {
                    Sum::add(callers.entry(call.function).or_default(), number, value);
                }
                if let Some(callee) = callee.filter(|_| call.is_subject) {
                    Sum::add(callees.entry(callee.function).or_default(), number, value);
                }
                if let Some((file, line)) = call.line.filter(|_| call.is_subject) {
                    let (own, total) = breakdown.lines.entry(file).or_default().entry(line).or_default();
                    own.add(number, if callee.is_none() { value } else { 0 });
                    total.add(number, value);
                }
                callee = Some(call);
            }
        }
        let mut binaries = FxHashMap::default();
        for it in &functions.all {
            binaries
                .entry(&it.name)
                .and_modify(|only| *only = Some(it.binary).filter(|it| *only == Some(*it)))
                .or_insert(Some(it.binary));
        }
        // A neighbour's binary is shown only if another has its name too.
        let shown = |it: &Cost<'_>| {
            let binary = if binaries[&it.name].is_some() { "" } else { it.binary };
            format!("{}{}", shorten(&it.name, NAME_WIDTH), Cost::place_after(&it.name, &it.source, binary))
        };
        [breakdown.callers, breakdown.callees] = [callers, callees].map(|sums| {
            let mut all: Vec<_> =
                sums.into_iter().map(|(number, sum)| (shown(&functions.all[number]), sum.value)).collect();
            all.retain(|(_, value)| *value != 0);
            all.sort_by(|a, b| (b.1.abs(), &a.0).cmp(&(a.1.abs(), &b.0)));
            all
        });
        breakdown
    }
}
