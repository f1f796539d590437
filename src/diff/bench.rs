//! Says which of two programs to run next, and when the verdict is sure.
//!
//! This is a group sequential test with error spending. The runs are compared only at a few looks, which are
//! planned before the first run, and each look may spend an equal part of the error rates. By Bonferroni's
//! bound those rates then hold wherever the test stops.

use std::borrow::Borrow;

use super::evidence::Design;
use super::{Comparison, Diff, DiffError, Usage, usage};
use crate::pipeline::Profile;

/// The runs of each side at the first look. Each later look has half as many again.
const FIRST_LOOK: usize = 3;

/// One of the two programs of a [`Bench`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "a comparison has two sides")]
pub enum Side {
    /// The one to compare with.
    Base,
    /// The one to judge.
    New,
}

/// Compares two programs that run in turn, so that the machine's drift cancels.
///
/// It runs nothing itself. Call [`add`](Self::add) with a profile of [`next_side`](Self::next_side) until there
/// is none, and then [`finish`](Self::finish). `examples/gate_in_a_test.rs` does that with two commands.
#[derive(Debug)]
pub struct Bench<P = Profile> {
    comparison: Comparison,
    /// The runs of each side at each look.
    looks: Vec<usize>,
    profiles: [Vec<P>; 2],
    usages: [Vec<Usage>; 2],
    result: Option<Diff>,
}

impl<P: Borrow<Profile>> Bench<P> {
    /// Stops when the verdict is sure, or after `max_runs` of each side.
    pub fn until_sure(comparison: Comparison, max_runs: usize) -> Self {
        let looks = std::iter::successors(Some(FIRST_LOOK), |it| it.checked_add(it.div_ceil(2)));
        let mut bench = Self::with_runs(comparison, max_runs);
        bench.looks.splice(..0, looks.take_while(|runs| *runs < max_runs));
        bench
    }

    /// Stops after `runs` of each side, which is at least 1.
    pub fn with_runs(comparison: Comparison, runs: usize) -> Self {
        let (profiles, usages) = Default::default();
        Self { comparison, looks: vec![runs.max(1)], profiles, usages, result: None }
    }

    /// The side to run now; none once it is time to stop.
    pub fn next_side(&self) -> Option<Side> {
        // Base, new, new, base: going first or second then favours neither.
        let made = self.profiles[0].len() + self.profiles[1].len();
        self.result.is_none().then_some([Side::Base, Side::New, Side::New, Side::Base][made % 4])
    }

    /// How many runs both sides have had.
    pub fn runs(&self) -> usize {
        self.profiles[0].len().min(self.profiles[1].len())
    }

    /// Adds a run of [`next_side`](Self::next_side). If there is none, the run is ignored.
    pub fn add(&mut self, profile: P, usage: Usage) -> Result<(), DiffError> {
        let Some(side) = self.next_side() else { return Ok(()) };
        self.profiles[side as usize].push(profile);
        self.usages[side as usize].push(usage);
        if self.profiles[0].len() == self.profiles[1].len() && self.looks.contains(&self.runs()) {
            let is_last = self.looks.last() == Some(&self.runs());
            self.result = Some(self.look()?).filter(|diff| is_last || diff.findings.is_settled);
        }
        Ok(())
    }

    /// Adds what a run of each side used, when those runs have no profiles.
    pub fn add_usages(&mut self, base: Usage, new: Usage) {
        self.usages[0].insert(0, base);
        self.usages[1].insert(0, new);
    }

    /// The result. It may be asked for early, as at a time limit, and then takes the next look's place.
    pub fn finish(mut self) -> Result<Diff, DiffError> {
        let mut diff = self.result.take().map_or_else(|| self.look(), Ok)?;
        diff.usage = usage::compare(&self.usages, self.budget());
        Ok(diff)
    }

    fn budget(&self) -> f64 {
        1.0 / self.looks.len() as f64
    }

    fn look(&self) -> Result<Diff, DiffError> {
        let sides = self.profiles.each_ref().map(|it| it[..self.runs()].iter().map(P::borrow).collect());
        self.comparison
            .compare(&sides, Design { is_paired: true, budget: self.budget(), ..self.comparison.design() })
    }
}
