//! The files for speedscope and the Firefox Profiler.

use serde_json::{Value, json};
use stackreel::pipeline::{Event, Filter, Location, Selection, Sink, ValueType};
use stackreel::sinks::Format;

use super::shop::{self, MILLISECOND, WEB, around, sample};
use super::written;
use crate::support::*;

fn json_of(events: Vec<Event>, format: Format, view: &str) -> Value {
    serde_json::from_str(&written(events, format, Selection::of_view(view), Filter::new())).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn sum(numbers: &Value) -> i64 {
    list(numbers).iter().map(|it| it.as_i64().unwrap()).sum()
}

/// The names of a Firefox thread's sample, root first.
fn firefox_stack(thread: &Value, sample: usize) -> Vec<&str> {
    let at = |value: &Value| value.as_u64().map(|it| it as usize);
    let stacks = std::iter::successors(at(&thread["samples"]["stack"][sample]), |it| {
        at(&thread["stackTable"]["prefix"][it])
    });
    let name = |stack: usize| {
        let function = at(&thread["frameTable"]["func"][at(&thread["stackTable"]["frame"][stack])?])?;
        thread["stringArray"][at(&thread["funcTable"]["name"][function])?].as_str()
    };
    stacks.map(|it| name(it).unwrap()).collect::<Vec<_>>().into_iter().rev().collect()
}

#[test]
fn speedscope_gets_a_thread_s_samples_in_the_order_of_time_without_negative_ones() {
    let steps = [("b", 1), ("b", 2), ("a", 4), ("c", -8), ("b", 16)];
    let samples = steps
        .iter()
        .zip(1..)
        .map(|((name, value), time)| sample(0, WEB, time, *value, &[Location::named(name)]));
    let file = json_of(around(samples, 9), Format::Speedscope, "on-cpu");
    let thread = &file["profiles"][0];
    let leaf = |stack: &Value| file["shared"]["frames"][stack[0].as_u64().unwrap() as usize]["name"].clone();
    assert_eq!(list(&thread["samples"]).iter().map(leaf).collect::<Vec<_>>(), ["b", "a", "b"]);
    assert_eq!((&thread["weights"], &thread["name"]), (&json!([3, 4, 16]), &json!("web (pid 10, tid 10)")));
    assert!(file["name"].as_str().unwrap().ends_with("negative values are left out"));
}

#[test]
fn firefox_gets_each_sample_with_its_thread_time_and_stack() {
    let file = json_of(shop::events(), Format::Firefox, "on-cpu");
    let threads = list(&file["threads"]);
    let summary = |it: &Value| {
        json!([it["processName"], it["name"], it["samples"]["length"], it["samples"]["timeDeltas"][0]])
    };
    let expected = json!([["web", "web", 400, 0.0], ["web", "worker", 300, 400.0], ["db", "db", 300, 700.0]]);
    assert_eq!(threads.iter().map(summary).collect::<Value>(), expected);
    assert_eq!(firefox_stack(&threads[0], 0), ["main", "serve", "parse", "scan"]);
    assert_eq!(firefox_stack(&threads[2], 0), ["main", "handle (db.py)", "query", "write_[k]"]);
    assert_eq!((sum(&threads[0]["samples"]["weight"]), &file["meta"]["interval"]), (400, &json!(1.0)));
    assert!(file["meta"]["product"].as_str().unwrap().contains("7 lost"));
}

#[test]
fn waits_below_a_millisecond_keep_their_total_in_firefox_s_whole_weights() {
    let waits = (1..=1000).map(|time| sample(1, WEB, time * MILLISECOND, 300_000, &[Location::named("f")]));
    let file = json_of(around(waits, 1000 * MILLISECOND), Format::Firefox, "off-cpu");
    let samples = &file["threads"][0]["samples"];
    assert_eq!((sum(&samples["weight"]), &samples["weightType"]), (300, &json!("tracing-ms")));
}

#[test]
fn a_value_past_32_bits_is_split_for_firefox_and_an_absurd_one_is_refused() {
    let of_bytes = |value| {
        let mut events = around([sample(1, WEB, 1, value, &[Location::named("f")])], 2);
        let Event::View(view) = &mut events[2] else { unreachable!() };
        view.values = vec![ValueType::new("space", "bytes")];
        events
    };
    let file = json_of(of_bytes(10 << 30), Format::Firefox, "off-cpu");
    assert_eq!(sum(&file["threads"][0]["samples"]["weight"]), 10 << 30);
    let mut sink = Format::Firefox.sink(std::io::sink(), Selection::of_view("off-cpu"));
    assert!(sink.profile(&profile_of(of_bytes(i64::MAX))).unwrap_err().to_string().contains("larger than"));
}

#[test]
fn a_finished_profile_and_its_pprof_give_the_same_threads_and_totals() {
    let profile = profile_of(shop::events());
    let converted = profile_of(from_bytes(&render(&profile, Format::Pprof)).unwrap());
    for profile in [profile, converted] {
        let [speedscope, firefox] = [Format::Speedscope, Format::Firefox]
            .map(|format| serde_json::from_str::<Value>(&text(&profile, format)).unwrap());
        let weights: Vec<_> = list(&speedscope["profiles"]).iter().map(|it| sum(&it["weights"])).collect();
        assert_eq!(weights, [400_000_000, 300_000_000, 300_000_000]);
        let weights: Vec<_> =
            list(&firefox["threads"]).iter().map(|it| sum(&it["samples"]["weight"])).collect();
        assert_eq!(weights, [400, 300, 300]);
    }
}
