//! What a server's reply to a push means: whether the request was stored, never will be, or is to be kept.

mod grpc;
mod http;
mod wire;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// A longer pause would fill the queue, and Pyroscope takes no profile that is over an hour old.
const LONGEST_REQUESTED_DELAY: Duration = Duration::from_secs(300);
const MAX_REASON_CHARS: usize = 500;

/// The rules by which a reply is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    /// Pyroscope's own protocol.
    Connect,
    OtlpHttp,
    Grpc,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Stored,
    StoredWithWarning(String),
    /// The server will never take the request, for this reason.
    Refused(String),
    /// The request should be sent again. It failed for this reason, and the server may have named a delay.
    Unavailable(String, Option<Duration>),
}

impl Outcome {
    /// That of an OTLP server's success, which may reject a `part` of the request or only warn.
    fn of_success(part: wire::OtlpStatus) -> Self {
        match (part.number, shortened(&part.message)) {
            (..=0, warning) if warning.is_empty() => Self::Stored,
            (..=0, warning) => Self::StoredWithWarning(warning),
            (number, reason) => Self::Refused(format!("{number} of its profiles: {reason}")),
        }
    }
}

/// A server's text, cut to the length of a message.
fn shortened(text: &str) -> String {
    text.trim().chars().take(MAX_REASON_CHARS).collect()
}

pub(crate) struct Reply {
    pub status: u16,
    /// With the trailers, by their names in lower case.
    pub headers: BTreeMap<String, String>,
    /// The beginning of the body.
    pub body: Vec<u8>,
}

impl Reply {
    pub(crate) fn outcome(&self, transport: Transport, now: SystemTime) -> Outcome {
        match transport {
            Transport::Grpc => grpc::outcome(self, now),
            _ => self.http_outcome(transport, now),
        }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    fn retry_after(&self, now: SystemTime) -> Option<Duration> {
        let text = self.header("retry-after")?.trim();
        let until = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
        Some(text.parse().ok().map(Duration::from_secs).or_else(until)?.min(LONGEST_REQUESTED_DELAY))
    }
}
