//! The edge of [`crate::runtimes`]: it knows which target runs which runtime, and gives the runtimes'
//! readers the targets' memory.

mod bpf;
pub(crate) mod dump;
mod instances;
mod memory;
mod native_tasks;
mod parked;
mod profiles;
#[cfg(test)]
mod python_damage;
mod table;
mod thread_pointers;
mod ticks;

pub(crate) use bpf::RecordReader;
pub(crate) use instances::Instances;
pub(crate) use memory::TargetMemory;
pub(crate) use native_tasks::NativeTasks;
pub(crate) use profiles::{RuntimeProfiles, all_keep_profiles};
pub(crate) use table::{RuntimeMaps, RuntimeTable, open_elf};
