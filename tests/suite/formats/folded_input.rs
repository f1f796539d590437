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
fn fractions_are_rounded_so_that_the_total_holds() {
    let profile = read(b"a 0.25\nb 0.25\nc 0.25\nd 0.25\ne 2.5\nf 1.5\n");
    assert_eq!(Stacks::of(&profile).total(), 5);
    assert_says(&warnings(&profile), "input has fractions");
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
fn a_differential_file_draws_a_warning() {
    assert_says(&warnings(&read(b"a 1 2\nb 3 4\nc 5 6\n")), "ends in two numbers");
}

#[test]
fn our_own_marks_are_read_as_what_they_stand_for() {
    let stacks = "[truncated];lib.so+0x1f;[unknown];f;read_[k] 1\n";
    let quality = read(stacks.as_bytes()).quality();
    assert_eq!((quality.truncated, quality.frames, quality.named_frames), (1, 4, 2));
    assert_eq!(folded(stacks.as_bytes()), stacks);
}
