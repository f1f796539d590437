//! The flags that choose what to profile.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use stackreel::sources::Target;

use super::values;

#[derive(Args)]
#[group(skip)]
#[command(group = ArgGroup::new("target").required(true).args(["command", "pid", "tid", "cgroup", "all"]))]
pub struct TargetFlags {
    /// Run this command, and profile it with all its descendants
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// These processes, with their threads and all their descendants
    #[arg(short, long, value_delimiter = ',', value_parser = values::id)]
    pub pid: Vec<u32>,
    /// With --pid, leave out the processes' children, both present and future
    #[arg(long, conflicts_with_all = ["command", "tid", "cgroup", "all"])]
    pub no_children: bool,
    /// This thread alone
    #[arg(long, value_parser = values::id)]
    pub tid: Option<u32>,
    /// The processes in this cgroup and below it, such as /sys/fs/cgroup/system.slice
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Every process of this PID namespace
    #[arg(short, long)]
    pub all: bool,
}

impl TargetFlags {
    /// What to attach to if there is no command.
    pub fn attached(&self) -> Target {
        match (self.tid, &self.cgroup) {
            (Some(tid), _) => Target::Thread(tid),
            (_, Some(path)) => Target::Cgroup(path.clone()),
            _ if self.all => Target::All,
            _ => processes(self.pid.clone(), self.no_children),
        }
    }
}

pub fn processes(pids: Vec<u32>, no_children: bool) -> Target {
    if no_children { Target::ProcessesAlone(pids) } else { Target::Processes(pids) }
}
