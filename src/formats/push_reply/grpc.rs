//! Reads the [reply](https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md) to a unary gRPC call.
//! Which codes are retried is from
//! [OTLP's specification](https://opentelemetry.io/docs/specs/otlp/#failures), and holds for Parca too.

use std::io::Read;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;
use prost::Message;

use super::{LONGEST_REQUESTED_DELAY, Outcome, Reply, shortened, wire};

const MAX_REPLY_BYTES: u64 = 1 << 20;
/// From `rateLimit` in <https://github.com/grafana/pyroscope/blob/main/pkg/distributor/distributor.go>.
const PYROSCOPE_RATE_LIMIT: &str = "push rate limit";

/// The [status codes](https://grpc.io/docs/guides/status-codes/), in the order of their numbers.
#[derive(Clone, Copy, Debug, strum::FromRepr)]
enum Code {
    Ok,
    Cancelled,
    Unknown,
    InvalidArgument,
    DeadlineExceeded,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    ResourceExhausted,
    FailedPrecondition,
    Aborted,
    OutOfRange,
    Unimplemented,
    Internal,
    Unavailable,
    DataLoss,
    Unauthenticated,
}

pub(super) fn outcome(reply: &Reply, now: SystemTime) -> Outcome {
    let Some(status) = reply.header("grpc-status") else {
        // A proxy answered, or another service, or the call broke off.
        let reason = format!("status {}, with no gRPC status; check the URL and the protocol", reply.status);
        return match reply.status {
            413 => Outcome::Refused("status 413: a proxy finds the request too large".into()),
            _ => Outcome::Unavailable(reason, reply.retry_after(now)),
        };
    };
    let code = status.parse().ok().and_then(Code::from_repr).unwrap_or(Code::Unknown);
    let message = percent_decode_str(reply.header("grpc-message").unwrap_or_default()).decode_utf8_lossy();
    let reason = format!("gRPC status {code:?}: {}", shortened(&message));
    match (code, retry_delay(reply)) {
        // Parca's reply is empty, and so reads as OTLP's for a full success.
        (Code::Ok, _) => Outcome::of_success(response(&reply.body).unwrap_or_default().partial_success),
        (Code::Cancelled | Code::DeadlineExceeded | Code::Aborted, delay)
        | (Code::OutOfRange | Code::Unavailable | Code::DataLoss, delay)
        // Without a delay, this code means that the message is too large.
        | (Code::ResourceExhausted, delay @ Some(_))
        // These are about the credentials or the URL, so no store saw the request.
        | (Code::Unauthenticated | Code::PermissionDenied | Code::Unimplemented, delay) => {
            Outcome::Unavailable(reason, delay)
        }
        // Pyroscope names no delay when it limits the rate, which the second part of a large profile exceeds.
        (Code::ResourceExhausted, None) if message.contains(PYROSCOPE_RATE_LIMIT) => {
            Outcome::Unavailable(reason, None)
        }
        _ => Outcome::Refused(reason),
    }
}

fn response(body: &[u8]) -> Option<wire::OtlpResponse> {
    let ([is_compressed, ..], message) = body.split_first_chunk::<5>()?;
    if *is_compressed == 0 {
        return wire::OtlpResponse::decode(message).ok();
    }
    // Go's servers compress their reply as the request was compressed.
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(message).take(MAX_REPLY_BYTES).read_to_end(&mut plain).ok()?;
    wire::OtlpResponse::decode(&*plain).ok()
}

fn retry_delay(reply: &Reply) -> Option<Duration> {
    let status = reply.header("grpc-status-details-bin")?.trim_end_matches('=');
    let status = wire::RpcStatus::decode(&*BASE64_STANDARD_NO_PAD.decode(status).ok()?).ok()?;
    let detail = status.details.iter().find(|it| it.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let wire::Duration { seconds, nanos } = wire::RetryInfo::decode(&*detail.value).ok()?.retry_delay;
    Some(Duration::new(seconds.max(0) as u64, nanos.max(0) as u32).min(LONGEST_REQUESTED_DELAY))
}
