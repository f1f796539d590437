//! The terminal while `top` draws on it.

use std::io::{self, IsTerminal, Write};

use console::{Alignment, pad_str};
use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Signal, kill_current_process_group};

const CTRL_C: u8 = 3;

/// Restores the terminal when it is dropped.
pub struct Screen {
    /// Whether standard input is a terminal. If not, it is left to a launched command.
    has_keyboard: bool,
}

impl Screen {
    /// Whether standard output is a terminal that can be drawn on.
    pub fn is_available() -> bool {
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
    }

    pub fn enter() -> io::Result<Self> {
        let screen = Self { has_keyboard: io::stdin().is_terminal() };
        if screen.has_keyboard {
            terminal::enable_raw_mode()?;
        }
        execute!(io::stdout(), EnterAlternateScreen, Hide)?;
        Ok(screen)
    }

    /// Its rows and columns. A serial console reports 0 for both.
    pub fn size(&self) -> (usize, usize) {
        let (columns, rows) = terminal::size().ok().filter(|it| it.0 > 0 && it.1 > 0).unwrap_or((80, 24));
        (rows.into(), columns.into())
    }

    /// Shows `lines`, the second in reverse video.
    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        let (width, mut frame) = (self.size().1.saturating_sub(1).max(1), Vec::new());
        for (line, row) in lines.iter().zip(0..=u16::MAX) {
            let style = SetAttribute(if row == 1 { Attribute::Reverse } else { Attribute::Reset });
            queue!(frame, MoveTo(0, row), style, Print(pad_str(line, width, Alignment::Left, Some("…"))))?;
            queue!(frame, SetAttribute(Attribute::Reset), Clear(ClearType::UntilNewLine))?;
        }
        io::stdout().write_all(&frame).and_then(|()| io::stdout().flush())
    }

    /// The keys that were pressed since the last call. This does not use crossterm's `event::poll`, which
    /// never returns once the terminal has hung up.
    pub fn keys(&self) -> Vec<u8> {
        let (input, mut keys) = (io::stdin(), [0; 64]);
        let poll =
            || rustix::event::poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&Timespec::default()));
        if !self.has_keyboard || poll() != Ok(1) {
            return Vec::new();
        }
        // The end of input means that the terminal has hung up.
        let Ok(count @ 1..) = rustix::io::read(&input, &mut keys) else { return b"q".into() };
        if keys[..count].contains(&CTRL_C) {
            // In raw mode the terminal does not send the signal itself.
            let _ = kill_current_process_group(Signal::INT);
        }
        keys[..count].into()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
    }
}
