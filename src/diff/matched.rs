//! Merges the runs of both sides into one tree of stacks, in which functions are matched by their stable names.

use std::ops::AddAssign;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::names::Naming;
use super::namesakes::Namesakes;
use super::noise::{Moments, rounded_quotient};
use super::pairing::Input;
use super::threads::threads;
use crate::pipeline::{Cursor, FrameKind, Location, StackId, StackTree};

/// With fewer runs than this on both sides together, their variance says too little.
const MIN_RUNS: usize = 5;

/// The sum over the base's runs, and that over the new ones.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Both(pub [Moments; 2]);

impl AddAssign for Both {
    fn add_assign(&mut self, Self([base, new]): Self) {
        self.0[0] += base;
        self.0[1] += new;
    }
}

/// The samples of one run that have one stack.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub side: usize,
    /// The run's index among those of its side.
    pub run: usize,
    pub stack: StackId,
    pub sum: Moments,
}

#[derive(Clone, Debug)]
struct Run {
    /// Each with its value, and the weight of one of its samples.
    stacks: Vec<(StackId, i64, f64)>,
    /// What the values are multiplied by.
    scale: i128,
}

impl Run {
    fn sums(&self) -> impl Iterator<Item = (StackId, Moments)> {
        let scale = self.scale as f64;
        self.stacks.iter().map(move |&(stack, value, weight)| {
            (
                stack,
                Moments::of_size(i128::from(value) * self.scale, value.unsigned_abs() as f64 * scale, weight),
            )
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Matched {
    names: IndexMap<String, FrameKind, FxBuildHasher>,
    /// Its frames are indices of `names`.
    pub tree: StackTree,
    runs: [Vec<Run>; 2],
    pub whole: Amounts,
    /// The weight of each side's lightest sample.
    pub finest: [f64; 2],
}

/// The cost of some stacks on each side.
#[derive(Clone, Debug, Default)]
pub(super) struct Amounts {
    /// In an average run.
    pub mean: [Moments; 2],
    /// The same, not rounded.
    values: [f64; 2],
    /// In each run. It is only there if [`Matched::has_variance`], and not for a function's own cost.
    pub runs: [Vec<f64>; 2],
}

impl Amounts {
    pub(super) fn values(&self) -> [f64; 2] {
        self.values
    }
}

/// A function's own sums, and those with its callees.
pub(super) struct Sums<'a> {
    /// Its frame in the tree.
    pub number: u32,
    pub name: &'a str,
    /// Whether it is code, and not a mark such as `[truncated]`.
    pub is_code: bool,
    pub own: Amounts,
    pub total: Amounts,
    /// The same two over all runs.
    pub of_all_runs: (Both, Both),
}

impl Matched {
    pub(super) fn new(sides: &[Vec<Input<'_>>; 2]) -> Self {
        let naming = Naming::new(&sides.each_ref().map(|runs| runs.iter().map(|it| it.profile).collect()));
        let inputs: Vec<_> = (0..2).flat_map(|side| sides[side].iter().map(move |it| (side, it))).collect();
        let mut namesakes = Namesakes::default();
        let seen = inputs.iter().map(|&(side, input)| {
            let each = input.profile.locations().iter().map(|location| {
                let mut symbols = location.symbols.iter().rev();
                let names = naming.of(location).into_iter();
                names.map(|name| namesakes.add(name, side, location, symbols.next())).collect::<Vec<_>>()
            });
            each.collect::<Vec<_>>()
        });
        let seen: Vec<_> = seen.collect();
        let tree = StackTree::with_room_for(inputs.iter().map(|(_, input)| input.profile.stacks()));
        let (mut matched, names) = (Self { tree, ..Self::default() }, namesakes.finish());
        for ((side, input), seen) in inputs.into_iter().zip(seen) {
            let numbers: Vec<_> = (seen.iter().zip(input.profile.locations()))
                .map(|(seen, location)| {
                    seen.iter().map(|it| matched.number(&names[*it], location.kind)).collect()
                })
                .collect();
            matched.add_run(side, input, &sides[1 - side][0], &numbers);
        }
        matched.whole = matched.amounts(matched.rows());
        matched
    }

    pub(super) fn run_counts(&self) -> [usize; 2] {
        self.runs.each_ref().map(Vec::len)
    }

    /// Whether there are enough runs to measure how they vary.
    pub(super) fn has_variance(&self) -> bool {
        self.runs[0].len() + self.runs[1].len() >= MIN_RUNS
    }

    fn number(&mut self, name: &str, kind: FrameKind) -> u32 {
        self.names.get_index_of(name).unwrap_or_else(|| self.names.insert_full(name.into(), kind).0) as u32
    }

    /// `numbers` are the indices of the names at each of the input's locations.
    fn add_run(&mut self, side: usize, input: &Input<'_>, other: &Input<'_>, numbers: &[SmallVec<[u32; 4]>]) {
        let (assumed, scale) = (input.assumed_weight(), input.scale());
        let (factor, rows) = (scale as f64, &input.column.table.rows);
        let mut stacks = Vec::with_capacity(rows.len());
        for row in rows.iter().filter(|row| input.column.value(row) != 0) {
            let value = input.column.value(row);
            let weight =
                assumed.map_or(value.unsigned_abs() as f64 / row.count.max(1) as f64, |it| it as f64);
            stacks.push((row.stack, value, weight * factor));
            if self.finest[side] == 0.0 || weight * factor < self.finest[side] {
                self.finest[side] = weight * factor;
            }
        }
        // In this order, each stack shares most frames with the one before.
        stacks.sort_by_key(|(stack, ..)| *stack);

        let (threads, no_stack) = (threads(input, other), self.number(Location::NO_STACK, FrameKind::Native));
        let (tree, mut cursor) = (&mut self.tree, Cursor::new(input.profile.stacks(), StackId::EMPTY));
        for (stack, ..) in &mut stacks {
            let merged = *cursor.go_to(*stack, |&caller, stack, location| {
                let is_thread = caller == StackId::EMPTY && threads.contains(&stack);
                let names = if is_thread { &[][..] } else { &numbers[location as usize] };
                names.iter().fold(caller, |caller, name| tree.push(caller, *name))
            });
            *stack = if merged == StackId::EMPTY { tree.push(merged, no_stack) } else { merged };
        }
        self.runs[side].push(Run { stacks, scale });
    }

    /// Those of all runs. None has the value 0.
    pub(super) fn rows(&self) -> impl Iterator<Item = Row> {
        let runs = (0..2).flat_map(|side| self.runs[side].iter().enumerate().map(move |it| (side, it)));
        runs.flat_map(|(side, (run, it))| it.sums().map(move |(stack, sum)| Row { side, run, stack, sum }))
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.names.keys().map(String::as_str).collect()
    }

    /// The value of each stack itself in an average run of one side; indexed by [`StackId::index`].
    pub(super) fn values(&self, side: usize) -> Vec<i128> {
        let mut values = vec![0; self.tree.len()];
        self.runs[side]
            .iter()
            .flat_map(Run::sums)
            .for_each(|(stack, sum)| values[stack.index()] += sum.value);
        // The running sum is rounded, so that stacks which few runs have still add up.
        let (mut sum, mut given) = (0, 0);
        for value in values.iter_mut().filter(|value| **value != 0) {
            sum += *value;
            *value = rounded_quotient(sum, self.runs[side].len()) - given;
            given += *value;
        }
        values
    }

    fn averaged(&self, Both(sums): Both, runs: [Vec<f64>; 2]) -> Amounts {
        let counts = self.run_counts();
        let values = [0, 1].map(|side| sums[side].value as f64 / counts[side] as f64);
        Amounts { mean: [0, 1].map(|side| sums[side].per_run(counts[side])), values, runs }
    }

    /// The cost of `rows`.
    pub(super) fn amounts(&self, rows: impl Iterator<Item = Row>) -> Amounts {
        let (mut sum, mut runs) = (Both::default(), self.run_counts().map(|runs| vec![0; runs]));
        rows.for_each(|row| {
            sum.0[row.side] += row.sum;
            runs[row.side][row.run] += row.sum.value;
        });
        self.averaged(sum, runs.map(|runs| runs.into_iter().map(|value: i128| value as f64).collect()))
    }

    /// Each function's own sum and that with its callees, in the chosen stacks of all runs. `see_run` is given each
    /// run's side, and its part of those sums.
    pub(super) fn sums_by_function(
        &self,
        mut is_chosen: impl FnMut(StackId) -> bool,
        mut see_run: impl FnMut(usize, &[(Moments, Moments)]),
    ) -> Vec<(Both, Both)> {
        let mut all = vec![(Both::default(), Both::default()); self.names.len()];
        for (side, run) in (0..2).flat_map(|side| self.runs[side].iter().map(move |run| (side, run))) {
            let sums = self.tree.sums_by_frame(run.sums().filter(|(stack, _)| is_chosen(*stack)), all.len());
            see_run(side, &sums);
            for (all, (own, total)) in all.iter_mut().zip(sums) {
                all.0.0[side] += own;
                all.1.0[side] += total;
            }
        }
        all
    }

    /// Every function that any run has a sample of.
    pub(super) fn functions(&self) -> Vec<Sums<'_>> {
        let mut by_run = vec![[Vec::new(), Vec::new()]; self.names.len()];
        let sums = self.sums_by_function(
            |_| true,
            |side, sums| {
                let each = by_run.iter_mut().zip(sums).filter(|_| self.has_variance());
                each.for_each(|(runs, (_, total))| runs[side].push(total.value as f64));
            },
        );
        let all = self.names.iter().zip(sums).zip(by_run).zip(0..);
        let all = all.map(|((((name, kind), of_all_runs), by_run), number)| {
            let is_code =
                !matches!(kind, FrameKind::Truncated | FrameKind::Task(_)) && name != Location::NO_STACK;
            let own = self.averaged(of_all_runs.0, Default::default());
            Sums { number, name, is_code, own, total: self.averaged(of_all_runs.1, by_run), of_all_runs }
        });
        all.filter(|function| !function.total.mean.iter().all(Moments::is_empty)).collect()
    }
}
