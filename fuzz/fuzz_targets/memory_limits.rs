//! The files of `/proc` and of cgroups, from which a watch takes limits, use and exit statuses.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| stackreel::fuzzing::memory_limits(text));
