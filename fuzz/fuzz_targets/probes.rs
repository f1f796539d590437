//! The machine code and the notes in which places for uprobes are sought.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| stackreel::fuzzing::probes(bytes));
