//! One record of a perf event, with any set of fields.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: (u32, u32, &[u8])| {
    stackreel::fuzzing::perf_record(input.0.into(), input.1.into(), input.2);
});
