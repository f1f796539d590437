//! A diff for scripts.

use std::io::{self, Write};

use serde_json::json;

use super::{Diff, evidence};

pub(super) fn write(diff: &Diff, output: &mut impl Write) -> io::Result<()> {
    let number = |value: i128| diff.value.json(value);
    let [base, new] = [0, 1].map(|side| {
        let quality = &diff.qualities[side];
        json!({
            "name": diff.asked.names[side], "runs": diff.runs()[side], "whole": number(diff.wholes()[side]),
            "samples": (!quality.uncounted).then_some(quality.samples),
            "lost": quality.lost, "truncated": quality.truncated,
        })
    });
    let functions = diff.changes().iter().map(|it| {
        json!({
            "name": it.name,
            "base": {"self": number(it.base_own), "total": number(it.base)},
            "new": {"self": number(it.new_own), "total": number(it.new)},
            "growth": it.growth, "self_growth": it.own_growth, "net_growth": it.net_growth,
            "cause": it.is_cause, "grew_with": it.grew_with, "moved": it.is_moved,
            "p_value": it.p_value, "significant": it.is_significant, "regression": it.is_regression,
        })
    });
    let usage = diff.usage.iter().map(|it| {
        let [base, new] =
            [0, 1].map(|side| json!({"mean": it.means[side], "deviation": it.deviations[side], "is_bound": it.are_bounds[side]}));
        json!({
            "name": it.value.name, "unit": it.value.unit, "base": base, "new": new,
            "growth": it.growth, "interval": it.interval,
        })
    });
    let all = json!({
        "view": diff.view, "value": diff.value.name, "unit": diff.value.with_decimals(0).unit, "base": base, "new": new,
        "normalized": diff.asked.normalize, "fail_above": diff.asked.fail_above,
        "false_alarms": evidence::FALSE_ALARMS, "failed": diff.regressions().next().is_some(),
        "outcome": diff.outcome().map(<&str>::from), "drift": diff.drift(), "usage": usage.collect::<Vec<_>>(),
        "warnings": diff.warnings, "functions": functions.collect::<Vec<_>>(),
    });
    writeln!(output, "{all:#}")
}
