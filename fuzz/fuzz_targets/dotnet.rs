//! .NET's formats, and a made-up runtime with damaged memory.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| stackreel::fuzzing::dotnet(input));
