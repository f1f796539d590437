//! How far a profile can be trusted: what was lost, cut or left without a name.

use std::fmt;

use super::{Origin, Profile, Table};
use crate::pipeline::{FrameKind, Location, View};

/// Counts of what a profile has and lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quality {
    /// Samples in the profile.
    pub samples: u64,
    /// Whether the input had no counts, so that `samples` are its entries.
    pub uncounted: bool,
    /// How often the threads were looked at for the view `wall`; 0 without it, or if the input does not
    /// say. It is this that sets the view's error, since the samples of one look are not independent.
    pub looks: u64,
    /// Samples that were lost before they reached it.
    pub lost: u64,
    /// Samples whose stack does not reach its root.
    pub truncated: u64,
    /// Samples with no stack at all, such as those of a process that is being torn down.
    pub without_stack: u64,
    /// Samples that have the label `[other]` in place of their thread ids and some or all of their labels.
    pub pooled: u64,
    /// Frames in all samples, not counting inlined ones.
    pub frames: u64,
    /// Those of them that have a name.
    pub named_frames: u64,
    /// The samples for each second on a CPU, and the rate that was asked for, if the first is a tenth lower.
    pub lowered_rate: Option<(u64, u64)>,
}

impl Quality {
    /// The counts of two runs together.
    pub(crate) fn plus(self, other: Self) -> Self {
        let sum = |count: fn(&Self) -> u64| count(&self).saturating_add(count(&other));
        Self {
            samples: sum(|it| it.samples),
            uncounted: self.uncounted || other.uncounted,
            looks: sum(|it| it.looks),
            lost: sum(|it| it.lost),
            truncated: sum(|it| it.truncated),
            without_stack: sum(|it| it.without_stack),
            pooled: sum(|it| it.pooled),
            frames: sum(|it| it.frames),
            named_frames: sum(|it| it.named_frames),
            lowered_rate: self.lowered_rate.into_iter().chain(other.lowered_rate).min(),
        }
    }

    /// The share of the samples with a stack whose stack is whole.
    pub fn whole_share(&self) -> Option<f64> {
        let with_stack = self.samples.saturating_sub(self.without_stack);
        share(with_stack.saturating_sub(self.truncated), with_stack)
    }

    /// The share of frames that have a name.
    pub(crate) fn named_share(&self) -> Option<f64> {
        share(self.named_frames, self.frames)
    }
}

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// One line, such as `812 samples, 0 lost, 1 truncated; 99.8% of stacks whole, 97.0% of frames named`.
impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.uncounted { "stack" } else { "sample" };
        let plural = if self.samples == 1 { "" } else { "s" };
        write!(f, "{} {noun}{plural}, {} lost, {} truncated", self.samples, self.lost, self.truncated)?;
        if self.looks > 0 {
            write!(f, ", {} look{}", self.looks, if self.looks == 1 { "" } else { "s" })?;
        }
        if let Some((reached, asked)) = self.lowered_rate {
            write!(f, ", at {reached} Hz of {asked}")?;
        }
        if self.without_stack > 0 {
            write!(f, ", {} with no stack", self.without_stack)?;
        }
        if self.pooled > 0 {
            write!(f, ", {} labelled {}", self.pooled, Origin::OTHER)?;
        }
        // Rounded down, so that 100% means all.
        let percent = |share: f64| (share * 1000.0).floor() / 10.0;
        if let (Some(whole), Some(named)) = (self.whole_share(), self.named_share()) {
            write!(f, "; {:.1}% of stacks whole, {:.1}% of frames named", percent(whole), percent(named))?;
        }
        Ok(())
    }
}

/// A sample weighs more than the view's period if others were skipped, or if the rate kept to a budget.
fn lowered_rate(Table { view, rows, .. }: &Table) -> Option<(u64, u64)> {
    let rows = rows.iter().filter(|_| view.name == View::ON_CPU && view.counted);
    let sums =
        rows.map(|row| (row.count as f64, row.values.get(view.default_value).map_or(0.0, |it| *it as f64)));
    let (samples, nanoseconds) = sums.reduce(|(a, b), (c, d)| (a + c, b + d))?;
    let (reached, asked) = (samples * 1e9 / nanoseconds, 1e9 / view.period as f64);
    (view.period > 0 && reached < 0.9 * asked).then(|| (reached.round() as u64, asked.round() as u64))
}

#[derive(Clone, Copy, Default)]
struct FrameCounts {
    frames: u32,
    named: u32,
    truncated: bool,
}

impl FrameCounts {
    /// What `location` adds to a stack. It is `None` for `[no stack]`, since in folded stacks a thread's name or other
    /// fields may stand before that, and they are no frames.
    fn of(location: &Location) -> Option<Self> {
        let is_no_stack = matches!(&location.symbols[..], [only] if &*only.function == Location::NO_STACK);
        let (truncated, is_named) = (location.kind == FrameKind::Truncated, !location.symbols.is_empty());
        (!is_no_stack).then(|| Self { frames: (!truncated).into(), named: is_named.into(), truncated })
    }
}

impl Profile {
    /// The quality of all views together.
    pub fn quality(&self) -> Quality {
        // The heap's levels are made of the samples of its allocations.
        let has_allocs = self.tables.iter().any(|it| it.view.name == View::ALLOCS);
        let is_derived =
            |view: &View| has_allocs && [View::HEAP, View::PEAK, View::TEMPORARY].contains(&&*view.name);
        self.quality_of(self.tables.iter().filter(|it| !is_derived(&it.view)))
    }

    pub(crate) fn quality_of<'a>(&self, tables: impl IntoIterator<Item = &'a Table>) -> Quality {
        let of_location: Vec<_> = self.locations.iter().map(FrameCounts::of).collect();
        let mut counts = self.stacks.deriver(FrameCounts::default(), |caller, index| {
            of_location[index as usize].map_or_else(FrameCounts::default, |own| FrameCounts {
                frames: caller.frames + own.frames,
                named: caller.named + own.named,
                truncated: caller.truncated || own.truncated,
            })
        });
        let mut quality = Quality::default();
        for table in tables {
            quality.uncounted |= !table.view.counted;
            if table.view.name == View::WALL {
                quality.looks = self.about.looks;
            }
            quality.lowered_rate = quality.lowered_rate.or_else(|| lowered_rate(table));
            quality.lost = quality.lost.saturating_add(table.lost);
            for row in &table.rows {
                let stack = counts(row.stack);
                for (sum, each) in [
                    (&mut quality.samples, 1),
                    (&mut quality.truncated, u32::from(stack.truncated)),
                    (&mut quality.without_stack, u32::from(stack.frames == 0 && !stack.truncated)),
                    (&mut quality.pooled, u32::from(row.origin.labels.contains_key(Origin::OTHER))),
                    (&mut quality.frames, stack.frames),
                    (&mut quality.named_frames, stack.named),
                ] {
                    *sum = sum.saturating_add(row.count.saturating_mul(each.into()));
                }
            }
        }
        quality
    }
}
