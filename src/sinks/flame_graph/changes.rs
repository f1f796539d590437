//! The colours and figures of a comparison's frames. They go by a frame's cost with its callees, as the
//! comparison's table and page do.

use crate::pipeline::{StackId, ValueType};

const NEUTRAL: [f64; 3] = [212.0, 215.0, 222.0];
const GREW: [f64; 3] = [242.0, 104.0, 95.0];
const SHRANK: [f64; 3] = [95.0, 163.0, 242.0];

/// What a comparison makes of a function's change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Verdict {
    /// It grew beyond noise, and trips the gate.
    Regression,
    /// It changed by more than sampling noise.
    Real,
    Noise,
}

pub(super) struct Changes<'a> {
    /// Each stack's cost with its callees, in the base and in the new profile.
    pub totals: [&'a [i128]; 2],
    /// That of a stack's innermost function, or of the whole.
    pub verdict: &'a dyn Fn(StackId) -> Verdict,
}

impl Changes<'_> {
    /// inferno gives back only names, so a frame's name carries its stack through it.
    pub(super) fn name_with_stack(name: &str, stack: StackId) -> String {
        format!("{}#{}#", name.strip_suffix("_[k]").unwrap_or(name), stack.index())
    }

    /// Undoes [`Self::name_with_stack`]. The root is inferno's own, and carries no stack.
    pub(super) fn split_name(name: &str) -> (&str, StackId) {
        let split = name.strip_suffix('#').and_then(|it| it.rsplit_once('#'));
        split
            .and_then(|(name, it)| Some((name, StackId::at(it.parse().ok()?))))
            .unwrap_or((name, StackId::EMPTY))
    }

    /// Such as `200.00 ms → 360.00 ms, +160.00 ms, +20.0% of the base; real`.
    pub(super) fn figures(&self, stack: StackId, kind: &ValueType) -> String {
        let ([base, new], whole) = (self.totals.map(|it| it[stack.index()]), self.totals[0][0]);
        let mut figures = format!("{} → {}", kind.amount(base), kind.amount(new));
        if base != new {
            figures +=
                &format!(", {}{}", if new > base { '+' } else { '−' }, kind.amount((new - base).abs()));
            if whole > 0 {
                figures += &format!(", {:+.1}% of the base", 100.0 * (new - base) as f64 / whole as f64);
            }
            figures.extend(["; ", (self.verdict)(stack).into()]);
        }
        figures
    }

    /// Red for growth and blue for the opposite, the stronger the more of the frame changed. Noise is grey.
    pub(super) fn color(&self, stack: StackId) -> String {
        let [base, new] = self.totals.map(|it| it[stack.index()] as f64);
        let strength = match (self.verdict)(stack) {
            Verdict::Regression | Verdict::Real if base != new => {
                0.2 + 0.8 * libm::pow((new - base).abs() / base.max(new), 0.7)
            }
            _ => 0.0,
        };
        let full = if new > base { GREW } else { SHRANK };
        let [red, green, blue] = [0, 1, 2].map(|it| NEUTRAL[it] + (full[it] - NEUTRAL[it]) * strength);
        format!("rgb({red:.0},{green:.0},{blue:.0})")
    }
}
