//! Perf maps and jitdumps.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| stackreel::fuzzing::jit(bytes));
