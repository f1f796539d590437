//! OpenTelemetry's variables.

use stackreel::sinks::Protocol;

use super::store::Store;
use crate::support::*;

/// Runs the agent with only these `variables`, in which `_X` is short for `OTEL_EXPORTER_OTLP_X`.
pub fn agent(scratch: &Scratch, flags: &str, variables: &[(&str, &str)]) -> Ran {
    let mut agent = scratch.command(STACKREEL, &format!("agent {flags} -- ./work both 30"));
    let name = |it: &str| if it.starts_with('_') { format!("OTEL_EXPORTER_OTLP{it}") } else { it.into() };
    Ran::of(agent.env_clear().envs(variables.iter().map(|(key, value)| (name(key), value))))
}

#[test]
fn the_variables_alone_configure_an_exporter() {
    if can_sample() {
        let (scratch, store) = (Scratch::with_work(), Store::start());
        let variables = [
            ("_ENDPOINT", &*format!("{}/base/", store.url)),
            ("_PROFILES_ENDPOINT", ""),
            ("_HEADERS", "authorization=Basic%20YQ==, x-team = a"),
            ("_COMPRESSION", "NONE"),
            ("_TIMEOUT", "soon"),
            ("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=a%2Cb,host.name=h,service.name=listed"),
            ("OTEL_SERVICE_NAME", "shop"),
        ];
        agent(&scratch, "", &variables).ends(0, "OTEL_EXPORTER_OTLP_TIMEOUT is ignored");
        let request = store.state().requests.pop().unwrap();
        assert_eq!(request.target, "/base/v1development/profiles");
        let headers = ["authorization", "x-team", "content-encoding"].map(|it| request.headers.get(it));
        assert_eq!(headers.map(|it| it.map(String::as_str)), [Some("Basic YQ=="), Some("a"), None]);
        let labels = &store.stored("cpu/nanoseconds")[0].labels;
        let found = ["deployment.environment.name", "host.name", "service.name"].map(|key| &*labels[key]);
        assert_eq!(found, ["a,b", "h", "shop"]);
    }
}

#[test]
fn a_flag_wins_over_the_variable_for_profiles_and_that_over_the_general_one() {
    if can_sample() {
        let (scratch, store) = (Scratch::with_work(), Store::start());
        let own = format!("{}/my/profiles", store.url);
        let variables = [("_ENDPOINT", &*store.url), ("_PROFILES_ENDPOINT", &own), ("_HEADERS", "x-team=a")];
        let flagged = format!("--push {}/flag", store.url);
        for (flags, path, has_header) in [
            ("", "/my/profiles", true),
            (&format!("{flagged} --protocol otlp"), "/flag/v1development/profiles", true),
            (&flagged, "/flag/push.v1.PusherService/Push", false),
        ] {
            agent(&scratch, flags, &variables).ok();
            let request = store.state().requests.pop().unwrap();
            assert_eq!((&*request.target, request.headers.contains_key("x-team")), (path, has_header));
        }
    }
}

#[test]
fn the_variables_choose_grpc() {
    if can_sample() {
        let (scratch, store) = (Scratch::with_work(), Store::speaking(Protocol::OtlpGrpc));
        let host = store.url.trim_start_matches("http://");
        agent(&scratch, "", &[("_PROTOCOL", "grpc"), ("_ENDPOINT", host), ("_INSECURE", "true")]).ok();
        assert!(store.stacks("cpu/nanoseconds").under("main").total() > 0);
    }
}

#[test]
fn a_wrong_variable_is_named_and_not_quoted() {
    let (scratch, store) = (Scratch::new(), Store::start());
    for (name, status, cause) in [
        ("_HEADERS", 2, "OTEL_EXPORTER_OTLP_HEADERS is not"),
        ("_CLIENT_KEY", 2, "need each other"),
        ("_ENDPOINT", 2, "write the URL as"),
    ] {
        let ran =
            agent(&scratch, "", &[("_ENDPOINT", &store.url), (name, "Bearer secret")]).ends(status, cause);
        assert!(!ran.stderr.contains("secret"), "{ran:?}");
    }
    agent(&scratch, "", &[]).ends(2, "name a server");
}
