//! Starts a command so that it is sampled from its first instruction.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use super::sampling::LiveError;

/// Forks, and lets the child exec once `prepare` has succeeded for its pid.
///
/// `spawn` returns only after the exec, so `prepare` gets a thread. It is not the other way round,
/// since a child can ask to be killed when the thread that made it ends.
pub(super) fn spawn_gated<T: Send>(
    mut command: Command,
    prepare: impl FnOnce(u32) -> Result<T, LiveError> + Send,
) -> Result<(T, Child), LiveError> {
    let program = command.get_program().to_owned();
    let failed = |cause| LiveError::Launch { program: program.clone().into(), cause };
    let (mut pid_in, mut pid_out) = io::pipe().map_err(failed)?;
    let (mut gate_in, mut gate_out) = io::pipe().map_err(failed)?;
    let gate_out_fd = gate_out.as_raw_fd();
    let wait_at_gate = move || {
        // SAFETY: this is the child's copy, which nothing else uses. With it closed, the gate
        // reads as ended if the parent fails or dies.
        unsafe { libc::close(gate_out_fd) };
        pid_out.write_all(&std::process::id().to_ne_bytes())?;
        gate_in.read_exact(&mut [0])
    };
    // SAFETY: the closure makes only system calls that are safe after `fork`, and does not allocate.
    unsafe { command.pre_exec(wait_at_gate) };

    std::thread::scope(|scope| {
        let prepared = scope.spawn(move || {
            let mut pid = [0; 4];
            pid_in.read_exact(&mut pid).ok()?;
            Some(prepare(u32::from_ne_bytes(pid)).inspect(|_| drop(gate_out.write_all(&[1]))))
        });
        let child = command.spawn();
        // Closes this side's end of the pid's pipe, in case no child came to write to it.
        drop(command);
        match (prepared.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), child) {
            (Some(Err(error)), _) => Err(error),
            (_, Err(cause)) => Err(failed(cause)),
            (Some(Ok(prepared)), Ok(child)) => Ok((prepared, child)),
            (None, Ok(_)) => Err(failed(io::Error::other("it was killed before it began"))),
        }
    })
}
