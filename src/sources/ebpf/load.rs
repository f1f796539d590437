//! Loads the BPF programs. Nothing is pinned, so all of it leaves the kernel with this process.

use std::error::Error;
use std::io;

use aya::maps::{Array, HashMap, Map, MapData};
use aya::programs::{PerfEvent, Program, ProgramFd, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use rustix::thread::CapabilitySet;

use super::layout::{self, Config};
use super::ring::Ring;
use crate::sources::live::{Plan, Scope};
use crate::sources::procfs;

/// Built from `bpf/cpu.bpf.c` by `bpf/build.sh`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("bpf/cpu.bpf.o");

/// The ring is to hold a tenth of a second of stacks this large.
const TYPICAL_STACK_BYTES: u64 = 64 << 10;
const MIN_RING_BYTES: u64 = 4 << 20;
/// The most that a machine with few CPUs gets; larger ones get more.
const MAX_RING_BYTES: u64 = 16 << 20;

pub(super) struct Programs {
    pub sampler: ProgramFd,
    pub ring: Ring,
    pub go_programs: HashMap<MapData, u32, u32>,
    pub lost: Array<MapData, u64>,
    _loaded: Ebpf,
}

impl Programs {
    pub(super) fn load(plan: &Plan) -> io::Result<Self> {
        requirements()?;
        Self::try_load(plan).map_err(|error| {
            let causes = std::iter::successors(Some(&*error), |error| (*error).source());
            io::Error::other(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
        })
    }

    fn try_load(plan: &Plan) -> Result<Self, Box<dyn Error>> {
        let config = config(plan)?;
        let mut loaded = EbpfLoader::new()
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("config", bytemuck::bytes_of(&config), true)
            .map_max_entries("ring", config.ring_bytes as u32)
            .load(OBJECT)?;

        let mut targets = Array::<_, u64>::try_from(map(&mut loaded, "targets")?)?;
        for pid in plan.scope.pids() {
            targets.set(pid / 64, targets.get(&(pid / 64), 0)? | 1 << (pid % 64), 0)?;
        }
        let sampler: &mut PerfEvent = program(&mut loaded, "stackreel_cpu")?.try_into()?;
        sampler.load()?;
        let sampler = sampler.fd()?.try_clone()?;
        if config.scope == layout::SCOPE_PROCESSES {
            let fork: &mut RawTracePoint = program(&mut loaded, "stackreel_fork")?.try_into()?;
            fork.load()?;
            fork.attach("sched_process_fork")?;
        }
        let Map::RingBuf(ring) = map(&mut loaded, "ring")? else { return Err("the ring is no ring".into()) };
        let (ring, lost) =
            (Ring::new(ring, config.ring_bytes as usize)?, map(&mut loaded, "lost")?.try_into()?);
        let go_programs = map(&mut loaded, "go_programs")?.try_into()?;
        Ok(Self { sampler, ring, go_programs, lost, _loaded: loaded })
    }
}

fn map(loaded: &mut Ebpf, name: &str) -> Result<Map, String> {
    loaded.take_map(name).ok_or_else(|| format!("the BPF object lacks the map {name}"))
}

fn program<'a>(loaded: &'a mut Ebpf, name: &str) -> Result<&'a mut Program, String> {
    loaded.program_mut(name).ok_or_else(|| format!("the BPF object lacks the program {name}"))
}

/// Says at once, and in plain words, what the loader would find out slowly.
fn requirements() -> io::Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    let is_allowed =
        held.contains(CapabilitySet::SYS_ADMIN) || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    let lacks = if !cfg!(target_arch = "x86_64") {
        "it needs an x86-64 machine"
    } else if !is_allowed {
        "it needs root, or `sudo setcap cap_bpf,cap_perfmon,cap_sys_ptrace+ep` on the program"
    } else if rustix::fs::stat("/sys/kernel/btf/vmlinux").is_err() {
        "it needs Linux 6.1 or later with BTF, and /sys/kernel/btf/vmlinux is missing"
    } else {
        return Ok(());
    };
    Err(io::Error::other(lacks))
}

fn config(plan: &Plan) -> io::Result<Config> {
    let cpus = plan.cpus.len() as u64;
    let wanted = TYPICAL_STACK_BYTES * cpus * 100_000_000 / plan.period;
    let most = MAX_RING_BYTES * (cpus / 16).clamp(1, 4);
    let mut config = Config {
        scope: layout::SCOPE_PROCESSES,
        pid_namespace: procfs::pid_namespace()? as u32,
        own_pid: std::process::id(),
        stack_bytes: plan.stack_bytes as u32,
        ring_bytes: wanted.clamp(MIN_RING_BYTES, most).max(8 * plan.stack_bytes as u64).next_power_of_two(),
        kernel_stacks: plan.kernel_stacks.into(),
        ..Config::default()
    };
    match &plan.scope {
        Scope::Launched(..) | Scope::Processes(_) => {}
        Scope::Thread(task) => (config.scope, config.tid) = (layout::SCOPE_THREAD, task.tid),
        Scope::Cgroup(cgroup) => {
            config.scope = layout::SCOPE_CGROUP;
            (config.cgroup_id, config.cgroup_hierarchy) = (cgroup.id, cgroup.hierarchy);
        }
        Scope::All => config.scope = layout::SCOPE_ALL,
    }
    Ok(config)
}
