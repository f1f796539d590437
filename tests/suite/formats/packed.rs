//! Small files that unpack to gigabytes of nothing.

use super::builder::*;
use super::*;

#[test]
fn they_are_refused_long_before_their_end() {
    // An empty string of pprof's, and perf's record for the end of a round.
    let (string, round) = (b"\x32\0", b"\x44\0\0\0\0\0\x08\0");
    for (beginning, filler, mebibytes, cause) in [
        (Vec::new(), &b"\n"[..], 3000, "limit of 1 MiB"),
        (PerfFile::plain().file(), b"\0", 3000, "a run of one byte"),
        (Vec::new(), string, 8, "its empty fields"),
        (PerfFile::plain().pipe(), round, 3000, "in a row are no samples"),
    ] {
        let packed = [gzip(&beginning), gzip(&filler.repeat((1 << 20) / filler.len())).repeat(mebibytes)];
        assert_says(&refusal(&packed.concat()), cause);
    }
}
