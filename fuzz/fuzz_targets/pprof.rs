//! A pprof profile, gzipped or not.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A field that changes nothing, but shows that this is no text.
    let opening: &[u8] = if bytes.starts_with(b"\x1f\x8b") { b"" } else { b"\x48\0" };
    stackreel_fuzz::replay([opening, bytes].concat());
});
