//! The completions and the man page, as their readers take them.

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn bash_completes_commands_flags_and_values() {
    let scratch = Scratch::new();
    scratch.write("script", scratch.stackreel("completions bash").ok().stdout);
    for (words, wanted) in
        [("doc", "doctor"), ("diff --fail", "--fail-above"), ("record --source eb", "ebpf")]
    {
        let script = format!(
            "source ./script; COMP_WORDS=(stackreel {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _stackreel stackreel ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        assert_eq!(Ran::of(scratch.command("bash", "-c").arg(script)).ok().stdout.trim(), wanted);
    }
    assert!(scratch.stackreel("completions zsh").ok().stdout.starts_with("#compdef stackreel"));
    assert!(scratch.stackreel("completions fish").ok().stdout.contains("-l fail-above"));
}

#[test]
fn the_man_page_has_every_flag_of_every_command() {
    if !has_program("groff") {
        return;
    }
    let scratch = Scratch::new();
    let page = scratch.shell("$0 man | groff -Kutf8 -man -Tutf8 -P-cbou -rLL=300n -ww").ok();
    assert_eq!(page.stderr, "");
    let help = scratch.stackreel("--help").ok().stdout;
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands =
        listed.filter_map(|line| line[2..].split(' ').next()).filter(|it| !["", "help"].contains(it));
    for command in commands {
        let (_, part) = page.stdout.split_once(&format!("\nSTACKREEL {}\n", command.to_uppercase())).unwrap();
        let part = part.split("\nSTACKREEL ").next().unwrap();
        let help = scratch.stackreel(&format!("{command} --help")).ok().stdout;
        let lines = help.lines().filter(|line| line.trim_start().starts_with('-'));
        for flag in lines.filter_map(|line| {
            line.split_whitespace().find(|word| word.starts_with("--") && !word.ends_with(']'))
        }) {
            assert!(part.contains(flag.trim_end_matches(|it: char| !it.is_alphabetic())), "{command} {flag}");
        }
    }
}

#[test]
fn the_short_help_fits_one_screen_and_its_examples_are_valid() {
    let scratch = Scratch::new();
    for command in ["", "record", "replay", "diff", "bench", "top", "dump", "io", "watch", "agent"] {
        let help = scratch.stackreel(&format!("{command} -h")).ok().stdout;
        assert!(help.lines().count() <= 24 && help.lines().all(|line| line.chars().count() <= 80), "{help}");
        let examples: Vec<_> = help.lines().filter_map(|line| line.strip_prefix("  stackreel ")).collect();
        assert_eq!(examples.len(), 3, "{help}");
        // Arguments are read in their order, so `--help` is reached only if those before it are sound.
        for example in examples {
            scratch
                .stackreel(&format!(
                    "{} --help",
                    example.split("  ").next().unwrap().split(" -- ").next().unwrap()
                ))
                .ok();
        }
    }
    let long = scratch.stackreel("record --help").ok().stdout;
    assert!(
        ["\nTarget:", "\nSampling:", "\nTables:", "--stack-bytes"].iter().all(|it| long.contains(it)),
        "{long}"
    );
}

/// Each flag in `flags.txt` is a promise: flags are added to it, and never taken out.
#[test]
fn the_flags_are_those_on_the_list() {
    let script = Scratch::new().stackreel("completions fish").ok().stdout;
    let mut found = BTreeSet::new();
    for line in script.lines() {
        let Some((_, rest)) = line.split_once("using_subcommand ") else { continue };
        let command = rest.split(['"', ';']).next().unwrap();
        let words: Vec<_> = rest.split(" -d '").next().unwrap().split(' ').collect();
        found.extend(words.windows(2).filter_map(|pair| match pair {
            ["-s", letter] => Some(format!("{command} -{letter}")),
            ["-l", name] => Some(format!("{command} --{name}")),
            _ => None,
        }));
    }
    let listed = include_str!("flags.txt").lines().flat_map(|line| {
        let (command, flags) = line.split_once(' ').unwrap();
        flags.split(' ').map(move |flag| format!("{command} {flag}"))
    });
    let listed: BTreeSet<_> = listed.collect();
    assert_eq!(listed.difference(&found).collect::<Vec<_>>(), [""; 0], "these have gone");
    assert_eq!(found.difference(&listed).collect::<Vec<_>>(), [""; 0], "add these to flags.txt");
}
