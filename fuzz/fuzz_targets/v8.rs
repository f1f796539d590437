//! Arbitrary memory, read as a process of Node.js, and arbitrary source maps.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| stackreel::fuzzing::v8(input));
