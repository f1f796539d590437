//! Picks the one view and the one value that most output formats have room for.

use super::{Profile, Row, Table};
use crate::pipeline::{StackId, ValueType, View};

/// Which view and value to show. By default, the first view that has the value, and a view's own value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The view's name.
    pub view: Option<String>,
    /// The value's name, or `samples` for counts.
    pub value: Option<String>,
}

/// A selection names something that the profile lacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SelectError {
    /// Nothing was recorded at all.
    #[error("the profile has no views")]
    Empty,
    /// No view has the name.
    #[error("there is no view {wanted:?}; choose one of {known:?}")]
    #[non_exhaustive]
    View {
        /// The name that was asked for.
        wanted: String,
        /// The names that exist.
        known: Vec<String>,
    },
    /// The view has no value of the name.
    #[error("there is no value {wanted:?}; choose one of {known:?}")]
    #[non_exhaustive]
    Value {
        /// The name that was asked for.
        wanted: String,
        /// The names that exist.
        known: Vec<String>,
    },
}

impl From<SelectError> for std::io::Error {
    fn from(error: SelectError) -> Self {
        Self::new(std::io::ErrorKind::InvalidInput, error)
    }
}

/// One value of one table.
pub(crate) struct Column<'a> {
    pub table: &'a Table,
    /// The index among the view's values, or `None` for the counts.
    pub index: Option<usize>,
}

impl Column<'_> {
    pub(crate) fn value_type(&self) -> ValueType {
        let value = self.index.map(|index| self.table.view.values[index].clone());
        value.unwrap_or_else(ValueType::samples)
    }

    pub(crate) fn value(&self, row: &Row) -> i64 {
        match self.index {
            Some(index) => row.values.get(index).copied().unwrap_or_default(),
            None => i64::try_from(row.count).unwrap_or(i64::MAX),
        }
    }

    /// Each row's stack and value. A stack comes once for each origin that has it.
    pub(crate) fn values(&self) -> impl Iterator<Item = (StackId, i128)> {
        self.table.rows.iter().map(|row| (row.stack, self.value(row).into()))
    }

    /// The sum of the samples that have no stack.
    pub(crate) fn stackless(&self) -> i128 {
        self.values().filter(|(stack, _)| *stack == StackId::EMPTY).map(|(_, value)| value).sum()
    }

    /// The sum of all samples.
    pub(crate) fn whole(&self) -> i128 {
        self.values().map(|(_, value)| value).sum()
    }
}

impl Selection {
    /// The default value of the view `name`.
    pub fn of_view(name: &str) -> Self {
        Self { view: Some(name.into()), value: None }
    }

    /// What a reader is shown first. That is this selection, but `peak` in place of a default of `heap` that has
    /// under a tenth of it left, as after a program that frees everything at its exit.
    pub fn opening(&self, profile: &Profile) -> Self {
        let bytes = |view: &str| Some(Self::of_view(view).column(profile).ok()?.whole());
        let is_heap = self.view.is_none() && self.table(profile).is_ok_and(|it| it.view.name == View::HEAP);
        let peak = Self { view: Some(View::PEAK.into()), ..self.clone() };
        let is_emptied =
            || bytes(View::HEAP).zip(bytes(View::PEAK)).is_some_and(|(left, most)| left < most / 10);
        if is_heap && is_emptied() && peak.column(profile).is_ok() { peak } else { self.clone() }
    }

    /// The table of the view that it picks.
    pub fn table<'a>(&self, profile: &'a Profile) -> Result<&'a Table, SelectError> {
        let tables = profile.tables();
        Ok(match &self.view {
            None => {
                let has_value = |table: &&Table| {
                    self.value.as_ref().is_some_and(|it| table.view.value_named(it).is_some())
                };
                tables.iter().find(has_value).or(tables.first()).ok_or(SelectError::Empty)?
            }
            Some(wanted) => tables.iter().find(|table| table.view.name == *wanted).ok_or_else(|| {
                let known = tables.iter().map(|table| table.view.name.clone()).collect();
                SelectError::View { wanted: wanted.clone(), known }
            })?,
        })
    }

    pub(crate) fn column<'a>(&self, profile: &'a Profile) -> Result<Column<'a>, SelectError> {
        let table = self.table(profile)?;
        let view = &table.view;
        let Some(wanted) = &self.value else {
            return Ok(Column { table, index: Some(view.default_value) });
        };
        let index = view.value_named(wanted);
        if index.is_some() || (view.counted && *wanted == ValueType::samples().name) {
            return Ok(Column { table, index });
        }
        let names = view.values.iter().map(|value| value.name.clone());
        let known = names.chain(view.counted.then(|| ValueType::samples().name)).collect();
        Err(SelectError::Value { wanted: wanted.clone(), known })
    }
}
