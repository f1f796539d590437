//! The command's flags about the page.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::shop;
use super::unpacked::Unpacked;
use crate::support::*;

/// A folder with a capture, and a browser that writes down its user and what it was to open.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("shop.reel", capture_of(&shop::events()));
    scratch.write("browser", r#"echo "$(id -u) $*" > opening && mv opening opened"#);
    scratch
}

fn opened(scratch: &Scratch) -> (u32, String) {
    eventually(|| scratch.path("opened").exists());
    let said = scratch.text("opened");
    said.trim_end().split_once(' ').map(|(user, path)| (user.parse().unwrap(), path.into())).unwrap()
}

#[test]
fn open_gives_the_browser_the_page_s_whole_path() {
    let scratch = scratch();
    scratch.shell("BROWSER='sh browser' $0 replay shop.reel --open -o a.svg '--output=-a $(b).html'").ok();
    assert_eq!(opened(&scratch).1, scratch.path("-a $(b).html").canonicalize().unwrap().to_str().unwrap());
}

#[test]
fn open_with_no_page_among_the_outputs_writes_a_private_one() {
    let scratch = scratch();
    scratch.shell("TMPDIR=$PWD BROWSER='sh browser' $0 replay shop.reel --open").ok();
    let (_, page) = opened(&scratch);
    assert_eq!(std::fs::metadata(&page).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(Unpacked::of(&std::fs::read_to_string(page).unwrap()).head["title"], "shop");
}

#[test]
fn under_sudo_the_browser_runs_as_the_caller() {
    if can_switch_user() {
        let scratch = scratch();
        scratch
            .shell(
                "SUDO_UID=65534 SUDO_GID=65534 TMPDIR=$PWD BROWSER='sh browser' $0 replay shop.reel --open",
            )
            .ok();
        let (user, page) = opened(&scratch);
        assert_eq!((user, std::fs::metadata(page).unwrap().uid()), (NOBODY, NOBODY));
    }
}

#[test]
fn a_missing_browser_is_a_warning_and_the_page_stays() {
    let scratch = scratch();
    scratch
        .shell("BROWSER=./absent $0 replay shop.reel --open -o a.html")
        .ends(0, "warning: cannot open a.html");
    assert!(scratch.path("a.html").exists());
}

#[test]
fn source_text_is_read_only_when_a_folder_is_named() {
    let scratch = scratch();
    scratch.write("shop.c", shop::source());
    let files_with_text = |flags: &str| {
        let page = scratch.stackreel(&format!("replay shop.reel --format html -o - {flags}")).ok().stdout;
        Unpacked::of(&page).head["text"].as_object().unwrap().len()
    };
    assert_eq!(["", "--source-dir .", "--source-dir /build=."].map(files_with_text), [0, 0, 1]);
    scratch.stackreel("replay shop.reel -o a.html --source-dir absent").ends(1, "source folder absent");
}

#[test]
fn the_page_opens_with_the_selected_view_and_a_wrong_one_is_an_error() {
    let scratch = scratch();
    let page =
        scratch.stackreel("replay shop.reel --format html -o - --view off-cpu --value samples").ok().stdout;
    assert_eq!(Unpacked::of(&page).head["opening"], serde_json::json!([1, 1]));
    scratch.stackreel("replay shop.reel -o a.html --view heap").ends(1, "no view \"heap\"");
}
