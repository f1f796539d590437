//! A capture: as it is, and as the records of one sound frame, since checksums stop a fuzzer.
#![no_main]

const HEADER: &[u8] = b"\x5e\x2a\x4d\x18\x08\0\0\0REEL\x01\0\0\0";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(&HEADER[..4]) {
        return stackreel_fuzz::replay(bytes.to_vec());
    }
    let mut compressor = zstd::bulk::Compressor::new(-5).unwrap();
    compressor.include_checksum(true).unwrap();
    stackreel_fuzz::replay([HEADER, &compressor.compress(bytes).unwrap()].concat());
});
