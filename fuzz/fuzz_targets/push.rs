//! What the agent reads: a server's replies, OpenTelemetry's variables, and the names of services.
//!
//! An input is a status of three digits, lines of headers, a zero byte and a body.
#![no_main]

#[path = "../../src/bin/stackreel/flags/otel_list.rs"]
mod otel_list;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |byte| *byte == 0);
    let head = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let (status, headers) = head.split_once('\n').unwrap_or_default();
    stackreel::fuzzing::push_reply(status.parse().unwrap_or(200), headers, parts.next().unwrap_or_default());

    let text = String::from_utf8_lossy(bytes);
    stackreel::fuzzing::service(&text);
    assert!(otel_list::pairs(&text).iter().flatten().all(|(key, _)| !key.is_empty()));
});
