//! What each setting of the machine means for a profile, and how to change it.

use bytesize::ByteSize;
use rustix::thread::CapabilitySet;

use super::finding::Finding;
use super::machine::Machine;

/// The locked memory that perf's ring buffers need to hold stacks of the full size.
const ENOUGH_LOCKABLE_BYTES: u64 = 8 << 20;
/// The default rate for a launched command.
const ENOUGH_SAMPLE_RATE: i64 = 999;

pub fn of(machine: &Machine) -> Vec<Finding> {
    let mut all = vec![kernel(machine), btf(machine)];
    all.extend(capabilities(machine));
    all.extend([paranoid(machine), yama(machine), kernel_symbols(machine), locked_memory(machine)]);
    all.extend(obstacles(machine));
    all.extend(extras(machine));
    all
}

fn sysctl(name: &str, value: i64) -> String {
    format!("sudo sysctl kernel.{name}={value}  (to keep it, add that setting to a file in /etc/sysctl.d)")
}

fn kernel(machine: &Machine) -> Finding {
    let text = format!("Linux {} on {}", machine.release, machine.architecture);
    let limit = |why: &str, fix| Finding::limit("kernel", format!("{text}; {why}"), fix);
    if !["x86_64", "aarch64"].contains(&&*machine.architecture) {
        limit("only x86-64 and arm64 stacks are unwound", "profile on such a machine")
    } else if let Some(cause) = &machine.deadlock {
        limit(&format!("eBPF is not used, since {cause}"), "boot a kernel with that fix")
    } else if !machine.has_recent_bpf {
        let why = "its eBPF lacks bpf_loop or maps that allocate in interrupts, which --io, --calls and --heap --pid \
                   need; --memory and watch use perf events instead";
        limit(why, "boot Linux 6.1 or later")
    } else {
        Finding::fine("kernel", text)
    }
}

fn btf(machine: &Machine) -> Finding {
    match machine.has_btf {
        true => Finding::fine("BTF", "/sys/kernel/btf/vmlinux"),
        false => Finding::limit(
            "BTF",
            "/sys/kernel/btf/vmlinux is missing, and eBPF needs it",
            "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, and have /sys mounted",
        ),
    }
}

/// How to get the missing capabilities, which depends on where this process runs.
fn grant(machine: &Machine) -> String {
    if !machine.is_in_initial_user_namespace {
        "run as root outside this user namespace, or in a container that root started".into()
    } else if machine.is_root && machine.is_in_container {
        "start the container with --cap-add BPF --cap-add PERFMON --cap-add SYS_PTRACE --cap-add SYSLOG"
            .into()
    } else if machine.is_root {
        "have whatever started this shell keep them, as systemd does with \
         CapabilityBoundingSet=CAP_BPF CAP_PERFMON CAP_SYS_PTRACE CAP_SYSLOG"
            .into()
    } else {
        format!(
            "run it with sudo, or: sudo setcap cap_bpf,cap_perfmon,cap_sys_ptrace,cap_syslog+ep {}  \
             (whoever can run that file can then read any process's stacks)",
            machine.program
        )
    }
}

fn capabilities(machine: &Machine) -> impl Iterator<Item = Finding> {
    let all = [
        ("CAP_BPF", CapabilitySet::BPF, "eBPF: stacks over 64 KiB, exact waits, --io and --pmu"),
        ("CAP_PERFMON", CapabilitySet::PERFMON, "eBPF, and whole machines"),
        ("CAP_SYS_PTRACE", CapabilitySet::SYS_PTRACE, "other users' processes"),
        ("CAP_SYSLOG", CapabilitySet::SYSLOG, "the names of the kernel's frames"),
    ];
    all.into_iter().map(|(name, capability, purpose)| match machine.holds(capability) {
        true => Finding::fine(name, "held"),
        false => Finding::limit(name, format!("missing; it is for {purpose}"), grant(machine)),
    })
}

fn paranoid(machine: &Machine) -> Finding {
    const NAME: &str = "perf_event_paranoid";
    let Some(level) = machine.paranoid else {
        return Finding::failure(
            NAME,
            "there are no perf events",
            "boot a kernel built with CONFIG_PERF_EVENTS=y",
        );
    };
    // Debian's and Ubuntu's levels above 2 yield to CAP_SYS_ADMIN on every kernel, but not to CAP_PERFMON.
    let exempting = if level > 2 { CapabilitySet::SYS_ADMIN } else { CapabilitySet::PERFMON };
    match level {
        _ if machine.holds(exempting) => {
            Finding::fine(NAME, format!("{level}, which does not bind this user"))
        }
        3.. => {
            Finding::failure(NAME, format!("{level}, which refuses perf events to users"), sysctl(NAME, 2))
        }
        2 => Finding::limit(NAME, "2: your own programs, without their time in the kernel", sysctl(NAME, 1)),
        _ => Finding::fine(NAME, format!("{level}: your own programs, with their time in the kernel")),
    }
}

fn yama(machine: &Machine) -> Finding {
    const LOST: &str = "--wall, dump and Python's frames need it";
    match machine.ptrace_scope {
        None => Finding::fine("Yama", "not in this kernel"),
        Some(0) => Finding::fine("Yama", "ptrace_scope is 0"),
        Some(3..) => Finding::limit(
            "Yama",
            format!("ptrace_scope is 3, so nobody may read another process's memory; {LOST}"),
            "set kernel.yama.ptrace_scope=1 in /etc/sysctl.d, and reboot",
        ),
        Some(scope) if machine.holds(CapabilitySet::SYS_PTRACE) => {
            Finding::fine("Yama", format!("ptrace_scope is {scope}, which does not bind this user"))
        }
        Some(scope) => {
            let readable = if scope == 1 { "only a launched command's" } else { "no process's" };
            let text = format!("ptrace_scope is {scope}, so {readable} memory can be read; {LOST}");
            Finding::limit("Yama", text, sysctl("yama.ptrace_scope", 0))
        }
    }
}

/// Follows `kallsyms_show_value` in <https://github.com/torvalds/linux/blob/v6.1/kernel/kallsyms.c>.
fn kernel_symbols(machine: &Machine) -> Finding {
    const NAME: &str = "kptr_restrict";
    let level = machine.kptr_restrict.unwrap_or(0);
    let hidden = format!("{level}, and the kernel's frames get no names");
    match level {
        2.. => Finding::limit(NAME, hidden, sysctl(NAME, 1)),
        _ if machine.holds(CapabilitySet::SYSLOG)
            || level == 0 && machine.paranoid.is_some_and(|it| it <= 1) =>
        {
            Finding::fine(NAME, format!("{level}, and the kernel's frames have names"))
        }
        _ => Finding::limit(NAME, hidden, grant(machine)),
    }
}

fn locked_memory(machine: &Machine) -> Finding {
    match machine.lockable.filter(|_| !machine.holds(CapabilitySet::IPC_LOCK)) {
        None => Finding::fine("locked memory", "no limit"),
        Some(bytes @ ENOUGH_LOCKABLE_BYTES..) => Finding::fine("locked memory", ByteSize(bytes).to_string()),
        Some(bytes) => Finding::limit(
            "locked memory",
            format!("{}, so plain perf events copy less stack", ByteSize(bytes)),
            "ulimit -l 8192  (or raise memlock in /etc/security/limits.conf)",
        ),
    }
}

/// The checks that are reported only when they fail.
fn obstacles(machine: &Machine) -> impl Iterator<Item = Finding> {
    let can_read_others_files =
        [CapabilitySet::DAC_READ_SEARCH, CapabilitySet::DAC_OVERRIDE].iter().any(|it| machine.holds(*it));
    let all = [
        (!machine.has_own_proc)
            .then(|| Finding::failure("/proc", "it does not show this PID namespace", "mount -t proc proc /proc")),
        (machine.lockdown.as_deref() == Some("confidentiality")).then(|| {
            let text = "confidentiality, which keeps eBPF from reading the kernel's memory";
            Finding::limit("lockdown", text, "boot with lockdown=integrity")
        }),
        (machine.has_seccomp_filter && !machine.holds(CapabilitySet::PERFMON)).then(|| {
            let fix = "if the trials fail, allow them in its profile; Docker's does with --cap-add PERFMON --cap-add BPF";
            Finding::limit("seccomp", "a filter is in force, which may refuse perf_event_open and bpf", fix)
        }),
        machine.max_sample_rate.filter(|most| *most < ENOUGH_SAMPLE_RATE).map(|most| {
            let text = format!("the kernel allows {most} Hz, less than a launched command's default");
            Finding::limit("sample rate", text, sysctl("perf_event_max_sample_rate", 100_000))
        }),
        (machine.holds(CapabilitySet::SYS_PTRACE) && !can_read_others_files).then(|| {
            let text = "missing, so other users' programs may lack names, and their OTEL_SERVICE_NAME is not seen";
            let fix = "for an agent, grant it and CAP_CHECKPOINT_RESTORE, as the files in deploy/ do";
            Finding::limit("CAP_DAC_READ_SEARCH", text, fix)
        }),
        (!machine.has_uprobes).then(|| {
            let text = "none, so --calls does not work, and --heap only on a launched, dynamically linked program";
            Finding::limit("uprobes", text, "boot a kernel built with CONFIG_UPROBE_EVENTS=y")
        }),
    ];
    all.into_iter().flatten()
}

fn extras(machine: &Machine) -> [Finding; 2] {
    let counters = match machine.has_counters {
        true => Finding::fine("counters", "the CPU's are there"),
        false => Finding::limit(
            "counters",
            "none; only --pmu's cycles and hardware events need them",
            "in a virtual machine, have the host pass its PMU through (QEMU: -cpu host)",
        ),
    };
    // The servers' addresses may hold passwords.
    let servers = match machine.debuginfod_servers {
        0 => "no servers; to name stripped code, set DEBUGINFOD_URLS or give --symbol-path".into(),
        count => format!("{count} in DEBUGINFOD_URLS, not contacted now"),
    };
    [counters, Finding::fine("debuginfod", servers)]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An ordinary user on a stock Ubuntu.
    fn stock() -> Machine {
        Machine {
            program: "/bin/stackreel".into(),
            release: "6.8.0-31-generic".into(),
            deadlock: None,
            architecture: "x86_64".into(),
            has_btf: true,
            has_recent_bpf: true,
            capabilities: CapabilitySet::empty(),
            is_in_initial_user_namespace: true,
            is_root: false,
            is_in_container: false,
            has_own_proc: true,
            has_seccomp_filter: false,
            lockdown: Some("integrity".into()),
            paranoid: Some(4),
            max_sample_rate: Some(100_000),
            ptrace_scope: Some(1),
            kptr_restrict: Some(1),
            lockable: Some(8 << 20),
            has_counters: true,
            has_uprobes: true,
            debuginfod_servers: 0,
        }
    }

    fn root() -> Machine {
        Machine { is_root: true, capabilities: CapabilitySet::all(), ..stock() }
    }

    #[test]
    fn root_on_a_stock_machine_has_nothing_to_fix() {
        assert!(of(&root()).iter().all(|finding| finding.fix.is_none()));
    }

    #[test]
    fn each_obstacle_has_its_own_fix() {
        let bare = CapabilitySet::empty();
        for (machine, subject, fix) in [
            (stock(), "perf_event_paranoid", "sysctl kernel.perf_event_paranoid=2"),
            (stock(), "Yama", "sysctl kernel.yama.ptrace_scope=0"),
            (stock(), "CAP_BPF", "+ep /bin/stackreel"),
            (Machine { lockable: Some(65_536), ..stock() }, "locked memory", "ulimit -l"),
            (Machine { has_seccomp_filter: true, ..stock() }, "seccomp", "profile"),
            (
                Machine { capabilities: bare, is_in_container: true, ..root() },
                "CAP_PERFMON",
                "--cap-add PERFMON",
            ),
            (Machine { is_in_initial_user_namespace: false, ..root() }, "CAP_BPF", "user namespace"),
            (Machine { has_recent_bpf: false, ..root() }, "kernel", "6.1"),
            (Machine { deadlock: Some("it hangs".into()), ..root() }, "kernel", "that fix"),
            (Machine { capabilities: CapabilitySet::SYS_PTRACE, ..stock() }, "CAP_DAC_READ_SEARCH", "agent"),
            (Machine { has_btf: false, ..root() }, "BTF", "CONFIG_DEBUG_INFO_BTF"),
            (Machine { ptrace_scope: Some(3), ..root() }, "Yama", "reboot"),
            (Machine { kptr_restrict: Some(2), ..root() }, "kptr_restrict", "kptr_restrict=1"),
            (Machine { max_sample_rate: Some(250), ..root() }, "sample rate", "perf_event_max_sample_rate"),
            (
                Machine { lockdown: Some("confidentiality".into()), ..root() },
                "lockdown",
                "lockdown=integrity",
            ),
            (Machine { has_own_proc: false, ..root() }, "/proc", "mount"),
        ] {
            let found = of(&machine).into_iter().find(|it| it.subject == subject).and_then(|it| it.fix);
            assert!(found.as_ref().is_some_and(|it| it.contains(fix)), "{subject}: {found:?}");
        }
    }
}
