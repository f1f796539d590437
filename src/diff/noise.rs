//! The noise of sampling, which is all that one run a side shows.
//!
//! Counts of samples are taken to be Poisson. Every comparison is a one-sided G-test with Yates's
//! correction, and gives a z-score, which is negative if the amount shrank.

use std::ops::AddAssign;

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
    /// `value`, made of samples that each weigh `weight`. `size` is its magnitude, which the caller can work out
    /// faster than a conversion of 128 bits.
    pub(super) fn of_size(value: i128, size: f64, weight: f64) -> Self {
        Self { value, size, squares: size * weight }
    }

    /// For samples of one sign, the same as [`Self::amount`].
    pub(super) fn positive_size(&self) -> f64 {
        if self.value > 0 { self.size } else { 0.0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.size == 0.0
    }

    /// The effective weight: samples that all weighed this much would give a sum with the same variance.
    fn weight(&self) -> Option<f64> {
        (self.size >= 1.0 && self.squares > 0.0).then(|| self.squares / self.size)
    }

    /// The number of equal samples that would give a sum with the same relative variance.
    pub(super) fn samples(&self) -> f64 {
        self.size / self.weight().unwrap_or(1.0)
    }

    /// For a sum over `runs` runs, that of an average run.
    pub(super) fn per_run(self, runs: usize) -> Self {
        let value = rounded_quotient(self.value, runs);
        Self { value, size: self.size / runs as f64, squares: self.squares / runs as f64 }
    }

    pub(super) fn amount(&self) -> f64 {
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

pub(super) fn rounded_quotient(sum: i128, runs: usize) -> i128 {
    (sum + runs as i128 / 2).div_euclid(runs as i128)
}

/// The tests for one pair of profiles. Each array is of the base, then of the new one.
pub(super) struct Sampling {
    pub whole: [Moments; 2],
    /// The weight of the lightest sample, since a function that was not seen may have missed one.
    pub finest: [f64; 2],
}

impl Sampling {
    fn weights(&self, [base, new]: [Moments; 2]) -> [f64; 2] {
        let weight = |own: Moments, other: Moments, finest: f64| {
            own.weight().unwrap_or_else(|| other.weight().unwrap_or(1.0).max(finest))
        };
        [weight(base, new, self.finest[0]), weight(new, base, self.finest[1])]
    }

    /// The score of a total against `drift` times that of the base.
    pub(super) fn total_score(&self, sums: [Moments; 2], drift: f64) -> f64 {
        let weights = self.weights(sums);
        let [base, new] = [0, 1].map(|side| sums[side].amount() / weights[side]);
        let expected = (base + new) * drift * weights[0] / (drift * weights[0] + weights[1]);
        score(new - expected, &[expected], &[base + new - expected])
    }

    /// A function's shares, and the effective sample sizes: the numbers of equal samples that would give
    /// those shares the same variances.
    fn shares(&self, function: [Moments; 2]) -> Option<([f64; 2], [f64; 2])> {
        let wholes = Some(self.whole.map(|whole| whole.amount())).filter(|it| !it.contains(&0.0))?;
        let shares = [0, 1].map(|side| (function[side].amount() / wholes[side]).min(1.0));
        let own = self.weights(function);
        let rest = self.weights([0, 1].map(|side| self.whole[side].without(&function[side])));
        let middle = (shares[0] + shares[1]) / 2.0;
        Some((shares, [0, 1].map(|side| wholes[side] / ((1.0 - middle) * own[side] + middle * rest[side]))))
    }

    /// The variance of a function's share in one run.
    pub(super) fn share_variance(&self, function: [Moments; 2]) -> f64 {
        let Some((shares, [base, new])) = self.shares(function) else { return 0.0 };
        let middle = (shares[0] + shares[1]) / 2.0;
        middle * (1.0 - middle) * (1.0 / base + 1.0 / new) / 2.0
    }

    pub(super) fn share_score(&self, function: [Moments; 2]) -> f64 {
        let Some((shares, [base, new])) = self.shares(function) else { return 0.0 };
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

    fn moments(value: i64, weight: f64) -> Moments {
        Moments::of_size(value.into(), value as f64, weight)
    }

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
            let sums = [moments(base * heavier, heavier as f64), moments(new, 1.0)];
            let test = Sampling { whole: sums, finest: [heavier as f64, 1.0] };
            let chance = heavier as f64 / (heavier + 1) as f64;
            let tail = (0..=base).map(|it| {
                choose(base + new, it)
                    * (1.0 - chance).powi(it as i32)
                    * chance.powi((base + new - it) as i32)
            });
            assert_near(test.total_score(sums, 1.0), tail.sum());
        }
    }

    #[test]
    fn a_share_gets_about_the_p_value_of_fishers_exact_test() {
        for (base, new, whole) in [(9, 11, 20), (5, 20, 100), (100, 140, 300)] {
            let moments = |count| moments(count, 1.0);
            let test = Sampling { whole: [moments(whole); 2], finest: [1.0; 2] };
            let tail = (0..=base).map(|it| choose(whole, it) * choose(whole, base + new - it));
            let exact = tail.sum::<f64>() / choose(2 * whole, base + new);
            assert_near(test.share_score([moments(base), moments(new)]), exact);
        }
    }
}
