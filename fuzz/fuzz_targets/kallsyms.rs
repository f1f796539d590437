//! The kernel's lists of symbols and modules.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| stackreel::fuzzing::kallsyms(text));
