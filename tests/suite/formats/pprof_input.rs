//! pprof, from bytes that are put together field by field.

use stackreel::pipeline::LabelValue;

use super::*;

const STRINGS: [&str; 12] = [
    "",
    "objects",
    "count",
    "space",
    "bytes",
    "main",
    "inlined",
    "/lib/libx.so",
    "pid",
    "comm",
    "worker",
    "42",
];

fn nested(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &content.to_vec(), &mut bytes);
    bytes
}

fn numbers(fields: &[(u32, i64)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    fields.iter().for_each(|(number, value)| prost::encoding::int64::encode(*number, value, &mut bytes));
    bytes
}

fn sample(locations: &[i64], values: &[i64], labels: &[&[(u32, i64)]]) -> Vec<u8> {
    let fields: Vec<_> =
        locations.iter().map(|it| (1, *it)).chain(values.iter().map(|it| (2, *it))).collect();
    let labels = labels.iter().flat_map(|label| nested(3, &numbers(label)));
    nested(2, &numbers(&fields).into_iter().chain(labels).collect::<Vec<_>>())
}

/// `fields`, and then the tables. Location 1 has names, 2 only a file, and 3 nothing.
fn profile(fields: &[Vec<u8>]) -> Vec<u8> {
    let flat = |number, fields: &[(u32, i64)]| nested(number, &numbers(fields));
    let tables = [
        flat(1, &[(1, 1), (2, 2)]),
        flat(1, &[(1, 3), (2, 4)]),
        flat(3, &[(1, 1), (2, 0x1000), (3, 0x2000), (4, 0x400), (5, 7)]),
        nested(4, &[numbers(&[(1, 1)]), flat(4, &[(1, 2)]), flat(4, &[(1, 1)])].concat()),
        flat(4, &[(1, 2), (2, 1), (3, 0x1010)]),
        flat(4, &[(1, 3), (3, 0x9000)]),
        flat(5, &[(1, 1), (2, 5)]),
        flat(5, &[(1, 2), (3, 6)]),
    ];
    [fields.concat(), tables.concat(), STRINGS.map(|it| nested(6, it.as_bytes())).concat()].concat()
}

#[test]
fn named_inlined_and_unnamed_frames_are_read_gzipped_or_not() {
    let bytes = profile(&[sample(&[3, 2, 1], &[1, 64], &[]), sample(&[1], &[-1, -8], &[])]);
    for bytes in [gzip(&bytes), bytes] {
        assert_eq!(folded(&bytes), "main;inlined -8\nmain;inlined;libx.so+0x410;[unknown] 64\n");
    }
}

#[test]
fn the_value_is_the_chosen_type_else_the_default_else_the_last() {
    let total = |default, value: Option<&str>| {
        let (mut selection, mut output) = (Selection::default(), Vec::new());
        selection.value = value.map(Into::into);
        let profile = read(&profile(&[sample(&[1], &[2, 64], &[]), numbers(&[(14, default)])]));
        let result = Format::Folded.sink(&mut output, selection).profile(&profile);
        result.map(|()| Stacks::parse(str::from_utf8(&output).unwrap()).total()).map_err(|it| it.to_string())
    };
    assert_eq!([total(0, None), total(1, None), total(1, Some("space"))], [64, 2, 64].map(Ok));
    assert_says(&total(0, Some("cpu")).unwrap_err(), r#"["objects", "space"]"#);
}

#[test]
fn labels_are_kept_and_filters_see_them() {
    let bytes = profile(&[
        sample(&[1], &[1, 1], &[&[(1, 8), (3, 42)], &[(1, 9), (2, 10)]]),
        // Go's labels are all text.
        sample(&[1], &[1, 2], &[&[(1, 8), (2, 11)]]),
        sample(&[1], &[1, 4], &[]),
    ]);
    let labels: Vec<_> = samples(&bytes).remove(0).labels.into_iter().collect();
    assert_eq!(
        labels,
        [("comm".into(), LabelValue::Text("worker".into())), ("pid".into(), LabelValue::Number(42))]
    );
    let kept = |filter| convert(from_bytes(&bytes).unwrap(), Format::Folded, filter).unwrap();
    assert_eq!(kept(Filter::new().pid(42)), b"main;inlined 3\n");
    assert_eq!(kept(Filter::new().thread("worker")), b"main;inlined 1\n");
}

#[test]
fn our_own_pprof_reads_back_with_its_stacks_counts_and_tags() {
    let first = replay_fixture("demo.reel");
    let again = read(&render(&first, Format::Pprof));
    assert_eq!(text(&again, Format::Folded), text(&first, Format::Folded).replace("demo;_start", "_start"));
    assert_eq!((again.quality(), totals(&again)), (first.quality(), totals(&first)));
    assert!(again.tags().eq(first.tags()));
}

#[test]
fn damage_is_an_error_with_its_offset_and_cause() {
    let sound = sample(&[1], &[1, 1], &[]);
    for (field, cause) in [
        (sample(&[9], &[1, 1], &[]), "a location is referred to but missing"),
        (sample(&[1], &[1], &[]), "a sample has 1 values for 2 sample types"),
        (sample(&[1], &[1, 1], &[&[(1, 99)]]), "string 99 is referred to but missing"),
    ] {
        assert_says(
            &refusal(&profile(&[sound.clone(), field])),
            &format!("at byte {}: as pprof, {cause}", sound.len()),
        );
    }
    let whole = profile(&[sound]);
    assert_says(
        &refusal(&whole[..whole.len() - 1]),
        &format!("at byte {}: as pprof, it ends", whole.len() - 4),
    );
    assert_says(&refusal(&gzip(&whole)[..40]), "cannot read input");
}

#[test]
fn a_long_string_cannot_be_multiplied_by_referring_to_it() {
    let long = |ending: &str| nested(6, ["a".repeat(1 << 20), ending.into()].concat().as_bytes());
    let index = STRINGS.len() as i64;
    let function = nested(5, &numbers(&[(1, 3), (2, index)]));
    let location = |id| nested(4, &[numbers(&[(1, id)]), nested(4, &numbers(&[(1, 3)]))].concat());
    let locations = [function, (4..1000).flat_map(location).collect()].concat();
    for (ending, references) in [
        ("", numbers(&[(13, index)]).repeat(1000)),
        ("", nested(1, &numbers(&[(1, index)])).repeat(1000)),
        ("_[k]", locations.clone()),
        ("+0x1", locations),
    ] {
        assert_says(
            &refusal(&[profile(&[sample(&[1], &[1, 1], &[]), references]), long(ending)].concat()),
            "over the limit of 256 MiB",
        );
    }
}
