//! Folded stacks, in any encoding.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| stackreel_fuzz::replay(bytes.to_vec()));
