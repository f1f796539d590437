//! The request of Parca's
//! [`ProfileStoreService/WriteRaw`](https://github.com/parca-dev/parca/blob/main/proto/parca/profilestore/v1alpha1/profilestore.proto).
//! Its labels and raw profiles have the same fields as Pyroscope's.

use prost::Message;

use super::pyroscope::{Label, RawProfile};

#[derive(Clone, PartialEq, Message)]
pub(crate) struct WriteRawRequest {
    #[prost(message, repeated, tag = "2")]
    pub series: Vec<Series>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Series {
    #[prost(message, required, tag = "1")]
    pub labels: LabelSet,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<RawProfile>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LabelSet {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<Label>,
}
