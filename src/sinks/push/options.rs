//! The settings of a push.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use smart_default::SmartDefault;

/// What a server speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Pyroscope's own.
    #[default]
    Pyroscope,
    /// OTLP's profiles over HTTP, as of opentelemetry-proto 1.10.
    Otlp,
    /// The same over gRPC.
    OtlpGrpc,
    /// Parca's own, over gRPC.
    Parca,
}

impl Protocol {
    /// Whether it is OTLP, over either transport.
    pub fn is_otlp(self) -> bool {
        matches!(self, Self::Otlp | Self::OtlpGrpc)
    }

    pub(super) fn is_grpc(self) -> bool {
        matches!(self, Self::OtlpGrpc | Self::Parca)
    }
}

pub(super) type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// Where and how a [`Push`](super::Push) sends. Proxies come from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
#[derive(Clone, SmartDefault)]
#[must_use]
pub struct PushOptions {
    pub(super) url: String,
    pub(super) is_whole_url: bool,
    pub(super) protocol: Protocol,
    pub(super) tenant: Option<String>,
    pub(super) token_file: Option<PathBuf>,
    pub(super) headers_file: Option<PathBuf>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) headers: Vec<(String, String)>,
    /// The files of the certificate chain and of its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
    pub(super) is_uncompressed: bool,
    pub(super) kept_labels: Vec<String>,
    pub(super) resource_attributes: BTreeMap<String, String>,
    pub(super) spool: Option<PathBuf>,
    pub(super) queue_bytes: Option<u64>,
    #[default(Duration::from_secs(10))]
    pub(super) timeout: Duration,
    pub(super) warn: Option<Warn>,
}

impl PushOptions {
    /// For the server at `url`, to which the protocol's path is added unless it is there. A user and a
    /// password in it are sent as basic authentication, and never shown.
    pub fn new(url: &str, protocol: Protocol) -> Self {
        Self { url: url.into(), protocol, ..Self::default() }
    }

    /// Takes the URL as it is, and adds no path to it.
    pub fn whole_url(self) -> Self {
        Self { is_whole_url: true, ..self }
    }

    /// Sends this header, unless the tenant or one of the files gives it too. No message shows its value.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends this as `X-Scope-OrgID`.
    pub fn tenant(self, tenant: &str) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Sends the text of this file as a bearer token. It is read for each request, so it may be rotated.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        Self { token_file: Some(path.into()), ..self }
    }

    /// Sends the `Name: value` lines of this file as headers. It is read for each request.
    pub fn headers_file(self, path: impl Into<PathBuf>) -> Self {
        Self { headers_file: Some(path.into()), ..self }
    }

    /// Trusts the certificates of this PEM file, in place of the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// Presents the certificate chain and the private key of these PEM files to a server that asks for them.
    pub fn client_certificate(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((chain.into(), key.into())), ..self }
    }

    /// Sends OTLP's requests without gzip.
    pub fn uncompressed(self) -> Self {
        Self { is_uncompressed: true, ..self }
    }

    /// Sends the samples' label `key` too. Each of its values makes a series, so by default only the run's
    /// labels are sent, and those of stackreel's own that have few values.
    pub fn keep_label(mut self, key: &str) -> Self {
        self.kept_labels.push(key.into());
        self
    }

    /// Gives this attribute to each OTLP resource that has none of that key.
    pub fn resource_attribute(mut self, key: &str, value: &str) -> Self {
        self.resource_attributes.insert(key.into(), value.into());
        self
    }

    /// Keeps the requests that wait in this folder, where a later run finds them.
    pub fn spool(self, folder: impl Into<PathBuf>) -> Self {
        Self { spool: Some(folder.into()), ..self }
    }

    /// Drops the oldest requests when more than this waits: by default 16 MiB, or 256 MiB with a spool.
    pub fn queue_bytes(self, bytes: u64) -> Self {
        Self { queue_bytes: Some(bytes), ..self }
    }

    /// Gives each request this long, and so too all that waits when the run ends: by default 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Calls `warn` for outages, refusals and drops as they happen. Without it, the sink fails at the end of
    /// a run in which any request was refused or dropped.
    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warn: Some(Arc::new(warn)), ..self }
    }
}
