//! A loaded BPF object, with what all of them have: the set of targets, and a ring of samples.
//!
//! Each mode has an object of its own, so a flood in one never cuts the stacks of another. Nothing
//! is pinned, so all of it leaves the kernel with this process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use aya::maps::{Array, Map, MapData};
use aya::programs::{BtfTracePoint, Program, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};

use super::assemble::{Assembler, RingSample, split};
use super::layout::{self, Config};
use super::machine::Builds;
use crate::linux::bpf::{Kernel, Loading, RawHashMap, Ring};
use crate::linux::procfs;
use crate::pipeline::{Time, ViewId};
use crate::runtimes::BUILT_IN;
use crate::sources::live::runtimes::RuntimeMaps;
use crate::sources::live::sampling::{Plan, Report, Reports, Scope};

/// What a program has written.
#[expect(clippy::large_enum_variant, reason = "it is never stored, and a box would cost an allocation")]
pub(crate) enum Record<'a> {
    Sample(RingSample),
    /// A record of a kind from `RECORD_OWN` on, with its header.
    Own(u32, &'a [u8]),
}

pub(crate) struct Object {
    loaded: Ebpf,
    ring: Ring,
    assembler: Assembler,
    /// Whether the map `targets` holds the targets. Otherwise it holds the excluded processes.
    marks_targets: bool,
    /// The table of runtimes writes to them for as long as they are held here.
    _runtime_maps: Arc<RuntimeMaps>,
    /// The samples that found the ring full.
    pub lost: LossCounters,
}

/// A BPF array with a growing count for each category of sample.
pub(crate) struct LossCounters {
    counts: Array<MapData, u64>,
    taken: [u64; layout::MAX_CATEGORIES],
}

impl LossCounters {
    pub(crate) fn new(map: Map) -> Loading<Self> {
        Ok(Self { counts: map.try_into()?, taken: Default::default() })
    }

    /// How much the count has grown since the last call.
    pub(crate) fn take(&mut self, category: u32) -> u64 {
        let taken = &mut self.taken[category as usize];
        let count = self.counts.get(&category, 0).unwrap_or(*taken);
        count - std::mem::replace(taken, count)
    }
}

/// A global constant's name, and the bytes that replace it.
type Global<'a> = (&'a str, &'a [u8]);

impl Object {
    /// Loads the maps of `object`, and follows the targets. `globals` replace its constants, by
    /// name. The ring has at least `ring_bytes`.
    pub(crate) fn load(
        object: Builds,
        plan: &Plan,
        ring_bytes: u64,
        globals: &[Global<'_>],
    ) -> Loading<Self> {
        Self::load_sized(object, plan, ring_bytes, globals, &[])
    }

    /// As [`load`](Self::load), with the most entries of some maps, by name.
    pub(crate) fn load_sized(
        object: Builds,
        plan: &Plan,
        ring_bytes: u64,
        globals: &[Global<'_>],
        sizes: &[(&str, u32)],
    ) -> Loading<Self> {
        let config = config(plan, ring_bytes)?;
        let mut loader = EbpfLoader::new();
        for (name, entries) in sizes {
            loader.map_max_entries(name, *entries);
        }
        for (name, bytes) in globals {
            loader.override_global(name, *bytes, true);
        }
        let mut loaded = loader
            .allow_unsupported_maps()
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("config", bytemuck::bytes_of(&config), true)
            .map_max_entries("ring", config.ring_bytes as u32)
            .load(object.for_kernel()?)?;
        // It holds the kernel's types, which take 20 MiB.
        drop(loader);

        let Map::RingBuf(ring) = map(&mut loaded, "ring")? else {
            return Err("the map `ring` is not a ring buffer".into());
        };
        let mut runtime_maps = RuntimeMaps::default();
        for (runtime, name) in BUILT_IN.iter().filter_map(|it| Some((it.name(), it.bpf_map()?))) {
            runtime_maps.insert(runtime, RawHashMap::new(map(&mut loaded, name)?)?);
        }
        let runtime_maps = Arc::new(runtime_maps);
        plan.runtimes.add_maps(&runtime_maps);
        let mut object = Self {
            ring: Ring::new(ring, config.ring_bytes as usize)?,
            assembler: Assembler::new(plan.runtimes.clone()),
            _runtime_maps: runtime_maps,
            lost: LossCounters::new(map(&mut loaded, "lost")?)?,
            marks_targets: config.scope == layout::SCOPE_PROCESSES,
            loaded,
        };
        if object.marks_targets {
            object.follow(&plan.scope)?;
        }
        Ok(object)
    }

    /// Marks the processes of `scope` as targets, and has their children inherit the mark if it takes them.
    fn follow(&mut self, scope: &Scope) -> Loading<()> {
        /// A child that is born to a parent that has no mark yet is found by the next pass.
        const MAX_PASSES: usize = 8;
        if scope.takes_children() {
            let fork: &mut RawTracePoint = self.program("stackreel_fork")?.try_into()?;
            fork.load()?;
            fork.attach("sched_process_fork")?;
        }
        let mut targets =
            Array::<_, u64>::try_from(self.loaded.map_mut("targets").ok_or("it has no targets")?)?;
        for _ in 0..MAX_PASSES {
            let mut has_marked = false;
            for pid in scope.processes() {
                let (word, bit) = (targets.get(&(pid / 64), 0)?, 1 << (pid % 64));
                if word & bit == 0 {
                    targets.set(pid / 64, word | bit, 0)?;
                    has_marked = true;
                }
            }
            if !has_marked {
                break;
            }
        }
        Ok(())
    }

    /// Has the programs skip `pid`, or sample it again. If that fails, the process's samples only cost more.
    pub(crate) fn exclude(&mut self, pid: u32, is_excluded: bool) {
        let map = self.loaded.map_mut("targets").filter(|_| !self.marks_targets);
        if let Some(Ok(mut marks)) = map.map(Array::<_, u64>::try_from)
            && let Ok(word) = marks.get(&(pid / 64), 0)
        {
            let _ = marks.set(pid / 64, word & !(1 << (pid % 64)) | u64::from(is_excluded) << (pid % 64), 0);
        }
    }

    /// Takes a map out. It must be kept until the programs that use it are loaded.
    pub(crate) fn map(&mut self, name: &str) -> Loading<Map> {
        map(&mut self.loaded, name)
    }

    pub(crate) fn program(&mut self, name: &str) -> Loading<&mut Program> {
        Ok(self.loaded.program_mut(name).ok_or_else(|| format!("the BPF object lacks the program {name}"))?)
    }

    /// Loads each program, and attaches it to its tracepoint for as long as the object lives.
    pub(crate) fn attach(&mut self, hooks: &[(&str, &str)], kernel: &Kernel) -> Loading<()> {
        for (name, tracepoint) in hooks {
            let program: &mut BtfTracePoint = self.program(name)?.try_into()?;
            program.load(tracepoint, kernel.btf()?)?;
            program.attach()?;
        }
        Ok(())
    }

    /// Visits what has come, and returns the time, at most `now`, before which no more samples will.
    pub(crate) fn drain(&mut self, now: Time, mut visit: impl FnMut(Record<'_>)) -> Time {
        let is_drained = self.ring.drain(|record| match split::<u32>(record) {
            Some((kind @ layout::RECORD_OWN.., _)) => visit(Record::Own(kind, record)),
            _ => self.assembler.add(record).into_iter().for_each(|it| visit(Record::Sample(it))),
        });
        // A record that is still being written hides the finished ones behind it.
        let seen = if is_drained { now } else { self.assembler.latest.min(now) };
        self.assembler.earliest_unfinished().map_or(seen, |time| time.min(seen))
    }

    /// Reports the samples of `category` that were lost since the last call, as those of `view`.
    pub(crate) fn report_lost(&mut self, category: u32, view: ViewId, reports: &mut Reports) {
        let lost = self.lost.take(category);
        reports.extend((lost > 0).then_some((self.assembler.latest, Report::Lost(view, lost))));
    }
}

/// Readable when its ring should be drained.
impl AsFd for Object {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

fn map(loaded: &mut Ebpf, name: &str) -> Loading<Map> {
    Ok(loaded.take_map(name).ok_or_else(|| format!("the BPF object lacks the map {name}"))?)
}

fn config(plan: &Plan, ring_bytes: u64) -> io::Result<Config> {
    let mut config = Config {
        scope: layout::SCOPE_PROCESSES,
        pid_namespace: procfs::pid_namespace()? as u32,
        own_pid: std::process::id(),
        stack_bytes: plan.stack_bytes as u32,
        ring_bytes: ring_bytes.max(8 * plan.stack_bytes as u64).next_power_of_two(),
        kernel_stacks: plan.kernel_stacks.into(),
        ..Config::default()
    };
    match &plan.scope {
        Scope::Launched(..) | Scope::Processes { .. } => {}
        Scope::Thread(task) => (config.scope, config.tid) = (layout::SCOPE_THREAD, task.tid),
        Scope::Cgroup(cgroup) => {
            config.scope = layout::SCOPE_CGROUP;
            (config.cgroup_id, config.cgroup_hierarchy) = (cgroup.id, cgroup.hierarchy);
        }
        Scope::All => config.scope = layout::SCOPE_ALL,
    }
    Ok(config)
}
