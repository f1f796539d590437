//! `stackreel dump`: every thread's stack at this moment.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use stackreel::pipeline::View;
use stackreel::sinks::Format;
use stackreel::sources::{Backend, Target};

use crate::flags::{self, BACKENDS, CollectionFlags, OutputFlags, ProcessingFlags, values};
use crate::run::{self, Run};
use crate::stdio::{STANDARD_STREAM, is_standard};

#[derive(Args)]
pub struct DumpArgs {
    /// The threads of these processes, and of their descendants
    #[arg(short, long, value_delimiter = ',', value_parser = values::id, required_unless_present = "tid")]
    pid: Vec<u32>,
    /// With --pid, leave out the processes' children, both present and future
    #[arg(long, conflicts_with = "tid")]
    no_children: bool,
    /// This thread alone
    #[arg(short, long, value_parser = values::id, conflicts_with = "pid")]
    tid: Option<u32>,
    /// Add the kernel's frames to the stacks
    #[arg(long)]
    kernel_stacks: bool,
    #[command(flatten)]
    collection: CollectionFlags,
    /// How to read the threads; perf uses /proc, and perf events for those that are running
    #[arg(long, default_value = "auto", value_parser = values::one_of(BACKENDS))]
    source: Backend,
    #[command(flatten)]
    processing: ProcessingFlags,
    #[command(flatten, next_help_heading = "Output")]
    outputs: OutputFlags,
}

pub fn run(mut args: DumpArgs) -> Result<ExitCode> {
    if !args.outputs.has_named_output() {
        args.outputs.output.push(STANDARD_STREAM.into());
    }
    if args.outputs.output.iter().any(|path| is_standard(path)) {
        args.outputs.format.get_or_insert(Format::Stacks);
    }
    let of_go = View::of_go();
    args.outputs.check(false, &[&[View::threads()], &of_go[..]].concat())?;
    let is_for_each = args.outputs.output.iter().any(|path| path.to_string_lossy().contains("{view}"));
    let go_views = match &args.outputs.view {
        _ if is_for_each => of_go.iter().map(|view| view.name.as_str()).collect(),
        view => vec![view.as_deref().unwrap_or(View::GOROUTINE)],
    };
    let run = Run::prepare(args.outputs.plan(Vec::new())?, args.outputs.selection(), &args.processing)?;

    let live = args.collection.live().backend(args.source).kernel_stacks(args.kernel_stacks);
    run::raise_file_limit();
    let recording = live
        .dump(args.tid.map_or(flags::processes(args.pid, args.no_children), Target::Thread))?
        .go_views(&go_views)
        .take();
    run.replay(recording, "naming")
}
