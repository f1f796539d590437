//! What gRPC's statuses, and OTLP's replies, do to a request.

use std::time::Duration;

use stackreel::sinks::{Protocol, PushCounts, PushOptions};

use super::outages::{end, intervals, values, with_warnings};
use super::store::Store;
use crate::support::*;

/// The counts and the warnings after one request, to which `store` first gives these answers.
fn push_one(
    store: &Store,
    protocol: Protocol,
    faults: &[(&'static str, &'static str)],
) -> (PushCounts, String) {
    store.state().faults = faults.into();
    let (options, warnings) = with_warnings(PushOptions::new(&store.url, protocol));
    let mut push = options.timeout(Duration::from_secs(60)).open().unwrap();
    intervals(&mut push, [7]);
    end(&mut push).unwrap();
    (push.health().counts(), warnings.lock().unwrap().clone())
}

#[test]
fn each_status_is_retried_or_dropped_as_otlp_says_unless_no_store_saw_the_request() {
    let (retried, unseen) = ([1, 4, 10, 11, 14, 15], [7, 12, 16]);
    std::thread::scope(|scope| {
        for code in 1..=17 {
            scope.spawn(move || {
                let store = Store::speaking(Protocol::Parca);
                let trailers = format!("grpc-status: {code}\ngrpc-message: no%20luck").leak();
                let (counts, warnings) = push_one(&store, Protocol::Parca, &[(trailers, "")]);
                let is_kept = retried.contains(&code) || unseen.contains(&code);
                assert_eq!((values(&store) == [7], counts.refused == 0), (is_kept, is_kept), "{code}");
                assert!(warnings.ends_with(": no luck\n"), "{warnings}");
            });
        }
    });
}

#[test]
fn an_exhausted_server_is_tried_again_after_the_delay_that_it_names() {
    let store = Store::speaking(Protocol::OtlpGrpc);
    // A `google.rpc.Status` with a `RetryInfo` of one second.
    let trailers = "grpc-status: 8\n\
        grpc-status-details-bin: CAgaMAoodHlwZS5nb29nbGVhcGlzLmNvbS9nb29nbGUucnBjLlJldHJ5SW5mbxIECgIIAQ==";
    push_one(&store, Protocol::OtlpGrpc, &[(trailers, "")]);
    assert_eq!(values(&store), [7]);
    let requests = &store.state().requests;
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
}

#[test]
fn pyroscopes_limit_on_the_rate_loses_no_request_although_it_names_no_delay() {
    let store = Store::speaking(Protocol::OtlpGrpc);
    // As `toGRPCStatus` in its `pkg/ingester/otlp` passes it on.
    let trailers = "grpc-status: 8\ngrpc-message: failed to make a GRPC request: push series with index 0 and id 1 \
        failed: resource_exhausted: push rate limit (4.0 MiB) exceeded while adding 1.9 MiB";
    push_one(&store, Protocol::OtlpGrpc, &[(trailers, "")]);
    assert_eq!(values(&store), [7]);
}

#[test]
fn a_partial_success_is_counted_and_a_warning_is_shown_over_either_transport() {
    for (protocol, success) in [(Protocol::Otlp, "200 OK"), (Protocol::OtlpGrpc, "grpc-status: 0")] {
        for (reply, expected, said) in [
            ("\n\x07\x08\x02\x12\x03old", (0, 1), "refused a request: 2 of its profiles: old\n"),
            ("\n\x06\x12\x04slow", (1, 0), "took a request, but warns: slow\n"),
        ] {
            let (counts, warnings) = push_one(&Store::speaking(protocol), protocol, &[(success, reply)]);
            assert_eq!(((counts.sent, counts.refused), counts.retries), (expected, 0));
            assert!(warnings.ends_with(said), "{warnings}");
        }
    }
}

#[test]
fn a_call_that_ends_without_a_status_is_made_again() {
    let store = Store::speaking(Protocol::Parca);
    let (counts, warnings) = push_one(&store, Protocol::Parca, &[("other: 1", "")]);
    assert_eq!((values(&store), counts.retries), (vec![7], 1));
    assert!(warnings.contains("no gRPC status"), "{warnings}");
}

#[test]
fn a_server_of_the_other_transport_loses_no_request() {
    for (spoken, sent) in [(Protocol::OtlpGrpc, Protocol::Otlp), (Protocol::Otlp, Protocol::OtlpGrpc)] {
        let (store, scratch) = (Store::speaking(spoken), Scratch::new());
        let (options, warnings) = with_warnings(PushOptions::new(&store.url, sent).spool(scratch.path("")));
        let mut push = options.open().unwrap();
        intervals(&mut push, [7]);
        eventually(|| push.health().counts().retries > 0);
        assert_eq!((push.health().counts().sent, scratch.files().len()), (0, 1));
        assert!(warnings.lock().unwrap().contains("gRPC"), "{warnings:?}");
    }
}
