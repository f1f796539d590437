//! The flags that choose what to profile.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use stackreel::sources::Target;

use super::values;

#[derive(Args)]
#[group(skip)]
#[command(group = ArgGroup::new("target").required(true).multiple(true).args(["command", "pid", "tid", "cgroup", "all"]))]
#[command(group = ArgGroup::new("running").args(["pid", "tid", "cgroup", "all"]))]
pub struct TargetFlags {
    /// Run this command, and profile it with all its descendants. Beside another target, it only sets the
    /// length of the run, as in `--pid 4242 -- sleep 5`
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// These processes, with their threads and all their descendants
    #[arg(short, long, value_delimiter = ',', value_parser = values::id)]
    pub pid: Vec<u32>,
    /// With --pid, leave out the processes' children, both present and future
    #[arg(long, requires = "pid", conflicts_with_all = ["tid", "cgroup", "all"])]
    pub no_children: bool,
    /// This thread alone
    #[arg(short, long, value_parser = values::id)]
    pub tid: Option<u32>,
    /// The processes in this cgroup and below it, such as /sys/fs/cgroup/system.slice
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Every process of this PID namespace
    #[arg(short, long)]
    pub all: bool,
}

impl TargetFlags {
    /// What to attach to, unless the command is what is profiled.
    pub fn attached(&self) -> Option<Target> {
        match (self.tid, &self.cgroup) {
            (Some(tid), _) => Some(Target::Thread(tid)),
            (_, Some(path)) => Some(Target::Cgroup(path.clone())),
            _ if self.all => Some(Target::All),
            _ => (!self.pid.is_empty()).then(|| processes(self.pid.clone(), self.no_children)),
        }
    }
}

pub fn processes(pids: Vec<u32>, no_children: bool) -> Target {
    if no_children { Target::ProcessesAlone(pids) } else { Target::Processes(pids) }
}
