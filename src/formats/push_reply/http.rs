//! Reads the replies of the protocols that are not gRPC.
//!
//! Pyroscope speaks [Connect](https://connectrpc.com/docs/protocol/#error-codes). The rules for OTLP are
//! in [its specification](https://opentelemetry.io/docs/specs/otlp/#otlphttp-response).

use std::time::SystemTime;

use prost::Message;

use super::wire::{OtlpResponse, OtlpStatus};
use super::{Outcome, Reply, Transport, shortened};

impl Reply {
    pub(super) fn http_outcome(&self, transport: Transport, now: SystemTime) -> Outcome {
        let said = |reason: String| {
            let reason = shortened(&reason);
            format!("status {}{}{reason}", self.status, if reason.is_empty() { "" } else { ": " })
        };
        let kept = |reason: &str| Outcome::Unavailable(said(reason.into()), self.retry_after(now));
        if self.has_type("application/grpc") || self.header("grpc-status").is_some_and(|it| it != "0") {
            return kept("the server speaks gRPC; choose such a protocol, or give the URL of its HTTP port");
        }
        match self.status {
            // A retry would be too large again, even if the answer is only a proxy's.
            413 => Outcome::Refused(said(self.reason(transport))),
            300..400 => kept("a redirect, which is not followed; check the URL and the credentials"),
            200..300 | 400 if self.is_web_page() => {
                kept("the answer is a web page; check the URL and the credentials")
            }
            200..300 => match self.rejected(transport) {
                None => kept("the answer is not of this protocol; check the URL and the protocol"),
                Some(part) => Outcome::of_success(part),
            },
            404 => kept("check the protocol, and the URL's path, to which the protocol's own is added"),
            _ if self.is_final(transport) => Outcome::Refused(said(self.reason(transport))),
            _ => kept(&self.reason(transport)),
        }
    }

    fn has_type(&self, prefix: &str) -> bool {
        self.header("content-type").is_some_and(|it| it.trim().to_ascii_lowercase().starts_with(prefix))
    }

    /// Neither protocol answers with one, so it comes from a proxy or from another service.
    fn is_web_page(&self) -> bool {
        // A partial success can begin with the bytes of a line feed and a `<`.
        let is_reply = self.body.starts_with(b"\n") && OtlpResponse::decode(&*self.body).is_ok();
        self.has_type("text/html") || (self.body.trim_ascii_start().starts_with(b"<") && !is_reply)
    }

    /// The part that a success leaves out, or `None` if the body is not the protocol's reply.
    fn rejected(&self, transport: Transport) -> Option<OtlpStatus> {
        let is_text = self.has_type("text/") || self.has_type("application/json");
        match transport {
            _ if is_text && !self.body.is_empty() => None,
            Transport::OtlpHttp => OtlpResponse::decode(&*self.body).ok().map(|it| it.partial_success),
            _ => <()>::decode(&*self.body).ok().map(|()| OtlpStatus::default()),
        }
    }

    /// Whether the store itself refused the request, so that a retry would fail too.
    fn is_final(&self, transport: Transport) -> bool {
        // Go's servers answer so on a port that wants TLS.
        if self.is_web_page() || self.body.starts_with(b"Client sent an HTTP request to an HTTPS server") {
            return false;
        }
        match (transport, self.status) {
            (_, 400 | 422) => true,
            (Transport::Connect, _) => false,
            // These four are all that OTLP retries.
            (_, 429 | 502..=504) => false,
            // These are about the credentials, the URL or the connection, so no store saw the request.
            (_, 401..=408 | 410 | 415 | 421 | 425 | 426 | 431 | 501 | 505 | 511 | 520..=530) => false,
            (_, status) => status >= 400,
        }
    }

    /// Pyroscope gives it in JSON, a collector in protobuf, and a proxy in front of either as text.
    fn reason(&self, transport: Transport) -> String {
        let json = serde_json::from_slice::<serde_json::Value>(&self.body).ok();
        let status = || OtlpStatus::decode(&*self.body).ok().filter(|_| transport == Transport::OtlpHttp);
        let message =
            json.and_then(|it| Some(it["message"].as_str()?.into())).or_else(|| Some(status()?.message));
        message.filter(|it| !it.is_empty()).unwrap_or_else(|| String::from_utf8_lossy(&self.body).into())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn reply(status: u16, content_type: &str, body: &[u8]) -> Reply {
        with("content-type", content_type, Reply { status, headers: Default::default(), body: body.into() })
    }

    fn with(name: &str, value: &str, mut reply: Reply) -> Reply {
        reply.headers.insert(name.into(), value.into());
        reply
    }

    fn outcome(status: u16, retry_after: &str, body: &[u8]) -> Outcome {
        let reply = with("retry-after", retry_after, reply(status, "", body));
        reply.outcome(Transport::OtlpHttp, SystemTime::UNIX_EPOCH)
    }

    #[test]
    fn a_delay_is_asked_for_in_seconds_or_by_date() {
        let busy = |seconds: Option<u64>| {
            Outcome::Unavailable("status 429".into(), seconds.map(Duration::from_secs))
        };
        assert_eq!(outcome(429, " 7", b""), busy(Some(7)));
        assert_eq!(outcome(429, "Thu, 01 Jan 1970 00:01:00 GMT", b""), busy(Some(60)));
        assert_eq!(outcome(429, "99999999999", b""), busy(Some(300)));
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
            (reply(200, proto, b""), ["taken"; 2]),
            (reply(204, "", b""), ["taken"; 2]),
            (reply(200, html, b""), ["kept"; 2]),
            (reply(200, proto, b"<!doctype html>"), ["kept"; 2]),
            (reply(200, "text/plain", b"hi"), ["kept"; 2]),
            (reply(200, "", b"OK"), ["kept"; 2]),
            (reply(200, json, br#"{"login": "/sso"}"#), ["kept"; 2]),
            (reply(200, "application/grpc", b""), ["kept"; 2]),
            (with("grpc-status", "12", reply(200, proto, b"")), ["kept"; 2]),
            (reply(400, json, br#"{"code": "invalid_argument"}"#), ["refused"; 2]),
            (reply(400, html, b"<html>The plain HTTP request was sent to HTTPS port"), ["kept"; 2]),
            (reply(400, "", b"Client sent an HTTP request to an HTTPS server.\n"), ["kept"; 2]),
            (reply(413, html, b"<html>"), ["refused"; 2]),
            (reply(500, proto, b""), ["kept", "refused"]),
            (reply(500, html, b"<html>"), ["kept"; 2]),
        ];
        for (reply, expected) in cases.into_iter().chain(statuses.map(|it| (reply(it, "", b""), ["kept"; 2])))
        {
            let found = [Transport::Connect, Transport::OtlpHttp].map(|transport| {
                match reply.outcome(transport, SystemTime::UNIX_EPOCH) {
                    Outcome::Stored | Outcome::StoredWithWarning(_) => "taken",
                    Outcome::Refused(_) => "refused",
                    Outcome::Unavailable(..) => "kept",
                }
            });
            assert_eq!(found, expected, "{} {:?} {:?}", reply.status, reply.headers, reply.body);
        }
    }
}
