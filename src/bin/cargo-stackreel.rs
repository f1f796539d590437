//! `cargo stackreel`: builds a package for release with debug information, and records it.
//!
//! Cargo does the choosing, building and starting, with `stackreel record` as its
//! [runner](https://doc.rust-lang.org/cargo/reference/config.html#targettriplerunner).
#![expect(clippy::disallowed_methods, reason = "the command is outside the sans-IO core")]

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, bail};

const HELP: &str = "\
Build for release with debug information, and profile the program

Usage: cargo stackreel [--bin|--example|--test|--bench NAME] [FLAG]... [-- ARG...]

Cargo gets --lib, -p, --package, --features, --all-features, --no-default-features,
--manifest-path, --target, --target-dir, --locked, --offline and --frozen.
Any other FLAG is one of `stackreel record`. The program gets each ARG.

Examples:
  cargo stackreel -- input.txt                 The package's program
  cargo stackreel --bench parse -o parse.svg   A flame graph of a benchmark
  cargo stackreel --example server --heap      An example's allocations";

/// Cargo's flags that have a value, and those that have none.
#[rustfmt::skip]
const WITH_VALUE: [&str; 10] = [
    "--bin", "--example", "--test", "--bench", "-p", "--package", "--features", "--manifest-path", "--target",
    "--target-dir",
];
const WITHOUT_VALUE: [&str; 6] =
    ["--lib", "--all-features", "--no-default-features", "--locked", "--offline", "--frozen"];

/// The arguments, by who gets them.
#[derive(Default)]
struct Arguments {
    cargo: Vec<String>,
    record: Vec<String>,
    program: Vec<String>,
}

impl Arguments {
    fn parse(mut words: impl Iterator<Item = String>) -> Self {
        let mut all = Self::default();
        while let Some(word) = words.next() {
            match word.split('=').next().unwrap_or_default() {
                "--" => all.program.extend(&mut words),
                "--release" => {}
                flag if WITH_VALUE.contains(&flag) && flag == word => {
                    all.cargo.extend([word].into_iter().chain(words.next()))
                }
                flag if WITH_VALUE.contains(&flag) || WITHOUT_VALUE.contains(&flag) => all.cargo.push(word),
                _ => all.record.push(word),
            }
        }
        all
    }

    fn has(&self, flag: &str) -> bool {
        self.cargo.iter().any(|word| word.split('=').next() == Some(flag))
    }

    /// The value of `--target`, if it was given.
    fn target(&self) -> Option<&str> {
        let after = self.cargo.iter().skip_while(|word| *word != "--target").nth(1);
        after
            .map(String::as_str)
            .or_else(|| self.cargo.iter().find_map(|word| word.strip_prefix("--target=")))
    }
}

fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

fn host() -> Result<String> {
    let version = String::from_utf8(cargo().arg("-vV").output().context("cannot run cargo")?.stdout)?;
    version
        .lines()
        .find_map(|line| Some(line.strip_prefix("host: ")?.into()))
        .context("`cargo -vV` names no host")
}

fn run() -> Result<()> {
    let words = std::env::args_os()
        .skip(1)
        .map(|word| word.into_string().map_err(|it| anyhow!("{it:?} is not UTF-8")));
    let mut words = words.collect::<Result<Vec<_>>>()?.into_iter().peekable();
    words.next_if_eq("stackreel");
    let arguments = Arguments::parse(words);
    if arguments.record.iter().any(|word| word == "-h" || word == "--help") {
        println!("{HELP}");
        return Ok(());
    }
    let stackreel = std::env::current_exe()?.with_file_name("stackreel");
    if !stackreel.exists() {
        bail!("{} is missing; install both programs of the package", stackreel.display());
    }
    let mut runner = vec![stackreel.to_str().context("stackreel's path is not UTF-8")?, "record"];
    runner.extend(arguments.record.iter().map(String::as_str).chain(["--"]));

    let (subcommand, base) = match () {
        () if arguments.has("--bench") => ("bench", "bench"),
        () if arguments.has("--test") || arguments.has("--lib") => ("test", "release"),
        () => ("run", "release"),
    };
    let host = host()?;
    let targets = [Some(&*host), arguments.target().filter(|it| *it != host)].into_iter().flatten();
    // JSON's arrays of strings are TOML's too.
    let runners = targets.map(|target| format!("target.{target:?}.runner={}", serde_json::json!(runner)));
    // With a profile of its own, it neither replaces nor rebuilds what is in `target/release`.
    let settings = [&*format!("inherits={base:?}"), "debug=true", "strip=false"]
        .map(|it| format!("profile.stackreel.{it}"));
    let mut command = cargo();
    command.args([subcommand, "--profile", "stackreel"]);
    for setting in settings.into_iter().chain(runners) {
        command.arg("--config").arg(setting);
    }
    Err(command.args(&arguments.cargo).arg("--").args(&arguments.program).exec()).context("cannot run cargo")
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
