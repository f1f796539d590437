//! `stackreel top`, through a pipe and in a real terminal.

use crate::support::*;

/// A terminal of 100 by 30, with a tmux server of its own.
struct Terminal<'a>(&'a Scratch);

impl<'a> Terminal<'a> {
    /// Runs `stackreel WORDS`, and then says its status and whether the terminal echoes.
    fn run(scratch: &'a Scratch, words: &str) -> Self {
        let script = format!(
            "trap : INT; {STACKREEL} {words}; echo status $? $(stty -a | grep -ow -- '-\\?echo'); sleep 60"
        );
        let mut tmux = scratch.command("tmux", "-u -f /dev/null -S socket new-session -d -x 100 -y 30 sh -c");
        Ran::of(tmux.arg(script)).ok();
        Self(scratch)
    }

    fn tmux(&self, words: &str) -> String {
        Ran::of(&mut self.0.command("tmux", &format!("-u -S socket {words}"))).stdout
    }

    #[track_caller]
    fn shows(&self, parts: &[&str]) -> String {
        let mut text = String::new();
        eventually(|| {
            text = self.tmux("capture-pane -p -S -100");
            parts.iter().all(|part| text.contains(part))
        });
        text
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.tmux("capture-pane -p"));
        }
        self.tmux("kill-server");
    }
}

fn samples(heading: &str) -> u64 {
    heading.split_once(" in ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn without_a_terminal_each_interval_is_printed_and_then_their_sum() {
    if !can_sample() {
        return;
    }
    let text = Scratch::with_work().stackreel("top --interval 200ms -- ./work both 250").ok().stdout;
    let intervals: Vec<_> =
        text.lines().filter(|line| line.starts_with("on-cpu, last")).map(samples).collect();
    let (_, total) = text.split_once("on-cpu, all").unwrap();
    assert!(intervals.len() >= 3 && samples(total) == intervals.iter().sum::<u64>(), "{text}");
    assert!(total.contains("main  (work)") && !text.contains('\x1b'), "{text}");
}

#[test]
fn a_reader_that_leaves_ends_it() {
    if can_sample() {
        let scratch = Scratch::with_work();
        let server = scratch.serve("./work", "serve");
        scratch
            .shell(&format!(
                "{{ $0 top --interval 100ms -p {}; echo status $? >&2; }} | head -1",
                server.pid()
            ))
            .ends(0, "status 0");
    }
}

#[test]
fn keys_turn_the_tables_and_the_terminal_is_put_back() {
    if !(can_sample() && has_program("tmux")) {
        return;
    }
    let scratch = Scratch::with_work();
    std::fs::rename(scratch.path("work"), scratch.path("a\x1b[2Jb")).unwrap();
    let server = scratch.serve("./a\x1b[2Jb", "serve");
    for last in ["q", "C-c"] {
        let terminal = Terminal::run(&scratch, &format!("top --interval 200ms -p {}", server.pid()));
        terminal.shows(&["on-cpu, last", "▾self", "(a [2Jb)"]);
        terminal.tmux("send-keys s t");
        terminal.shows(&["on-cpu, all", "▾total"]);
        terminal.tmux("send-keys Tab Space");
        terminal.shows(&[&format!("first  (pid {}", server.pid()), "(held)"]);
        terminal.tmux(&format!("send-keys {last}"));
        assert!(!terminal.shows(&["on-cpu, all", "status 0 echo"]).contains("q quit"));
        drop(terminal);
        std::fs::remove_file(scratch.path("socket")).unwrap();
    }
}

#[test]
fn a_commands_output_and_status_come_after_the_screen() {
    if can_sample() && has_program("tmux") {
        let scratch = Scratch::new();
        Terminal::run(&scratch, "top -- sh -c 'cat; echo out; echo err >&2; exit 7'")
            .shows(&["out\nerr\nstatus 7 echo"]);
    }
}

#[test]
fn wrong_calls_are_refused_before_anything_runs() {
    let scratch = Scratch::new();
    for (words, cause) in [
        ("top", "--pid"),
        ("top --view heap -- touch ran", "on-cpu"),
        ("top --interval 0 -- touch ran", "100ms"),
    ] {
        scratch.stackreel(words).ends(2, cause);
    }
    assert!(scratch.files().is_empty());
}

#[test]
fn every_mode_has_a_table() {
    if !can_use_ebpf() {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("marker", "");
    let text = scratch
        .shell(&format!(
            "LC_ALL=C $0 top {} --heap-interval 1 -- sh -c 'cat marker marker marker; sleep 1.5'",
            ALL_MODES
        ))
        .ok()
        .stdout;
    let table = |heading: &str| text.rsplit("\n\n").find(|it| it.starts_with(heading)).unwrap_or_default();
    assert!(
        table("io, all").contains("/marker\n") && table("scheduler, all").contains("sleep  (pid"),
        "{text}"
    );
    for heading in ["off-cpu, all", "wall, all", "allocs, all"] {
        assert!(table(heading).lines().count() > 2, "no {heading} in {text}");
    }
    // The last interval may begin after the processes have ended, and then has no live heap.
    assert!(text.split("\n\n").any(|it| it.starts_with("heap, latest") && it.lines().count() > 2), "{text}");
}
