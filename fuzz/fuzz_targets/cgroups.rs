//! A process's list of cgroups, from which its labels come.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| stackreel::fuzzing::cgroups(text));
