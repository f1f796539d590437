//! Writes numbered outputs while a run goes on, at SIGUSR1 or when its targets get busy.

use stackreel::sinks::FileSink;
use stackreel::{CpuTrigger, Handle, Written};

use crate::output::Output;
use crate::terminal;

pub struct NumberedOutputs<'a> {
    pub outputs: &'a [Output],
    pub trigger: Option<CpuTrigger>,
    pub has_failed: bool,
}

impl NumberedOutputs<'_> {
    /// Writes them if the trigger fires.
    pub fn check(&mut self, handle: &Handle) {
        let Some(trigger) = &mut self.trigger else { return };
        let Some(percent) = trigger.check(handle.progress()) else { return };
        let is_last = trigger.is_spent();
        terminal::note(format_args!("the targets used {percent:.0}% of a core"));
        self.write(handle);
        if is_last {
            terminal::warn("that was the last write that --max-writes allows; SIGUSR1 still writes");
        }
    }

    /// A failure, such as a full disk, does not end the run: a later write may succeed.
    pub fn write(&mut self, handle: &Handle) {
        match handle.write_outputs() {
            Ok(written) => self.announce(&written),
            // The run ended meanwhile, and its own outputs have what was asked for.
            Err(_) if handle.wait_timeout(Default::default()) => {}
            Err(error) => {
                error.causes.iter().for_each(terminal::error);
                self.has_failed = true;
            }
        }
    }

    fn announce(&self, Written { number, profile, completed_sinks, .. }: &Written) {
        let outputs = completed_sinks.iter().filter_map(|place| self.outputs.get(*place));
        let paths = outputs.filter_map(|it| {
            Some(FileSink::paths(&FileSink::numbered_path(&it.path, *number)?, it.format, profile))
        });
        let paths: Vec<_> = paths.flatten().map(|path| path.display().to_string()).collect();
        if paths.is_empty() {
            return terminal::warn(
                "nothing was written, since standard output, pipes, devices and Parquet have no numbered copy",
            );
        }
        let seconds = profile.duration().as_secs_f64();
        terminal::note(format_args!(
            "wrote the last {seconds:.1} s to {}: {}",
            paths.join(", "),
            profile.quality()
        ));
    }
}
