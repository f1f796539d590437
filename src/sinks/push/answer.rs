//! What a server's answer means: whether the request was stored, never will be, or is to be kept.
//!
//! Pyroscope speaks [Connect](https://connectrpc.com/docs/protocol/#error-codes). The rules for OTLP are
//! in [its specification](https://opentelemetry.io/docs/specs/otlp/#otlphttp-response).

use std::time::{Duration, SystemTime};

use prost::Message;
use reqwest::header::HeaderMap;

use super::Protocol;
use crate::formats::otlp;

/// Pyroscope takes no profile that is older.
pub(super) const LONGEST_REQUESTED_DELAY: Duration = Duration::from_secs(3600);
const MAX_REASON_CHARS: usize = 500;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Stored,
    StoredWithWarning(String),
    /// The server will never take the request, for this reason.
    Refused(String),
    /// The request should be sent again. It failed for this reason, and the server may have named a delay.
    Unavailable(String, Option<Duration>),
}

impl Outcome {
    /// That of an OTLP server's success, which may reject a `part` of the request or only warn.
    pub(super) fn of_success(part: otlp::Status) -> Self {
        match (part.number, shortened(&part.message)) {
            (..=0, warning) if warning.is_empty() => Self::Stored,
            (..=0, warning) => Self::StoredWithWarning(warning),
            (number, reason) => Self::Refused(format!("{number} of its profiles: {reason}")),
        }
    }
}

/// A server's text, cut to the length of a message.
pub(super) fn shortened(text: &str) -> String {
    text.trim().chars().take(MAX_REASON_CHARS).collect()
}

pub(super) struct Answer {
    pub status: u16,
    /// With the trailers.
    pub headers: HeaderMap,
    /// The beginning of the body.
    pub body: Vec<u8>,
}

impl Answer {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// What it means in a protocol that is not gRPC.
    pub(super) fn outcome(&self, protocol: Protocol, now: SystemTime) -> Outcome {
        let said = |reason: String| {
            let reason = shortened(&reason);
            format!("status {}{}{reason}", self.status, if reason.is_empty() { "" } else { ": " })
        };
        let kept = |reason: &str| Outcome::Unavailable(said(reason.into()), self.delay(now));
        if self.has_type("application/grpc") || self.header("grpc-status").is_some_and(|it| it != "0") {
            return kept("the server speaks gRPC; choose such a protocol, or give the URL of its HTTP port");
        }
        match self.status {
            // A retry would be too large again, even if the answer is only a proxy's.
            413 => Outcome::Refused(said(self.reason(protocol))),
            300..400 => kept("a redirect, which is not followed; check the URL and the credentials"),
            200..300 | 400 if self.is_web_page() => {
                kept("the answer is a web page; check the URL and the credentials")
            }
            200..300 => match self.rejected(protocol) {
                None => kept("the answer is not of this protocol; check the URL and the protocol"),
                Some(part) => Outcome::of_success(part),
            },
            _ if self.is_final(protocol) => Outcome::Refused(said(self.reason(protocol))),
            _ => kept(&self.reason(protocol)),
        }
    }

    fn has_type(&self, prefix: &str) -> bool {
        self.header("content-type").is_some_and(|it| it.trim().to_ascii_lowercase().starts_with(prefix))
    }

    /// Neither protocol answers with one, so it comes from a proxy or from another service.
    fn is_web_page(&self) -> bool {
        // A partial success can begin with the bytes of a line feed and a `<`.
        let is_reply = self.body.starts_with(b"\n") && otlp::Response::decode(&*self.body).is_ok();
        self.has_type("text/html") || (self.body.trim_ascii_start().starts_with(b"<") && !is_reply)
    }

    /// The part that a success leaves out, or `None` if the body is not the protocol's reply.
    fn rejected(&self, protocol: Protocol) -> Option<otlp::Status> {
        let is_text = self.has_type("text/") || self.has_type("application/json");
        match protocol {
            _ if is_text && !self.body.is_empty() => None,
            Protocol::Otlp => otlp::Response::decode(&*self.body).ok().map(|it| it.partial_success),
            _ => <()>::decode(&*self.body).ok().map(|()| otlp::Status::default()),
        }
    }

    /// Whether the store itself refused the request, so that a retry would fail too.
    fn is_final(&self, protocol: Protocol) -> bool {
        // Go's servers answer so on a port that wants TLS.
        if self.is_web_page() || self.body.starts_with(b"Client sent an HTTP request to an HTTPS server") {
            return false;
        }
        match (protocol, self.status) {
            (_, 400 | 422) => true,
            (Protocol::Pyroscope, _) => false,
            // These four are all that OTLP retries.
            (_, 429 | 502..=504) => false,
            // These are about the credentials, the URL or the connection, so no store saw the request.
            (_, 401..=408 | 410 | 415 | 421 | 425 | 426 | 431 | 501 | 505 | 511 | 520..=530) => false,
            (_, status) => status >= 400,
        }
    }

    /// Pyroscope gives it in JSON, a collector in protobuf, and a proxy in front of either as text.
    fn reason(&self, protocol: Protocol) -> String {
        let json = serde_json::from_slice::<serde_json::Value>(&self.body).ok();
        let status = || otlp::Status::decode(&*self.body).ok().filter(|_| protocol == Protocol::Otlp);
        let message =
            json.and_then(|it| Some(it["message"].as_str()?.into())).or_else(|| Some(status()?.message));
        message.filter(|it| !it.is_empty()).unwrap_or_else(|| String::from_utf8_lossy(&self.body).into())
    }

    pub(super) fn delay(&self, now: SystemTime) -> Option<Duration> {
        let text = self.header("retry-after")?.trim();
        let until = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
        Some(text.parse().ok().map(Duration::from_secs).or_else(until)?.min(LONGEST_REQUESTED_DELAY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, content_type: &str, body: &[u8]) -> Answer {
        with("content-type", content_type, Answer { status, headers: HeaderMap::new(), body: body.into() })
    }

    fn with(name: &'static str, value: &str, mut answer: Answer) -> Answer {
        answer.headers.insert(name, value.parse().unwrap());
        answer
    }

    fn outcome(status: u16, retry_after: &str, body: &[u8]) -> Outcome {
        let answer = with("retry-after", retry_after, answer(status, "", body));
        answer.outcome(Protocol::Otlp, SystemTime::UNIX_EPOCH)
    }

    #[test]
    fn a_delay_is_asked_for_in_seconds_or_by_date() {
        let busy = |seconds: Option<u64>| {
            Outcome::Unavailable("status 429".into(), seconds.map(Duration::from_secs))
        };
        assert_eq!(outcome(429, " 7", b""), busy(Some(7)));
        assert_eq!(outcome(429, "Thu, 01 Jan 1970 00:01:00 GMT", b""), busy(Some(60)));
        assert_eq!(outcome(429, "99999999999", b""), busy(Some(3600)));
        assert_eq!(outcome(429, "soon", b""), busy(None));
    }

    #[test]
    fn a_refusal_has_its_reason_in_any_form() {
        for body in [&br#"{"code": "x", "message": "too big"}"#[..], b"\x08\x03\x12\x07too big", b"too big\n"]
        {
            assert_eq!(outcome(400, "", body), Outcome::Refused("status 400: too big".into()));
        }
        let partly = Outcome::Refused("2 of its profiles: old".into());
        assert_eq!(outcome(200, "", b"\x0a\x07\x08\x02\x12\x03old"), partly);
        assert_eq!(outcome(200, "", b""), Outcome::Stored);
        let warned = Outcome::StoredWithWarning("w".repeat(58));
        assert_eq!(outcome(200, "", &[&b"\n<\x12\x3a"[..], &[b'w'; 58]].concat()), warned);
    }

    #[test]
    fn a_request_is_given_up_only_on_the_stores_own_word() {
        let (proto, html, json) = ("application/x-protobuf", "text/html; charset=utf-8", "application/json");
        let statuses = [301, 307, 401, 403, 404, 405, 407, 408, 415, 429, 501, 502, 503, 504];
        let cases = [
            (answer(200, proto, b""), ["taken"; 2]),
            (answer(204, "", b""), ["taken"; 2]),
            (answer(200, html, b""), ["kept"; 2]),
            (answer(200, proto, b"<!doctype html>"), ["kept"; 2]),
            (answer(200, "text/plain", b"hi"), ["kept"; 2]),
            (answer(200, "", b"OK"), ["kept"; 2]),
            (answer(200, json, br#"{"login": "/sso"}"#), ["kept"; 2]),
            (answer(200, "application/grpc", b""), ["kept"; 2]),
            (with("grpc-status", "12", answer(200, proto, b"")), ["kept"; 2]),
            (answer(400, json, br#"{"code": "invalid_argument"}"#), ["refused"; 2]),
            (answer(400, html, b"<html>The plain HTTP request was sent to HTTPS port"), ["kept"; 2]),
            (answer(400, "", b"Client sent an HTTP request to an HTTPS server.\n"), ["kept"; 2]),
            (answer(413, html, b"<html>"), ["refused"; 2]),
            (answer(500, proto, b""), ["kept", "refused"]),
            (answer(500, html, b"<html>"), ["kept"; 2]),
        ];
        for (answer, expected) in
            cases.into_iter().chain(statuses.map(|it| (answer(it, "", b""), ["kept"; 2])))
        {
            let found = [Protocol::Pyroscope, Protocol::Otlp].map(|protocol| {
                match answer.outcome(protocol, SystemTime::UNIX_EPOCH) {
                    Outcome::Stored | Outcome::StoredWithWarning(_) => "taken",
                    Outcome::Refused(_) => "refused",
                    Outcome::Unavailable(..) => "kept",
                }
            });
            assert_eq!(found, expected, "{} {:?} {:?}", answer.status, answer.headers, answer.body);
        }
    }
}
