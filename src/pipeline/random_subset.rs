//! Chooses a few of many at random, so that the cost of a look does not grow with their number.

use itertools::Itertools;
use rustc_hash::FxHashSet;

/// Each member has the same chance, so weights that are [scaled](Self::scale) have no bias. The
/// same seed and calls give the same choices.
#[derive(Default)]
pub(crate) struct RandomSubset {
    size: usize,
    random: fastrand::Rng,
}

impl RandomSubset {
    /// One that chooses `size` members, or all if that is 0.
    pub(crate) fn new(size: usize, seed: u64) -> Self {
        Self { size: if size == 0 { usize::MAX } else { size }, random: fastrand::Rng::with_seed(seed) }
    }

    /// Distinct numbers below `population`, rising. It is Floyd's algorithm, whose time does not
    /// depend on the population.
    pub(crate) fn choose(&mut self, population: usize) -> Vec<usize> {
        if population <= self.size {
            return (0..population).collect();
        }
        let mut chosen = FxHashSet::default();
        for last in population - self.size..population {
            if !chosen.insert(self.random.usize(..=last)) {
                chosen.insert(last);
            }
        }
        chosen.into_iter().sorted_unstable().collect()
    }

    /// The weight of one of the `chosen`, which also stands for the rest of the `population`.
    pub(crate) fn scale(weight: i64, (chosen, population): (usize, usize)) -> i64 {
        (i128::from(weight) * population as i128 / chosen.max(1) as i128).try_into().unwrap_or(i64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_member_gets_its_true_total_on_average() {
        let (mut subset, mut totals) = (RandomSubset::new(5, 1), [0; 40]);
        for _ in 0..20_000 {
            let chosen = subset.choose(totals.len());
            assert!(chosen.len() == 5 && chosen.is_sorted_by(|a, b| a < b));
            chosen.iter().for_each(|it| totals[*it] += RandomSubset::scale(1, (5, 40)));
        }
        assert_eq!(totals.iter().sum::<i64>(), 40 * 20_000);
        assert!(totals.iter().all(|total| (18_500..21_500).contains(total)), "{totals:?}");
    }

    #[test]
    fn few_are_all_taken_and_a_seed_repeats_its_choices() {
        assert_eq!(RandomSubset::new(5, 1).choose(3), [0, 1, 2]);
        assert_eq!(RandomSubset::new(0, 1).choose(100).len(), 100);
        let [first, again, other] = [1, 1, 2].map(|seed| RandomSubset::new(5, seed).choose(1000));
        assert!(first == again && first != other);
    }
}
