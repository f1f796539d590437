//! OpenTelemetry's variables: those of an
//! [OTLP exporter](https://opentelemetry.io/docs/specs/otel/protocol/exporter/), and those of a
//! [resource](https://opentelemetry.io/docs/specs/otel/resource/sdk/). As specified, an empty variable counts
//! as unset, and one with an unknown value is ignored with a warning.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use stackreel::sinks::{Protocol, PushOptions};

use super::otel_list::pairs;
use crate::terminal;

pub const NO_SERVER: &str = "name a server with --push URL, or for OTLP with OTEL_EXPORTER_OTLP_ENDPOINT";

/// An exporter's time-out of 0 means that there is none, but the agent must end some time.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// Whether a resource attribute describes one service. In an agent for many services, it describes the agent.
fn is_of_one_service(key: &str) -> bool {
    let has_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
    has_any(&["service.", "process.", "container.", "k8s."]) && !has_any(&["k8s.node.", "k8s.cluster."])
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// The name and the value of the exporter's variable for `setting`. That for profiles wins over the general one.
fn setting(setting: &str) -> Option<(String, String)> {
    let mut names =
        ["PROFILES_", ""].into_iter().map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
    names.find_map(|name| variable(&name).map(|value| (name, value)))
}

fn parsed<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let (name, value) = setting(name)?;
    let parsed = parse(&value.to_ascii_lowercase());
    if parsed.is_none() {
        terminal::warn(format!("{name} is ignored, since it is not {expected}"));
    }
    parsed
}

/// Whether the setting is `yes` rather than `no`, which is its default.
fn is_set_to(name: &str, [yes, no]: [&str; 2]) -> bool {
    parsed(name, &format!("{yes} or {no}"), |it| (it == yes || it == no).then_some(it == yes)) == Some(true)
}

/// The options for OTLP. `url` and `is_grpc` are from flags, which win.
pub fn exporter(url: Option<&str>, is_grpc: bool) -> Result<PushOptions> {
    let is_grpc = is_grpc || is_set_to("PROTOCOL", ["grpc", "http/protobuf"]);
    let protocol = if is_grpc { Protocol::OtlpGrpc } else { Protocol::Otlp };
    let mut options = match (url, setting("ENDPOINT")) {
        (Some(url), _) => PushOptions::new(url, protocol),
        (None, Some((_, host))) if is_grpc && !host.contains("://") => {
            let scheme = if is_set_to("INSECURE", ["true", "false"]) { "http" } else { "https" };
            PushOptions::new(&format!("{scheme}://{host}"), protocol)
        }
        (None, Some((name, url))) if name.contains("PROFILES") && !is_grpc => {
            PushOptions::new(&url, protocol).whole_url()
        }
        (None, Some((_, url))) => PushOptions::new(&url, protocol),
        (None, None) => bail_usage!("{NO_SERVER}"),
    };
    if let Some((name, text)) = setting("HEADERS") {
        // The message must not quote it, since it holds secrets.
        let is_name = |it: &str| !it.contains([' ', ':', '"', '\'']);
        let Some(headers) = pairs(&text).filter(|all| all.iter().all(|(name, _)| is_name(name))) else {
            bail_usage!("{name} is not name=value,name=value")
        };
        options = headers.iter().fold(options, |options, (name, value)| options.header(name, value));
    }
    if let Some(time) = parsed("TIMEOUT", "in milliseconds", |it| it.parse().ok().map(Duration::from_millis))
    {
        options = options.timeout(if time.is_zero() { LONGEST_TIMEOUT } else { time.min(LONGEST_TIMEOUT) });
    }
    if is_set_to("COMPRESSION", ["none", "gzip"]) {
        options = options.uncompressed();
    }
    if let Some((_, path)) = setting("CERTIFICATE") {
        options = options.ca_file(path);
    }
    Ok(match (setting("CLIENT_CERTIFICATE"), setting("CLIENT_KEY")) {
        (Some((_, chain)), Some((_, key))) => options.client_certificate(chain, key),
        (None, None) => options,
        _ => bail_usage!(
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY need each other"
        ),
    })
}

/// Those of this process's resource attributes that are true of its targets.
pub fn resource_attributes(is_one_service: bool) -> BTreeMap<String, String> {
    let listed = pairs(&variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default()).unwrap_or_else(|| {
        terminal::warn("OTEL_RESOURCE_ATTRIBUTES is ignored, since it is not key=value,key=value");
        Vec::new()
    });
    let all =
        listed.into_iter().chain(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name)));
    all.filter(|(key, value)| (is_one_service || !is_of_one_service(key)) && !value.is_empty()).collect()
}
