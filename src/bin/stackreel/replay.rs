//! `stackreel replay`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use stackreel::pipeline::Filter;
use stackreel::sinks::Format;
use stackreel::sources::{Replay, ReplayError};

use crate::args::{self, WrongCall};
use crate::outputs::{Output, STANDARD_STREAM};
use crate::run::Run;
use crate::signals;

pub fn replay(args: args::Replay) -> Result<ExitCode> {
    if args.files.iter().filter(|path| is_standard(path)).count() > 1 {
        bail!(WrongCall("standard input can be read only once".into()));
    }
    let printed = (STANDARD_STREAM.into(), args.outputs.format.unwrap_or(Format::Top));
    let mut outputs = args.outputs.plan(args.function.is_none().then_some(printed).into_iter().collect())?;
    if let Some(name) = &args.function {
        if outputs.iter().any(Output::is_standard_output) {
            bail!(WrongCall("--function prints to standard output, so nothing else can go there".into()));
        }
        outputs.push(args.outputs.function(name)?);
    }
    let is_output = |path: &Path| !is_standard(path) && outputs.iter().any(|output| output.replaces(path));
    if let Some(path) = args.files.iter().find(|path| is_output(path)) {
        bail!(WrongCall(format!("{} is both read and written; choose another output", path.display())));
    }
    let looks_at_frames = !args.filters.focus.is_empty() || !args.filters.ignore.is_empty();
    if looks_at_frames && outputs.iter().any(|output| output.format.is_capture()) {
        bail!(WrongCall(
            "a capture is written before frames have names, so --focus and --ignore cannot apply to it"
                .into()
        ));
    }
    if args.scrub && !outputs.iter().any(|output| output.format.is_capture()) {
        bail!(WrongCall("--scrub needs a capture to write, such as -o clean.reel".into()));
    }
    let filter = filter(&args.filters)?;
    let mut run = Run::prepare(outputs, args.outputs.selection(), &args.processing)?;
    run.filter = filter;

    let source = open(&args.files)?;
    signals::survive_file_limit()?;
    // Other signals keep their meaning: the profile of half a file is no result.
    let outcome = run.run(source, &args.processing, "reading", None)?;
    Ok(if outcome.succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn is_standard(path: &Path) -> bool {
    path == Path::new(STANDARD_STREAM)
}

/// What messages call an input.
pub fn name(path: &Path) -> String {
    if is_standard(path) { "standard input".into() } else { path.display().to_string() }
}

pub fn open(paths: &[PathBuf]) -> Result<Replay, ReplayError> {
    paths.iter().try_fold(Replay::new(), |source, path| match is_standard(path) {
        true => source.reader(&name(path), std::io::stdin()),
        false => source.file(path),
    })
}

pub fn filter(
    args::Filters { pid, thread, from, until, focus, ignore }: &args::Filters,
) -> Result<Option<Filter>, WrongCall> {
    if until.is_some_and(|until| until <= from.unwrap_or_default()) {
        return Err(WrongCall("--until must be later than --from".into()));
    }
    let mut filter = pid.iter().copied().fold(Filter::new().from(from.unwrap_or_default()), Filter::pid);
    filter = thread.iter().map(String::as_str).fold(filter, Filter::thread);
    filter = until.iter().copied().fold(filter, Filter::until);
    for (flag, patterns, add) in
        [("--focus", focus, Filter::focus as fn(_, _) -> _), ("--ignore", ignore, Filter::ignore)]
    {
        filter = patterns
            .iter()
            .map(String::as_str)
            .try_fold(filter, add)
            .map_err(|it| WrongCall(format!("{flag}: {it}")))?;
    }
    let is_empty =
        pid.is_empty() && from.or(*until).is_none() && [thread, focus, ignore].iter().all(|it| it.is_empty());
    Ok(Some(filter).filter(|_| !is_empty))
}
