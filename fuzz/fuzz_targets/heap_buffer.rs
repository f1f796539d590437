//! The memory that the heap's reader shares with its targets.
#![no_main]

libfuzzer_sys::fuzz_target!(|scribbles: &[u8]| stackreel::fuzzing::heap_buffer(scribbles));
