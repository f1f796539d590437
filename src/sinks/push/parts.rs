//! Cuts series into parts, and gathers those into requests, within Pyroscope's default
//! [limits](https://github.com/grafana/pyroscope/blob/main/pkg/validation/limits.go). They are the tightest of
//! any server. Pyroscope converts OTLP to pprof before it measures, so sizes are always those of pprof.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};

use super::series::Series;
use crate::pipeline::{Column, Profile};
use crate::sinks::pprof;

/// The most bytes in one request, uncompressed. The burst size is 2 MiB, and anything larger is answered
/// with 429 for ever. Some room is left for the labels that the server adds.
const MAX_BYTES: usize = (2 << 20) - (64 << 10);
const MAX_SAMPLES: usize = 16_000;

pub(super) struct Part {
    pub series: Series,
    /// Its start, in nanoseconds since 1970.
    pub time: u64,
    /// Uncompressed.
    pub pprof: Vec<u8>,
}

/// How far apart the start times of a series' parts are.
#[derive(Clone, Copy)]
pub(super) enum Spacing {
    /// Pyroscope drops profiles with the same labels and the same millisecond as duplicates.
    Millisecond = 1_000_000,
    /// Parca shows a level by the samples of exactly one time.
    None = 0,
}

pub(super) fn gzip(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(plain)?;
    packed.finish()
}

/// The bodies of the requests for `all`, each of which `encode` makes from its parts.
pub(super) fn bodies(
    profile: &Profile,
    all: impl IntoIterator<Item = Series>,
    spacing: Spacing,
    encode: impl Fn(Vec<Part>) -> io::Result<Vec<u8>>,
) -> io::Result<Vec<Vec<u8>>> {
    let (mut bodies, mut request, mut room) = (Vec::new(), Vec::new(), MAX_BYTES);
    for series in all {
        let mut parts = Vec::new();
        cut(profile, series, spacing, &mut parts)?;
        for part in parts {
            let labels = part.series.resource.iter().map(|(key, value)| key.len() + value.len());
            let bytes = part.pprof.len() + labels.sum::<usize>();
            if bytes > room && !request.is_empty() {
                bodies.push(encode(std::mem::take(&mut request))?);
                room = MAX_BYTES;
            }
            room = room.saturating_sub(bytes);
            request.push(part);
        }
    }
    bodies.extend((!request.is_empty()).then(|| encode(request)).transpose()?);
    Ok(bodies)
}

fn cut(profile: &Profile, series: Series, spacing: Spacing, parts: &mut Vec<Part>) -> io::Result<()> {
    let table = &series.table;
    if table.rows.len() <= MAX_SAMPLES {
        let time = profile.wall_time().map_or(0, |it| it.saturating_add(parts.len() as u64 * spacing as u64));
        let mut pprof = Vec::new();
        pprof::write(profile, &Column { table, index: Some(table.view.default_value) }, time, &mut pprof)?;
        if pprof.len() <= MAX_BYTES || table.rows.len() == 1 {
            parts.push(Part { series, time, pprof });
            return Ok(());
        }
    }
    series.halves().into_iter().try_for_each(|half| cut(profile, half, spacing, parts))
}
