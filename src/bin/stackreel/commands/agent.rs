//! `stackreel agent`: profiles without end, and pushes each interval to a server.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use stackreel::sinks::{Protocol, Push, PushCounts, PushOptions};
use stackreel::sources::{ContainerLabels, Live, ServiceLabels};

use crate::error::UsageError;
use crate::flags::values::{self, Choices, TimeLimit};
use crate::flags::{LiveFlags, MetricsFlags};
use crate::run::{self, Action, DOWNLOAD_GRACE, Subject};
use crate::terminal;

/// How often signals are checked. An agent runs for months, so it wakes less often than the other commands.
const PERIOD: Duration = Duration::from_millis(250);

#[derive(Args)]
#[command(mut_arg("duration", |it| it.help("10s, 1m30s, 500ms, seconds, or forever [default: forever]")))]
#[command(mut_arg("sample_rate", |it| it.help("Samples a second [default: 99]")))]
pub struct AgentArgs {
    #[command(flatten, next_help_heading = "Pushing")]
    pushing: PushFlags,
    #[command(flatten)]
    metrics: MetricsFlags,
    #[command(flatten)]
    live: LiveFlags,
}

#[derive(Args)]
struct PushFlags {
    /// The server, such as http://localhost:4040
    #[arg(long, value_name = "URL")]
    push: String,
    /// What it speaks
    #[arg(long, default_value = "pyroscope", value_parser = values::one_of(PROTOCOLS))]
    protocol: Protocol,
    /// Push this often
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = interval)]
    interval: Duration,
    /// Call all targets this [default: by OTEL_SERVICE_NAME, container, systemd service or program]
    #[arg(long, value_name = "NAME", visible_alias = "service-name")]
    service: Option<String>,
    /// Send this as X-Scope-OrgID
    #[arg(long, value_name = "ID")]
    tenant: Option<String>,
    /// Send this file's text as a bearer token; it is read for each request
    #[arg(long, value_name = "PATH")]
    token_file: Option<PathBuf>,
    /// Send this file's `Name: value` lines as headers; it is read for each request
    #[arg(long, value_name = "PATH")]
    headers_file: Option<PathBuf>,
    /// Trust the certificates of this PEM file, in place of the system's
    #[arg(long, value_name = "PATH")]
    ca_file: Option<PathBuf>,
    /// Keep the requests that wait here, so that they outlast a restart
    #[arg(long, value_name = "DIR")]
    spool_dir: Option<PathBuf>,
    /// Drop the oldest requests when more than this waits [default: 16MiB, or 256MiB with a spool]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    queue_max: Option<u64>,
    /// Give a request this long, and so too all that waits at the end
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = interval)]
    push_timeout: Duration,
}

const PROTOCOLS: Choices<Protocol> = &[
    ("pyroscope", Protocol::Pyroscope, "Pyroscope's own"),
    ("otlp", Protocol::Otlp, "OTLP's profiles over HTTP"),
];

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    values::within(values::duration(text)?, allowed, "it must be from 100ms to 1h")
}

impl PushFlags {
    fn open(&self) -> Result<Push> {
        let mut options = PushOptions::new(&self.push, self.protocol)
            .timeout(self.push_timeout)
            .on_warning(|text| terminal::warn(text));
        options = self.tenant.as_deref().into_iter().fold(options, PushOptions::tenant);
        options = self.token_file.iter().fold(options, PushOptions::token_file);
        options = self.headers_file.iter().fold(options, PushOptions::headers_file);
        options = self.ca_file.iter().fold(options, PushOptions::ca_file);
        options = self.spool_dir.iter().fold(options, PushOptions::spool);
        options = self.queue_max.into_iter().fold(options, PushOptions::queue_bytes);
        // A URL is checked here and not by clap, which would repeat it with its password.
        options.open().map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => UsageError(error.to_string()).into(),
            _ => error.into(),
        })
    }
}

pub fn run(mut args: AgentArgs) -> Result<ExitCode> {
    let LiveFlags { target, modes, sampling, processing } = &mut args.live;
    sampling.duration.get_or_insert(TimeLimit(None));
    modes.memory |= modes.heap;
    let mut live = sampling.live(modes, false);
    live =
        live.uprobe_overhead(sampling.overhead.target_overhead.unwrap_or(Live::UNATTENDED_UPROBE_OVERHEAD));
    if !sampling.collection.no_auto_labels {
        live = live.enricher(ServiceLabels::new(ContainerLabels::default()));
    }
    if modes.pmu && args.metrics.metrics_listen.is_none() {
        bail_usage!("the metrics of --pmu are not pushed but served, which takes --metrics-listen");
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let own = [("host", Some(host)), ("service_name", args.pushing.service.clone())];
    // They go first, so that a --label with the same key replaces them.
    processing.label.splice(..0, own.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));

    let push = args.pushing.open()?;
    let (health, server) = (push.health(), args.metrics.bind()?);
    let (resolver, downloads) = processing.resolver()?;
    let subject = Subject::new(&target.command, sampling.user.as_deref(), target.attached())?;
    let (source, mut supervisor) = subject.start(&live)?;
    let builder = stackreel::Profiler::builder(source).resolver(resolver);
    let builder = processing.configure(builder, Default::default());
    let builder = builder.interval(args.pushing.interval).sink(push).sink(terminal::Warnings::default());
    let profiler = run::serve_metrics(builder, server.map(|it| it.with_push(health.clone())))?.start()?;

    let handle = profiler.handle().clone();
    supervisor.run(&handle, PERIOD, |phase| {
        if !phase.is_ending() && handle.progress().failed_sinks == 0 {
            return Ok(Action::Continue);
        }
        downloads.give_up_after(DOWNLOAD_GRACE);
        Ok(Action::Stop)
    })?;
    let result = profiler.wait();
    let (progress, PushCounts { sent, sent_bytes, refused, dropped, queued, .. }) =
        (handle.progress(), health.counts());
    terminal::note(format_args!(
        "{} samples, {} lost; {sent} requests sent ({}), {refused} refused, {dropped} dropped, {queued} left in the spool",
        progress.samples,
        progress.lost,
        ByteSize(sent_bytes),
    ));
    let status = supervisor.finish(true)?;
    result?;
    Ok(status)
}
