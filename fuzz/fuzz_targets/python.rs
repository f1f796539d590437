//! Arbitrary memory, read as a Python process.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| stackreel::fuzzing::python(input));
