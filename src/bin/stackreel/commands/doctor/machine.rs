//! The settings of this machine and this process that decide what can be profiled.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;
use stackreel::sources::{BpfGeneration, KernelVersion};

#[derive(Clone)]
pub struct Machine {
    /// This program's path, quoted for a shell.
    pub program: String,
    pub release: String,
    /// Why BPF programs could deadlock this kernel.
    pub deadlock: Option<String>,
    pub architecture: String,
    pub has_btf: bool,
    /// Whether eBPF has what every mode needs. It is taken to, if this process may not ask.
    pub has_recent_bpf: bool,
    pub capabilities: CapabilitySet,
    /// Capabilities held in any other user namespace mean nothing to BPF and perf events.
    pub is_in_initial_user_namespace: bool,
    pub is_root: bool,
    pub is_in_container: bool,
    pub has_own_proc: bool,
    pub has_seccomp_filter: bool,
    pub lockdown: Option<String>,
    pub paranoid: Option<i64>,
    pub max_sample_rate: Option<i64>,
    pub ptrace_scope: Option<i64>,
    pub kptr_restrict: Option<i64>,
    /// RLIMIT_MEMLOCK, in bytes; `None` is no limit.
    pub lockable: Option<u64>,
    pub has_counters: bool,
    pub has_uprobes: bool,
    pub debuginfod_servers: usize,
}

fn read(path: &str) -> Option<String> {
    fs::read_to_string(path).ok()
}

fn setting(name: &str) -> Option<i64> {
    read(&format!("/proc/sys/kernel/{name}"))?.trim().parse().ok()
}

impl Machine {
    pub fn inspect() -> Self {
        let system = rustix::system::uname();
        let program =
            std::env::current_exe().ok().and_then(|path| Some(shlex::try_quote(path.to_str()?).ok()?.into()));
        let has_event_source = |name: &&str| Path::new("/sys/bus/event_source/devices").join(name).exists();
        let status = read("/proc/self/status").unwrap_or_default();
        // The file lists the choices, with the one in force in brackets.
        let lockdown = read("/sys/kernel/security/lockdown");
        Self {
            program: program.unwrap_or_else(|| "\"$(command -v stackreel)\"".into()),
            release: system.release().to_string_lossy().into(),
            deadlock: KernelVersion::running().and_then(KernelVersion::deadlock),
            architecture: system.machine().to_string_lossy().into(),
            has_btf: Path::new("/sys/kernel/btf/vmlinux").exists(),
            has_recent_bpf: BpfGeneration::of_kernel() == BpfGeneration::Recent,
            capabilities: rustix::thread::capabilities(None)
                .map_or(CapabilitySet::empty(), |it| it.effective),
            is_in_initial_user_namespace: read("/proc/self/uid_map")
                .is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"])),
            is_root: rustix::process::geteuid().is_root(),
            is_in_container: ["/.dockerenv", "/run/.containerenv"].iter().any(|it| Path::new(it).exists())
                || ["container", "KUBERNETES_SERVICE_HOST"].iter().any(|it| std::env::var_os(it).is_some()),
            has_own_proc: fs::read_link("/proc/self")
                .is_ok_and(|it| it == Path::new(&std::process::id().to_string())),
            has_seccomp_filter: status.lines().any(|line| line == "Seccomp:\t2"),
            lockdown: lockdown.and_then(|all| Some(all.split_once('[')?.1.split_once(']')?.0.into())),
            paranoid: setting("perf_event_paranoid"),
            max_sample_rate: setting("perf_event_max_sample_rate"),
            ptrace_scope: setting("yama/ptrace_scope"),
            kptr_restrict: setting("kptr_restrict"),
            lockable: getrlimit(Resource::Memlock).current,
            has_counters: ["cpu", "cpu_core", "armv8_pmuv3_0"].iter().any(has_event_source),
            has_uprobes: has_event_source(&"uprobe"),
            debuginfod_servers: std::env::var("DEBUGINFOD_URLS")
                .map_or(0, |urls| urls.split_whitespace().count()),
        }
    }

    /// Whether the kernel will honour `capability`.
    pub fn holds(&self, capability: CapabilitySet) -> bool {
        let implied = self.capabilities.contains(CapabilitySet::SYS_ADMIN)
            && (CapabilitySet::BPF | CapabilitySet::PERFMON).contains(capability);
        self.is_in_initial_user_namespace && (implied || self.capabilities.contains(capability))
    }
}
