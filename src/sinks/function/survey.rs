//! Finds the functions that a name means, and sums up their callers, callees and lines.

use std::borrow::Cow;
use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::pipeline::{Column, Cost, Location, Profile};

/// `name` without its parameters or its Python file, its template arguments, and the kernel's mark.
fn bare(name: &str) -> &str {
    let name = name.trim_end_matches("_[k]").trim_end_matches(" const");
    [('(', ')'), ('<', '>')].into_iter().fold(name, |name, (open, close)| {
        let mut depth = 0;
        let start = name.rfind(|it| {
            depth += i32::from(it == close) - i32::from(it == open);
            depth == 0
        });
        start.filter(|_| name.ends_with(close)).map_or(name, |start| name[..start].trim_end())
    })
}

/// Those of `functions` that have exactly the name `wanted`, or else have it as the end of their
/// bare name: `checkout` means `shop::Cart::checkout(int)`.
pub(super) fn meant<'a, 'b>(functions: &'a [Cost<'b>], wanted: &str) -> Vec<&'a Cost<'b>> {
    let is_end = |name: &str| {
        name.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '.', '/']))
    };
    let exact: Vec<_> = functions.iter().filter(|it| it.name == wanted).collect();
    match exact.is_empty() {
        true => functions.iter().filter(|it| is_end(&it.name) || is_end(bare(&it.name))).collect(),
        false => exact,
    }
}

/// A sum to which each row adds at most once.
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
pub(super) struct Survey<'a> {
    /// Each the largest first.
    pub callers: Vec<(Cow<'a, str>, i128)>,
    pub callees: Vec<(Cow<'a, str>, i128)>,
    /// By file and line: its own cost, and that with its callees.
    pub lines: BTreeMap<&'a str, BTreeMap<u32, (Sum, Sum)>>,
}

/// One function in one frame.
struct Call<'a> {
    name: usize,
    is_surveyed: bool,
    line: Option<(&'a str, u32)>,
}

impl<'a> Survey<'a> {
    pub(super) fn new(profile: &'a Profile, column: &Column<'_>, function: &Cost<'_>) -> Self {
        let mut names = IndexSet::<_, FxBuildHasher>::default();
        let mut calls_at = |location: &'a Location| -> Vec<Call<'a>> {
            let each = location.function_names().enumerate().map(|(index, name)| Call {
                is_surveyed: name == function.name && location.binary_beside_name() == function.binary,
                name: names.insert_full(name).0,
                line: location.symbols.get(index).and_then(|it| Some((it.file.as_deref()?, it.line))),
            });
            each.collect()
        };
        let calls: Vec<_> = profile.locations().iter().map(&mut calls_at).collect();
        let has_it = profile
            .stacks()
            .derive(false, |has, at| *has || calls[at as usize].iter().any(|it| it.is_surveyed));

        let (mut survey, mut callers, mut callees) =
            (Self::default(), FxHashMap::default(), FxHashMap::default());
        for (row, number) in column.table.rows.iter().filter(|row| has_it[row.stack.index()]).zip(1..) {
            let (value, mut callee) = (column.value(row), None::<&Call<'_>>);
            for call in profile.stacks().frames(row.stack).flat_map(|at| &calls[at as usize]) {
                if callee.is_some_and(|callee| callee.is_surveyed) {
                    Sum::add(callers.entry(call.name).or_default(), number, value);
                }
                if let Some(callee) = callee.filter(|_| call.is_surveyed) {
                    Sum::add(callees.entry(callee.name).or_default(), number, value);
                }
                if let Some((file, line)) = call.line.filter(|_| call.is_surveyed) {
                    let (own, total) = survey.lines.entry(file).or_default().entry(line).or_default();
                    own.add(number, if callee.is_none() { value } else { 0 });
                    total.add(number, value);
                }
                callee = Some(call);
            }
        }
        [survey.callers, survey.callees] = [callers, callees].map(|sums| {
            let mut all: Vec<_> =
                sums.into_iter().map(|(name, sum)| (names[name].clone(), sum.value)).collect();
            all.retain(|(_, value)| *value != 0);
            all.sort_by(|a, b| (b.1.abs(), &a.0).cmp(&(a.1.abs(), &b.0)));
            all
        });
        survey
    }
}
