//! The records of timed calls, and of what became of their probes.

use prost::Message;

use super::scheduling::Distribution;
use crate::pipeline;

#[derive(Clone, PartialEq, Message)]
pub(super) struct TimedCalls {
    #[prost(string, tag = "1")]
    function: String,
    #[prost(message, required, tag = "2")]
    durations: Distribution,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ProbeStatus {
    #[prost(string, tag = "1")]
    function: String,
    #[prost(uint64, tag = "2")]
    unfinished: u64,
    #[prost(string, optional, tag = "3")]
    failure: Option<String>,
}

impl From<&pipeline::TimedCalls> for TimedCalls {
    fn from(calls: &pipeline::TimedCalls) -> Self {
        Self { function: calls.function.to_string(), durations: (&calls.durations).into() }
    }
}

impl From<TimedCalls> for pipeline::TimedCalls {
    fn from(record: TimedCalls) -> Self {
        Self::new(record.function.into(), record.durations.into())
    }
}

impl From<&pipeline::ProbeStatus> for ProbeStatus {
    fn from(it: &pipeline::ProbeStatus) -> Self {
        Self { function: it.function.to_string(), unfinished: it.unfinished, failure: it.failure.clone() }
    }
}

impl From<ProbeStatus> for pipeline::ProbeStatus {
    fn from(it: ProbeStatus) -> Self {
        Self { function: it.function.into(), unfinished: it.unfinished, failure: it.failure }
    }
}
