//! The DWARF of a program with tokio, or the memory in which its tasks lie.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| stackreel::fuzzing::tokio(bytes));
