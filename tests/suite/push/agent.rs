//! The real command, without end.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::sync::Arc;

use rustix::process::Signal;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::store::Store;
use crate::support::*;

const CPU: &str = "cpu/nanoseconds";

#[test]
fn intervals_join_without_a_gap_and_add_up() {
    if can_sample() {
        let (scratch, store) = (Scratch::with_work(), Store::start());
        let words = format!(
            "agent --push {} --interval 200ms --sample-rate 999 --label host=h -- ./work both 300",
            store.url
        );
        scratch.stackreel(&words).ends(0, "0 refused, 0 dropped");
        store.stacks(CPU).assert_time("main;both;larger", 900);
        store.stacks(CPU).assert_time("main;both;smaller", 300);
        let mut spans: Vec<_> = store.stored(CPU).iter().map(|it| (it.time, it.time + it.duration)).collect();
        spans.dedup();
        let joined = spans.windows(2).filter(|pair| pair[0].1 == pair[1].0).count();
        // An interval in which the target got no CPU is not sent.
        assert!(joined >= 2 && spans.windows(2).all(|pair| pair[0].1 <= pair[1].0), "{spans:?}");
        assert!(store.stored(CPU).iter().all(|it| it.labels["host"] == "h"));
    }
}

#[test]
fn a_wait_is_shared_among_intervals_and_live_memory_is_in_each() {
    let _lock = TimingLock::acquire();
    if can_use_ebpf() {
        let (scratch, store) = (Scratch::new(), Store::start());
        let program = "#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\nvoid *volatile kept;\nint main() { kept = memset(malloc(50000000), 1, 20 << 20); sleep(3); }";
        scratch.write("keep.c", program);
        Ran::of(&mut scratch.command("cc", "keep.c -o keep")).ok();
        scratch
            .stackreel(&format!("agent --push {} --interval 300ms --offcpu --heap -- ./keep", store.url))
            .ok();
        let under_main =
            |value| store.stored(value).iter().map(|it| it.stacks.under("main").total()).collect::<Vec<_>>();
        let (waits, live) = (under_main("offcpu/nanoseconds"), under_main("inuse_space/bytes"));
        assert!(waits.iter().filter(|it| **it > 0).count() >= 3, "{waits:?}");
        store.stacks("offcpu/nanoseconds").assert_time("main", 3000);
        assert!(live.iter().filter(|it| **it == 50_000_000).count() >= 3, "{live:?}");
        let resident = store.stored("resident/bytes");
        assert!(resident.iter().filter(|it| (18..24).contains(&(it.stacks.total() >> 20))).count() >= 3);
        assert_eq!(under_main("alloc_space/bytes").iter().sum::<i64>(), 50_000_000);
    }
}

pub fn get(address: &str, path: &str) -> String {
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}

#[test]
fn health_is_served_and_a_signal_flushes() {
    if can_use_ebpf() {
        let (scratch, store) = (Scratch::with_work(), Store::start());
        let server = scratch.serve("./work", "serve");
        let agent = format!("agent --protocol otlp --push {} --interval 1h --profile", store.url);
        for words in [&*agent, "record --profile -o run.reel --pmu-output pmu.txt -d forever"] {
            let words = format!("{words} --pmu --pid {} --metrics-listen 127.0.0.1:0", server.pid());
            let mut running =
                Background(scratch.command(STACKREEL, &words).stderr(Stdio::piped()).spawn().unwrap());
            let mut said = BufReader::new(running.0.stderr.take().unwrap());
            let line = said.by_ref().lines().next().unwrap().unwrap();
            let address =
                line.strip_prefix("serving http://").and_then(|it| it.strip_suffix("/metrics")).unwrap();
            let _silent = std::net::TcpStream::connect(address).unwrap();
            assert!(
                get(address, "/healthz").starts_with("HTTP/1.1 200")
                    && get(address, "/").starts_with("HTTP/1.1 404")
            );
            eventually(|| {
                let metrics = get(address, "/metrics?x");
                metrics.contains("stackreel_runqueue_seconds_sum{")
                    && !metrics.contains("samples_total{view=\"on-cpu\"} 0\n")
            });
            assert_eq!(
                get(address, "/metrics").contains("stackreel_push_sent_total 0\n"),
                words.starts_with("agent")
            );
            running.signal(Signal::TERM);
            assert!(running.0.wait().unwrap().success());
        }
        let [stored] = &*store.stored(CPU) else { panic!() };
        assert!(stored.stacks.under("endless;both").total() > 0 && stored.labels.contains_key("host.name"));
    }
}

/// Makes a certificate for loopback that signs itself, as `ca.pem` and `key.pem`.
pub fn make_certificate(scratch: &Scratch) {
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem -out ca.pem \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    Ran::of(&mut scratch.command("openssl", make)).ok();
}

#[test]
fn credentials_go_over_tls_to_a_server_that_is_trusted() {
    if can_sample() && has_program("openssl") {
        let scratch = Scratch::with_work();
        make_certificate(&scratch);
        #[allow(deprecated, reason = "as in the crate")]
        let tls =
            rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let (certificate, key) = (scratch.read("ca.pem"), scratch.read("key.pem"));
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth().with_single_cert(
            vec![CertificateDer::from_pem_slice(&certificate).unwrap()],
            PrivateKeyDer::from_pem_slice(&key).unwrap(),
        );
        let store = Store::with_tls(Some(Arc::new(tls.unwrap())));
        scratch.write("token", "\u{feff}secret\r\n");
        scratch.write("headers", "# note\r\n\r\nX-Team : a: b \r\n");
        let words =
            format!("agent --push {}/base/ --tenant t --token-file token --headers-file headers", store.url);
        scratch.stackreel(&format!("{words} --push-timeout 3s -- ./work both 30")).ends(0, "certificate");
        assert!(store.state().requests.is_empty());

        scratch.stackreel(&format!("{words} --ca-file ca.pem -- ./work both 30")).ends(0, "1 requests sent");
        let request = store.state().requests.pop().unwrap();
        assert_eq!(request.target, "/base/push.v1.PusherService/Push");
        assert_eq!(
            ["authorization", "x-scope-orgid", "x-team"].map(|it| &*request.headers[it]),
            ["Bearer secret", "t", "a: b"]
        );
    }
}

#[test]
fn a_proxy_is_used() {
    if can_sample() {
        let (scratch, proxy, store) = (Scratch::with_work(), Store::start(), Store::start());
        let mut agent = scratch
            .command(STACKREEL, &format!("agent --push {} --service shop -- ./work both 30", store.url));
        Ran::of(agent.env_clear().env("HTTP_PROXY", &proxy.url)).ok();
        assert!(proxy.state().requests[0].target.starts_with(&store.url));
        assert_eq!(proxy.stored(CPU)[0].labels["service_name"], "shop");
    }
}

#[test]
fn mistakes_are_found_before_the_target_runs() {
    let (scratch, store) = (Scratch::new(), Store::start());
    scratch.write("headers", "A: b\nsecret\n");
    for (words, status, cause) in [
        ("--push ftp://me:secret@127.0.0.1".into(), 2, "only http and https"),
        (format!("--push {} --interval 0", store.url), 2, "from 100ms to 1h"),
        (format!("--push {} --include servce=a", store.url), 2, "one of service, cgroup"),
        (format!("--push {} --exclude a --calls main", store.url), 2, "would slow down"),
        (format!("--push {} --include a -e usdt:a:b", store.url), 2, "would slow down"),
        (format!("--push {} --include a --heap", store.url), 2, "would slow down"),
        (format!("--push {} --exclude service=a,b", store.url), 2, "repeat the flag"),
        ("--protocol parca".into(), 2, "name a server with --push"),
        (format!("--push {} --pmu", store.url), 2, "--metrics-listen"),
        (format!("--push {} --headers-file headers", store.url), 1, "cannot use headers: line 2"),
        (format!("--push {} --token-file none", store.url), 1, "cannot use none: No such file"),
        (format!("--push {} --ca-file headers", store.url), 1, "no certificates"),
        (format!("--push {} --spool-dir headers", store.url), 1, "cannot use the spool headers"),
        (format!("--push {0} --metrics-listen {1}", store.url, &store.url[7..]), 1, "cannot listen at"),
    ] {
        let ran = scratch.stackreel(&format!("agent {words} -- touch ran")).ends(status, cause);
        assert!(!ran.stderr.contains("secret") && !scratch.path("ran").exists(), "{ran:?}");
    }
}
