//! `stackreel dump`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use stackreel::pipeline::View;
use stackreel::sinks::Format;
use stackreel::sources::Target;

use crate::args::{Copying, Outputs, Processing, SourceName};
use crate::outputs::STANDARD_STREAM;
use crate::run::Run;
use crate::{child, live, selection, signals, values};

#[derive(Args)]
pub struct Dump {
    /// The threads of these processes, and of their descendants
    #[arg(short, long, value_delimiter = ',', value_parser = values::id, required_unless_present = "tid")]
    pid: Vec<u32>,
    /// With --pid, leave out the processes' children, both present and future
    #[arg(long, conflicts_with = "tid")]
    no_children: bool,
    /// This thread alone
    #[arg(long, value_parser = values::id, conflicts_with = "pid")]
    tid: Option<u32>,
    /// Add the kernel's frames to the stacks
    #[arg(long)]
    kernel_stacks: bool,
    #[command(flatten)]
    copying: Copying,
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
    selection::check_outputs(&args.outputs, false, &[&[View::threads()], &of_go[..]].concat())?;
    let is_for_each = args.outputs.output.iter().any(|path| path.to_string_lossy().contains("{view}"));
    let go_views = match &args.outputs.view {
        _ if is_for_each => of_go.iter().map(|view| view.name.as_str()).collect(),
        view => vec![view.as_deref().unwrap_or(View::GOROUTINE)],
    };
    let run = Run::prepare(args.outputs.plan(Vec::new())?, args.outputs.selection(), &args.processing)?;

    let live = args.copying.live().backend(args.source.into()).kernel_stacks(args.kernel_stacks);
    child::raise_file_limit();
    signals::survive_file_limit()?;
    let recording = live
        .dump(args.tid.map_or(live::processes(args.pid, args.no_children), Target::Thread))?
        .go_views(&go_views)
        .take();
    let outcome = run.run(recording, &args.processing, "naming", None)?;
    Ok(if outcome.succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
