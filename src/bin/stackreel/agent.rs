//! `stackreel agent`.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use stackreel::sinks::{Protocol, Push, PushCounts, PushOptions};
use stackreel::sources::{ContainerLabels, ServiceLabels};

use crate::args::{self, WrongCall};
use crate::signals::Signals;
use crate::values::{self, Length};
use crate::{child, live, run, serve, symbols, terminal};

#[derive(Args)]
#[command(mut_arg("duration", |it| it.help("10s, 1m30s, 500ms, seconds, or forever [default: forever]")))]
#[command(mut_arg("sample_rate", |it| it.help("Samples a second [default: 99]")))]
pub struct Agent {
    #[command(flatten, next_help_heading = "Target")]
    target: args::Target,
    #[command(flatten, next_help_heading = "Pushing")]
    pushing: Pushing,
    #[command(flatten)]
    serving: serve::Serving,
    #[command(flatten, next_help_heading = "Modes, which combine")]
    modes: args::Modes,
    #[command(flatten, next_help_heading = "Sampling")]
    sampling: args::Sampling,
    #[command(flatten)]
    processing: args::Processing,
}

#[derive(Args)]
struct Pushing {
    /// The server, such as http://localhost:4040
    #[arg(long, value_name = "URL")]
    push: String,
    /// What it speaks
    #[arg(long, value_enum, default_value_t = ProtocolName::Pyroscope)]
    protocol: ProtocolName,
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

#[derive(Clone, Copy, ValueEnum)]
enum ProtocolName {
    /// Pyroscope's own
    Pyroscope,
    /// OTLP's profiles over HTTP
    Otlp,
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    Some(values::duration(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or_else(|| "it must be from 100ms to 1h".into())
}

impl Pushing {
    fn open(&self) -> Result<Push> {
        let protocol = match self.protocol {
            ProtocolName::Pyroscope => Protocol::Pyroscope,
            ProtocolName::Otlp => Protocol::Otlp,
        };
        let mut options = PushOptions::new(&self.push, protocol)
            .timeout(self.push_timeout)
            .on_warning(|text| terminal::note(format_args!("warning: {text}")));
        options = self.tenant.as_deref().into_iter().fold(options, PushOptions::tenant);
        options = self.token_file.iter().fold(options, PushOptions::token_file);
        options = self.headers_file.iter().fold(options, PushOptions::headers_file);
        options = self.ca_file.iter().fold(options, PushOptions::ca_file);
        options = self.spool_dir.iter().fold(options, PushOptions::spool);
        options = self.queue_max.into_iter().fold(options, PushOptions::queue_bytes);
        // A URL is checked here and not by clap, which would repeat it with its password.
        options.open().map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => WrongCall(error.to_string()).into(),
            _ => error.into(),
        })
    }
}

pub fn agent(mut args: Agent) -> Result<ExitCode> {
    args.sampling.duration.get_or_insert(Length(None));
    let live = live::settings(&args.modes, &args.sampling, false);
    let live = if args.sampling.copying.no_auto_labels {
        live
    } else {
        live.enricher(ServiceLabels::new(ContainerLabels::default()))
    };
    if args.modes.pmu && args.serving.metrics_listen.is_none() {
        bail!(WrongCall(
            "the metrics of --pmu are not pushed but served, which takes --metrics-listen".into()
        ));
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let own = [("host", Some(host)), ("service_name", args.pushing.service.clone())];
    // Those of --label come later, and win.
    args.processing.label.splice(..0, own.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));

    let (file_limit, push) = (child::raise_file_limit(), args.pushing.open()?);
    let (health, server) = (push.health(), args.serving.bind()?);
    let (resolver, downloads) = symbols::resolver(&args.processing)?;
    let (source, launched) = match &*args.target.command {
        [] => (live.attach(live::target(&args.target))?, None),
        words => {
            let (source, child) =
                live.launch(child::command(words, args.sampling.user.as_deref(), file_limit)?)?;
            (source, Some(child))
        }
    };
    let mut signals = Signals::catch()?;
    let builder = stackreel::Profiler::builder(source).resolver(resolver);
    let builder = run::configure(builder, &args.processing, Default::default());
    let builder = builder.interval(args.pushing.interval).sink(push).sink(terminal::Warnings::default());
    let profiler = serve::add(builder, server.map(|it| it.with_push(health.clone())))?.start()?;

    let (handle, mut stopped_by) = (profiler.handle().clone(), None);
    while !handle.wait_timeout(Duration::from_millis(250)) {
        stopped_by = stopped_by.or(signals.arrived().next());
        if stopped_by.is_some() || handle.progress().failed_sinks > 0 {
            downloads.give_up_after(symbols::LAST_DOWNLOADS);
            handle.stop();
        }
    }
    let result = profiler.wait();
    let (progress, PushCounts { sent, sent_bytes, refused, dropped, queued, .. }) =
        (handle.progress(), health.counts());
    terminal::note(format_args!(
        "{} samples, {} lost; {sent} requests sent ({}), {refused} refused, {dropped} dropped, {queued} left in the spool",
        progress.samples,
        progress.lost,
        ByteSize(sent_bytes),
    ));
    let status = launched.map(|child| child::wait(child, &mut signals, stopped_by)).transpose()?;
    result?;
    Ok(status.unwrap_or(ExitCode::SUCCESS))
}
