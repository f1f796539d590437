//! What becomes of requests when the server is away or refuses them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stackreel::pipeline::{Event, Run, Sink, Time};
use stackreel::sinks::{Protocol, Push, PushOptions};

use super::store::Store;
use crate::support::*;

fn options(store: &Store) -> PushOptions {
    PushOptions::new(&store.url, Protocol::Pyroscope).timeout(Duration::from_secs(60))
}

/// `options`, and the lines of the warnings that their sink will give.
pub fn with_warnings(options: PushOptions) -> (PushOptions, Arc<Mutex<String>>) {
    let warnings = Arc::new(Mutex::new(String::new()));
    let said = warnings.clone();
    (options.on_warning(move |text| *said.lock().unwrap() += &format!("{text}\n")), warnings)
}

/// Has `push` take an interval for each of `values`, as in a run that goes on.
pub fn intervals(push: &mut Push, values: impl IntoIterator<Item = i64>) {
    push.event(&Event::Start(Box::new(Run::new("test", Time(0))))).unwrap();
    for value in values {
        push.profile(&profile_of(recording("t", [named_sample(&["main"], value)]))).unwrap();
    }
}

pub fn end(push: &mut Push) -> std::io::Result<()> {
    push.event(&Event::End(Time(0)))?;
    push.profile(&Default::default())
}

pub fn values(store: &Store) -> Vec<i64> {
    store.stored("cpu/nanoseconds").iter().map(|it| it.stacks.total()).collect()
}

#[test]
fn requests_are_tried_again_in_order_and_no_sooner_than_asked() {
    let store = Store::start();
    store.state().faults = vec![("429 Busy\r\nRetry-After: 1", ""), ("503 Away", "")];
    let mut push = options(&store).open().unwrap();
    intervals(&mut push, 1..=3);
    end(&mut push).unwrap();
    assert_eq!(values(&store), [1, 2, 3]);
    let (requests, counts) = (&store.state().requests, push.health().counts());
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
    assert_eq!((counts.sent, counts.retries, counts.queued), (3, 2, 0));
}

#[test]
fn a_refusal_is_reported_with_its_reason_and_not_tried_again() {
    let store = Store::start();
    store.state().faults = vec![("400 Bad", r#"{"code": "invalid_argument", "message": "too old"}"#)];
    let mut push = options(&store).open().unwrap();
    intervals(&mut push, 1..=2);
    assert!(end(&mut push).unwrap_err().to_string().ends_with("status 400: too old"));
    assert_eq!((values(&store), push.health().counts().refused), (vec![2], 1));
}

#[test]
fn a_request_that_reached_no_store_is_kept_and_arrives_later() {
    for protocol in [Protocol::Pyroscope, Protocol::Otlp] {
        let store = Store::start();
        store.state().faults = vec![
            ("302 Found\r\nLocation: /login", ""),
            ("200 OK\r\nContent-Type: text/html", "Sign in"),
            ("200 OK\r\ngrpc-status: 12", ""),
            ("401 Unauthorized", "the token has expired"),
        ];
        let mut push =
            PushOptions::new(&store.url, protocol).timeout(Duration::from_secs(60)).open().unwrap();
        intervals(&mut push, [7]);
        end(&mut push).unwrap();
        let counts = push.health().counts();
        assert_eq!((values(&store), counts.sent, counts.retries), (vec![7], 1, 4));
    }
}

#[test]
fn a_request_that_keeps_failing_is_overtaken_and_not_lost() {
    let store = Store::start();
    store.state().faults = vec![("429 Busy", "over the burst size"); 4];
    let mut push = options(&store).open().unwrap();
    intervals(&mut push, 1..=3);
    end(&mut push).unwrap();
    assert_eq!(values(&store), [3, 2, 1]);
}

#[test]
fn a_full_queue_drops_the_oldest_and_counts_them() {
    let store = Store::start();
    store.state().faults = vec![("503 Away\r\nRetry-After: 2", "")];
    let mut push = options(&store).queue_bytes(1000).on_warning(|_| ()).open().unwrap();
    intervals(&mut push, [1]);
    eventually(|| push.health().counts().retries == 1);
    store.state().is_down = true;
    intervals(&mut push, 2..=20);
    assert!(push.health().counts().queued_bytes <= 1000);
    store.state().is_down = false;
    end(&mut push).unwrap();
    let dropped = push.health().counts().dropped as i64;
    assert!((10..19).contains(&dropped), "{dropped}");
    assert_eq!(values(&store), Vec::from_iter(dropped + 1..=20));
}

#[test]
fn a_spool_outlasts_a_restart_and_has_one_user() {
    let (store, folder) = (Store::start(), tempfile::tempdir().unwrap());
    let spooling = options(&store).spool(folder.path().join("spool"));
    store.state().faults = vec![("503 Away\r\nRetry-After: 3600", "")];
    let mut first = spooling.clone().open().unwrap();
    intervals(&mut first, 1..=2);
    eventually(|| first.health().counts().retries == 1);
    assert!(spooling.clone().open().is_err_and(|error| error.to_string().contains("another process")));
    drop(first);
    std::fs::write(folder.path().join("spool/.stackreel-unfinished1"), "half").unwrap();

    // A child that another test forks holds the lock until its exec.
    eventually(|| {
        let second = spooling.clone().open();
        second.map(|mut push| (intervals(&mut push, [3]), end(&mut push).unwrap())).is_ok()
    });
    assert_eq!(values(&store), [1, 2, 3]);
    assert_eq!(folder.path().join("spool").read_dir().unwrap().count(), 0);
}

#[test]
fn what_never_arrives_is_an_error_that_shows_no_password() {
    let store = Store::start();
    store.state().is_down = true;
    let url = store.url.replace("://", "://me:secret@");
    let mut push = PushOptions::new(&url, Protocol::Otlp).timeout(Duration::from_millis(300)).open().unwrap();
    intervals(&mut push, 1..=2);
    let error = end(&mut push).unwrap_err().to_string();
    assert!(
        error.starts_with("2 requests never reached http://127.0.0.1") && !error.contains("secret"),
        "{error}"
    );
}

#[test]
fn otlp_retries_only_what_its_specification_says() {
    for (status, retries) in
        [("429 A", 1), ("502 A", 1), ("503 A", 1), ("504 A", 1), ("400 A", 0), ("500 A", 0)]
    {
        let store = Store::start();
        store.state().faults = vec![(status, "")];
        let options = PushOptions::new(&store.url, Protocol::Otlp).timeout(Duration::from_secs(60));
        let mut push = options.on_warning(|_| ()).open().unwrap();
        intervals(&mut push, [7]);
        end(&mut push).unwrap();
        let counts = push.health().counts();
        assert_eq!(
            (counts.retries, counts.sent, counts.refused),
            (retries, retries, 1 - retries),
            "{status}"
        );
    }
}

#[test]
fn the_spool_that_an_earlier_version_left_is_sent() {
    for (protocol, ending) in
        [(Protocol::Pyroscope, "pyroscope-1"), (Protocol::Otlp, "otlp-1"), (Protocol::OtlpGrpc, "otlp-1")]
    {
        let (store, scratch, name) =
            (Store::speaking(protocol), Scratch::new(), format!("{:020}.{ending}", 0));
        std::fs::copy(fixture(&format!("spool/{name}")), scratch.path(name)).unwrap();
        let options = PushOptions::new(&store.url, protocol).timeout(Duration::from_secs(60));
        end(&mut options.spool(scratch.path("")).open().unwrap()).unwrap();
        assert!(store.stacks("cpu/nanoseconds").under("main").total() > 0 && scratch.files().is_empty());
    }
}

#[test]
fn a_secret_that_the_server_repeats_is_not_shown() {
    let store = Store::start();
    store.state().faults = vec![("400 Bad", "no Bearer t0ken-1, Basic bWU6cGFzcy93b3Jk or pass/word")];
    let options = PushOptions::new(&store.url.replace("://", "://me:pass%2Fword@"), Protocol::Pyroscope);
    let mut push =
        options.header("x-auth", "Bearer t0ken-1").timeout(Duration::from_secs(60)).open().unwrap();
    intervals(&mut push, [1]);
    let error = end(&mut push).unwrap_err().to_string();
    assert!(error.ends_with("no Bearer *******, Basic **************** or *********"), "{error}");
}

#[test]
fn a_long_pause_is_shortened_and_stated_and_a_spool_says_what_it_does_not_send() {
    let (store, scratch) = (Store::start(), Scratch::new());
    store.state().faults = vec![("429 Busy\r\nRetry-After: 86400", "")];
    scratch.shell("mkdir spool; touch spool/0.otlp-1").ok();
    let (options, warnings) = with_warnings(options(&store).spool(scratch.path("spool")));
    let mut push = options.open().unwrap();
    std::fs::remove_dir_all(scratch.path("spool")).unwrap();
    intervals(&mut push, [1]);
    eventually(|| push.health().counts().retries == 1);
    let said = warnings.lock().unwrap();
    assert!(said.contains("1 requests of another protocol") && said.contains("again in 300 s"), "{said}");
    assert_eq!(scratch.path("spool").read_dir().unwrap().count(), 1);
}
