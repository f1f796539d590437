//! The record of the scheduler's metrics.

use prost::Message;

use crate::pipeline::{self, Histogram};

#[derive(Clone, PartialEq, Message)]
pub(super) struct Scheduling {
    #[prost(uint32, repeated, tag = "1")]
    targets: Vec<u32>,
    #[prost(string, repeated, tag = "2")]
    counters: Vec<String>,
    #[prost(uint64, tag = "3")]
    averaged: u64,
    #[prost(uint64, tag = "4")]
    lost: u64,
    #[prost(message, repeated, tag = "5")]
    processes: Vec<Activity>,
}

#[derive(Clone, PartialEq, Message)]
struct Activity {
    #[prost(uint32, tag = "1")]
    pid: u32,
    #[prost(uint64, tag = "2")]
    born: u64,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(message, required, tag = "4")]
    on_cpu: Distribution,
    #[prost(message, required, tag = "5")]
    run_queue: Distribution,
    #[prost(uint64, tag = "6")]
    preempted: u64,
    #[prost(uint64, tag = "7")]
    voluntary: u64,
    #[prost(uint64, tag = "8")]
    io_wait: u64,
    #[prost(btree_map = "string, uint64", tag = "9")]
    counters: std::collections::BTreeMap<String, u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Distribution {
    /// Two numbers for each bucket: its lower bound minus that of the previous one, and its count.
    #[prost(uint64, repeated, tag = "1")]
    buckets: Vec<u64>,
    #[prost(uint64, tag = "2")]
    sum: u64,
    #[prost(uint64, tag = "3")]
    min: u64,
    #[prost(uint64, tag = "4")]
    max: u64,
}

impl From<&Histogram> for Distribution {
    fn from(it: &Histogram) -> Self {
        let mut before = 0;
        let buckets =
            it.buckets().flat_map(|(value, count)| [value - std::mem::replace(&mut before, value), count]);
        Self { buckets: buckets.collect(), sum: it.sum(), min: it.min(), max: it.max() }
    }
}

impl From<Distribution> for Histogram {
    fn from(it: Distribution) -> Self {
        let buckets = it.buckets.as_chunks().0.iter().scan(0u64, |value, &[step, count]| {
            *value = value.saturating_add(step);
            Some((*value, count))
        });
        Self::from_parts(buckets, it.sum, it.min, it.max)
    }
}

impl From<&pipeline::Scheduling> for Scheduling {
    fn from(span: &pipeline::Scheduling) -> Self {
        let processes = span.processes().map(|it| Activity {
            pid: it.pid,
            born: it.born,
            name: it.name.to_string(),
            on_cpu: (&it.on_cpu).into(),
            run_queue: (&it.run_queue).into(),
            preempted: it.preempted,
            voluntary: it.voluntary,
            io_wait: it.io_wait,
            counters: it.counters.iter().map(|(name, count)| (name.to_string(), *count)).collect(),
        });
        Self {
            targets: span.targets.clone(),
            counters: span.counters.iter().map(ToString::to_string).collect(),
            averaged: span.averaged,
            lost: span.lost,
            processes: processes.collect(),
        }
    }
}

impl From<Scheduling> for pipeline::Scheduling {
    fn from(record: Scheduling) -> Self {
        let mut span = Self::default();
        (span.targets, span.averaged, span.lost) = (record.targets, record.averaged, record.lost);
        span.counters = record.counters.into_iter().map(Into::into).collect();
        for it in record.processes {
            *span.process(it.pid, it.born) = pipeline::Activity {
                pid: it.pid,
                born: it.born,
                name: it.name.into(),
                on_cpu: it.on_cpu.into(),
                run_queue: it.run_queue.into(),
                preempted: it.preempted,
                voluntary: it.voluntary,
                io_wait: it.io_wait,
                counters: it.counters.into_iter().map(|(name, count)| (name.into(), count)).collect(),
            };
        }
        span
    }
}
