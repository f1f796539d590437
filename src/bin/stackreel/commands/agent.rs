//! `stackreel agent`: profiles without end, and pushes each interval to a server.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use stackreel::sinks::PushCounts;
use stackreel::sources::{ContainerLabels, Live, Selector, ServiceLabels};

use crate::flags::values::TimeLimit;
use crate::flags::{LiveFlags, MetricsFlags, PushFlags};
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
    /// Profile only the processes that match; repeats. KEY is service, cgroup, command, namespace, pod_name,
    /// pod_uid, container_name or container_id, and * is any text
    #[arg(long, value_name = "KEY=VALUE", value_parser = selector, conflicts_with = "no_auto_labels")]
    #[arg(help_heading = "Choosing processes")]
    include: Vec<Selector>,
    /// Leave out the processes that match, even if they are included; repeats
    #[arg(long, value_name = "KEY=VALUE", value_parser = selector, conflicts_with = "no_auto_labels")]
    #[arg(help_heading = "Choosing processes")]
    exclude: Vec<Selector>,
    #[command(flatten)]
    metrics: MetricsFlags,
    #[command(flatten)]
    live: LiveFlags,
}

/// The labels that the agent gives to a process, beside those that `service` and `cgroup` stand for.
const LABELS: [&str; 6] = ["command", "container_id", "container_name", "namespace", "pod_name", "pod_uid"];

/// An unknown key is refused, since the agent would otherwise run for months and match nothing.
fn selector(text: &str) -> Result<Selector, String> {
    let selector = match text.split_once('=').unwrap_or(("service", text)) {
        (_, "") => return Err("its value is empty".into()),
        (key, value) if key != "command" && value.contains(',') => {
            return Err("repeat the flag for several values, or write * for a comma".into());
        }
        ("service" | "service_name", name) => Selector::label("service_name", name),
        ("cgroup" | "cgroup_path", path) => Selector::cgroup(path),
        (key, value) if LABELS.contains(&key) => Selector::label(key, value),
        _ => return Err(format!("its key must be one of service, cgroup, {}", LABELS.join(", "))),
    };
    Ok(selector)
}

/// Says when requests begin to arrive, so that a log does not end in silence or in the warning of an outage.
#[derive(Default)]
struct Delivery {
    /// The counts when all requests had last been sent.
    settled: PushCounts,
}

impl Delivery {
    fn news(&mut self, counts: PushCounts) -> Option<&'static str> {
        if counts.queued > 0 || counts.sent == self.settled.sent {
            return None;
        }
        let before = std::mem::replace(&mut self.settled, counts);
        match before.sent {
            0 => Some("the server has accepted the first profiles"),
            _ => (counts.retries > before.retries)
                .then_some("the server accepts profiles again, and none are waiting"),
        }
    }
}

pub fn run(mut args: AgentArgs) -> Result<ExitCode> {
    let LiveFlags { target, modes, sampling, processing } = &mut args.live;
    sampling.duration.get_or_insert(TimeLimit(None));
    modes.memory |= modes.heap;
    let mut live = sampling.live(modes, processing, false);
    live =
        live.uprobe_overhead(sampling.overhead.target_overhead.unwrap_or(Live::UNATTENDED_UPROBE_OVERHEAD));
    if !sampling.collection.no_auto_labels {
        live = live.enricher(ServiceLabels::new(ContainerLabels::default()));
    }
    if modes.changes_targets() && !(args.include.is_empty() && args.exclude.is_empty()) {
        bail_usage!(
            "--heap, --calls and USDT probes would slow down the processes that --include and --exclude leave out; \
             choose the targets with --pid or --cgroup instead"
        );
    }
    live = args.include.into_iter().fold(live, Live::include);
    live = args.exclude.into_iter().fold(live, Live::exclude);
    if modes.pmu && args.metrics.metrics_listen.is_none() {
        bail_usage!("the metrics of --pmu are not pushed but served, which takes --metrics-listen");
    }
    let (push, own_labels) = args.pushing.open(!target.all && target.cgroup.is_none())?;
    // They go first, so that a --label with the same key replaces them.
    processing.label.splice(..0, own_labels);

    let (health, server) = (push.health(), args.metrics.bind()?);
    let (resolver, downloads) = processing.resolver()?;
    let subject = Subject::new(&target.command, sampling.user.as_deref(), target.attached())?;
    let (source, mut supervisor) = subject.start(&live)?;
    let builder = stackreel::Profiler::builder(source).resolver(resolver);
    let builder = processing.configure(builder, Default::default());
    let builder = builder.interval(args.pushing.interval).sink(push).sink(terminal::Warnings::default());
    let profiler = run::serve_metrics(builder, server.map(|it| it.with_push(health.clone())))?.start()?;

    let handle = profiler.handle().clone();
    let mut delivery = Delivery::default();
    supervisor.run(&handle, PERIOD, |phase| {
        delivery.news(health.counts()).filter(|_| !phase.is_ending()).into_iter().for_each(terminal::note);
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
