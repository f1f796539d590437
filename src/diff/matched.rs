//! Merges two profiles into one tree of stacks, in which functions are matched by their stable names.

use std::ops::AddAssign;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::names::Naming;
use super::namesakes::Namesakes;
use super::noise::Moments;
use super::pairing::Input;
use super::threads::threads;
use crate::pipeline::{FrameKind, Location, StackId, StackTree};

/// The base's sum, and the new profile's.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Both(pub [Moments; 2]);

impl AddAssign for Both {
    fn add_assign(&mut self, Self([base, new]): Self) {
        self.0[0] += base;
        self.0[1] += new;
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Matched {
    names: IndexMap<String, FrameKind, FxBuildHasher>,
    /// Its frames are indices of `names`.
    pub tree: StackTree,
    /// The sums of each stack itself, without its callees.
    own: Vec<Both>,
    pub whole: Both,
    /// The weight of each profile's lightest sample.
    pub finest: [f64; 2],
}

/// A function's own sums, and those with its callees.
pub(super) struct Sums<'a> {
    pub name: &'a str,
    /// Whether it is code, and not a mark such as `[truncated]`.
    pub is_code: bool,
    pub own: Both,
    pub total: Both,
}

impl Matched {
    pub(super) fn new(inputs: &[Input<'_>; 2]) -> Self {
        let naming = Naming::new(inputs.each_ref().map(|input| input.profile));
        let mut namesakes = Namesakes::default();
        let seen = [0, 1].map(|side| {
            let each = inputs[side].profile.locations().iter().map(|location| {
                let mut symbols = location.symbols.iter().rev();
                let names = naming.of(location).into_iter();
                names.map(|name| namesakes.add(name, side, location, symbols.next())).collect::<Vec<_>>()
            });
            each.collect::<Vec<_>>()
        });
        let (mut matched, names) = (Self::default(), namesakes.finish());
        for (side, input) in inputs.iter().enumerate() {
            let numbers: Vec<_> = (seen[side].iter().zip(input.profile.locations()))
                .map(|(seen, location)| {
                    seen.iter().map(|it| matched.number(&names[*it], location.kind)).collect()
                })
                .collect();
            let stacks = matched.add_stacks(input, &inputs[1 - side], &numbers);
            matched.add_rows(side, input, &stacks);
        }
        matched
    }

    fn number(&mut self, name: &str, kind: FrameKind) -> u32 {
        self.names.get_index_of(name).unwrap_or_else(|| self.names.insert_full(name.into(), kind).0) as u32
    }

    /// Returns the merged stack for each of the input's. `numbers` are the indices of the names at each
    /// location.
    fn add_stacks(&mut self, input: &Input<'_>, other: &Input<'_>, numbers: &[Vec<u32>]) -> Vec<StackId> {
        let (threads, mut stacks) = (threads(input, other), vec![StackId::EMPTY]);
        for (stack, caller, location) in input.profile.stacks().iter() {
            let names = if threads.contains(&stack) { &[][..] } else { &numbers[location as usize] };
            stacks.push(
                names.iter().fold(stacks[caller.index()], |caller, name| self.tree.push(caller, *name)),
            );
        }
        let name = self.number(Location::NO_STACK, FrameKind::Native);
        let stackless = self.tree.push(StackId::EMPTY, name);
        stacks.into_iter().map(|stack| if stack == StackId::EMPTY { stackless } else { stack }).collect()
    }

    fn add_rows(&mut self, side: usize, input: &Input<'_>, stacks: &[StackId]) {
        self.own.resize(self.tree.len(), Both::default());
        let (assumed, scale, mut finest) = (input.assumed_weight(), input.scale(), None);
        for row in &input.column.table.rows {
            let value = i128::from(input.column.value(row)) * scale;
            let weight = assumed
                .map_or(value.unsigned_abs() as f64 / row.count.max(1) as f64, |it| it as f64 * scale as f64);
            if value != 0 {
                finest = Some(weight.min(finest.unwrap_or(weight)));
                self.own[stacks[row.stack.index()].index()].0[side] += Moments::new(value, weight);
                self.whole.0[side] += Moments::new(value, weight);
            }
        }
        self.finest[side] = finest.unwrap_or(0.0);
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.names.keys().map(String::as_str).collect()
    }

    /// One profile's value of each stack itself; indexed by [`StackId::index`].
    pub(super) fn values(&self, side: usize) -> impl Iterator<Item = i128> {
        self.own.iter().map(move |both| both.0[side].value)
    }

    /// Every function that either profile has a sample of.
    pub(super) fn functions(&self) -> Vec<Sums<'_>> {
        let keys: Vec<_> = (0..self.names.len() as u32).collect();
        let sums = self.tree.sums_by_key(self.own.clone(), keys.len(), |name| &keys[name as usize..][..1]);
        let all = self.names.iter().zip(sums).map(|((name, kind), (own, total))| {
            let is_code =
                !matches!(kind, FrameKind::Truncated | FrameKind::Task(_)) && name != Location::NO_STACK;
            Sums { name, is_code, own, total }
        });
        all.filter(|function| !function.total.0.iter().all(Moments::is_empty)).collect()
    }
}
