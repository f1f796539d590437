//! A made-up JVM with damaged memory, and samples of it.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| stackreel::fuzzing::jvm(input));
