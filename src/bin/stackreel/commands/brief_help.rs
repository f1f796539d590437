//! `-h`: one screen with a command's common flags and three examples. `--help` has all flags, in groups.

use clap::{Arg, Command};

const TEMPLATE: &str = "{about}\n\n{usage-heading} {usage}\n\n{options}{after-help}";
const OVERALL_TEMPLATE: &str = "{about}\n\n{subcommands}{after-help}";

struct Brief {
    command: &'static str,
    usage: &'static str,
    /// Each flag's id, and a help that fits on its line.
    flags: &'static [(&'static str, &'static str)],
    examples: [&'static str; 3],
}

const PID: (&str, &str) = ("pid", "These running processes, with their descendants");
const ALL: (&str, &str) = ("all", "Every process");
const WALL: (&str, &str) = ("wall", "All of each thread's time, running or waiting");
const HEAP: (&str, &str) = ("heap", "Memory that is allocated, and that stays");
const OUTPUT: (&str, &str) = ("output", "Write .html, .reel, .svg, .pb.gz, .folded, .txt, …");
const VIEW: (&str, &str) = ("view", "Another view than the first, such as off-cpu");

const OVERALL_EXAMPLES: [&str; 3] = [
    "record -- ./server              Profile a command and its children",
    "record --wall --pid 4242        See where a running process waits",
    "replay run.reel --function pay  One function's callers and lines",
];

const BRIEFS: &[Brief] = &[
    Brief {
        command: "record",
        usage: "[FLAG]... <-- COMMAND... | --pid PID | --all>",
        flags: &[
            PID,
            ALL,
            ("offcpu", "Time off the CPU, in place of time on it"),
            WALL,
            ("locks", "Waits for locks"),
            HEAP,
            ("memory", "Resident memory, by the code that first touched it"),
            ("sample_rate", "Samples a second [999 for a command, else 99]"),
            ("duration", "Such as 30s [a command's life, else 10s]"),
            ("kernel_stacks", "Add the kernel's frames"),
            OUTPUT,
            ("open", "Open the page in a browser"),
        ],
        examples: [
            "record -- g++ -O2 -c big.cc        A command and its children",
            "record -p 4242 -d 30s -o cpu.svg   A process as a flame graph",
            "record --wall --open -- ./client   Where it waits, in a browser",
        ],
    },
    Brief {
        command: "replay",
        usage: "[FLAG]... <.reel, perf.data, pprof or folded FILE>...",
        flags: &[
            ("from", "Keep what came after 1.5s, or after 14:03:20"),
            ("until", "Keep what came before that"),
            ("conditions", "Keep the samples with this label, such as comm=gc"),
            ("by", "Sum up by process, thread, binary or file"),
            ("tree", "Show the call tree"),
            ("sort", "Sort by self or total"),
            ("limit", "Show at most this many rows"),
            ("function", "Show its callers, callees and lines"),
            ("asm", "With --function, show its instructions"),
            OUTPUT,
            VIEW,
        ],
        examples: [
            "replay run.reel --tree            Who calls whom, and at what cost",
            "replay run.reel --function pay    One function's callers and lines",
            "replay perf.data -o cpu.html      A page from a recording of perf's",
        ],
    },
    Brief {
        command: "diff",
        usage: "[FLAG]... <BASE> <NEW>",
        flags: &[
            ("fail_above", "Exit with 3 if a function grew by this % of BASE"),
            ("normalize", "Compare shares, as for runs of different lengths"),
            ("output", "Write .txt, .md, .json, .svg or .html too"),
            VIEW,
        ],
        examples: [
            "diff old.reel new.reel                  What grew, and what shrank",
            "diff old/ new/ --fail-above 5           A gate on folders of runs",
            "diff old.reel new.reel -o diff.html     The same as a page",
        ],
    },
    Brief {
        command: "bench",
        usage: "[FLAG]... <'BASE COMMAND'> <'NEW COMMAND'>",
        flags: &[
            ("fail_above", "Exit with 3 if a function grew by this % of BASE"),
            ("runs", "Run each this often [until the verdict is sure]"),
            ("max_time", "Stop after this long [2m]"),
            WALL,
            HEAP,
            ("output", "Write .txt, .md, .json, .svg or .html too"),
            VIEW,
        ],
        examples: [
            "bench ./old ./new                        What got slower, and why",
            "bench ./old ./new --fail-above 5         A gate for CI",
            "bench ./old ./new --heap --view allocs   What allocates more",
        ],
    },
    Brief {
        command: "top",
        usage: "[FLAG]... <-- COMMAND... | --pid PID | --all>",
        flags: &[PID, ALL, WALL, ("io", "File calls"), HEAP, ("interval", "The time between updates")],
        examples: [
            "top --pid 4242          A process's costliest functions",
            "top --all --io          The busiest files",
            "top --heap -- ./server  What holds its memory",
        ],
    },
    Brief {
        command: "dump",
        usage: "[FLAG]... --pid <PID>",
        flags: &[
            PID,
            ("tid", "This thread alone"),
            ("kernel_stacks", "Add the kernel's frames"),
            OUTPUT,
            VIEW,
        ],
        examples: [
            "dump --pid 4242                    What each thread is doing",
            "dump --pid 4242 --kernel-stacks    Also where in the kernel",
            "dump --pid 4242 --view goroutine   Every goroutine of a Go program",
        ],
    },
    Brief {
        command: "io",
        usage: "[FLAG]... [-- COMMAND... | --pid PID]",
        flags: &[
            PID,
            ("path", "Only files whose path holds this"),
            ("trace-families", "Such as Network,Time or all [FS]"),
            ("tps", "Only the calls that match, such as write"),
            ("duration", "Such as 30s [a command's life, else 60s]"),
            ("fields", "What a graph's frames are, such as path,stack"),
            OUTPUT,
        ],
        examples: [
            "io -- git status                   Each file call, as it is made",
            "io --pid 4242 --path /var/log      One process's calls in a folder",
            "io --pid 4242 -d 10s -o io.html    Files and calls as a page",
        ],
    },
    Brief {
        command: "watch",
        usage: "[FLAG]... --report-dir <DIR> <-- COMMAND... | --pid PID>",
        flags: &[
            PID,
            ("cgroup", "The processes in this cgroup"),
            ("report_dir", "Put each report in a new folder here"),
            ("memory_limit", "Such as 2GiB [the cgroup's limit]"),
            ("threshold", "Report at this percentage of the limit"),
        ],
        examples: [
            "watch --report-dir out --pid 4242",
            "watch --report-dir out --memory-limit 2GiB -- ./server",
            "watch --report-dir out --cgroup /sys/fs/cgroup/shop --threshold 80",
        ],
    },
    Brief {
        command: "agent",
        usage: "[FLAG]... --push <URL> <--all | --pid PID>",
        flags: &[
            PID,
            ALL,
            ("push", "The server to push to"),
            ("protocol", "pyroscope, otlp, otlp-grpc or parca"),
            ("interval", "The time between requests"),
            ("token_file", "Send the bearer token in this file"),
            ("spool_dir", "Keep unsent requests here"),
        ],
        examples: [
            "agent --all --push http://localhost:4040",
            "agent --all --push http://localhost:4318 --protocol otlp",
            "agent --pid 4242 --profile --offcpu --push http://localhost:4040",
        ],
    },
];

fn ending(examples: [&str; 3], last_line: &str) -> String {
    format!("Examples:\n{}\n{last_line}", examples.map(|it| format!("  stackreel {it}\n")).concat())
}

/// `cli` with only what its short help shows.
pub fn of(cli: Command) -> Command {
    let overall =
        ending(OVERALL_EXAMPLES, "`stackreel COMMAND -h` has its common flags, and --help has all.");
    let cli = cli.help_template(OVERALL_TEMPLATE).after_help(overall).disable_help_subcommand(true);
    BRIEFS.iter().fold(cli, |cli, brief| cli.mut_subcommand(brief.command, |it| brief.apply(it)))
}

impl Brief {
    fn apply(&self, command: Command) -> Command {
        let shorten = |arg: Arg| match self.flags.iter().position(|(id, _)| arg.get_id() == id) {
            Some(place) => {
                let arg =
                    arg.help(self.flags[place].1).display_order(place).help_heading(None).visible_alias(None);
                let has_value = arg.get_action().takes_values();
                arg.hide_possible_values(has_value).hide_default_value(has_value)
            }
            None => arg.hide(true),
        };
        let last_line = format!("`stackreel {} --help` has all flags.", self.command);
        let command =
            command.mut_args(shorten).override_usage(format!("stackreel {} {}", self.command, self.usage));
        let help = Arg::new("help").short('h').action(clap::ArgAction::HelpShort).hide(true);
        command
            .disable_help_flag(true)
            .arg(help)
            .help_template(TEMPLATE)
            .after_help(ending(self.examples, &last_line))
    }
}
