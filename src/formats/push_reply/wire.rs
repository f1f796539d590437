//! The messages in replies: OTLP's, and the details of a gRPC error, which are from Google's
//! [`status.proto`](https://github.com/googleapis/googleapis/blob/master/google/rpc/status.proto) and
//! [`error_details.proto`](https://github.com/googleapis/googleapis/blob/master/google/rpc/error_details.proto).

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub(super) struct OtlpResponse {
    #[prost(message, required, tag = "1")]
    pub partial_success: OtlpStatus,
}

/// A partial success with its number of rejected profiles, or an error with its code.
#[derive(Clone, PartialEq, Message)]
pub(super) struct OtlpStatus {
    #[prost(int64, tag = "1")]
    pub number: i64,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct RpcStatus {
    #[prost(message, repeated, tag = "3")]
    pub details: Vec<Any>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Any {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(bytes, tag = "2")]
    pub value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct RetryInfo {
    #[prost(message, required, tag = "1")]
    pub retry_delay: Duration,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Duration {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}
