//! `stackreel top`: the costliest functions, threads or files, live.

mod ranking;
mod screen;
mod state;

use std::io::{self, IsTerminal, Write};
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use screen::Screen;
use stackreel::pipeline::{Event, Sink};
use stackreel::{Profile, Profiler};
use state::{State, Window};

use crate::flags::values::{self, TimeLimit};
use crate::flags::{self, LiveFlags};
use crate::run::{Action, DOWNLOAD_GRACE, Subject};
use crate::stdio::{StandardOutput, is_pipe_closed};
use crate::terminal;

/// How soon a key is noticed.
const PERIOD: Duration = Duration::from_millis(50);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const PRINTED_ROWS: usize = 20;

#[derive(Args)]
#[command(mut_arg("duration", |it| it.help("10s, 1m30s, 500ms, seconds, or forever [default: forever]")))]
pub struct TopArgs {
    /// Show new figures this often
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = values::duration)]
    interval: Duration,
    /// The view to begin with; without a terminal, the only one to print
    #[arg(long, value_name = "NAME")]
    view: Option<String>,
    /// The value to show, such as samples [default: each view's own]
    #[arg(long, value_name = "NAME")]
    value: Option<String>,
    #[command(flatten)]
    live: LiveFlags,
}

enum Update {
    Interval(Window),
    Warning(String),
}

/// Sends what there is to show from the profiler's thread to the terminal's.
struct UpdateSink {
    value: Option<String>,
    has_scheduler: bool,
    updates: Sender<Update>,
}

impl Sink for UpdateSink {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let Event::Warning(text) = event else { return Ok(()) };
        self.updates.send(Update::Warning(text.clone())).map_err(io::Error::other)
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let mut rankings = ranking::of(profile, self.value.as_deref());
        rankings.extend(self.has_scheduler.then(|| ranking::scheduler(profile)));
        let window = Window { length: profile.duration(), rankings };
        self.updates.send(Update::Interval(window)).map_err(io::Error::other)
    }
}

pub fn run(mut args: TopArgs) -> Result<ExitCode> {
    if args.interval < SHORTEST_INTERVAL {
        bail_usage!("--interval must be at least 100ms");
    }
    let LiveFlags { target, modes, sampling, processing } = &mut args.live;
    sampling.duration.get_or_insert(TimeLimit(None));
    let live = sampling.live(modes, processing, target.attached().is_none());
    let view = args.view.as_deref();
    flags::check_view_and_value(view, args.value.as_deref(), &live.views())?;
    let (resolver, downloads) = processing.resolver()?;

    let has_screen = Screen::is_available();
    let mut subject = Subject::new(&target.command, sampling.user.as_deref(), target.attached())?;
    let command_output = match &mut subject {
        Subject::Launch(command) if has_screen => Some(redirect_to_file(command)?),
        _ => None,
    };
    let (source, mut supervisor) = subject.start(&live)?;
    let (sender, updates) = mpsc::channel();
    let sink = UpdateSink { value: args.value.clone(), has_scheduler: modes.pmu, updates: sender };
    let builder = processing.configure(Profiler::builder(source).resolver(resolver), Default::default());
    let profiler = builder.interval(args.interval).sink(sink).start()?;

    let screen = has_screen.then(Screen::enter).transpose()?;
    let mut ui = Ui { state: State::default(), screen, drawn_size: None, view, updates };
    let shown = supervisor.run(profiler.handle(), PERIOD, |phase| {
        let action = ui.refresh()?;
        if phase.is_ending() || action != Action::Continue {
            downloads.give_up_after(DOWNLOAD_GRACE);
        }
        Ok(action)
    });
    // If drawing failed, the run is still going.
    downloads.give_up_after(DOWNLOAD_GRACE);
    let ended = profiler.stop();
    let closed = ui.close();
    let status = supervisor.finish(true);
    if let Some(file) = command_output {
        io::copy(&mut file.reopen()?, &mut io::stderr())?;
    }
    shown?;
    closed?;
    ended?;
    status
}

/// Keeps a launched command off the terminal while `top` has it. Its output is shown at the end.
fn redirect_to_file(command: &mut Command) -> io::Result<tempfile::NamedTempFile> {
    let file = tempfile::NamedTempFile::new()?;
    command.stdout(file.as_file().try_clone()?);
    if io::stderr().is_terminal() {
        command.stderr(file.as_file().try_clone()?);
    }
    if io::stdin().is_terminal() {
        command.stdin(Stdio::null());
    }
    Ok(file)
}

/// Shows the updates on the screen, or prints them as text if there is none.
struct Ui<'a> {
    state: State,
    screen: Option<Screen>,
    drawn_size: Option<(usize, usize)>,
    view: Option<&'a str>,
    updates: Receiver<Update>,
}

impl Ui<'_> {
    fn refresh(&mut self) -> io::Result<Action> {
        let keys = self.screen.as_ref().map_or_else(Vec::new, Screen::keys);
        keys.iter().for_each(|key| self.state.press(*key));
        let has_changed = self.take_updates()? || !keys.is_empty();
        if keys.contains(&b'q') || is_pipe_closed() {
            return Ok(Action::Terminate);
        }
        if let Some(screen) = &self.screen {
            let size = screen.size();
            if self.drawn_size.replace(size) != Some(size) || has_changed {
                screen.draw(&self.state.lines(size))?;
            }
        }
        Ok(Action::Continue)
    }

    /// Returns whether there were any.
    fn take_updates(&mut self) -> io::Result<bool> {
        let mut has_any = false;
        for update in self.updates.try_iter() {
            has_any = true;
            match update {
                Update::Warning(text) if self.state.warnings.contains(&text) => {}
                Update::Warning(text) => {
                    if self.screen.is_none() {
                        terminal::warn(&text);
                    }
                    self.state.warnings.push(text);
                }
                Update::Interval(interval) => {
                    if self.screen.is_none() {
                        StandardOutput
                            .write_all(interval.text(self.view, "last", PRINTED_ROWS).as_bytes())?;
                    }
                    self.state.add(interval, self.view);
                }
            }
        }
        Ok(has_any)
    }

    /// Restores the terminal, and prints the sums of the whole run.
    fn close(mut self) -> io::Result<()> {
        self.take_updates()?;
        if self.screen.map(drop).is_some() {
            self.state.warnings.iter().for_each(terminal::warn);
        }
        StandardOutput.write_all(self.state.total.text(self.view, "all", PRINTED_ROWS).as_bytes())
    }
}
