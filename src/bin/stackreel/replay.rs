//! `stackreel replay`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use stackreel::sinks::Format;
use stackreel::sources::Replay;

use crate::args::{self, WrongCall};
use crate::outputs::{STANDARD_STREAM, is_same};
use crate::run::Run;
use crate::signals;

pub fn replay(args: args::Replay) -> Result<ExitCode> {
    let is_standard = |path: &Path| path == Path::new(STANDARD_STREAM);
    if args.files.iter().filter(|path| is_standard(path)).count() > 1 {
        bail!(WrongCall("standard input can be read only once".into()));
    }
    let outputs =
        args.outputs.plan(vec![(STANDARD_STREAM.into(), args.outputs.format.unwrap_or(Format::Top))])?;
    let is_output =
        |path: &Path| !is_standard(path) && outputs.iter().any(|output| is_same(&output.path, path));
    if let Some(path) = args.files.iter().find(|path| is_output(path)) {
        bail!(WrongCall(format!("{} is both read and written; choose another output", path.display())));
    }
    let run = Run::prepare(outputs, args.outputs.selection())?;

    let source = args.files.iter().try_fold(Replay::new(), |source, path| match is_standard(path) {
        true => source.reader("standard input", std::io::stdin()),
        false => source.file(path),
    })?;
    signals::survive_file_limit()?;
    // Other signals keep their meaning: the profile of half a file is no result.
    let outcome = run.run(source, &args.processing, "reading", None)?;
    Ok(if outcome.succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
