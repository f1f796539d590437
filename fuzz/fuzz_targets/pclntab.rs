//! Go's table of functions: a sound one, changed by the input.
#![no_main]

#[path = "../../tests/suite/symbols/go_program.rs"]
mod go_program;

libfuzzer_sys::fuzz_target!(|damage: &[u8]| drop(go_program::names(damage)));
