//! The tables of files and of calls as a page shows them.

use std::collections::BTreeMap;

use serde_derive::Serialize;

use super::document::text;
use crate::pipeline::{FileKey, Files, Rank};

/// A table has this many of the highest by calls, by time and by bytes.
const ROWS: usize = 1000;

#[derive(Serialize)]
pub(super) struct Io {
    files: Vec<Row>,
    calls: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    calls: u64,
    errors: u64,
    bytes: u64,
    nanoseconds: u64,
    latency: [u64; 3],
}

impl Io {
    pub(super) fn of(files: &Files) -> Option<Self> {
        let table = |key| {
            let tops = [Rank::Calls, Rank::Duration, Rank::Bytes].map(|rank| files.top(key, rank, ROWS));
            let by_name: BTreeMap<_, _> =
                tops.into_iter().flatten().map(|it| (it.path.clone().or(it.call.clone()), it)).collect();
            let rows = by_name.into_iter().map(|(name, it)| Row {
                name: text(name.as_deref().unwrap_or("[no file]")),
                calls: it.calls,
                errors: it.errors,
                bytes: it.bytes,
                nanoseconds: it.nanoseconds,
                latency: it.latency,
            });
            rows.collect()
        };
        (!files.is_empty()).then(|| Self { files: table(FileKey::Path), calls: table(FileKey::Call) })
    }
}
