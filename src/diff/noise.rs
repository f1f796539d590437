//! Tells growth from sampling noise. `docs/diff.md` states the test and its measured error rates.
//!
//! Counts of samples are taken to be Poisson. Every comparison is a one-sided G-test with Yates's
//! correction, and gives a z-score, which is negative if the amount shrank.

use std::ops::AddAssign;

/// The highest chance that two profiles of one workload show any function as grown: the family-wise error
/// rate.
pub(super) const FALSE_ALARMS: f64 = 0.01;

/// A sum of samples, with what it takes to estimate its variance.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moments {
    pub value: i128,
    /// The sum of the samples' magnitudes, and of their squares.
    size: f64,
    squares: f64,
}

impl AddAssign for Moments {
    fn add_assign(&mut self, other: Self) {
        self.value += other.value;
        self.size += other.size;
        self.squares += other.squares;
    }
}

impl Moments {
    /// `value`, made of samples that each weigh `weight`.
    pub(super) fn new(value: impl Into<i128>, weight: f64) -> Self {
        let value = value.into();
        let size = value.unsigned_abs() as f64;
        Self { value, size, squares: size * weight }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.size == 0.0
    }

    /// The effective weight: samples that all weighed this much would give a sum with the same variance.
    fn weight(&self) -> Option<f64> {
        (self.size >= 1.0 && self.squares > 0.0).then(|| self.squares / self.size)
    }

    fn amount(&self) -> f64 {
        self.value.max(0) as f64
    }

    fn without(&self, part: &Self) -> Self {
        Self {
            value: self.value - part.value,
            size: self.size - part.size,
            squares: self.squares - part.squares,
        }
    }
}

/// The result of the tests for one function.
#[derive(Clone, Copy, Debug)]
pub(super) struct Evidence {
    /// How many standard errors it moved by.
    pub score: f64,
    pub is_significant: bool,
}

/// The tests for one pair of profiles. Each array is of the base, then of the new one.
pub(super) struct Test {
    pub whole: [Moments; 2],
    /// The weight of the lightest sample, since a function that was not seen may have missed one.
    pub finest: [f64; 2],
    pub functions: usize,
}

impl Test {
    /// Whether a function's share of the whole changed.
    pub(super) fn of_share(&self, function: [Moments; 2]) -> Evidence {
        let score = self.share_score(function);
        Evidence { score, is_significant: p_value(score.abs()) <= FALSE_ALARMS / self.functions as f64 }
    }

    /// Whether a function's total changed.
    ///
    /// A total is the whole times a share. Near the whole it is noisy as a count, while the whole
    /// needs no correction and the share is precise. So any of the three may show that something
    /// moved, with a third of the false alarms each, and the total must then agree, uncorrected.
    pub(super) fn of_total(&self, function: [Moments; 2]) -> Evidence {
        let score = self.total_score(function);
        let each = self.functions as f64;
        let tests_made =
            [(score, each), (self.share_score(function), each), (self.total_score(self.whole), 1.0)];
        let is_any_significant =
            tests_made.iter().any(|(it, tests)| p_value(it * score.signum()) <= FALSE_ALARMS / 3.0 / tests);
        Evidence { score, is_significant: is_any_significant && p_value(score.abs()) <= FALSE_ALARMS }
    }

    fn weights(&self, [base, new]: [Moments; 2]) -> [f64; 2] {
        let weight = |own: Moments, other: Moments, finest: f64| {
            own.weight().unwrap_or_else(|| other.weight().unwrap_or(1.0).max(finest))
        };
        [weight(base, new, self.finest[0]), weight(new, base, self.finest[1])]
    }

    fn total_score(&self, sums: [Moments; 2]) -> f64 {
        let weights = self.weights(sums);
        let [base, new] = [0, 1].map(|side| sums[side].amount() / weights[side]);
        let expected = (base + new) * weights[0] / (weights[0] + weights[1]);
        score(new - expected, &[expected], &[base + new - expected])
    }

    fn share_score(&self, function: [Moments; 2]) -> f64 {
        let wholes = self.whole.map(|whole| whole.amount());
        if wholes.contains(&0.0) {
            return 0.0;
        }
        let shares = [0, 1].map(|side| (function[side].amount() / wholes[side]).min(1.0));
        let own = self.weights(function);
        let rest = self.weights([0, 1].map(|side| self.whole[side].without(&function[side])));
        // The effective sample size: the number of equal samples that would give a share the same variance.
        let middle = (shares[0] + shares[1]) / 2.0;
        let [base, new] =
            [0, 1].map(|side| wholes[side] / ((1.0 - middle) * own[side] + middle * rest[side]));
        let pooled = (shares[0] * base + shares[1] * new) / (base + new);
        let excess = (shares[1] - pooled) * new;
        score(excess, &[pooled * new, (1.0 - pooled) * base], &[pooled * base, (1.0 - pooled) * new])
    }
}

/// The z-score of a table whose cells were expected at `above` and `below`, and are `excess` above
/// the first and as far below the second.
fn score(excess: f64, above: &[f64], below: &[f64]) -> f64 {
    let corrected = (excess.abs() - 0.5).max(0.0).copysign(excess);
    let cells = above.iter().map(|it| (it, corrected)).chain(below.iter().map(|it| (it, -corrected)));
    let terms = cells.filter(|(expected, off)| **expected > 0.0 && *expected + off > 0.0);
    let deviance: f64 = terms.map(|(expected, off)| (expected + off) * libm::log1p(off / expected)).sum();
    (2.0 * deviance).max(0.0).sqrt().copysign(excess)
}

/// The chance that noise gives `score` or more.
pub(super) fn p_value(score: f64) -> f64 {
    libm::erfc(score / std::f64::consts::SQRT_2) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(all: i64, some: i64) -> f64 {
        (0..some).map(|it| (all - it) as f64 / (it + 1) as f64).product()
    }

    #[track_caller]
    fn assert_near(score: f64, exact: f64) {
        let ratio = p_value(score) / exact;
        assert!((0.7..2.0).contains(&ratio), "{} is not near {exact}", p_value(score));
    }

    #[test]
    fn a_total_gets_about_the_p_value_of_the_exact_binomial_test() {
        for (base, new, heavier) in
            [(9, 11, 1), (2, 14, 1), (200, 260, 1), (0, 8, 1), (3, 90, 10), (20, 400, 10)]
        {
            let sums = [Moments::new(base * heavier, heavier as f64), Moments::new(new, 1.0)];
            let test = Test { whole: sums, finest: [heavier as f64, 1.0], functions: 1 };
            let chance = heavier as f64 / (heavier + 1) as f64;
            let tail = (0..=base).map(|it| {
                choose(base + new, it)
                    * (1.0 - chance).powi(it as i32)
                    * chance.powi((base + new - it) as i32)
            });
            assert_near(test.total_score(sums), tail.sum());
        }
    }

    #[test]
    fn a_share_gets_about_the_p_value_of_fishers_exact_test() {
        for (base, new, whole) in [(9, 11, 20), (5, 20, 100), (100, 140, 300)] {
            let moments = |count| Moments::new(count, 1.0);
            let test = Test { whole: [moments(whole); 2], finest: [1.0; 2], functions: 1 };
            let tail = (0..=base).map(|it| choose(whole, it) * choose(whole, base + new - it));
            let exact = tail.sum::<f64>() / choose(2 * whole, base + new);
            assert_near(test.share_score([moments(base), moments(new)]), exact);
        }
    }
}
