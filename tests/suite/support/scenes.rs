//! What the tests of the languages share. Each has a program of scenes in `tests/programs`.

use std::path::Path;

/// The number of the line of that program which ends in `comment`.
pub fn line_ending_in(program: &str, comment: &str) -> usize {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(program);
    std::fs::read_to_string(path).unwrap().lines().position(|it| it.ends_with(comment)).unwrap() + 1
}

/// A folder with a copy of `script`, if `interpreter` is there to run it and it can be sampled.
#[cfg(feature = "cli")]
pub fn with_script(interpreter: &str, script: &str) -> Option<super::Scratch> {
    let scratch = (super::has_program(interpreter) && super::can_sample()).then(super::Scratch::new)?;
    scratch.write(script, std::fs::read(super::program_source(script)).unwrap());
    Some(scratch)
}

/// Each major version of `program` that the script `tests/FOLDER.sh` has installed, and its path.
#[cfg(feature = "cli")]
pub fn installed_versions(folder: &str, program: &str) -> Vec<(u32, String)> {
    let versions = std::fs::read_dir(format!("{}/target/{folder}", env!("CARGO_MANIFEST_DIR")));
    let found = Vec::from_iter(versions.into_iter().flatten().flatten().filter_map(|it| {
        Some((it.file_name().to_str()?.parse().ok()?, format!("{}/bin/{program}", it.path().display())))
    }));
    super::requires(&format!("tests/{folder}.sh to be run"), !found.is_empty());
    found
}
