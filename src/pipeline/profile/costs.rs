//! What each function costs: by itself, and with all that it calls.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::estimates::error_of;
use super::{Definition, Functions, Profile, Quality, SelectError, Selection};
use crate::pipeline::{Location, StackId, ValueType};

/// One function's part of a profile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost<'a> {
    /// Its name, as [`Location::function_names`] gives it.
    pub name: Cow<'a, str>,
    /// The name of its binary's file; empty if that is unknown, or part of `name`.
    pub binary: &'a str,
    /// If its binary has another function of its name: what tells them apart, such as `a.c` or `a.rs:12`.
    pub source: String,
    /// Where it is defined, to tell it from the functions of other profiles.
    pub definition: Definition,
    /// The sum of the samples in which it is the innermost function.
    pub own: i128,
    /// The sum of the samples that have it anywhere in their stack, each counted once.
    pub total: i128,
    /// If `own` is an estimate of memory, the truth is within this much of it 19 times in 20. Else it is 0.
    pub own_error: i128,
    /// The same for `total`.
    pub total_error: i128,
}

/// One value of one view, by function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Costs<'a> {
    /// What the numbers are.
    pub value: ValueType,
    /// The sum of all samples.
    pub whole: i128,
    /// How far this view can be trusted.
    pub quality: Quality,
    /// The functions that cost anything, by their own cost, the largest first.
    pub functions: Vec<Cost<'a>>,
}

impl Cost<'_> {
    /// What follows its name in a table, such as `  (a.c, server)`.
    pub(crate) fn place(&self) -> String {
        Self::place_after(&self.name, &self.source, self.binary)
    }

    /// As [`place_of`](Self::place_of), but without a `source` that `name` ends in already.
    pub fn place_after(name: &str, source: &str, binary: &str) -> String {
        Self::place_of(if name.ends_with(&format!(" ({source})")) { "" } else { source }, binary)
    }

    /// What tables put after a name: those of `source` and `binary` that are not empty, in brackets.
    pub fn place_of(source: &str, binary: &str) -> String {
        match (source, binary) {
            ("", "") => String::new(),
            (only, "") | ("", only) => format!("  ({only})"),
            (source, binary) => format!("  ({source}, {binary})"),
        }
    }
}

impl<'a> Costs<'a> {
    /// The function of this name; of several, the first.
    pub fn of(&self, name: &str) -> Option<&Cost<'a>> {
        self.functions.iter().find(|function| function.name == name)
    }
}

impl Profile {
    /// What each function costs. Samples with no stack count as a function `[no stack]`.
    pub fn costs<'a>(&'a self, selection: &Selection) -> Result<Costs<'a>, SelectError> {
        let column = selection.column(self)?;
        let Functions { mut all, by_location } = self.functions();

        let (stackless, whole) = (column.stackless(), column.whole());
        let sums =
            self.stacks.sums_by_key(column.values(), all.len(), |location| &by_location[location as usize]);
        let mut no_stack = Cost { name: Location::NO_STACK.into(), ..Cost::default() };
        if let Some(variances) = column.variances() {
            let of_no_stack = variances.clone().filter(|(stack, _)| *stack == StackId::EMPTY);
            no_stack.own_error = error_of(of_no_stack.map(|(_, variance)| variance).sum());
            no_stack.total_error = no_stack.own_error;
            let sums =
                self.stacks.sums_by_key(variances, all.len(), |location| &by_location[location as usize]);
            for (cost, (own, total)) in all.iter_mut().zip(sums) {
                (cost.own_error, cost.total_error) = (error_of(own), error_of(total));
            }
        }
        let all = all.into_iter().zip(sums).chain([(no_stack, (stackless, stackless))]);
        let all = all.filter(|(_, sums)| *sums != (0, 0));
        let mut functions: Vec<_> = all.map(|(cost, (own, total))| Cost { own, total, ..cost }).collect();
        let size = |it: &Cost<'_>| Reverse((it.own.abs(), it.total.abs()));
        functions.sort_unstable_by(|a, b| {
            (size(a), &a.name, a.binary, &a.source).cmp(&(size(b), &b.name, b.binary, &b.source))
        });
        Ok(Costs { value: column.value_type(), whole, quality: self.quality_of([column.table]), functions })
    }
}
