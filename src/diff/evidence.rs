//! Decides whether a function changed by more than noise. `docs/diff.md` states the test.
//!
//! A function can show a change in two ways. Its share of the whole is precise, since the machine's speed
//! cancels in it. Its total is noisier, but only that shows all functions slowing alike.

use super::drift::{self, FUNCTION_SPREAD, MAX_DRIFT};
use super::matched::{Amounts, Matched, Sums};
use super::noise::Sampling;
use super::student::{Difference, Score};

/// The highest chance that a workload compared with itself shows any function as grown.
pub(super) const FALSE_ALARMS: f64 = 0.01;
/// The chance that the true growth lies outside a confidence interval, or above an upper bound.
pub(super) const MISSES: f64 = 0.05;
/// How the tests of shares, of the whole and of totals divide [`FALSE_ALARMS`].
const OF_SHARES: f64 = 0.5;
const OF_WHOLE: f64 = 0.4;
const OF_TOTALS: f64 = 0.1;
/// How many runs the variance that is expected from all functions counts as.
const PRIOR_FREEDOM: f64 = 6.0;
/// All functions with this share or more get an equal part of the false alarms, and smaller ones get less.
const LARGE_SHARE: f64 = 0.05;

/// How the runs were made, and what is compared.
#[derive(Clone, Copy, Debug)]
pub(super) struct Design {
    pub compares_shares: bool,
    /// Whether the two sides ran in turn.
    pub is_paired: bool,
    /// The part of the error rates that this comparison may spend. It is 1 unless it is one of a sequence.
    pub budget: f64,
}

/// What the runs say of one function. Amounts are in the unit of the profiles.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Evidence {
    pub growth: f64,
    /// The growth without the machine's drift.
    pub net_growth: f64,
    /// The standard error of the growth; 0 if there are too few runs to know it.
    pub error: f64,
    /// The most that it can plausibly have grown by. With fewer than five runs in all there is no margin, and this
    /// is the growth itself.
    pub upper_bound: f64,
    pub p_value: f64,
    pub is_significant: bool,
}

impl Evidence {
    /// The growth that is there both with the drift and without it.
    pub(super) fn least_growth(&self) -> f64 {
        self.growth.min(self.net_growth)
    }
}

/// The tests for one comparison.
pub(super) struct Test<'a> {
    matched: &'a Matched,
    design: Design,
    sampling: Sampling,
    is_timed: bool,
    /// The sums over all functions of [`Self::weights`].
    weight_sums: [f64; 2],
    /// How much more the shares vary between runs than [`Self::expected_variance`] says.
    dispersion: f64,
    whole_score: Score,
    /// What the new costs are divided by to take the machine's drift out.
    pub drift: f64,
}

impl<'a> Test<'a> {
    /// `is_timed` says whether the costs depend on the machine's speed, as bytes and calls do not.
    pub(super) fn new(matched: &'a Matched, functions: &[Sums<'_>], design: Design, is_timed: bool) -> Self {
        let mut test = Self {
            matched,
            design,
            sampling: Sampling { whole: matched.whole.mean, finest: matched.finest },
            is_timed,
            weight_sums: [0.0; 2],
            dispersion: 1.0,
            whole_score: Score::normal(0.0),
            drift: 1.0,
        };
        test.weight_sums = [0, 1].map(|kind| functions.iter().map(|it| test.weights(&it.total)[kind]).sum());
        test.dispersion = test.estimate_dispersion(functions);
        test.whole_score = test.of_total(&matched.whole).0;
        test.drift = test.estimate_drift();
        test
    }

    /// Whether the sum of all samples moved by more than noise.
    pub(super) fn is_whole_significant(&self) -> bool {
        !self.design.compares_shares && self.has_whole_moved(self.whole_score.value)
    }

    fn has_whole_moved(&self, sign: f64) -> bool {
        self.whole_score.p_value(sign) <= FALSE_ALARMS * OF_WHOLE * self.design.budget
    }

    /// The mean of a function's two shares.
    fn share(&self, function: &Amounts) -> f64 {
        let (parts, wholes) = (function.values(), self.matched.whole.values());
        (ratio(parts[0], wholes[0]).clamp(0.0, 1.0) + ratio(parts[1], wholes[1]).clamp(0.0, 1.0)) / 2.0
    }

    /// A function's weights in Bonferroni's correction, for the test of its share and that of its total.
    /// Thousands of tiny functions, which cannot trip a gate, then cost the large ones little power.
    fn weights(&self, function: &Amounts) -> [f64; 2] {
        let share = self.share(function);
        [share.min(1.0 - share), share].map(|it| it.clamp(1e-9, LARGE_SHARE))
    }

    /// The variance of one run's share: that of sampling, and that of the function and the rest themselves.
    fn expected_variance(&self, function: &Amounts) -> [f64; 2] {
        let (share, spread) = (self.share(function), if self.is_timed { FUNCTION_SPREAD } else { 0.0 });
        [self.sampling.share_variance(function.mean), 2.0 * (share * (1.0 - share) * spread).powi(2)]
    }

    fn share_difference(&self, function: &Amounts) -> Difference {
        let shares = [0, 1].map(|side| {
            let runs = function.runs[side].iter().zip(&self.matched.whole.runs[side]);
            runs.map(|(part, whole)| ratio(*part, *whole)).collect()
        });
        Difference::of(&shares, false)
    }

    fn estimate_dispersion(&self, functions: &[Sums<'_>]) -> f64 {
        let large = functions.iter().map(|it| &it.total).filter(|it| self.weights(it)[0] >= 0.01);
        let ratios: Vec<_> = (large.filter(|_| self.matched.has_variance()))
            .map(|it| ratio(self.share_difference(it).variance, self.expected_variance(it).iter().sum()))
            .collect();
        // Functions are far from independent, so all of them together count as one against the expectation.
        let freedom = self.matched.run_counts().iter().sum::<usize>() as f64 - 2.0;
        if ratios.is_empty() {
            1.0
        } else {
            (1.0 + freedom * super::student::mean(&ratios)) / (1.0 + freedom)
        }
    }

    fn estimate_drift(&self) -> f64 {
        let [base, new] = self.matched.whole.values();
        if self.design.compares_shares {
            return if base > 0.0 && new > 0.0 { new / base } else { 1.0 };
        }
        // If the runs show that the whole changed, the program did it and not the machine.
        let most = match self.of_total(&self.matched.whole).1 {
            _ if !self.is_timed => return 1.0,
            Some(_) if self.is_whole_significant() => return 1.0,
            Some(whole) => (1.0 + 3.0 * ratio(whole.error(), base.abs())).min(MAX_DRIFT),
            None => MAX_DRIFT,
        };
        drift::estimate(self.matched).clamp(1.0 / most, most)
    }

    fn of_share(&self, function: &Amounts) -> (Score, Option<Difference>) {
        let [sampled, own] = self.expected_variance(function);
        if !self.matched.has_variance() {
            let score = self.sampling.share_score(function.mean) * ratio(sampled, sampled + own).sqrt();
            return (Score::normal(score), None);
        }
        let difference =
            self.share_difference(function).moderated((sampled + own) * self.dispersion, PRIOR_FREEDOM);
        (difference.score(), Some(difference))
    }

    fn of_total(&self, function: &Amounts) -> (Score, Option<Difference>) {
        if self.matched.has_variance() {
            // Runs that happen to get equal counts of samples are still only exact to one sample.
            let rounding = self.matched.finest[0].max(self.matched.finest[1]).powi(2) / 4.0;
            let difference =
                Difference::of(&function.runs, self.design.is_paired).with_variance_of_at_least(rounding);
            return (difference.score(), Some(difference));
        }
        // Only what is left after the largest drift that is allowed for counts.
        let drift = if self.is_timed { MAX_DRIFT } else { 1.0 };
        let [grown, shrunk] = [drift, 1.0 / drift].map(|it| self.sampling.total_score(function.mean, it));
        (Score::normal(grown.max(0.0) + shrunk.min(0.0)), None)
    }

    pub(super) fn of(&self, function: &Amounts) -> Evidence {
        let ([base, new], wholes) = (function.values(), self.matched.whole.values());
        let net_growth = new / self.drift - base;
        let level = FALSE_ALARMS * self.design.budget;
        let [share_level, total_level] =
            [0, 1].map(|kind| level * ratio(self.weights(function)[kind], self.weight_sums[kind]).min(1.0));
        let (share, share_difference) = self.of_share(function);
        // Its error and its margin, as amounts.
        let spread =
            |it: Difference, unit: f64| [it.error() * unit, it.margin(MISSES * self.design.budget) * unit];
        if self.design.compares_shares {
            let growth = if wholes.contains(&0.0) { 0.0 } else { net_growth };
            let [error, margin] = share_difference.map_or([0.0; 2], |it| spread(it, wholes[0]));
            let p_value = share.p_value(share.value);
            let is_significant = p_value <= share_level;
            return Evidence {
                growth,
                net_growth: growth,
                error,
                upper_bound: growth + margin,
                p_value,
                is_significant,
            };
        }

        let growth = new - base;
        let (total, total_difference) = self.of_total(function);
        // A share also grows when other code shrinks. So the part of its move that the function's own growth
        // explains must stand out from the noise too.
        let against_rest = new * (wholes[0] - base) / (wholes[1] - new) - base;
        let explained =
            Some(net_growth / against_rest).filter(|it| it.is_finite()).unwrap_or(0.0).clamp(0.0, 1.0);
        let has_share_moved = share.p_value(growth) <= share_level * OF_SHARES
            && Score { value: share.value * explained, ..share }.p_value(growth) <= MISSES;
        let has_total_moved = total.p_value(growth) <= total_level * OF_TOTALS
            || self.has_whole_moved(growth) && total.p_value(growth) <= FALSE_ALARMS;

        let [mut error, margin] = total_difference.map_or([0.0; 2], |it| spread(it, 1.0));
        let (mut upper_bound, rest) = (growth + margin, 1.0 - self.share(function));
        if let Some(difference) = share_difference.filter(|_| rest > LARGE_SHARE) {
            let [net_error, net_margin] = spread(difference, wholes[0].abs() / rest);
            (error, upper_bound) = (error.min(net_error), upper_bound.min(net_growth + net_margin));
        }
        Evidence {
            growth,
            net_growth,
            error,
            upper_bound,
            p_value: total.p_value(growth).min(share.p_value(growth)).min(0.5),
            is_significant: growth != 0.0 && (has_share_moved || has_total_moved),
        }
    }
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
