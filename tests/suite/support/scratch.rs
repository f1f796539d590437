//! A folder in which a test builds programs and runs the real command.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};

use super::{NOBODY, Stacks};

pub const STACKREEL: &str = env!("CARGO_BIN_EXE_stackreel");
pub const ALL_MODES: &str = "--profile --offcpu --wall --locks --io --heap --pmu";
/// Compiler flags for a program as it ships, but without tail calls, so that its stacks are known.
pub const AS_SHIPPED: &str = "-O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls -pthread";

pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let ran =
            Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) };
        assert!(!ran.stderr.contains("panicked"), "{ran:?}");
        ran
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.ends(0, "")
    }

    /// Asserts the exit status, and that standard error mentions `cause`.
    #[track_caller]
    pub fn ends(self, status: i32, cause: &str) -> Self {
        assert!(
            self.status == Some(status) && self.stderr.contains(cause),
            "expected {status}, {cause:?}: {self:?}"
        );
        self
    }
}

/// A process that is killed when the test is done with it.
pub struct Background(pub Child);

impl Background {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Scratch {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> = entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn stacks(&self, name: &str) -> Stacks {
        Stacks::parse(&self.text(name))
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// `program` with the blank-separated `words`, to run in this folder.
    pub fn command(&self, program: impl AsRef<OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(&self.0).stdin(Stdio::null());
        command.env_remove("SUDO_UID").env("DEBUGINFOD_URLS", "").env("CGO_ENABLED", "0");
        command
    }

    pub fn stackreel(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(STACKREEL, words))
    }

    /// Runs a shell script in which `$0` is the command.
    pub fn shell(&self, script: &str) -> Ran {
        Ran::of(self.command("sh", "-c").args([script, STACKREEL]))
    }

    pub fn as_nobody(&self, words: &str) -> Ran {
        Ran::of(self.command("cp", "").args([STACKREEL, "stackreel"])).ok();
        Ran::of(self.command("./stackreel", words).uid(NOBODY).gid(NOBODY))
    }

    /// Records with `words`, and returns the folded stacks.
    #[track_caller]
    pub fn record(&self, words: &str) -> Stacks {
        self.stackreel(&format!("record -o out.folded {words}")).ok();
        self.stacks("out.folded")
    }

    /// Builds `source`, a file in `tests/programs`, as `name`. Many tests need the same program, so each is
    /// compiled only once. `flags` come after the source, and may not name files in this folder.
    pub fn compile(&self, name: &str, compiler: &str, source: &str, flags: &str) {
        static PROGRAMS: Mutex<BTreeMap<String, Arc<OnceLock<Vec<u8>>>>> = Mutex::new(BTreeMap::new());
        let key = format!("{compiler} {source} {flags}");
        let program = Arc::clone(PROGRAMS.lock().unwrap().entry(key).or_default());
        let bytes = program.get_or_init(|| {
            let mut command = self.command(compiler, "-o compiled");
            Ran::of(command.arg(program_source(source)).args(flags.split_whitespace())).ok();
            self.read("compiled")
        });
        // A file that this process writes may be open in another test's forked child, and cannot be run then.
        self.write("compiled", bytes);
        self.shell(&format!("install -m 755 compiled {name} && rm compiled")).ok();
    }

    /// Builds `tests/programs/work.c` with `compiler`, which may have flags, in this folder.
    pub fn build(&self, name: &str, compiler: &str) {
        let (compiler, flags) = compiler.split_once(' ').unwrap_or((compiler, ""));
        let flags = format!("{AS_SHIPPED} {flags} -o {name}");
        Ran::of(self.command(compiler, &flags).arg(program_source("work.c")).arg("-ldl")).ok();
    }

    /// A folder with the program `work` in it.
    pub fn with_work() -> Self {
        let scratch = Self::new();
        scratch.compile("work", "cc", "work.c", &format!("{AS_SHIPPED} -ldl"));
        scratch
    }

    pub fn start(&self, program: &str, words: &str) -> Background {
        Background(self.command(program, words).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Starts the command, with its standard error in the file `log`.
    pub fn start_logging(&self, words: &str) -> Background {
        let log = fs::File::create(self.path("log")).unwrap();
        Background(self.command(STACKREEL, words).stdout(Stdio::piped()).stderr(log).spawn().unwrap())
    }

    /// Starts a program, and waits for the line that it prints once it is set up.
    pub fn serve(&self, program: &str, words: &str) -> Background {
        let mut server = self.start(program, words);
        assert!(BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().is_some());
        server
    }
}

pub fn program_source(name: &str) -> String {
    format!("{}/tests/programs/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Waits for `holds`, for longer than any machine should need.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let has_held = (0..12_000).any(|_| {
        holds() || {
            std::thread::sleep(std::time::Duration::from_millis(10));
            false
        }
    });
    assert!(has_held, "it never came about");
}
