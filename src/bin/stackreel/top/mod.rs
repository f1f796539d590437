//! `stackreel top`: the costliest functions, threads or files, live.

mod board;
mod screen;
mod sheet;

use std::io::{self, IsTerminal, Write};
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Result, bail};
use board::{Board, Span};
use clap::Args;
use screen::Screen;
use stackreel::pipeline::{Event, Sink};
use stackreel::{Handle, Profile};

use crate::args::{Modes, Processing, Sampling, Target, WrongCall};
use crate::signals::{Signal, Signals};
use crate::values::{self, Length};
use crate::{child, live, run, selection, terminal};

const TICK: Duration = Duration::from_millis(50);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const PRINTED_ROWS: usize = 20;

#[derive(Args)]
#[command(mut_arg("duration", |it| it.help("10s, 1m30s, 500ms, seconds, or forever [default: forever]")))]
pub struct Top {
    /// Show new figures this often
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = values::duration)]
    interval: Duration,
    /// The view to begin with; without a terminal, the only one to print
    #[arg(long, value_name = "NAME")]
    view: Option<String>,
    /// The value to show, such as samples [default: each view's own]
    #[arg(long, value_name = "NAME")]
    value: Option<String>,
    #[command(flatten, next_help_heading = "Target")]
    target: Target,
    #[command(flatten, next_help_heading = "Modes, which combine")]
    modes: Modes,
    #[command(flatten, next_help_heading = "Sampling")]
    sampling: Sampling,
    #[command(flatten)]
    processing: Processing,
}

enum News {
    Interval(Span),
    Warning(String),
}

/// Sends what there is to show from the profiler's thread to the terminal's.
struct Feed {
    value: Option<String>,
    has_scheduler: bool,
    news: Sender<News>,
}

impl Sink for Feed {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let Event::Warning(text) = event else { return Ok(()) };
        self.news.send(News::Warning(text.clone())).map_err(io::Error::other)
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let mut sheets = sheet::of(profile, self.value.as_deref());
        sheets.extend(self.has_scheduler.then(|| sheet::scheduler(profile)));
        self.news.send(News::Interval(Span { length: profile.duration(), sheets })).map_err(io::Error::other)
    }
}

pub fn top(mut args: Top) -> Result<ExitCode> {
    if args.interval < SHORTEST_INTERVAL {
        bail!(WrongCall("--interval must be at least 100ms".into()));
    }
    args.sampling.duration.get_or_insert(Length(None));
    let is_launched = !args.target.command.is_empty();
    let live = live::settings(&args.modes, &args.sampling, is_launched);
    selection::check_names(args.view.as_deref(), args.value.as_deref(), &live.views())?;
    let ((resolver, downloads), file_limit) =
        (crate::symbols::resolver(&args.processing)?, child::raise_file_limit());

    let has_screen = Screen::is_there();
    let (source, launched, held_output) = if is_launched {
        let mut command = child::command(&args.target.command, args.sampling.user.as_deref(), file_limit)?;
        let held_output = has_screen.then(|| keep_off_the_terminal(&mut command)).transpose()?;
        let (source, launched) = live.launch(command)?;
        (source, Some(launched), held_output)
    } else {
        (live.attach(live::target(&args.target))?, None, None)
    };
    let mut signals = Signals::catch()?;
    let (news, received) = mpsc::channel();
    let feed = Feed { value: args.value.clone(), has_scheduler: args.modes.pmu, news };
    let builder = stackreel::Profiler::builder(source).resolver(resolver);
    let profiler = run::configure(builder, &args.processing, Default::default())
        .interval(args.interval)
        .sink(feed)
        .start()?;

    let screen = has_screen.then(Screen::enter).transpose()?;
    let mut watcher =
        Watcher { board: Board::default(), screen, view: args.view.as_deref(), stopped_by: None };
    let watched = watcher.watch(profiler.handle(), &received, &mut signals);
    downloads.give_up_after(crate::symbols::LAST_DOWNLOADS);
    let ended = profiler.stop();
    let Watcher { board, screen, stopped_by, .. } = watcher;
    if screen.map(drop).is_some() {
        board.warnings.iter().for_each(|text| terminal::note(format_args!("warning: {text}")));
    }
    let printed = print(&board.total.text(args.view.as_deref(), "all", PRINTED_ROWS));
    let status = launched.map(|launched| child::wait(launched, &mut signals, stopped_by)).transpose();
    if let Some(file) = held_output {
        io::copy(&mut file.reopen()?, &mut io::stderr())?;
    }
    watched.and(printed)?;
    ended?;
    Ok(status?.unwrap_or(ExitCode::SUCCESS))
}

/// Has the command's output to the terminal wait in a file, since the screen and the keys are taken.
fn keep_off_the_terminal(command: &mut Command) -> io::Result<tempfile::NamedTempFile> {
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

/// Returns whether anyone still reads.
fn print(text: &str) -> io::Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

struct Watcher<'a> {
    board: Board,
    screen: Option<Screen>,
    view: Option<&'a str>,
    stopped_by: Option<Signal>,
}

impl Watcher<'_> {
    /// Returns when the run is over, and all its news have been taken.
    fn watch(&mut self, handle: &Handle, news: &Receiver<News>, signals: &mut Signals) -> io::Result<()> {
        let mut drawn_size = None;
        loop {
            let keys = self.screen.as_ref().map_or_else(Vec::new, |screen| screen.keys(TICK));
            let is_over = handle.wait_timeout(if self.screen.is_some() { Duration::ZERO } else { TICK });
            keys.iter().for_each(|key| self.board.press(*key));
            let (mut is_wanted, mut has_changed) = (!keys.contains(&b'q'), !keys.is_empty());
            for news in news.try_iter() {
                (is_wanted, has_changed) = (self.take(news)? && is_wanted, true);
            }
            if is_over {
                return Ok(());
            }
            // A launched command ends with it, as it does after Ctrl-C.
            let quit = (!is_wanted).then_some(Signal { number: libc::SIGTERM, is_from_terminal: false });
            if let Some(signal) = signals.arrived().next().or(quit) {
                self.stopped_by.get_or_insert(signal);
                handle.stop();
            }
            if let Some(screen) = &self.screen
                && (drawn_size.replace(screen.size()) != drawn_size || has_changed)
            {
                screen.draw(&self.board.lines(screen.size()))?;
            }
        }
    }

    /// Returns whether anyone still reads.
    fn take(&mut self, news: News) -> io::Result<bool> {
        match news {
            News::Warning(text) if self.board.warnings.contains(&text) => {}
            News::Warning(text) => {
                if self.screen.is_none() {
                    terminal::note(format_args!("warning: {text}"));
                }
                self.board.warnings.push(text);
            }
            News::Interval(interval) => {
                let text = self.screen.is_none().then(|| interval.text(self.view, "last", PRINTED_ROWS));
                self.board.add(interval, self.view);
                return text.map_or(Ok(true), |text| print(&text));
            }
        }
        Ok(true)
    }
}
