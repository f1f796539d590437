//! Folded stacks, as tools and editors leave them.

use super::*;

#[test]
fn line_ends_encodings_and_blanks_make_no_difference() {
    let plain = "main;f(int, é) 3\nmain;g 4\n";
    let wide =
        |order: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(order).collect();
    let variants: [Vec<u8>; _] = [
        plain.trim_end().into(),
        plain.replace('\n', "\r\n").into(),
        plain.replace('\n', "\r").into(),
        format!("\u{feff}{plain}").into(),
        "\u{feff}main;f(int, é) 3\n\u{feff}main;g 4\n".into(),
        "\n# made by hand\n  main;f(int, é)\t3 \n\n\nmain;g   +4\n".into(),
        "main;g 1\nmain;f(int, é) 3.0\nmain;g 3e0\n".into(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
        gzip(plain.as_bytes()),
    ];
    for bytes in variants {
        let profile = read(&bytes);
        assert_eq!((&*text(&profile, Format::Folded), &*warnings(&profile)), (plain, ""), "{bytes:?}");
    }
}

#[test]
fn fractions_are_written_as_they_came() {
    for (input, output) in [
        ("a 0.12\nb 0.06\nc -0.005\n", "a 0.12\nb 0.06\nc -0.005\n"),
        ("a 30\nb 2.50\na 1e-3\nc 7\n", "a 30.001\nb 2.5\nc 7\n"),
        ("a 0.1\na 0.2\nb 0.30000000000000004\n", "a 0.3\nb 0.3\n"),
        ("a 3e-12\nb 1e-12\n", "a 0.000000000003\nb 0.000000000001\n"),
        // Past 15 digits, what is rounded off is carried on.
        ("a 0.5\nb 0.5\nc 1e15\n", "a 1\nc 1000000000000000\n"),
        ("a 9000000000000000000\nb 0.75\n", "a 9000000000000000000\nb 1\n"),
    ] {
        let profile = read(input.as_bytes());
        assert_eq!((&*text(&profile, Format::Folded), &*warnings(&profile)), (output, ""));
        assert_eq!(folded(&render(&profile, Format::Pprof)), output);
    }
}

#[test]
fn every_output_shows_fractions() {
    for (format, part) in [
        (Format::Top, "0.125  11.1%  b"),
        (Format::FlameGraph, "<title>b (0.125 count, 11.11%)"),
        (Format::Speedscope, r#""weights":[1.0,0.125]"#),
        (Format::JsonLines, r#""values":{"samples":0.125}"#),
        (Format::Stats, r#""samples": 1.125"#),
        (Format::Stacks, "stack\n    a\n\nstack [0.125 count]\n    b\n"),
    ] {
        let output = convert(from_bytes(b"a 1\nb 0.125\n").unwrap(), format, Filter::new()).unwrap();
        assert_says(&String::from_utf8(output).unwrap(), part);
    }
    let capture = convert(from_bytes(b"a 1\nb 0.125\n").unwrap(), Format::Capture, Filter::new());
    assert_eq!(folded(&capture.unwrap()), "a 1\nb 0.125\n");
}

#[test]
fn a_line_with_only_a_count_is_samples_without_a_stack() {
    assert_eq!(folded(b" 5\nmain;pay 30\n2\n"), "[no stack] 7\nmain;pay 30\n");
    assert_eq!(folded(b" 5\n"), "[no stack] 5\n");
    let [bare, named] = [&b"a 1\n 5\n"[..], b"a 1\n[no stack] 5\n"]
        .map(|input| profile_of(events_of(from_bytes(input).unwrap())).quality().without_stack);
    assert!(bare > 0 && named == bare, "{bare} {named}");
    assert_says(&refusal(b"1\n2\n"), "it has only numbers");
}

#[test]
fn no_stack_after_a_threads_name_is_no_stack_and_keeps_that_name() {
    let stacks = "app;[no stack] 5\napp;main 1\n";
    let quality = read(stacks.as_bytes()).quality();
    assert_eq!((quality.without_stack, quality.frames, &*folded(stacks.as_bytes())), (1, 2, stacks));
}

#[test]
fn endless_blanks_and_comments_are_refused_at_once() {
    for (first, filler) in [("", b'\n'), ("a 1\n", b'\r'), ("a 1\n#", b'\n')] {
        let endless = std::io::Read::chain(first.as_bytes(), std::io::repeat(filler));
        let source = stackreel::sources::Replay::new().reader("input", endless).unwrap();
        assert_says(&Profiler::builder(source).run().unwrap_err().to_string(), "limit of 1 MiB");
    }
    let padded = format!("a 1{}\n# note\n", " ".repeat(1000)).repeat(2000);
    assert_says(&refusal(&gzip(padded.as_bytes())), "limit of 1 MiB");
}

#[test]
fn values_may_be_negative_and_sums_do_not_wrap() {
    assert_eq!(
        folded(format!("a -3\nb {0}\nb {0}\n", i64::MAX).as_bytes()),
        format!("a -3\nb {}\n", i64::MAX)
    );
}

#[test]
fn a_line_without_a_value_is_an_error_that_names_it() {
    for (value, end) in
        ["1,234", "NaN", "inf", "1e30", "12ms"].into_iter().zip(["\n", "\r\n", "\r"].iter().cycle())
    {
        let message = refusal(format!("a 1{end}{end}b {value}{end}").as_bytes());
        assert_says(&message, &format!("line 3 of input ends in {value:?}"));
    }
    assert_says(&refusal(&vec![b'a'; 17 << 20]), "over the limit of 16 MiB");
}

#[test]
fn two_counts_on_every_line_are_two_values() {
    let profile = read(b"main;a 10 30\nmain;b 4 0\nmain;a 1 1\n");
    assert_eq!((&*text(&profile, Format::Folded), totals(&profile)), ("main;a 31\n", vec![("profile", 15)]));
    assert_says(&warnings(&profile), "--value before");
    for names in ["Worker 1 30\nmain 4\n", "Main 4\nWorker 1 30\n"] {
        assert_eq!(folded(names.as_bytes()), names);
    }
}

#[test]
fn other_profilers_lines_are_one_function() {
    let input = b"run (a/b.py:8);b.py:pay:2;ship - c.rb:1;D.go:5_[j];JS:~ e.js:1:2;T0:7 50\n\
                  run (a/b.py:9);b.py:pay:4;ship - c.rb:3;D.go:6_[j];JS:~ e.js:1:2;T0:7 30\n";
    let mut detail = stackreel::pipeline::profile::Detail::default();
    detail.by_function = true;
    let merged = convert(from_bytes(input).unwrap(), Format::Folded, Filter::new().detail(detail)).unwrap();
    assert_eq!(merged, b"run (a/b.py);b.py:pay;ship - c.rb;D.go_[j];JS:~ e.js:1:2;T0:7 80\n");
    assert_eq!(folded(input).as_bytes(), input);
    let profile = read(input);
    assert_eq!(profile.costs(&Selection::default()).unwrap().of("run (a/b.py)").unwrap().total, 80);
}

#[test]
fn our_own_marks_are_read_as_what_they_stand_for() {
    let stacks = "[truncated];lib.so+0x1f;[unknown];f;read_[k] 1\n";
    let quality = read(stacks.as_bytes()).quality();
    assert_eq!((quality.truncated, quality.frames, quality.named_frames), (1, 4, 2));
    assert_eq!(folded(stacks.as_bytes()), stacks);
}

#[test]
fn a_line_that_begins_like_the_one_before_has_its_own_frames() {
    let lines =
        ["a;é 1", "a;è 2", "a;è;b 3", "a;è;bc 4", "a;èb;b 5", "a;è;b;a 6", "a 7", "ab;a 8", "a;è;bc;d 9"];
    let sorted: std::collections::BTreeSet<_> = lines.iter().map(|line| format!("{line}\n")).collect();
    assert_eq!(folded(lines.join("\n").as_bytes()), sorted.into_iter().collect::<String>());
}
