//! The `.jsonl` sink.

use perf_event_open_sys::bindings as sys;
use serde_json::{Value, json};
use stackreel::sources::Replay;

use super::builder::*;
use super::*;

fn lines(source: Replay) -> Vec<Value> {
    let text = String::from_utf8(convert(source, Format::JsonLines, Filter::new()).unwrap()).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_sample_of_each_view_is_a_line_in_time_order() {
    let events = [Attributes::clock(), Attributes::new("faults", sys::PERF_COUNT_SW_PAGE_FAULTS)];
    let mut file = PerfFile::of(false, &events.map(|it| it.with(sys::PERF_SAMPLE_ID | sys::PERF_SAMPLE_CPU)));
    file.samples([9]).sample(Sample { event: 1, cpu: 3, ..Sample::at(5) });
    let found = lines(from_bytes(&file.file()).unwrap());
    let first = json!({
        "view": "faults", "time": 5, "pid": 7, "tid": 7, "thread": "app", "cpu": 3, "count": 1,
        "values": {"faults": 10}, "labels": {},
        "frames": [{"name": "app+0x10", "address": "0x400010", "binary": "app", "offset": "0x10"}, {"name": "[truncated]"}],
    });
    assert_eq!((found.len(), &found[0], &found[1]["values"]), (2, &first, &json!({"cpu": 10})));
}

#[test]
fn what_an_input_lacks_is_null_and_any_name_survives() {
    let line = lines(from_bytes(b"a\"\\\x1b;b -2\n").unwrap()).remove(0);
    assert_eq!([&line["pid"], &line["thread"], &line["cpu"]], [&Value::Null; 3]);
    assert_eq!(
        (&line["frames"], &line["values"]),
        (&json!([{"name": "b"}, {"name": "a\"\\\x1b"}]), &json!({"samples": -2}))
    );
}

#[test]
fn the_lines_add_up_to_the_folded_stacks_and_mark_inlined_frames() {
    let found = lines(Replay::new().file(fixture("demo.reel")).unwrap());
    let frames = |line: &Value| line["frames"].as_array().unwrap().clone();
    let fold = |line: &Value| {
        let names: Vec<_> =
            frames(line).iter().rev().map(|it| it["name"].as_str().unwrap().to_owned()).collect();
        format!("{};{} {}\n", line["thread"].as_str().unwrap(), names.join(";"), line["values"]["cpu"])
            .replace("; ", " ")
    };
    assert_eq!(
        folded(found.iter().map(fold).collect::<String>().as_bytes()),
        text(&replay_fixture("demo.reel"), Format::Folded)
    );
    let mix = found.iter().flat_map(frames).find(|frame| frame["name"] == "mix").unwrap();
    assert_eq!((&mix["inlined"], &mix["file"]), (&json!(true), &json!("/tmp/fixtures/demo.c")));
    assert!(mix["line"].is_u64());
}
