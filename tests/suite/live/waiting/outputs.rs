//! What a run with several views writes and says.

use super::*;

#[test]
fn each_view_has_its_default_file_its_counts_and_its_summary() {
    if can_sample() {
        let scratch = with_waits("");
        let ran = scratch
            .stackreel("--profile --offcpu --wall --locks --stats-json stats.json -- ./waits locks")
            .ok();
        let (files, stats) = (scratch.files(), scratch.json("stats.json"));
        let mut samples = 0;
        for view in ["on-cpu", "off-cpu", "wall", "mutex", "lock-holders"] {
            assert!(files.iter().any(|file| file.ends_with(&format!("-{view}.pb.gz"))), "{files:?}");
            let count = stats["views"][view]["samples"].as_u64().unwrap();
            let heading = ran.stderr.lines().find(|line| line.starts_with(&format!("{view}: "))).unwrap();
            assert!(heading.contains(&format!(" in {count} sample")), "{heading}");
            samples += count;
        }
        assert_eq!(stats["samples"], samples);
        assert_eq!(stats["views"]["mutex"]["totals"]["contentions"], stats["views"]["mutex"]["samples"]);
        assert!(!ran.stderr.contains("room for one view"), "{}", ran.stderr);
    }
}

#[test]
fn the_flags_of_one_view_hold_that_view_whichever_is_chosen() {
    if can_sample() {
        let scratch = with_waits("");
        let flags = "--profile-output on --offcpu-output off --view wall -o {view}.folded";
        scratch.stackreel(&format!("--profile --offcpu --wall {flags} -- ./waits naps")).ok();
        for (file, function) in [("on", "compute"), ("off", "long_nap")] {
            let stacks =
                Stacks::parse(&scratch.stackreel(&format!("replay {file} --format folded")).ok().stdout);
            assert!(stacks.under(function).total() > 100_000_000, "{file}: {stacks}");
            assert_eq!(stacks.under("long_nap").total() > 100_000_000, file == "off");
        }
    }
}

#[test]
fn an_output_whose_mode_is_missing_is_a_wrong_call() {
    let scratch = Scratch::new();
    scratch.stackreel("--offcpu-output off -- true").ends(2, "--offcpu");
    scratch.stackreel("--offcpu --profile-output on -- true").ends(2, "--profile");
    assert_eq!(scratch.files(), [""; 0]);
}
