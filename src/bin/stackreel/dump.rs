//! `stackreel dump`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use stackreel::pipeline::View;
use stackreel::sinks::Format;
use stackreel::sources::{Live, Target};

use crate::args::{Outputs, Processing, SourceName};
use crate::outputs::STANDARD_STREAM;
use crate::run::Run;
use crate::{child, record, signals, values};

#[derive(Args)]
pub struct Dump {
    /// The threads of these processes
    #[arg(short, long, value_delimiter = ',', value_parser = values::id, required_unless_present = "tid")]
    pid: Vec<u32>,
    /// This thread alone
    #[arg(long, value_parser = values::id, conflicts_with = "pid")]
    tid: Option<u32>,
    /// Add the kernel's frames to the stacks
    #[arg(long)]
    kernel_stacks: bool,
    /// The most stack to copy for one thread, up to 16MiB
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = values::stack_bytes)]
    stack_bytes: usize,
    /// Leave out the labels that name a process's cgroup, container and pod
    #[arg(long)]
    no_auto_labels: bool,
    /// How to read the threads; perf uses /proc, and perf events for those that are running
    #[arg(long, value_enum, default_value_t = SourceName::Auto)]
    source: SourceName,
    #[command(flatten)]
    processing: Processing,
    #[command(flatten, next_help_heading = "Output")]
    outputs: Outputs,
}

pub fn dump(mut args: Dump) -> Result<ExitCode> {
    if !args.outputs.names_any() {
        args.outputs.output.push(STANDARD_STREAM.into());
    }
    if args.outputs.output.iter().any(|path| path.as_os_str() == STANDARD_STREAM) {
        args.outputs.format.get_or_insert(Format::Stacks);
    }
    let of_go = View::of_go();
    record::check_selection(&args.outputs, &[&[View::threads()], &of_go[..]].concat())?;
    let is_for_each = args.outputs.output.iter().any(|path| path.to_string_lossy().contains("{view}"));
    let go_views = match &args.outputs.view {
        _ if is_for_each => of_go.iter().map(|view| view.name.as_str()).collect(),
        view => vec![view.as_deref().unwrap_or(View::GOROUTINE)],
    };
    let run = Run::prepare(args.outputs.plan(Vec::new())?, args.outputs.selection(), &args.processing)?;

    let mut live = Live::new()
        .backend(args.source.into())
        .stack_bytes(args.stack_bytes)
        .kernel_stacks(args.kernel_stacks);
    if args.no_auto_labels {
        live = live.enricher(());
    }
    child::raise_file_limit();
    signals::survive_file_limit()?;
    let recording =
        live.dump(args.tid.map_or(Target::Processes(args.pid), Target::Thread))?.go_views(&go_views).take();
    let outcome = run.run(recording, &args.processing, "naming", None)?;
    Ok(if outcome.succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
