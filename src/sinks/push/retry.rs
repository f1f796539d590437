//! What a server's answer means, and how long to wait before the next try.

use std::time::{Duration, SystemTime};

use prost::Message;

use super::Protocol;
use crate::formats::otlp;

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// Pyroscope takes no profile that is older.
const LONGEST_REQUESTED_DELAY: Duration = Duration::from_secs(3600);
const MAX_REASON_CHARS: usize = 500;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Taken,
    /// For this reason, and it would be again.
    Refused(String),
    /// For this reason, and perhaps for this long.
    Unavailable(String, Option<Duration>),
}

pub(super) struct Answer {
    pub status: u16,
    pub retry_after: Option<String>,
    /// Its beginning.
    pub body: Vec<u8>,
}

impl Answer {
    pub(super) fn outcome(&self, protocol: Protocol, now: SystemTime) -> Outcome {
        let said = |reason: String| {
            let reason: String = reason.trim().chars().take(MAX_REASON_CHARS).collect();
            format!("status {}{}{reason}", self.status, if reason.is_empty() { "" } else { ": " })
        };
        match self.status {
            200..300 => match otlp::Response::decode(&*self.body).map(|it| it.partial_success) {
                Ok(part) if protocol == Protocol::Otlp && part.number > 0 => {
                    Outcome::Refused(said(format!("{} of its profiles: {}", part.number, part.message)))
                }
                _ => Outcome::Taken,
            },
            408 | 429 | 500.. => Outcome::Unavailable(said(self.reason(protocol)), self.delay(now)),
            _ => Outcome::Refused(said(self.reason(protocol))),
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

    fn delay(&self, now: SystemTime) -> Option<Duration> {
        let text = self.retry_after.as_deref()?.trim();
        let until = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
        Some(text.parse().ok().map(Duration::from_secs).or_else(until)?.min(LONGEST_REQUESTED_DELAY))
    }
}

/// The wait after so many `failures` in a row. `chance`, from 0 to 1, keeps a fleet from coming back at once.
pub(super) fn delay(failures: u32, requested: Option<Duration>, chance: f64) -> Duration {
    let most = FIRST_DELAY.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST_DELAY);
    let least = requested.unwrap_or_default().max(most / 2);
    least + (most / 2).mul_f64(chance)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(status: u16, retry_after: &str, body: &[u8]) -> Outcome {
        let answer = Answer { status, retry_after: Some(retry_after.into()), body: body.into() };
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
        let partly = Outcome::Refused("status 200: 2 of its profiles: old".into());
        assert_eq!(outcome(200, "", b"\x0a\x07\x08\x02\x12\x03old"), partly);
        assert_eq!(outcome(200, "", b""), Outcome::Taken);
    }

    #[test]
    fn delays_double_up_to_a_minute_and_are_never_shorter_than_asked() {
        let millis = |failures, chance| delay(failures, None, chance).as_millis();
        assert_eq!(
            [millis(1, 0.0), millis(1, 1.0), millis(3, 1.0), millis(u32::MAX, 1.0)],
            [250, 500, 2000, 60_000]
        );
        assert_eq!(delay(1, Some(Duration::from_secs(90)), 0.0).as_secs(), 90);
    }
}
