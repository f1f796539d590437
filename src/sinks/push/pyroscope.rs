//! Encodes series as Pyroscope's requests:
//! <https://github.com/grafana/pyroscope/blob/main/api/push/v1/push.proto>.

use std::io;

use prost::Message;

use super::series::{Series, identifier, time_of};
use super::{MAX_BYTES, gzip};
use crate::formats::pyroscope as wire;
use crate::pipeline::{Column, Profile, View};
use crate::sinks::pprof;

const MAX_SAMPLES: usize = 16_000;

pub(super) fn bodies(profile: &Profile, all: Vec<Series>) -> io::Result<Vec<Vec<u8>>> {
    let (mut bodies, mut room) = (Vec::<Vec<u8>>::new(), 0);
    for mut series in all {
        // The server refuses a dash in the name of a value.
        let view = &mut series.table.view;
        view.values.iter_mut().chain([&mut view.period_type]).for_each(|it| it.name = identifier(&it.name));
        let mut parts = Vec::new();
        pack(profile, &series, &mut parts)?;
        for (pprof, plain_bytes) in parts {
            let series = wire::Series { labels: labels(&series), samples: vec![wire::RawProfile { pprof }] };
            let bytes = plain_bytes + series.labels.iter().map(Message::encoded_len).sum::<usize>();
            // Protobuf messages merge when they are joined.
            let request = wire::PushRequest { series: vec![series] }.encode_to_vec();
            match bodies.last_mut().filter(|_| bytes <= room) {
                Some(body) => body.extend(request),
                None => {
                    bodies.push(request);
                    room = MAX_BYTES;
                }
            }
            room = room.saturating_sub(bytes);
        }
    }
    Ok(bodies)
}

/// Appends `series` as gzipped pprof with its unpacked size, in as many parts as the server's limits take.
fn pack(profile: &Profile, series: &Series, parts: &mut Vec<(Vec<u8>, usize)>) -> io::Result<()> {
    let (table, mut plain) = (&series.table, Vec::new());
    if table.rows.len() <= MAX_SAMPLES {
        let column = Column { table, index: Some(table.view.default_value) };
        pprof::write(profile, &column, time_of(profile, parts.len()), &mut plain)?;
    }
    if table.rows.len() > MAX_SAMPLES || (plain.len() > MAX_BYTES && table.rows.len() > 1) {
        drop(plain);
        return series.halves().iter().try_for_each(|half| pack(profile, half, parts));
    }
    parts.push((gzip(&plain)?, plain.len()));
    Ok(())
}

fn labels(series: &Series) -> Vec<wire::Label> {
    let name = match &*series.table.view.name {
        View::ON_CPU => "process_cpu".into(),
        View::HEAP | View::ALLOCS => "memory".into(),
        other => identifier(other),
    };
    // Without `__delta__=false` the server takes allocations for totals since the process started.
    let own = [("__delta__", "false"), ("__name__", &name)];
    let all = own.into_iter().chain(series.resource.iter().map(|(name, value)| (*name, &**value)));
    all.map(|(name, value)| wire::Label { name: name.into(), value: value.into() }).collect()
}
