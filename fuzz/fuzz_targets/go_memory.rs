//! The memory of a Go process, from which its six profiles are read.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| stackreel::fuzzing::go_memory(input.0, input.1));
