//! A live run's views are known beforehand, so a wrong name need not cost a recording.

use anyhow::{Result, bail};
use stackreel::pipeline::View;

use crate::args::{Outputs, WrongCall};

/// Fails unless a run with these `views`, and perhaps the scheduler's metrics, can fill `outputs`.
pub fn check_outputs(outputs: &Outputs, has_metrics: bool, views: &[View]) -> Result<()> {
    if !has_metrics && (outputs.pmu_output.is_some() || outputs.per_pid) {
        bail!(WrongCall("--pmu-output and --per-pid need --pmu".into()));
    }
    if outputs.format.is_some() && outputs.output.is_empty() {
        bail!(WrongCall("--format needs a place to write to, such as -o -".into()));
    }
    check_names(outputs.view.as_deref(), outputs.value.as_deref(), views)?;
    for (view, output) in outputs.of_views() {
        if views.iter().all(|it| it.name != view) {
            let flag = if view == View::ON_CPU { "--profile" } else { "--offcpu" };
            bail!(WrongCall(format!(
                "{} is to hold the view {view}, which takes {flag}",
                output.path.display()
            )));
        }
    }
    Ok(())
}

/// Fails unless `--view` and `--value` name what `views` have.
pub fn check_names(view: Option<&str>, value: Option<&str>, views: &[View]) -> Result<()> {
    let names: Vec<_> = views.iter().map(|view| view.name.as_str()).collect();
    if let Some(view) = view.filter(|view| !names.contains(view)) {
        bail!(WrongCall(format!("--view {view}: this run has only {}", names.join(", "))));
    }
    let chosen = views.iter().filter(|it| view.is_none_or(|name| name == it.name));
    let mut values: Vec<_> =
        chosen.clone().flat_map(|view| &view.values).map(|it| it.name.as_str()).collect();
    values.push("samples");
    if let Some(value) = value
        .filter(|value| *value != "samples" && chosen.clone().all(|view| view.value_named(value).is_none()))
    {
        bail!(WrongCall(format!("--value {value}: this run has the values {}", values.join(", "))));
    }
    Ok(())
}
