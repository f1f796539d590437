//! perf.data, with whole call chains in place of stack dumps. The layout is in
//! <https://github.com/torvalds/linux/blob/v6.1/tools/perf/Documentation/perf.data-file-format.txt>.

mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};

use perf_event_open_sys::bindings as sys;

use super::common::timeline::{Listing, Timeline};
use crate::formats::perf::Attributes;
use crate::formats::perf::file::{self, feature};
use crate::pipeline::{Column, FrameKind, Profile, Selection};
use records::{Bytes, SAMPLE_TYPE, cpu_mode};

timeline_sink! {
    /// Writes one view's samples as a perf.data file, for `perf report`, `perf script` and AutoFDO.
    PerfData, write, is_by_address: true
}

const ATTRIBUTES_BYTES: u32 = sys::PERF_ATTR_SIZE_VER5;
/// The bits of `perf_event_attr`: inherit, mmap, comm, task, sample_id_all, mmap2 and comm_exec.
const FLAGS: u64 = 1 << 1 | 1 << 8 | 1 << 9 | 1 << 13 | 1 << 18 | 1 << 23 | 1 << 24;

pub(super) fn write(
    timeline: &Timeline,
    profile: &Profile,
    selection: &Selection,
    output: &mut dyn Write,
) -> io::Result<()> {
    let column = selection.column(profile)?;
    if timeline.has_bare_frames {
        return Err(io::Error::other(
            "perf.data holds addresses, which pprof and folded stacks do not bring",
        ));
    }
    // The header states the size of the records, and the output may be a pipe, so they are made twice.
    let (listing, mut size) = (Listing::new(timeline, profile), 0);
    records::each(&listing, &column, |record| {
        size += record.len() as u64;
        Ok(())
    })?;

    let (name, attributes) = event(&column);
    let features = features(profile, timeline.arch.as_deref(), &name, &attributes);
    let entry_size = u64::from(ATTRIBUTES_BYTES) + 16;
    let records_start = file::HEADER_BYTES + entry_size;
    let mut head = Bytes::default();
    head.raw(file::MAGIC).words([file::HEADER_BYTES, entry_size]);
    // The offsets and sizes of the attributes, of the records, and of a section that is no longer used.
    head.words([file::HEADER_BYTES, entry_size, records_start, size, 0, 0]);
    head.words([features.keys().map(|number| 1 << number).sum(), 0, 0, 0]).raw(&attributes).words([0, 0]);

    let mut output = BufWriter::with_capacity(64 << 10, output);
    output.write_all(&head.0)?;
    records::each(&listing, &column, |record| output.write_all(record))?;
    let mut start = records_start + size + 16 * features.len() as u64;
    for feature in features.values() {
        output.write_all(&Bytes::default().words([start, feature.0.len() as u64]).0)?;
        start += feature.0.len() as u64;
    }
    features.values().try_for_each(|feature| output.write_all(&feature.0))?;
    output.flush()
}

/// The name and the `perf_event_attr` of the event that the column is written as.
fn event(column: &Column<'_>) -> (String, Vec<u8>) {
    let (view, value) = (&column.table.view, column.value_type());
    let is_clock = (&*value.name, &*value.unit) == ("cpu", "nanoseconds");
    let known = Attributes::named(&view.name).filter(|_| column.index.is_some());
    let name = if is_clock && known.is_none() { "cpu-clock" } else { &view.name };
    let (kind, config) =
        known.or(Attributes::named(name).filter(|_| is_clock)).unwrap_or((sys::PERF_TYPE_RAW, 0));
    let mut bytes = Bytes::default();
    bytes.pair(kind, ATTRIBUTES_BYTES).words([config, view.period.max(1), SAMPLE_TYPE.into(), 0, FLAGS]);
    bytes.0.resize(ATTRIBUTES_BYTES as usize, 0);
    (name.into(), bytes.0)
}

fn features(profile: &Profile, machine: Option<&str>, name: &str, attributes: &[u8]) -> BTreeMap<u64, Bytes> {
    let [mut build_ids, mut version, mut arch, mut events]: [Bytes; 4] = Default::default();
    let kernel = profile.locations().iter().filter(|location| location.kind == FrameKind::Kernel);
    let kernel: BTreeSet<_> = kernel.filter_map(|location| location.binary.as_deref()).collect();
    for (binary, _) in profile.binaries() {
        if let Some(id) = hex::decode(&*binary.build_id).ok().filter(|id| !id.is_empty()) {
            let mut body = Bytes::default();
            // The pid that stands for the host, as opposed to a guest.
            body.raw(&u32::MAX.to_le_bytes());
            body.build_id(&id).raw(&[id.len().min(20) as u8, 0, 0, 0]).text(&binary.path);
            build_ids.record(
                0,
                cpu_mode(kernel.contains(binary)) | u32::from(file::HAS_BUILD_ID_SIZE),
                &body.0,
            );
        }
    }
    version.string(&format!("{}{}", file::WRITER, env!("CARGO_PKG_VERSION")));
    if let Some(machine) = machine {
        arch.string(machine);
    }
    events.pair(1, ATTRIBUTES_BYTES).raw(attributes).raw(&0u32.to_le_bytes()).string(name);
    let all = [
        (feature::BUILD_ID, build_ids),
        (feature::VERSION, version),
        (feature::ARCH, arch),
        (feature::EVENT_DESCRIPTIONS, events),
    ];
    all.into_iter().filter(|(_, bytes)| !bytes.0.is_empty()).collect()
}
