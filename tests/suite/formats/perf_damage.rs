//! perf.data that is cut, damaged or hostile.

use perf_event_open_sys::bindings as sys;

use super::builder::*;
use super::*;

#[test]
fn the_file_of_a_killed_perf_is_read_as_far_as_it_goes() {
    let bytes = PerfFile::plain().samples(5..9).unfinished();
    for (cut, count) in [(0, 4), (3, 3)] {
        let profile = read(&bytes[..bytes.len() - cut]);
        assert_eq!(profile.quality().samples, count);
        assert_says(&warnings(&profile), "input is unfinished");
    }
}

#[test]
fn a_file_cut_anywhere_keeps_its_whole_samples_and_says_so() {
    let mut file = PerfFile::plain();
    let ends = [5, 6, 7].map(|time| file.samples([time]).offset());
    let bytes = file.file();
    for length in 8..bytes.len() {
        let expected = ends.iter().filter(|end| **end <= length).count() as u64;
        match from_bytes(&bytes[..length]).map(|source| Profiler::builder(source).run()) {
            Ok(Ok(profile)) => {
                assert_eq!(profile.quality().samples, expected, "{length}");
                assert_says(&warnings(&profile), "input ");
            }
            _ => assert!(expected == 0 && refusal(&bytes[..length]).contains("input at byte "), "{length}"),
        }
    }
}

#[test]
fn damage_is_an_error_before_the_first_sample_and_a_warning_after_it() {
    type Harm = fn(&mut PerfFile);
    let harms: [(Harm, &str); 4] = [
        (|file| file.records.extend([9, 0, 0, 0, 0, 0, 4, 0]), "a record claims to have 4 bytes"),
        (|file| _ = file.record(COMPRESSED, 0, b"not zstd"), "a compressed record does not unpack"),
        (|file| _ = file.record(COMPRESSED_2, 0, &[0xff; 16]), "a record is too short for its kind"),
        (|file| _ = file.record(71, 0, &[0xff; 40]), "it ends within a record"),
    ];
    for (harm, cause) in harms {
        let (mut early, mut late) = (PerfFile::plain(), PerfFile::plain());
        let offsets = (early.offset(), late.samples([5]).offset());
        harm(&mut early);
        harm(&mut late);
        assert_says(&refusal(&early.samples([6]).file()), &format!("input at byte {}: {cause}", offsets.0));
        let profile = read(&late.samples([6]).file());
        assert_eq!(profile.quality().samples, 1);
        assert_says(&warnings(&profile), &format!("up to byte {}: {cause}", offsets.1));
    }
}

#[test]
fn a_record_whose_counts_overrun_it_is_skipped() {
    let mut file = PerfFile::plain();
    let (offset, body) = (file.offset(), file.bytes().words(&[CODE, 0, 5, 10, 1 << 61]));
    let profile = read(&file.record(sys::PERF_RECORD_SAMPLE, USER, &body.bytes).samples([6]).file());
    assert_eq!(profile.quality().samples, 1);
    assert_says(&warnings(&profile), &format!("the first is at byte {offset}"));
}

#[test]
fn no_size_in_the_header_is_trusted() {
    // The size of an entry, the place and size of the entries, the records' place, and the ids' size.
    for (offset, value) in [16, 24, 32, 40, 248].into_iter().flat_map(|it| [(it, 1 << 40), (it, u64::MAX)]) {
        let mut bytes = PerfFile::plain().samples([5]).file();
        bytes[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
        assert_says(&refusal(&bytes), "cannot read input at byte ");
    }
}

#[test]
fn unpacking_stops_at_its_limit() {
    // A frame of blocks that repeat one byte. 0x4848 of those make a record of an unknown kind.
    let frame = [&b"\x28\xb5\x2f\xfd\x00\x38"[..], &b"\x02\x00\x10\x48".repeat(2100)].concat();
    assert_says(
        &refusal(&PerfFile::plain().record(COMPRESSED, 0, &frame).file()),
        "over the limit of 256 MiB",
    );
}

#[test]
fn what_is_no_profile_is_refused_with_the_formats_that_are() {
    for bytes in [&b""[..], b"\n\n", b"Dear reader,\n", b"\x7fELF\x02\x01\x01\0", b"\x08\x01", &gzip(b"\0\0")]
    {
        let message = refusal(bytes);
        assert!(message.starts_with("input is "), "{message}");
        assert_says(&message, ".reel captures, perf.data, pprof and folded stacks");
    }
}
