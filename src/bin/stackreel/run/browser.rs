//! Opens a page in the user's browser.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::{Uid, User};

use crate::{sudo, terminal};

/// Starts a browser, and does not wait for it. The page is written, so a failure is only a warning.
pub fn open(page: &Path) {
    let named = std::env::var("BROWSER").unwrap_or_default();
    let mut words = named.split(':').next().unwrap_or_default().split_whitespace();
    let program = words.next().unwrap_or("xdg-open");
    // An absolute path cannot pass for a flag or a URL.
    let started = std::path::absolute(page).and_then(|page| {
        let mut command = crate::allocator::command(program);
        command.args(words.filter(|word| *word != "%s")).arg(page).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if let Some((user, group)) = sudo::caller() {
            as_caller(&mut command, user, group);
        }
        command.spawn()
    });
    if let Err(error) = started {
        let page = page.display();
        terminal::warn(format_args!("cannot open {page} with {program}: {error}; set BROWSER"));
    }
}

/// Runs the browser as the user who ran `sudo`, and restores the variables of their desktop session.
fn as_caller(command: &mut Command, user: u32, group: u32) {
    command.uid(user).gid(group);
    if let Ok(Some(found)) = User::from_uid(Uid::from_raw(user)) {
        command.env("HOME", &found.dir).env("USER", &found.name).env("LOGNAME", &found.name);
    }
    command.env("XDG_RUNTIME_DIR", format!("/run/user/{user}"));
}
