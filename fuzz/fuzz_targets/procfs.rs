//! The files of `/proc` in which a target's names and paths appear.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| stackreel::fuzzing::procfs(text));
