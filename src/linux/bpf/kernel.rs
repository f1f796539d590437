//! Whether this process may load BPF programs, and the kernel's types for those that need them.

use std::cell::OnceCell;
use std::error::Error;
use std::io;

use aya::Btf;
use itertools::Itertools;
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use super::features::{BpfGeneration, LiftedLockLimit};
use super::version::KernelVersion;
use crate::pipeline::Arch;

/// The result of a step in loading a BPF object. aya has an error type for each step.
pub(crate) type Loading<T> = Result<T, Box<dyn Error>>;

/// A kernel that this process may load programs into.
pub(crate) struct Kernel(OnceCell<Btf>);

/// Runs `steps`, and flattens an error and its sources into one message.
pub(crate) fn loading<T>(steps: impl FnOnce() -> Loading<T>) -> io::Result<T> {
    let lifted = (BpfGeneration::of_kernel() == BpfGeneration::Older).then(LiftedLockLimit::new);
    steps().map_err(|error| {
        let causes = || std::iter::successors(Some(&*error), |error| (*error).source());
        let is_refusal = |it: &io::Error| it.raw_os_error() == Some(libc::EPERM);
        let is_over_limit = lifted.is_some()
            && getrlimit(Resource::Memlock).current.is_some()
            && causes().filter_map(|it| it.downcast_ref()).any(is_refusal);
        let advice =
            "; before Linux 5.11 it counts as locked memory, so raise `ulimit -l` or add CAP_SYS_RESOURCE";
        io::Error::other(causes().join(": ") + if is_over_limit { advice } else { "" })
    })
}

impl Kernel {
    /// Checks the requirements of eBPF first, since the loader fails slowly and with obscure errors.
    pub(crate) fn inspect() -> io::Result<Self> {
        let held = rustix::thread::capabilities(None)?.effective;
        let is_allowed = held.contains(CapabilitySet::SYS_ADMIN)
            || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
        let lacks = if Arch::HOST == Arch::Other {
            "it needs an x86-64 or arm64 machine"
        } else if let Some(cause) = KernelVersion::running().and_then(KernelVersion::deadlock) {
            return Err(io::Error::other(cause));
        } else if !is_allowed {
            "it needs root, or `sudo setcap cap_bpf,cap_perfmon,cap_sys_ptrace+ep` on the program"
        } else if rustix::fs::stat("/sys/kernel/btf/vmlinux").is_err() {
            "it needs Linux 5.10 or later with BTF, and /sys/kernel/btf/vmlinux is missing"
        } else {
            return Ok(Self(OnceCell::new()));
        };
        Err(io::Error::other(lacks))
    }

    /// Each tracepoint has a type in the kernel's BTF, which unlike tracefs is always there to be read.
    pub(crate) fn has_tracepoint(&self, name: &str) -> Loading<bool> {
        const BTF_KIND_TYPEDEF: u32 = 8;
        let kind = BTF_KIND_TYPEDEF.try_into()?;
        Ok(self.btf()?.id_by_type_name_kind(&format!("btf_trace_{name}"), kind).is_ok())
    }

    /// The kernel's BTF. It is parsed on first use, since only some kinds of program need it.
    pub(crate) fn btf(&self) -> Loading<&Btf> {
        if let Some(btf) = self.0.get() {
            return Ok(btf);
        }
        let btf = Btf::from_sys_fs()?;
        Ok(self.0.get_or_init(|| btf))
    }
}
