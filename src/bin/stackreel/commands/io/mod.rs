//! `stackreel io`: traces system calls, or regroups a capture of them.

pub mod args;
mod calls;
mod sinks;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use stackreel::Profiler;
use stackreel::pipeline::{Field, Filter, Selection, View};
use stackreel::sinks::Format;
use stackreel::sources::{IoOptions, Live, Mode, Target};

use crate::error::UsageError;
use crate::output::Output;
use crate::run::Run;
use crate::stdio::STANDARD_STREAM;
use crate::{flags, input, sudo, terminal};
use args::{CallFilters, FIELDS, IoArgs, IoTarget};
use sinks::{ByFields, FlameGraphTool, Regrouped};

const ATTACHED_DURATION: Duration = Duration::from_secs(60);
/// The formats whose stacks are made of `-fields`.
const REGROUPED: [Format; 6] =
    [Format::Folded, Format::FlameGraph, Format::Pprof, Format::Page, Format::Speedscope, Format::Firefox];
const OWN_PROFILE: &str = "stackreel-io.cpuprofile";

pub fn run(mut args: IoArgs) -> Result<ExitCode> {
    let count = &args.grouping.count;
    args.outputs.value.get_or_insert(if count == "count" { "calls" } else { count }.into());
    args.outputs.check(false, &[View::io()])?;
    args.outputs.view = Some(View::IO.into());
    let options = io_options(&args.filters, args.target.ior.is_none())?;
    match &args.target.ior {
        Some(capture) => regroup(&args, capture, &options),
        None => trace(&args, options),
    }
}

fn io_options(filters: &CallFilters, is_live: bool) -> Result<IoOptions, UsageError> {
    let path = filters.path.as_deref().unwrap_or_default().to_string_lossy();
    let options = IoOptions::new().comm(filters.comm.as_deref().unwrap_or_default()).path(&path);
    if filters.comm.as_ref().is_some_and(|comm| comm.len() > 15) {
        bail_usage!("-comm can match nothing: the kernel keeps 15 bytes of a thread's name");
    }
    filters.calls.apply(options, is_live)
}

impl IoTarget {
    fn pids(&self) -> Vec<u32> {
        self.pid.iter().filter_map(|it| it.0).collect()
    }

    fn tid(&self) -> Option<u32> {
        self.tid.and_then(|it| it.0)
    }

    /// A process and one of its threads may be named together.
    fn attached(&self) -> Result<Target, UsageError> {
        let (pids, tid) = (self.pids(), self.tid());
        if (!pids.is_empty() || tid.is_some())
            && (self.all || self.cgroup.is_some() || !self.command.is_empty())
        {
            bail_usage!("-pid and -tid cannot be used with another target");
        }
        let has = |pid: &u32, tid| Path::new(&format!("/proc/{pid}/task/{tid}")).exists();
        Ok(match (tid, &self.cgroup) {
            (Some(tid), _) if pids.is_empty() || pids.iter().any(|pid| has(pid, tid)) => Target::Thread(tid),
            (Some(tid), _) => bail_usage!("-tid {tid} is no thread of what -pid names"),
            (_, Some(path)) => Target::Cgroup(path.clone()),
            _ if pids.is_empty() => Target::All,
            _ => flags::processes(pids, self.no_children),
        })
    }
}

/// The outputs that were named, or else `default`; and those of `-flamegraph`.
fn plan(args: &IoArgs, default: Option<(PathBuf, Format)>) -> Result<Vec<Output>> {
    let plain = args.plain.then(|| (STANDARD_STREAM.into(), Format::CallsCsv));
    let rows: Vec<_> =
        args.parquet.clone().map(|path| (path, Format::CallsParquet)).into_iter().chain(plain).collect();
    let mut outputs =
        args.outputs.plan_with(default.filter(|_| rows.is_empty()).into_iter().collect(), rows)?;
    let has_picture = outputs.iter().any(|it| it.format == Format::FlameGraph);
    let keeps_sums = args.grouping.flamegraph && args.target.ior.is_none();
    let host = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
    let date = jiff::ZonedDateTime::now().strftime("%Y-%m-%d_%H:%M:%S").to_string();
    for (is_wanted, ending, format) in [
        (keeps_sums, "reel", args.outputs.variant_of(Format::Capture)),
        (keeps_sums || (args.grouping.flamegraph_tool.is_some() && !has_picture), "svg", Format::FlameGraph),
    ] {
        let path = format!("{host}-{}-{date}.{ending}", args.grouping.name).into();
        outputs.extend(is_wanted.then(|| Output::new(path, format, args.outputs.selection())));
    }
    // Frames are named only at the end of a run, so JSON lines are streamed only if they need no stack.
    for output in outputs.iter_mut().filter(|it| it.format == Format::JsonLines) {
        if args.target.ior.is_none() && !args.grouping.fields.contains(&Field::Stack) {
            output.format = Format::CallsJson;
        }
    }
    Ok(outputs)
}

fn prepare(args: &IoArgs, outputs: Vec<Output>) -> Result<Run<'_>> {
    let by_fields = ByFields::new(&args.grouping.fields);
    let mut run = Run::prepare(outputs, args.outputs.selection(), &args.processing)?;
    for (output, sink) in run.sinks_mut() {
        if let (Format::FlameGraph, Some(program)) = (output.format, args.grouping.flamegraph_tool.clone()) {
            let file = (!output.is_standard_output()).then(|| sudo::output_file(&output.path)).transpose()?;
            let file = file.map(|file| (output.path.clone(), file));
            *sink = Box::new(FlameGraphTool { program, selection: output.selection.clone(), file });
        }
        if REGROUPED.contains(&output.format) {
            *sink = Box::new(Regrouped(by_fields.clone(), std::mem::replace(sink, Box::new(()))));
        }
    }
    Ok(run)
}

fn trace(args: &IoArgs, mut options: IoOptions) -> Result<ExitCode> {
    let IoArgs { target, tracing, grouping, .. } = args;
    let attached = Some(target.attached()?).filter(|_| target.command.is_empty());
    let prints_rows = !grouping.flamegraph && grouping.flamegraph_tool.is_none();
    let plan = || plan(args, prints_rows.then(|| (STANDARD_STREAM.into(), Format::CallsCsv)));
    let outputs = plan()?;
    let has = |format| outputs.iter().any(|it| it.format == format);
    // A capture always gets stacks, since it may be regrouped by them later.
    options = options
        .stacks(grouping.fields.contains(&Field::Stack) || has(args.outputs.variant_of(Format::Capture)));
    options = options.each_call(outputs.iter().any(Output::lists_calls) || has(Format::JsonLines));
    options = tracing.map_size.into_iter().fold(options, IoOptions::ring_bytes);

    let mut live = tracing.collection.live().mode(Mode::Io).io(options);
    let duration = tracing.duration.map_or(target.command.is_empty().then_some(ATTACHED_DURATION), |it| it.0);
    live = duration.into_iter().fold(live.delay(tracing.delay.unwrap_or_default()), Live::duration);
    live = tracing.cpus.iter().fold(live, |live, cpus| live.cpus(cpus.0.iter().copied()));

    let own = tracing.pprof.then(profile_itself).transpose()?;
    let user = tracing.user.as_deref();
    let status = Run::record(&live, &target.command, user, attached, |_| prepare(args, plan()?))?;
    if let Some(own) = own {
        own.stop()?;
        terminal::note(format_args!("wrote {OWN_PROFILE}"));
    }
    Ok(status)
}

fn profile_itself() -> Result<Profiler> {
    let output = Output::new(OWN_PROFILE.into(), Format::Pprof, Selection::default());
    let sink = output.open()?;
    let source = Live::new().attach(Target::ProcessesAlone(vec![std::process::id()]))?;
    Ok(Profiler::builder(source).sink(sink).start()?)
}

fn regroup(args: &IoArgs, capture: &Path, options: &IoOptions) -> Result<ExitCode> {
    if capture.to_string_lossy().ends_with(".ior.zst") {
        bail!(
            "{} is in ior's own encoding, which only ior reads; export folded stacks with `ior -ior FILE`, \
             unpack them, and open them with `stackreel replay`",
            capture.display()
        );
    }
    let word = |field: &Field| Some(FIELDS.iter().find(|(_, it, _)| it == field)?.0);
    let fields = args.grouping.fields.iter().filter_map(word).collect::<Vec<_>>().join(":");
    let picture = capture.with_extension(format!("{fields}-by-{}.svg", args.grouping.count));
    let outputs = plan(args, Some((picture, Format::FlameGraph)))?;
    if outputs.iter().any(|output| output.replaces(capture)) {
        bail_usage!("{} is both read and written; choose another output", capture.display());
    }
    let mut run = prepare(args, outputs)?;
    let filter = args.target.pids().into_iter().fold(options.filter(), Filter::pid);
    run.options.filter = Some(args.target.tid().into_iter().fold(filter, Filter::tid));
    run.replay(input::open(&[capture]).context("-ior takes a .reel capture")?, "reading")
}
