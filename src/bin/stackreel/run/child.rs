//! The launched command: what it inherits, and how it ends.

use std::ffi::{CString, OsString};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::unistd::{self, User};
use rustix::process::{self, Pid, Resource, Rlimit};

use super::signals::{Signal, Signals};
use crate::{stdio, terminal};

/// Raises the soft limit on open files to the hard one, and returns the limit from before.
pub fn raise_file_limit() -> Rlimit {
    let inherited = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: inherited.maximum, ..inherited });
    inherited
}

/// The command in `words`, which will run with `file_limit` and the signal dispositions from before.
pub fn command(words: &[OsString], user: Option<&str>, file_limit: Rlimit) -> Result<Command> {
    let mut command = crate::allocator::command(&words[0]);
    command.args(&words[1..]);
    // While SIGCHLD is ignored, the kernel keeps no exit status.
    // SAFETY: no handler is installed, and the closure makes only two system calls.
    unsafe {
        let inherited = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        command.pre_exec(move || {
            libc::signal(libc::SIGCHLD, inherited);
            Ok(process::setrlimit(Resource::Nofile, file_limit)?)
        });
    }
    if let Some(name) = user {
        run_as(&mut command, name)?;
    }
    Ok(command)
}

fn run_as(command: &mut Command, name: &str) -> Result<()> {
    let found = match name.parse() {
        Ok(uid) => User::from_uid(unistd::Uid::from_raw(uid)),
        Err(_) => User::from_name(name),
    };
    let user = found?.with_context(|| format!("there is no user {name}"))?;
    if user.uid == unistd::geteuid() {
        return Ok(());
    }
    if !unistd::geteuid().is_root() {
        bail!("only root can run a command as {name}");
    }
    let (uid, gid, groups) =
        (user.uid, user.gid, unistd::getgrouplist(&CString::new(&*user.name)?, user.gid)?);
    command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    let become_user = move || {
        unistd::setgroups(&groups)?;
        unistd::setgid(gid)?;
        Ok(unistd::setuid(uid)?)
    };
    // SAFETY: the closure makes three system calls, and does not allocate.
    unsafe { command.pre_exec(become_user) };
    Ok(())
}

/// Passes on a signal that was meant to end this process, and so the command with it.
fn forward(child: &Child, signal: Signal) {
    if let (Some(number), false) = (process::Signal::from_named_raw(signal.number), signal.is_from_terminal) {
        let _ = process::kill_process(Pid::from_child(child), number);
    }
}

/// Waits for the command, which may outlast the recording, and returns its status as a shell would.
pub fn wait(mut child: Child, signals: &mut Signals, mut stopped_by: Option<Signal>) -> Result<ExitCode> {
    let mut is_announced = stopped_by.is_some() || stdio::is_pipe_closed();
    loop {
        if let Some(status) = child.try_wait().context("cannot wait for the command")? {
            return Ok(ExitCode::from(
                status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8
            ));
        }
        stopped_by.take().into_iter().chain(signals.arrived()).for_each(|signal| forward(&child, signal));
        if !std::mem::replace(&mut is_announced, true) {
            terminal::note("the recording is over; waiting for the command to end");
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
