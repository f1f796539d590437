//! Damaged memory, read as a process of Ruby.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| stackreel::fuzzing::ruby(input));
