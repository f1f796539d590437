//! Merges the runs of both sides into one tree of stacks, in which functions are matched by their stable names.

use std::ops::AddAssign;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::names::Naming;
use super::namesakes::Namesakes;
use super::noise::{Moments, rounded_quotient};
use super::pairing::Input;
use super::threads::threads;
use crate::pipeline::{FrameKind, Location, StackId, StackTree};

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

#[derive(Clone, Debug, Default)]
pub(super) struct Matched {
    names: IndexMap<String, FrameKind, FxBuildHasher>,
    /// Its frames are indices of `names`.
    pub tree: StackTree,
    /// The sums of each stack itself, without its callees.
    pub own: Vec<Both>,
    /// The same for each run alone, and only for the stacks that it has.
    runs: [Vec<Vec<(StackId, f64)>>; 2],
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
        let (mut matched, names) = (Self::default(), namesakes.finish());
        for ((side, input), seen) in inputs.into_iter().zip(seen) {
            let numbers: Vec<_> = (seen.iter().zip(input.profile.locations()))
                .map(|(seen, location)| {
                    seen.iter().map(|it| matched.number(&names[*it], location.kind)).collect()
                })
                .collect();
            let stacks = matched.add_stacks(input, &sides[1 - side][0], &numbers);
            matched.add_rows(side, input, &stacks);
        }
        matched.whole = matched.amounts(|_| true);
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
        let (assumed, scale, mut run) = (input.assumed_weight(), input.scale(), Vec::new());
        for row in &input.column.table.rows {
            let value = i128::from(input.column.value(row)) * scale;
            let weight = assumed
                .map_or(value.unsigned_abs() as f64 / row.count.max(1) as f64, |it| it as f64 * scale as f64);
            if value != 0 {
                if self.finest[side] == 0.0 || weight < self.finest[side] {
                    self.finest[side] = weight;
                }
                let stack = stacks[row.stack.index()];
                self.own[stack.index()].0[side] += Moments::new(value, weight);
                run.push((stack, value as f64));
            }
        }
        self.runs[side].push(run);
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.names.keys().map(String::as_str).collect()
    }

    /// The value of each stack itself in an average run of one side; indexed by [`StackId::index`].
    pub(super) fn values(&self, side: usize) -> impl Iterator<Item = i128> {
        // The running sum is rounded, so that stacks which few runs have still add up.
        let mean = move |sum| rounded_quotient(sum, self.runs[side].len());
        self.own.iter().scan(0, move |sum, both| {
            let before = std::mem::replace(sum, *sum + both.0[side].value);
            Some(mean(*sum) - mean(before))
        })
    }

    fn averaged(&self, Both(sums): Both, runs: [Vec<f64>; 2]) -> Amounts {
        let counts = self.run_counts();
        let values = [0, 1].map(|side| sums[side].value as f64 / counts[side] as f64);
        Amounts { mean: [0, 1].map(|side| sums[side].per_run(counts[side])), values, runs }
    }

    /// The cost of the chosen stacks.
    pub(super) fn amounts(&self, is_chosen: impl Fn(StackId) -> bool) -> Amounts {
        let mut sum = Both::default();
        self.tree.iter().filter(|it| is_chosen(it.0)).for_each(|(stack, ..)| sum += self.own[stack.index()]);
        let of_run = |run: &Vec<(StackId, f64)>| run.iter().filter(|it| is_chosen(it.0)).map(|it| it.1).sum();
        self.averaged(sum, self.runs.each_ref().map(|runs| runs.iter().map(of_run).collect()))
    }

    /// For a value of each stack, each function's own sum and that with its callees.
    pub(super) fn sums_by_function<T: Copy + Default + AddAssign>(&self, values: Vec<T>) -> Vec<(T, T)> {
        let keys: Vec<_> = (0..self.names.len() as u32).collect();
        self.tree.sums_by_key(values, keys.len(), |name| &keys[name as usize..][..1])
    }

    /// Each function's total in each run.
    fn totals_by_run(&self) -> Vec<[Vec<f64>; 2]> {
        let mut totals = vec![self.run_counts().map(|runs| vec![0.0; runs]); self.names.len()];
        // The last row that each function was counted for, since a recursive one counts once a stack.
        let (mut last_rows, mut row) = (vec![0; self.names.len()], 0usize);
        for (side, runs) in self.runs.iter().enumerate() {
            for (index, &(stack, value)) in
                runs.iter().enumerate().flat_map(|(at, run)| run.iter().map(move |it| (at, it)))
            {
                row += 1;
                for function in self.tree.frames(stack).map(|it| it as usize) {
                    if std::mem::replace(&mut last_rows[function], row) != row {
                        totals[function][side][index] += value;
                    }
                }
            }
        }
        totals
    }

    /// Every function that any run has a sample of.
    pub(super) fn functions(&self) -> Vec<Sums<'_>> {
        let mut by_run = self.has_variance().then(|| self.totals_by_run()).into_iter().flatten();
        let sums = self.sums_by_function(self.own.clone());
        let all = self.names.iter().zip(sums).zip(0..).map(|(((name, kind), (own, total)), number)| {
            let is_code =
                !matches!(kind, FrameKind::Truncated | FrameKind::Task(_)) && name != Location::NO_STACK;
            let total = self.averaged(total, by_run.next().unwrap_or_default());
            Sums { number, name, is_code, own: self.averaged(own, Default::default()), total }
        });
        all.filter(|function| !function.total.mean.iter().all(Moments::is_empty)).collect()
    }
}
