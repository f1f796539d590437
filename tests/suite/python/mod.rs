//! Profiles `tests/programs/scenes.py` under the interpreters that `tests/pythons.sh` installs.

/// Makes a test for each version of a function that takes an interpreter.
macro_rules! with_each_version {
    ($name:ident) => {
        with_each_version!($name: v3_8 "3.8", v3_9 "3.9", v3_10 "3.10", v3_11 "3.11", v3_12 "3.12", v3_13 "3.13",
            v3_14 "3.14", v3_13t "3.13t", v3_14t "3.14t", debian "debian");
    };
    ($name:ident: $($test:ident $version:literal),*) => {
        mod $name {
            $(with_each_version!(@one $name, $test, $version);)*
        }
    };
    (@one $name:ident, debian, $version:literal) => {
        #[test]
        fn debian() {
            crate::python::Python::with_ebpf($version).into_iter().for_each(super::$name);
        }
    };
    (@one $name:ident, $test:ident, $version:literal) => {
        #[test]
        #[ignore = "slow: one of many interpreters"]
        fn $test() {
            crate::python::Python::with_ebpf($version).into_iter().for_each(super::$name);
        }
    };
}

mod cpu;
mod fixtures;
mod heap;
mod locks;
mod pacing;
mod threads;

use crate::support::{Background, Scratch, Stacks, can_use_ebpf, program_source, requires, try_script};

/// An interpreter, and a folder that has the scenes in it.
struct Python {
    path: String,
    scratch: Scratch,
}

impl Python {
    /// `debian` is the system's, which is static and stripped.
    fn new(version: &str) -> Option<Self> {
        let path: String = match version {
            "debian" => "/usr/bin/python3".into(),
            _ => format!("{}/target/pythons/{version}/bin/python3", env!("CARGO_MANIFEST_DIR")),
        };
        let (what, minors) = match version {
            "debian" => (format!("Python 3.11 to 3.14 as {path}"), "11 <= sys.version_info.minor <= 14"),
            _ => (format!("Python {version}, from tests/pythons.sh"), "True"),
        };
        let is_there = try_script(&format!("'{path}' -Sc 'import sys; assert {minors}'")).is_ok();
        requires(&what, is_there).then_some(())?;
        let scratch = Scratch::new();
        scratch.write("scenes.py", std::fs::read(program_source("scenes.py")).unwrap());
        Some(Self { path, scratch })
    }

    fn with_ebpf(version: &str) -> Option<Self> {
        Self::new(version).filter(|_| can_use_ebpf())
    }

    fn record(&self, flags: &str, scene: &str) -> Stacks {
        self.scratch.record(&format!("{flags} -- {} scenes.py {scene}", self.path))
    }

    fn serve(&self, scene: &str) -> Background {
        self.scratch.serve(&self.path, &format!("scenes.py {scene}"))
    }

    fn dump(&self, target: &Background, flags: &str) -> Stacks {
        self.scratch.stackreel(&format!("dump --pid {} -o dump.folded {flags}", target.pid())).ok();
        functions(&self.scratch.stacks("dump.folded"))
    }

    /// Wall time of a running scene, in units of the recording's length.
    fn wall(&self, target: &Background, flags: &str) -> impl Fn(&str) -> f64 + use<> {
        let stacks =
            self.scratch.record(&format!("--wall --pid {} --stats-json stats.json {flags}", target.pid()));
        let (stacks, seconds) =
            (functions(&stacks), self.scratch.json("stats.json")["seconds"].as_f64().unwrap());
        move |path| stacks.under(path).total() as f64 / 1e9 / seconds
    }
}

/// The stacks without the files and lines of their Python frames, and the endings that linkers add.
fn functions(stacks: &Stacks) -> Stacks {
    let plain =
        |frame: &String| frame.split(" (").next().unwrap().split(".lto_priv").next().unwrap().to_owned();
    Stacks(stacks.0.iter().map(|(frames, value)| (frames.iter().map(plain).collect(), *value)).collect())
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.1, "{found}, not {expected}");
}
