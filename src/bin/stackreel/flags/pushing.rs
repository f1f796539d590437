//! The flags that say where and how the agent pushes.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use stackreel::sinks::{Protocol, Push, PushOptions};

use super::otel;
use super::values::{self, Choices};
use crate::error::UsageError;
use crate::terminal;

#[derive(Args)]
pub struct PushFlags {
    /// The server, such as http://localhost:4040 [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    push: Option<String>,
    /// What it speaks [default: pyroscope, or otlp without --push]
    #[arg(long, value_parser = values::one_of(PROTOCOLS))]
    protocol: Option<Protocol>,
    /// Push this often
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = interval)]
    pub interval: Duration,
    /// Call all targets this [default: by OTEL_SERVICE_NAME, container, systemd service, script or program]
    #[arg(long, value_name = "NAME", visible_alias = "service-name")]
    service: Option<String>,
    /// Send this label of the samples too, of which each value makes a series; repeats
    #[arg(long, value_name = "KEY")]
    keep_label: Vec<String>,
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
    /// Give a request this long, and so too all that waits at the end [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    push_timeout: Option<Duration>,
}

const PROTOCOLS: Choices<Protocol> = &[
    ("pyroscope", Protocol::Pyroscope, "Pyroscope's own"),
    ("otlp", Protocol::Otlp, "OTLP's profiles over HTTP, unless OTEL_EXPORTER_OTLP_PROTOCOL is grpc"),
    ("otlp-grpc", Protocol::OtlpGrpc, "OTLP's profiles over gRPC"),
    ("parca", Protocol::Parca, "Parca's own, over gRPC"),
];

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    values::within(values::duration(text)?, allowed, "it must be from 100ms to 1h")
}

impl PushFlags {
    /// The sink, and the labels for all samples. `is_one_service` says that the target is neither a whole
    /// machine nor a cgroup.
    pub fn open(&self, is_one_service: bool) -> Result<(Push, Vec<(String, String)>)> {
        let (mut options, mut attributes) = match (self.protocol, self.push.as_deref()) {
            (None, Some(url)) => (PushOptions::new(url, Protocol::Pyroscope), Default::default()),
            (Some(protocol), Some(url)) if !protocol.is_otlp() => {
                (PushOptions::new(url, protocol), Default::default())
            }
            (Some(protocol), None) if !protocol.is_otlp() => bail_usage!("{}", otel::NO_SERVER),
            (protocol, url) => (
                otel::exporter(url, protocol == Some(Protocol::OtlpGrpc))?,
                otel::resource_attributes(is_one_service),
            ),
        };
        let own_host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let host = ("host".into(), attributes.remove("host.name").unwrap_or_else(own_host));
        let service = self.service.clone().or(attributes.remove("service.name"));
        let labels = [host].into_iter().chain(service.map(|name| ("service_name".into(), name))).collect();

        options = options.on_warning(|text| terminal::warn(text));
        options = attributes.iter().fold(options, |options, (key, it)| options.resource_attribute(key, it));
        options = self.push_timeout.into_iter().fold(options, PushOptions::timeout);
        options = self.keep_label.iter().map(String::as_str).fold(options, PushOptions::keep_label);
        options = self.tenant.as_deref().into_iter().fold(options, PushOptions::tenant);
        options = self.token_file.iter().fold(options, PushOptions::token_file);
        options = self.headers_file.iter().fold(options, PushOptions::headers_file);
        options = self.ca_file.iter().fold(options, PushOptions::ca_file);
        options = self.spool_dir.iter().fold(options, PushOptions::spool);
        options = self.queue_max.into_iter().fold(options, PushOptions::queue_bytes);
        // A URL is checked here and not by clap, which would repeat it with its password.
        options.open().map(|push| (push, labels)).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => UsageError(error.to_string()).into(),
            _ => error.into(),
        })
    }
}
