//! The flags that name outputs. All are checked before anything runs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use stackreel::pipeline::{Selection, View};
use stackreel::sinks::{Format, MetricsFormat};

use super::page::{self, PageFlags};
use super::values;
use crate::output::{Output, check_distinct};
use crate::stdio::{STANDARD_STREAM, names_standard_output};

#[derive(Args)]
pub struct OutputFlags {
    /// Write here; repeats. The ending picks the format: .html (a page), .reel (a capture), .pb.gz or
    /// .pprof, .folded, .svg, .txt, .stacks, .data (perf.data), .jsonl, .csv or .parquet (system calls),
    /// .speedscope.json, .firefox.json. {view} makes a file for each view, and - is standard output
    #[arg(short, long, value_name = "PATH", value_parser = values::output_path())]
    pub output: Vec<PathBuf>,
    /// The format for -o -, or for a path with no known ending: one of those endings
    #[arg(long, value_name = "NAME", value_parser = values::format)]
    pub format: Option<Format>,
    /// Keep registers and stack memory in a .reel, so that `replay --unwind` works; it can then hold secrets
    #[arg(long)]
    pub raw_capture: bool,
    /// The view for formats that hold one [default: the first]
    #[arg(long, value_name = "NAME")]
    pub view: Option<String>,
    /// The value for formats that hold one, such as samples [default: the view's own]
    #[arg(long, value_name = "NAME")]
    pub value: Option<String>,
    /// Write time on the CPU here as pprof, whatever the ending
    #[arg(long, value_name = "PATH")]
    pub profile_output: Option<PathBuf>,
    /// Write time off the CPU here as pprof, whatever the ending
    #[arg(long, value_name = "PATH")]
    pub offcpu_output: Option<PathBuf>,
    /// Write time on the CPU here as perf.data, whatever the ending
    #[arg(long, value_name = "PATH")]
    pub perf_data_output: Option<PathBuf>,
    /// Write the metrics of --pmu here: as .json, .prom or else text; auto makes a name up [default: -]
    #[arg(long, value_name = "PATH")]
    pub pmu_output: Option<PathBuf>,
    /// Give each process its own part in the text of --pmu
    #[arg(long)]
    pub per_pid: bool,
    /// Write the counts of samples, lost samples and truncated stacks here, as JSON
    #[arg(long, value_name = "PATH")]
    pub stats_json: Option<PathBuf>,
    #[command(flatten)]
    pub page: PageFlags,
}

impl OutputFlags {
    pub fn selection(&self) -> Selection {
        selection(&self.view, &self.value)
    }

    /// Whether any flag names an output for the profile, which replaces the default outputs.
    pub fn has_named_output(&self) -> bool {
        !self.output.is_empty() || !self.view_outputs().is_empty()
    }

    /// The outputs of flags such as `--offcpu-output`, each with the name of the view that it holds.
    fn view_outputs(&self) -> Vec<(&'static str, Output)> {
        let flags = [
            (&self.profile_output, Format::Pprof, View::ON_CPU),
            (&self.offcpu_output, Format::Pprof, View::OFF_CPU),
            (&self.perf_data_output, Format::PerfData, View::ON_CPU),
        ];
        let output = |(path, format, view): (&Option<PathBuf>, _, _)| {
            // A perf.data file names its CPU view after the event, so take the first view and not one by name.
            let selection =
                if view == View::ON_CPU { Selection::default() } else { Selection::of_view(view) };
            Some((view, Output::new(path.clone()?, format, selection)))
        };
        flags.into_iter().filter_map(output).collect()
    }

    /// The report on one function, for standard output.
    pub fn function(&self, name: &str) -> Result<Output> {
        let sources = self.page.sources()?.or_else(|| page::source_files().folder(".").ok());
        let output = Output::new(STANDARD_STREAM.into(), Format::Top, self.selection());
        Ok(Output { sources, function: Some(name.into()), has_assembly: self.page.asm, ..output })
    }

    /// `format` as `--per-pid` and `--raw-capture` change it.
    pub fn variant_of(&self, format: Format) -> Format {
        match format {
            Format::Metrics(MetricsFormat::Text) if self.per_pid => {
                Format::Metrics(MetricsFormat::TextByProcess)
            }
            Format::Capture if self.raw_capture => Format::RawCapture,
            format => format,
        }
    }

    /// The outputs that were named, or else `defaults`.
    pub fn plan(&self, defaults: Vec<(PathBuf, Format)>) -> Result<Vec<Output>> {
        self.plan_with(defaults, None)
    }

    /// As [`plan`](Self::plan), with more outputs in any case.
    pub fn plan_with(
        &self,
        defaults: Vec<(PathBuf, Format)>,
        extra: impl IntoIterator<Item = (PathBuf, Format)>,
    ) -> Result<Vec<Output>> {
        let mut chosen = if self.has_named_output() { Vec::new() } else { defaults };
        chosen.extend(extra);
        for path in &self.output {
            let Some(format) = Format::of_path(path).or(self.format) else {
                let (path, endings) = (path.display(), values::endings());
                bail_usage!("what format is {path} to have? End it in, or give --format, one of {endings}");
            };
            chosen.push((path.clone(), format));
        }
        chosen.extend(self.stats_json.iter().map(|path| (path.clone(), Format::Stats)));
        chosen
            .extend(self.pmu_output.iter().map(|path| (path.clone(), Format::Metrics(metrics_format(path)))));
        chosen.iter_mut().for_each(|(_, format)| *format = self.variant_of(*format));
        let (to_open, sources) = (self.page.to_open(&mut chosen)?, self.page.sources()?);
        let outputs = chosen.into_iter().enumerate().map(|(index, (path, format))| Output {
            sources: sources.clone(),
            has_assembly: self.page.asm,
            opens_in_browser: to_open == Some(index),
            ..Output::new(path, format, self.selection())
        });
        let outputs: Vec<_> =
            outputs.chain(self.view_outputs().into_iter().map(|(_, output)| output)).collect();
        check_distinct(&outputs.iter().map(|output| &output.path).collect::<Vec<_>>())?;
        let printed = outputs.iter().filter(|it| it.is_standard_output() || names_standard_output(&it.path));
        if printed.clone().count() > 1 && printed.into_iter().any(|it| !it.format.is_text()) {
            bail_usage!("two outputs would go to standard output, and one of them is binary");
        }
        Ok(outputs)
    }

    /// Fails unless a live run with these `views`, and perhaps the scheduler's metrics, can fill the outputs.
    /// Checking beforehand means that a mistyped name does not waste a recording.
    pub fn check(&self, has_metrics: bool, views: &[View]) -> Result<()> {
        if !has_metrics && (self.pmu_output.is_some() || self.per_pid) {
            bail_usage!("--pmu-output and --per-pid need --pmu");
        }
        if self.format.is_some() && self.output.is_empty() {
            bail_usage!("--format needs a place to write to, such as -o -");
        }
        check_view_and_value(self.view.as_deref(), self.value.as_deref(), views)?;
        for (view, output) in self.view_outputs() {
            if views.iter().all(|it| it.name != view) {
                let flag = if view == View::ON_CPU { "--profile" } else { "--offcpu" };
                let path = output.path.display();
                bail_usage!("{path} is to hold the view {view}, which takes {flag}");
            }
        }
        Ok(())
    }
}

fn metrics_format(path: &Path) -> MetricsFormat {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("json") => MetricsFormat::Json,
        Some("prom") => MetricsFormat::Prometheus,
        _ => MetricsFormat::Text,
    }
}

/// What `--view` and `--value` select.
pub fn selection(view: &Option<String>, value: &Option<String>) -> Selection {
    let mut selection = Selection::default();
    (selection.view, selection.value) = (view.clone(), value.clone());
    selection
}

/// Fails unless `--view` and `--value` name what `views` have.
pub fn check_view_and_value(view: Option<&str>, value: Option<&str>, views: &[View]) -> Result<()> {
    let names: Vec<_> = views.iter().map(|view| view.name.as_str()).collect();
    if let Some(view) = view.filter(|view| !names.contains(view)) {
        bail_usage!("--view {view}: this run has only {}", names.join(", "));
    }
    let chosen = views.iter().filter(|it| view.is_none_or(|name| name == it.name));
    let mut values: Vec<_> =
        chosen.clone().flat_map(|view| &view.values).map(|it| it.name.as_str()).collect();
    values.push("samples");
    let is_known = |value| value == "samples" || chosen.clone().any(|view| view.value_named(value).is_some());
    if let Some(value) = value.filter(|value| !is_known(*value)) {
        bail_usage!("--value {value}: this run has the values {}", values.join(", "));
    }
    Ok(())
}
