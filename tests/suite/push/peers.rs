//! The real programs that `tests/peers.sh` installs: Prometheus, and a server on gRPC's own library.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::agent::{get, make_certificate};
use super::otel::agent;
use super::store::Store;
use crate::support::*;

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/peers");
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/pythons/3.12/bin/python3");

fn has_peer(name: &str) -> bool {
    requires("tests/peers.sh", std::path::Path::new(PEERS).join(name).exists())
}

#[test]
#[ignore = "slow: needs tests/peers.sh"]
fn grpcs_own_server_takes_both_protocols_with_tls_and_without() {
    if can_sample() && has_peer("python/grpc") && has_program("openssl") {
        let scratch = Scratch::with_work();
        make_certificate(&scratch);
        let mut server = scratch.command(PYTHON, "");
        server.arg(program_source("grpc_server.py")).env_clear().env("PYTHONPATH", format!("{PEERS}/python"));
        let mut server = Background(server.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        let (plain, secure) = (lines.next().unwrap(), lines.next().unwrap());

        let variables = [
            ("_PROTOCOL", "grpc"),
            ("_ENDPOINT", &secure),
            ("_CERTIFICATE", "ca.pem"),
            ("_CLIENT_CERTIFICATE", "ca.pem"),
            ("_CLIENT_KEY", "key.pem"),
            ("_HEADERS", "x-scope-orgid=a"),
            ("_TIMEOUT", "60000"),
        ];
        let ran = agent(&scratch, "--service shop --interval 1h", &variables).ends(0, "1 requests sent");
        for said in ["ResourceExhausted: später", "warns: noted"] {
            assert!(ran.stderr.contains(said), "{ran:?}");
        }
        assert_eq!(lines.next().unwrap(), "otlp a shop samples main");

        let flags = format!("--protocol parca --push {plain} --tenant b --push-timeout 60s --interval 1h");
        agent(&scratch, &flags, &[]).ends(0, "1 requests sent");
        assert_eq!(lines.next().unwrap(), "parca b process_cpu");
    }
}

#[test]
#[ignore = "slow: needs tests/peers.sh"]
fn prometheus_scrapes_the_metrics_and_promtool_finds_no_fault() {
    if can_use_ebpf() && has_peer("usr/bin/promtool") {
        let (scratch, store) = (Scratch::with_work(), Store::start());
        let target = scratch.serve("./work", "serve");
        let words = format!(
            "agent --push {} --pid {} --profile --pmu --pmu-counter context-switches --metrics-listen 127.0.0.1:0",
            store.url,
            target.pid()
        );
        let mut agent =
            Background(scratch.command(STACKREEL, &words).stderr(Stdio::piped()).spawn().unwrap());
        let mut said = BufReader::new(agent.0.stderr.take().unwrap()).lines();
        let line = said.next().unwrap().unwrap();
        let address =
            line.strip_prefix("serving http://").and_then(|it| it.strip_suffix("/metrics")).unwrap();
        eventually(|| get(address, "/metrics").contains("stackreel_perf_context_switches_total{"));
        scratch.write("metrics", get(address, "/metrics").split_once("\r\n\r\n").unwrap().1);
        scratch.shell(&format!("{PEERS}/usr/bin/promtool check metrics <metrics")).ok();

        let job =
            format!("{{job_name: a, scrape_interval: 1s, static_configs: [{{targets: ['{address}']}}]}}");
        scratch.write("prometheus.yml", format!("scrape_configs: [{job}]"));
        // Prometheus logs the port that it was given by the kernel.
        let flags = "--config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:0";
        let mut prometheus = scratch.command(format!("{PEERS}/usr/bin/prometheus"), flags);
        let mut prometheus = Background(prometheus.env_clear().stderr(Stdio::piped()).spawn().unwrap());
        let mut log = BufReader::new(prometheus.0.stderr.take().unwrap()).lines().map(Result::unwrap);
        let listens =
            log.find_map(|it| Some(it.split_once("\"Listening on\" address=")?.1.to_owned())).unwrap();
        for query in ["up", "count(stackreel_samples_total)", "count(stackreel_runqueue_seconds_count)"] {
            eventually(|| get(&listens, &format!("/api/v1/query?query={query}")).contains(",\"1\"]"));
        }
    }
}
