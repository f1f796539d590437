//! Student's t-test on one number from each run.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// How many standard errors something moved by. It is negative if it shrank.
#[derive(Clone, Copy, Debug)]
pub(super) struct Score {
    pub value: f64,
    /// The degrees of freedom; infinite if the variance is known.
    pub freedom: f64,
}

impl Score {
    pub(super) fn normal(value: f64) -> Self {
        Self { value, freedom: f64::INFINITY }
    }

    /// The chance that noise moves it this far or further in the direction of `sign`.
    pub(super) fn p_value(self, sign: f64) -> f64 {
        let value = self.value * sign.signum();
        let student = StudentsT::new(0.0, 1.0, self.freedom).ok().filter(|_| self.freedom.is_finite());
        match student {
            _ if value.is_nan() => 0.5,
            Some(student) => student.sf(value),
            None => super::noise::p_value(value),
        }
    }
}

/// The new runs' mean minus the base's, with what the runs say of its error.
#[derive(Clone, Copy, Debug)]
pub(super) struct Difference {
    pub value: f64,
    /// The variance of one run.
    pub variance: f64,
    pub freedom: f64,
    /// What `variance` is multiplied by to give that of `value`.
    factor: f64,
}

impl Difference {
    /// If the runs are `paired`, each new run is compared with the base's run of the same index, so that what
    /// slows both cancels.
    pub(super) fn of([base, new]: &[Vec<f64>; 2], paired: bool) -> Self {
        let counts = [base.len() as f64, new.len() as f64];
        let (squares, freedom) = match paired {
            true => {
                let differences: Vec<_> = base.iter().zip(new).map(|(base, new)| new - base).collect();
                (squared_deviations(&differences) / 2.0, counts[0] - 1.0)
            }
            false => (squared_deviations(base) + squared_deviations(new), counts[0] + counts[1] - 2.0),
        };
        let factor = 1.0 / counts[0] + 1.0 / counts[1];
        Self { value: mean(new) - mean(base), variance: squares / freedom, freedom, factor }
    }

    /// Pools the variance with `expected`, which counts as `freedom` more runs. This is the moderated t-test
    /// of [Smyth (2004)](https://doi.org/10.2202/1544-6115.1027).
    pub(super) fn moderated(self, expected: f64, freedom: f64) -> Self {
        let variance = (self.variance * self.freedom + expected * freedom) / (self.freedom + freedom);
        Self { variance, freedom: self.freedom + freedom, ..self }
    }

    pub(super) fn with_variance_of_at_least(self, least: f64) -> Self {
        Self { variance: self.variance.max(least), ..self }
    }

    /// The standard error of `value`.
    pub(super) fn error(self) -> f64 {
        (self.variance * self.factor).sqrt()
    }

    pub(super) fn score(self) -> Score {
        Score {
            value: if self.error() > 0.0 { self.value / self.error() } else { 0.0 },
            freedom: self.freedom,
        }
    }

    /// The distance from `value` that the true difference exceeds, in one direction, with `chance`. It is
    /// 0 if the runs do not vary.
    pub(super) fn margin(self, chance: f64) -> f64 {
        StudentsT::new(0.0, self.error(), self.freedom).map_or(0.0, |it| it.inverse_cdf(1.0 - chance))
    }
}

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub(super) fn squared_deviations(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}
