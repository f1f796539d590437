//! What the agent is told: by servers, by the processes that it names, and by its selectors.

use std::time::{Duration, SystemTime};

use crate::formats::push_reply::{Outcome, Reply, Transport};
use crate::pipeline::{LabelValue, Labels};
use crate::sources::Selector;
use crate::sources::live::processes::service::{name_in_environment, name_of_manager};

/// Reads a reply by the rules of each protocol. `headers` has lines of `name:value`.
pub fn push_reply(status: u16, headers: &str, body: &[u8]) {
    let headers = headers.lines().filter_map(|line| line.split_once(':'));
    let headers = headers.map(|(name, value)| (name.into(), value.into())).collect();
    let reply = Reply { status, headers, body: body.into() };
    for transport in [Transport::Connect, Transport::OtlpHttp, Transport::Grpc] {
        let (text, delay) = match reply.outcome(transport, SystemTime::UNIX_EPOCH) {
            Outcome::Stored => continue,
            Outcome::StoredWithWarning(text) | Outcome::Refused(text) => (text, None),
            Outcome::Unavailable(text, delay) => (text, delay),
        };
        assert!(text.chars().count() < 600 && delay <= Some(Duration::from_secs(300)));
    }
}

/// Takes `text` for a process's environment, for its cgroup, and for a selector's pattern.
pub fn service(text: &str) {
    let labels = Labels::from(["cgroup_path", "a"].map(|key| (key.into(), LabelValue::Text(text.into()))));
    assert!(
        [name_in_environment(text), name_of_manager(&labels)].iter().flatten().all(|name| !name.is_empty())
    );
    assert!(Selector::label("a", text).matches(&labels));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn replies(
            status in 100..600u16,
            headers in "((grpc-status|retry-after):[0-9]{1,2}([0-9]{18})?\n|grpc-message:[%e9é]{0,6}\n){0,3}",
            body in prop::collection::vec(0..20u8, 0..16),
        ) {
            super::push_reply(status, &headers, &body);
        }

        #[test]
        fn services(text in "(OTEL_RESOURCE_ATTRIBUTES=|service.name=|run-|.service|[u1%é,*@/\0]){0,8}") {
            super::service(&text);
        }
    }
}
