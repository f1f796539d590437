//! Python in text: frames in other profilers' files, and the interpreter's command line.

use super::plumbing::PYTHON;
use crate::pipeline::{FrameKind, Symbol};
use crate::runtimes::{is_dotted, split_frame};

/// Reads `function (file.py:LINE)`, `[task NAME]` and `[greenlet NAME]`, as stackreel writes them.
pub(super) fn parse_frame(symbol: &mut Symbol) -> Option<FrameKind> {
    let is_python = |file: &str| file.ends_with(".py") || file.starts_with("<frozen ") || file == "<string>";
    let name = &*symbol.function;
    if symbol.file.is_none()
        && name.ends_with(']')
        && (name.starts_with("[task ") || name.starts_with("[greenlet "))
    {
        return Some(FrameKind::Task(&PYTHON));
    }
    split_frame(symbol, is_python).then_some(FrameKind::Managed(&PYTHON))
}

pub(super) fn is_launcher(program: &str) -> bool {
    ["python", "pypy"].iter().any(|name| program.starts_with(name))
}

/// The module of the interpreter's own `-m`, and its argument's index. A script may have an `-m` too.
pub(super) fn main_module<'a>(arguments: &[&'a str]) -> Option<(usize, &'a str)> {
    let mut rest = arguments.iter().copied().enumerate();
    loop {
        let (index, word) = rest.next()?;
        // The only long option that has a value. The others, such as `--version`, run no code.
        if word == "--check-hash-based-pycs" {
            rest.next()?;
            continue;
        }
        let letters = word.strip_prefix('-').filter(|it| !it.is_empty() && !it.starts_with('-'))?;
        // Of joined options such as `-um`, the first that takes a value takes the rest of the word.
        let Some(at) = letters.find(['c', 'm', 'W', 'X']) else { continue };
        let value =
            Some((index, &letters[at + 1..])).filter(|it| !it.1.is_empty()).or_else(|| rest.next())?;
        match letters.as_bytes()[at] {
            b'm' => return is_dotted(value.1).then_some(value),
            b'c' => return None,
            _ => {}
        }
    }
}

/// WSGI and ASGI servers take an application as `package.module:name`.
pub(super) fn application_module<'a>(
    argument: &'a str,
    is_file: &mut dyn FnMut(&str) -> bool,
) -> Option<&'a str> {
    let (module, _) = argument.split_once(':').filter(|(module, _)| is_dotted(module))?;
    let path = module.replace('.', "/");
    (is_file(&format!("{path}.py")) || is_file(&format!("{path}/__init__.py"))).then_some(module)
}
