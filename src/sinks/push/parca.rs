//! Encodes series as Parca's `WriteRaw` requests. Its
//! [normalizer](https://github.com/parca-dev/parca/blob/main/pkg/normalizer/normalizer.go) says how it reads them.

use std::io;
use std::sync::Arc;

use prost::Message;

use super::labels::THREAD;
use super::parts::{self, Part, Spacing};
use super::series::Series;
use crate::formats::parca as wire;
use crate::formats::pyroscope::{Label, RawProfile};
use crate::pipeline::{Accumulation, Origin, Profile, Row, Table};

/// pprof's field 10, `duration_nanos`, as 0. Of a field that comes twice, the last counts.
const NO_DURATION: [u8; 2] = [10 << 3, 0];

pub(super) fn bodies(profile: &Profile, all: Vec<Series>) -> io::Result<Vec<Vec<u8>>> {
    let all = all.iter().flat_map(Series::by_value).flat_map(by_origin);
    parts::bodies(profile, all, Spacing::None, |parts| {
        let series = parts.into_iter().map(encode).collect::<io::Result<_>>()?;
        Ok(wire::WriteRawRequest { series }.encode_to_vec())
    })
}

/// Parca stores the labels of a series and not those of its samples, so each set of them gets a series.
fn by_origin(Series { resource, table }: Series) -> Vec<Series> {
    let unlabelled = Arc::new(Origin::default());
    let each = table.rows.chunk_by(|one, other| one.origin == other.origin).map(|rows| {
        let (Origin { thread, labels }, mut resource) = (&*rows[0].origin, resource.clone());
        resource.extend(thread.iter().map(|thread| (THREAD.into(), thread.name.clone())));
        resource.extend(labels.iter().map(|(key, value)| (key.clone(), value.to_string().into())));
        let rows = rows.iter().map(|row| Row { origin: unlabelled.clone(), ..row.clone() }).collect();
        Series { resource, table: Table { view: table.view.clone(), rows, lost: 0 } }
    });
    each.collect()
}

fn encode(Part { series, mut pprof, .. }: Part) -> io::Result<wire::Series> {
    // Parca adds up the profiles that have a duration, and takes the others for levels.
    if series.table.view.accumulation == Accumulation::Gauge {
        pprof.extend(NO_DURATION);
    }
    let name = Label { name: "__name__".into(), value: series.name() };
    let others =
        series.resource.iter().map(|(key, it)| Label { name: key.to_string(), value: it.to_string() });
    let labels = wire::LabelSet { labels: [name].into_iter().chain(others).collect() };
    Ok(wire::Series { labels, samples: vec![RawProfile { pprof: parts::gzip(&pprof)? }] })
}
