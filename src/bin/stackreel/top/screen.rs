//! The terminal while `top` has it.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use console::{Term, pad_str};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

/// To the alternate screen with no cursor, and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE: &str = "\x1b[?25h\x1b[?1049l";

/// Puts the terminal back when it is dropped.
pub struct Screen {
    /// How the keyboard was set, if standard input is one.
    keyboard: Option<Termios>,
}

impl Screen {
    /// Whether standard output is a terminal that can be drawn on.
    pub fn is_there() -> bool {
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
    }

    pub fn enter() -> io::Result<Self> {
        let screen = Self { keyboard: termios::tcgetattr(io::stdin()).ok() };
        if let Some(mut keyboard) = screen.keyboard.clone() {
            // Ctrl-C stays a signal. Ctrl-Z and Ctrl-\ would leave the terminal in this state.
            keyboard.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO);
            keyboard.special_codes[SpecialCodeIndex::VMIN] = 1;
            keyboard.special_codes[SpecialCodeIndex::VSUSP] = libc::_POSIX_VDISABLE;
            keyboard.special_codes[SpecialCodeIndex::VQUIT] = libc::_POSIX_VDISABLE;
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &keyboard)?;
        }
        io::stdout().write_all(ENTER.as_bytes())?;
        Ok(screen)
    }

    /// Its rows and columns.
    pub fn size(&self) -> (usize, usize) {
        let (rows, columns) = Term::stdout().size();
        (rows.into(), columns.into())
    }

    /// Shows `lines`, the second in reverse video.
    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        let width = self.size().1.saturating_sub(1).max(1);
        let rows = lines.iter().zip(1..).map(|(line, row)| {
            let style = if row == 2 { "7" } else { "0" };
            let line = pad_str(line, width, console::Alignment::Left, Some("…"));
            format!("\x1b[{row};1H\x1b[{style}m{line}\x1b[0m\x1b[K")
        });
        let mut output = io::stdout().lock();
        output.write_all(rows.collect::<String>().as_bytes())?;
        output.flush()
    }

    /// The keys that are pressed within `timeout`, as soon as there is one.
    pub fn keys(&self, timeout: Duration) -> Vec<u8> {
        let (input, mut keys) = (io::stdin(), [0; 64]);
        let mut waits: Vec<_> = self.keyboard.iter().map(|_| PollFd::new(&input, PollFlags::IN)).collect();
        if rustix::event::poll(&mut waits, Timespec::try_from(timeout).ok().as_ref()) != Ok(1) {
            return Vec::new();
        }
        match rustix::io::read(&input, &mut keys) {
            Ok(count @ 1..) => keys[..count].into(),
            // The terminal is gone.
            _ => b"q".into(),
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if let Some(keyboard) = &self.keyboard {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, keyboard);
        }
        let _ = io::stdout().write_all(LEAVE.as_bytes()).and_then(|()| io::stdout().flush());
    }
}
