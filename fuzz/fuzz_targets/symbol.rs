//! The name of a function, mangled or not.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| stackreel::fuzzing::symbol(text));
