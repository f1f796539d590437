//! Encodes series as Pyroscope's requests:
//! <https://github.com/grafana/pyroscope/blob/main/api/push/v1/push.proto>.

use std::io;

use prost::Message;

use super::parts::{self, Part, Spacing};
use super::series::Series;
use crate::formats::pyroscope as wire;
use crate::pipeline::Profile;

pub(super) fn bodies(profile: &Profile, all: Vec<Series>) -> io::Result<Vec<Vec<u8>>> {
    parts::bodies(profile, all, Spacing::Millisecond, |parts| {
        Ok(wire::PushRequest { series: parts.iter().map(encode).collect::<io::Result<_>>()? }.encode_to_vec())
    })
}

fn encode(Part { series, pprof, .. }: &Part) -> io::Result<wire::Series> {
    // Without `__delta__=false` the server takes allocations for totals since the process started.
    let own = [("__delta__", "false"), ("__name__", &series.name())];
    let all = own.into_iter().chain(series.resource.iter().map(|(name, value)| (&**name, &**value)));
    let labels = all.map(|(name, value)| wire::Label { name: name.into(), value: value.into() }).collect();
    Ok(wire::Series { labels, samples: vec![wire::RawProfile { pprof: parts::gzip(pprof)? }] })
}
