//! The output formats, on recordings that are made up.

use stackreel::pipeline::profile::MAX_ORIGINS;
use stackreel::pipeline::{Event, LabelValue, Loss, Selection, Sink, ViewId};
use stackreel::sinks::{FileSink, Folded, Format, OutputFile};

use crate::support::*;

#[test]
fn the_table_counts_a_recursive_function_once_a_stack() {
    let samples = [named_sample(&["main", "f", "g", "f"], 3000), named_sample(&["main", "g"], 1000)];
    let table = text(&profile_of(recording("t", samples)), Format::Top);
    let rows: Vec<_> =
        table.lines().skip(2).map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows,
        [
            "3.00 µs 75.0% ±56 3.00 µs 75.0% ±56 f",
            "1.00 µs 25.0% ±56 4.00 µs 100.0% ±66 g",
            "0 0.0% 4.00 µs 100.0% ±66 main"
        ]
    );
}

#[test]
fn a_sample_without_a_stack_counts_under_its_thread() {
    let profile = profile_of(recording("t", [named_sample(&[], 5), named_sample(&["a"], 1)]));
    assert_eq!(text(&profile, Format::Folded), "t 5\nt;a 1\n");
    assert_eq!(profile.quality().without_stack, 1);
}

#[test]
fn lost_samples_show_in_every_format_that_has_room() {
    let profile =
        profile_of(recording("t", [named_sample(&["a"], 1), Event::Lost(Loss::new(ViewId(0), 41))]));
    assert!(
        text(&profile, Format::Top).contains("41 lost")
            && text(&profile, Format::FlameGraph).contains("41 lost")
    );
    assert!(
        String::from_utf8_lossy(&unzip(&render(&profile, Format::Pprof))).contains("41 samples were lost")
    );
    assert!(text(&profile, Format::Stats).contains("\"lost\": 41"));
}

#[test]
fn names_stay_text_in_pictures_and_tables() {
    let profile =
        profile_of(recording("\x1b[2J", [named_sample(&["</text><script>x</script>", "a\nb\u{202e}"], 1)]));
    let picture = text(&profile, Format::FlameGraph);
    assert!(picture.contains("&lt;/text&gt;&lt;script&gt;x") && !picture.contains("<script>x"));
    for format in [Format::FlameGraph, Format::Top, Format::Folded] {
        let output = text(&profile, format);
        assert!(!output.contains(['\x1b', '\u{202e}']) && output.contains("a b"), "{format:?}");
    }
}

#[test]
fn names_that_look_like_comments_or_numbers_keep_their_width_in_a_picture() {
    let picture = text(
        &profile_of(recording("# x", [named_sample(&["pool 7"], 30), named_sample(&["9"], 10)])),
        Format::FlameGraph,
    );
    for title in ["x (40 nanoseconds", "7 (30 nanoseconds", "9 (10 nanoseconds"] {
        assert!(picture.contains(title), "no {title}");
    }
}

#[test]
fn an_empty_profile_has_every_output() {
    let profile = profile_of(recording("t", []));
    assert_eq!(text(&profile, Format::Folded), "");
    assert!(text(&profile, Format::FlameGraph).contains("no samples"));
    assert!(text(&profile, Format::Top).contains("0 samples"));
    assert!(!unzip(&render(&profile, Format::Pprof)).is_empty());
}

#[test]
fn counts_can_be_selected_and_a_wrong_name_lists_the_right_ones() {
    let profile = profile_of(recording("t", [named_sample(&["a"], 5), named_sample(&["a"], 6)]));
    let write = |value: &str| {
        let (mut bytes, mut selection) = (Vec::new(), Selection::default());
        selection.value = Some(value.into());
        Folded::new(&mut bytes).select(selection).profile(&profile).map(|()| bytes)
    };
    assert_eq!(write("samples").unwrap(), b"t;a 2\n");
    assert!(write("bytes").unwrap_err().to_string().contains(r#"["cpu", "samples"]"#));
}

#[test]
fn label_sets_past_the_cap_are_pooled_and_counted() {
    let samples = (0..MAX_ORIGINS as i64 + 10).map(|number| {
        let Event::Sample(mut sample) = named_sample(&["a"], 1) else { unreachable!() };
        sample.labels.insert("request".into(), LabelValue::Number(number));
        Event::Sample(sample)
    });
    let profile = profile_of(recording("t", samples));
    assert_eq!((profile.quality().pooled, profile.tables()[0].rows.len()), (10, MAX_ORIGINS + 1));
    assert_eq!(text(&profile, Format::Folded), format!("t;a {}\n", MAX_ORIGINS + 10));
}

#[test]
fn pooled_samples_keep_their_text_labels_until_those_are_too_many() {
    let most = MAX_ORIGINS / 2 * 3;
    let samples = (0..most + 10).chain([MAX_ORIGINS]).map(|number| {
        let Event::Sample(mut sample) = named_sample(&["a"], 1) else { unreachable!() };
        sample.labels.insert("request".into(), LabelValue::Text(number.to_string().into()));
        Event::Sample(sample)
    });
    let profile = profile_of(recording("t", samples));
    let count_of = |request: Option<usize>| {
        let request = request.map(|it| LabelValue::Text(it.to_string().into()));
        let rows = profile.tables()[0].rows.iter();
        rows.filter(|row| row.origin.labels.get("request") == request.as_ref())
            .map(|row| row.count)
            .sum::<u64>()
    };
    assert_eq!([Some(MAX_ORIGINS), Some(most - 1), Some(most), None].map(count_of), [2, 1, 0, 10]);
    assert_eq!(profile.quality().pooled, (most - MAX_ORIGINS + 11) as u64);
}

#[test]
fn a_file_is_replaced_whole_and_a_link_to_it_stays_a_link() {
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("file"), folder.path().join("link"));
    std::fs::write(&file, "earlier").unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    let profile = profile_of(recording("t", [named_sample(&["a"], 5)]));

    let sink = || FileSink::new(&link, Format::Folded).unwrap();
    assert!(sink().select(Selection::of_view("absent")).profile(&profile).is_err());
    assert_eq!(std::fs::read(&file).unwrap(), b"earlier");
    sink().profile(&profile).unwrap();
    assert_eq!(std::fs::read(&file).unwrap(), b"t;a 5\n");
    assert!(link.is_symlink() && std::fs::read_dir(&folder).unwrap().count() == 2);
}

#[test]
fn what_another_user_has_planted_at_an_output_leads_nowhere_else() {
    use std::os::unix::fs::{lchown, symlink};
    if !can_switch_user() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    ["roots", "theirs"].into_iter().for_each(|name| std::fs::write(path(name), "").unwrap());
    ["roots", "theirs", "new"].into_iter().for_each(|to| symlink(to, path(&format!("to-{to}"))).unwrap());
    rustix::fs::mkfifoat(rustix::fs::CWD, path("pipe"), 0o666.into()).unwrap();
    for name in ["theirs", "to-roots", "to-theirs", "to-new", "pipe"] {
        lchown(path(name), Some(4242), None).unwrap();
    }
    for name in ["to-roots", "to-new", "pipe"] {
        let refusal = FileSink::new(path(name), Format::Folded).err().unwrap().to_string();
        assert!(refusal.contains(name) && refusal.contains("another user's"), "{refusal}");
    }
    let through_proc = format!("/proc/self/root{}", path("to-roots").display());
    assert!(OutputFile::new(through_proc).unwrap_err().to_string().contains("no link"));
    let profile = profile_of(recording("t", [named_sample(&["a"], 5)]));
    FileSink::new(path("to-theirs"), Format::Folded).unwrap().profile(&profile).unwrap();
    assert_eq!(std::fs::read(path("theirs")).unwrap(), b"t;a 5\n");
}

#[test]
fn an_output_has_no_name_until_it_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    let files = || std::fs::read_dir(&folder).unwrap().count();
    let output = OutputFile::new(folder.path().join("file")).unwrap();
    output.write(|to| write!(to, "{}", files())).unwrap();
    assert_eq!((std::fs::read(folder.path().join("file")).unwrap(), files()), (b"0".into(), 1));
}

#[test]
fn under_proc_only_a_descriptor_is_added_to() {
    let folder = tempfile::tempdir().unwrap();
    let (file, pid) = (folder.path().canonicalize().unwrap().join("file"), std::process::id());
    let write = |path: &str| OutputFile::new(path).unwrap().write(|to| write!(to, "x")).unwrap();
    for _ in 0..2 {
        write(&format!("/proc/{pid}/root{}", file.display()));
        assert_eq!(std::fs::read(&file).unwrap(), b"x");
    }
    let open = std::fs::File::options().append(true).open(&file).unwrap();
    for holder in ["/dev", "/proc/self", "/proc/thread-self", &format!("/proc/{pid}/task/{pid}")] {
        write(&format!("{holder}/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&open)));
    }
    assert_eq!(std::fs::read(&file).unwrap(), b"xxxxx");
}

#[test]
fn another_users_pipe_under_dev_is_refused_unless_it_is_already_open() {
    if !can_switch_user() {
        return;
    }
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let pipe = folder.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, 0o666.into()).unwrap();
    std::os::unix::fs::chown(&pipe, Some(4242), None).unwrap();
    assert!(OutputFile::new(&pipe).unwrap_err().to_string().contains("another user's pipe"));
    let open = std::fs::File::options().read(true).write(true).open(&pipe).unwrap();
    OutputFile::new(format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&open))).unwrap();
    OutputFile::new("/dev/null").unwrap();
}

#[test]
fn a_descriptor_that_does_not_block_takes_more_than_its_pipe_holds() {
    let (reader, writer) = std::io::pipe().unwrap();
    rustix::fs::fcntl_setfl(&writer, rustix::fs::OFlags::NONBLOCK).unwrap();
    let output = OutputFile::new(format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&writer))).unwrap();
    let reading = std::thread::spawn(|| std::io::Read::read_exact(&mut { reader }, &mut vec![0; 1 << 20]));
    // A write that does not block would take only what fits.
    output.write(|to| to.write(&vec![b'x'; 1 << 20]).map(|taken| assert_eq!(taken, 1 << 20))).unwrap();
    reading.join().unwrap().unwrap();
    assert!(rustix::fs::fcntl_getfl(&writer).unwrap().contains(rustix::fs::OFlags::NONBLOCK));
}

#[test]
fn among_a_processs_files_not_even_our_own_link_is_followed() {
    use std::os::unix::fs::symlink;
    let (folder, host) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let real = folder.path().canonicalize().unwrap();
    let inside = std::path::PathBuf::from(format!("/proc/{}/root{}", std::process::id(), real.display()));
    symlink(host.path().join("file"), real.join("to-file")).unwrap();
    symlink(host.path(), real.join("to-folder")).unwrap();
    symlink("/dev/null", real.join("to-device")).unwrap();
    symlink(&inside, real.join("entrance")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, real.join("pipe"), 0o666.into()).unwrap();
    for start in [&inside, &real.join("entrance")] {
        for name in ["to-file", "to-folder/file", "to-device", "pipe", "../file"] {
            let refusal = OutputFile::new(start.join(name)).unwrap_err().to_string();
            assert!(refusal.contains("no link"), "{refusal}");
        }
    }

    // Nor is one that takes the folder's place while the file is written.
    std::fs::create_dir(real.join("out")).unwrap();
    let written = OutputFile::new(inside.join("out/file")).unwrap().write(|to| {
        std::fs::rename(real.join("out"), real.join("moved"))?;
        symlink(host.path(), real.join("out")).and_then(|()| write!(to, "x"))
    });
    written.unwrap();
    assert_eq!(std::fs::read(real.join("moved/file")).unwrap(), b"x");
    assert_eq!(std::fs::read_dir(&host).unwrap().count(), 0);
}

#[test]
fn our_own_descriptor_may_be_a_socket_but_must_be_open_for_writing() {
    use std::os::fd::AsRawFd;
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    OutputFile::new(format!("/dev/fd/{}", near.as_raw_fd())).unwrap().write(|to| write!(to, "x")).unwrap();
    near.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(std::io::read_to_string(far).unwrap(), "x");
    let input = std::fs::File::open("/dev/null").unwrap();
    let refusal = OutputFile::new(format!("/dev/fd/{}", input.as_raw_fd())).unwrap_err().to_string();
    assert!(refusal.contains("not open for writing"), "{refusal}");
}
