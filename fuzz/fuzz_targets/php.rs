//! Arbitrary memory, read as a process of PHP, and arbitrary records of its BPF header.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| stackreel::fuzzing::php(input));
