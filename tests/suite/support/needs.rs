//! What a test needs of its machine. Each need is tried, since a user id says little inside a container.
//! A function here that returns false has also said that the test is skipped.
#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "most are for tests of the command"))]

use std::fmt::Display;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use stackreel::sources::{Backend, Live, Mode, Target};

pub const NOBODY: u32 = 65534;

/// Passes `is_there` on. If it is false, says that the test is skipped, or with `STACKREEL_TEST_NO_SKIPS`
/// fails it.
pub fn requires(what: &str, is_there: bool) -> bool {
    if !is_there {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        assert!(std::env::var_os("STACKREEL_TEST_NO_SKIPS").is_none(), "{test} needs {what}");
        // The harness hides what `eprintln!` prints for a test that passes.
        std::io::stderr().write_all(format!("skipped: {test} needs {what}\n").as_bytes()).unwrap();
    }
    is_there
}

/// The outcome of an attempt that is made once for all tests. The error is the cause of a refusal.
type Probe = LazyLock<Result<(), String>>;

fn passes(what: &str, probe: &Probe) -> bool {
    probe.as_ref().err().is_none_or(|cause| requires(&format!("{what} ({cause})"), false))
}

fn first_line(cause: impl Display) -> String {
    cause.to_string().lines().next().unwrap_or_default().into()
}

fn try_command(command: &mut Command) -> Result<(), String> {
    let output = command.stdin(Stdio::null()).output().map_err(first_line)?;
    if output.status.success() { Ok(()) } else { Err(first_line(String::from_utf8_lossy(&output.stderr))) }
}

pub fn try_script(script: &str) -> Result<(), String> {
    try_command(Command::new("sh").args(["-ec", script]))
}

fn try_attaching(live: Live) -> Result<(), String> {
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let outcome = live.attach(Target::Processes(vec![child.id()])).map(drop).map_err(first_line);
    child.kill().and_then(|()| child.wait()).unwrap();
    outcome
}

/// Whether this user may sample its own processes with perf events, and read their memory.
pub fn can_sample() -> bool {
    static PERF_EVENTS: Probe = Probe::new(|| try_attaching(Live::new().backend(Backend::Perf)));
    // The profiler is not the parent of a process that it attaches to, and Yama may refuse it then.
    static MEMORY: Probe = Probe::new(|| try_script("dd if=/proc/$$/mem count=0; true"));
    passes("perf events", &PERF_EVENTS) && passes("to read the memory of its user's processes", &MEMORY)
}

pub fn can_use_ebpf() -> bool {
    static PROBE: Probe = Probe::new(|| try_attaching(Live::new().backend(Backend::Ebpf)));
    can_sample() && passes("eBPF", &PROBE)
}

pub fn can_use_uprobes() -> bool {
    static PROBE: Probe = Probe::new(|| try_attaching(Live::new().mode(Mode::Heap)));
    can_use_ebpf() && passes("uprobes", &PROBE)
}

pub fn can_see_kernel_stacks() -> bool {
    static PROBE: Probe = Probe::new(|| try_script("grep -qv '^0* ' /proc/kallsyms"));
    can_use_ebpf() && passes("the addresses in /proc/kallsyms", &PROBE)
}

/// Whether files can be given to other users and still be read and removed, and commands be run as them.
pub fn can_switch_user() -> bool {
    static PROBE: Probe = Probe::new(|| {
        try_script(
            r#"folder=$(mktemp -d); trap 'rm -r "$folder"' EXIT
            touch "$folder/file"; chown -R 4242:4242 "$folder"; chmod 600 "$folder/file"; cat "$folder/file""#,
        )?;
        try_command(Command::new("true").uid(NOBODY).gid(NOBODY))
    });
    passes("to act as other users", &PROBE)
}

/// Whether the user `nobody` gets perf events for its own code only, as with the kernel's default setting.
pub fn can_sample_as_nobody() -> bool {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    can_sample() && can_switch_user() && requires("kernel.perf_event_paranoid at 2", level.trim() == "2")
}

pub fn can_unshare() -> bool {
    static PROBE: Probe = Probe::new(|| {
        try_script("unshare --net --pid --fork --mount-proc sh -ec 'chroot / mount -t tmpfs none /tmp'")
    });
    passes("namespaces and mounts of its own", &PROBE)
}

/// perf asks for more than stackreel does, so some kernels refuse it to users who can still sample.
pub fn can_record_with_perf() -> bool {
    static PROBE: Probe = Probe::new(|| {
        try_script("perf record -q -N --no-bpf-event -e cpu-clock:u --call-graph dwarf -o - -- true")
    });
    has_program("perf") && can_sample() && passes("`perf record` to work", &PROBE)
}

pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    requires(name, std::env::split_paths(&path).any(|folder| folder.join(name).exists()))
}

/// Whether `compiler`, which may have flags such as `-static`, builds an empty program.
pub fn can_build(compiler: &str) -> bool {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("empty.c"), "int main(void) { return 0; }").unwrap();
    let script = format!("{compiler} empty.c");
    let outcome = try_command(Command::new("sh").args(["-c", &script]).current_dir(&folder));
    outcome.err().is_none_or(|cause| requires(&format!("`{compiler}` ({cause})"), false))
}
