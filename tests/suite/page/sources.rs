//! Which source text may be read, and which of it a page carries.

use std::fs;
use std::os::unix::fs::symlink;

use stackreel::SourceFiles;
use stackreel::pipeline::Sink;
use stackreel::sinks::Page;

use super::shop;
use super::unpacked::Unpacked;
use crate::support::*;

#[test]
fn a_file_is_found_by_its_place_in_the_build_and_never_by_its_name_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("src/a.c"), "text").unwrap();
    let (here, root) = (SourceFiles::new().folder(&folder).unwrap(), folder.path().display());
    for path in [&format!("{root}/src/a.c"), &format!("{root}/gone/../src/./a.c"), "src/a.c", "./src/a.c"] {
        assert_eq!(here.read(path).as_deref(), Some("text"), "{path}");
    }
    assert_eq!(here.read("/build/src/a.c"), None);
    let moved = SourceFiles::new().moved("/build/", &folder).unwrap();
    assert_eq!((moved.read("/build/src/a.c"), moved.read("/builder/src/a.c")), (Some("text".into()), None));
}

#[test]
fn a_recording_cannot_name_anything_but_a_source_file_in_the_folder() {
    let outer = tempfile::tempdir().unwrap();
    let folder = outer.path().join("project");
    fs::create_dir(&folder).unwrap();
    for name in ["outside.c", "project/.env", "project/key.pem", "project/id_rsa", "project/fine.c"] {
        fs::write(outer.path().join(name), "text").unwrap();
    }
    for (target, link) in [("../outside.c", "out.c"), (".env", "env.c"), ("..", "up")] {
        symlink(target, folder.join(link)).unwrap();
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.join("pipe.c"), 0o600.into()).unwrap();
    fs::write(folder.join("huge.c"), vec![b' '; (16 << 20) + 1]).unwrap();

    let files = SourceFiles::new().folder(&folder).unwrap();
    let refused =
        ["../outside.c", ".env", "key.pem", "id_rsa", "out.c", "env.c", "up/outside.c", "pipe.c", "huge.c"];
    for name in refused {
        assert_eq!(
            (files.read(name), files.read(folder.join(name).to_str().unwrap())),
            (None, None),
            "{name}"
        );
    }
    assert_eq!(files.read(outer.path().join("outside.c").to_str().unwrap()), None);
    assert!(files.read("fine.c").is_some());
}

#[test]
fn links_are_followed_into_the_folders_and_one_that_leads_out_is_reported() {
    let scratch = Scratch::new();
    scratch.shell("mkdir -p real/lib vendor && echo text | tee real/lib/a.c vendor/b.c").ok();
    scratch.shell("ln -s real link && ln -s lib real/src && ln -s ../vendor real/out").ok();
    let (said, heard) = std::sync::mpsc::channel();
    let files = SourceFiles::new().on_warning(move |text| said.send(text.to_owned()).unwrap());
    let files = files.folder(scratch.path("real")).unwrap();
    let absolute = |name| scratch.path(name).to_str().unwrap().to_owned();
    for path in [absolute("link/lib/a.c"), absolute("link/src/a.c"), "src/a.c".into()] {
        assert_eq!(files.read(&path).as_deref(), Some("text\n"), "{path}");
    }
    assert_eq!((files.read(&absolute("vendor/b.c")), heard.try_recv().ok()), (None, None));
    assert_eq!(files.read("out/b.c"), None);
    assert!(heard.try_recv().unwrap().contains("vendor/b.c, outside the source folders"));
    assert!(files.folder(scratch.path("vendor")).unwrap().read("out/b.c").is_some());
}

fn lines_of_shop(source: String) -> serde_json::Value {
    let mut bytes = Vec::new();
    let read = move |path: &str| (path == "/build/shop.c").then(|| source.clone());
    Page::new(&mut bytes).sources(read).profile(&profile_of(shop::events())).unwrap();
    let head = Unpacked::of(str::from_utf8(&bytes).unwrap()).head;
    let file = head["files"].as_array().unwrap().iter().position(|file| file == "/build/shop.c").unwrap();
    head["text"][file.to_string()].clone()
}

#[test]
fn a_page_carries_only_the_lines_near_samples() {
    let lines = lines_of_shop(shop::source());
    assert_eq!(lines["2"], "    step(2); // <b>");
    assert!(lines["1"].is_null() && lines["35"].is_null() && lines["33"].is_string());
}

#[test]
fn a_file_that_is_too_short_to_be_the_compiled_one_is_not_shown() {
    assert!(lines_of_shop("line\n".repeat(20)).is_null());
}

#[test]
fn a_source_file_as_windows_saves_it_gives_the_same_lines() {
    let folder = tempfile::tempdir().unwrap();
    let saved = format!("\u{feff}{}", shop::source().replace('\n', "\r\n"));
    fs::write(folder.path().join("8.c"), &saved).unwrap();
    fs::write(
        folder.path().join("16.C"),
        saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    )
    .unwrap();
    for name in ["8.c", "16.C"] {
        let text = SourceFiles::new().folder(&folder).unwrap().read(name).unwrap();
        assert!(text.starts_with('\t') && lines_of_shop(text) == lines_of_shop(shop::source()), "{name}");
    }
}
