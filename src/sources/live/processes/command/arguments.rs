//! Chooses the words of a command line that may be shown. Any argument can be a secret, so one is
//! shown only if it is known to name a file, a module or a main class.

use std::collections::HashSet;

use crate::runtimes::BUILT_IN;

/// So that a linker's thousands of arguments cost little, and a label stays readable.
const MAX_LOOK_UPS: usize = 128;
const MAX_SHOWN: usize = 8;

/// After an option with one of these in its name, a file of the same name as the value is chance.
const SECRET_OPTIONS: [&str; 7] = ["pass", "pw", "secret", "token", "key", "auth", "cred"];

/// Those of `program`'s arguments that may be shown, in order and each once. `is_file` says whether a path leads to a
/// regular file.
pub(crate) fn shown<'a>(
    program: &str,
    arguments: &[&'a str],
    is_file: &dyn Fn(&str) -> bool,
) -> Vec<&'a str> {
    let entry = BUILT_IN.iter().find_map(|it| it.entry_argument(program, arguments));
    let mut look_ups = 0..MAX_LOOK_UPS;
    let mut is_file = |path: &str| look_ups.next().is_some() && is_file(path);
    let mut choose = |index: usize| {
        let (option, value) = option_and_value(arguments, index)?;
        if is_about_a_secret(option) || value.is_empty() {
            None
        } else if is_file(value) {
            Some(value)
        } else {
            BUILT_IN.iter().find_map(|it| it.module_argument(program, value, &mut is_file))
        }
    };
    let each = |index| entry.filter(|(at, _)| *at == index).map(|(_, name)| name).or_else(|| choose(index));
    let mut seen = HashSet::new();
    (0..arguments.len()).filter_map(each).filter(|word| seen.insert(*word)).take(MAX_SHOWN).collect()
}

/// An argument's value and the option, if any, that it may belong to; or `None` for a mere option.
fn option_and_value<'a>(arguments: &[&'a str], index: usize) -> Option<(&'a str, &'a str)> {
    match arguments[index] {
        long if long.starts_with("--") => long.split_once('='),
        short if short.starts_with('-') => None,
        plain => {
            let before = arguments[..index].last().filter(|it| it.starts_with('-') && !it.contains('='));
            Some((before.copied().unwrap_or_default(), plain))
        }
    }
}

fn is_about_a_secret(option: &str) -> bool {
    let option = option.to_ascii_lowercase();
    option == "-p" || SECRET_OPTIONS.iter().any(|word| option.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(line: &str) -> String {
        let files = ["foo.c", "app.jar", "app.py", "shop/wsgi.py", "/etc/a.conf", "admin", "A.java"];
        let words: Vec<_> = line.split(' ').collect();
        shown(words[0], &words[1..], &|path| files.contains(&path)).join(" ")
    }

    #[test]
    fn only_files_modules_and_main_classes_are_shown() {
        for (line, expected) in [
            ("cc1 -quiet -DKEY=s3cret -I include foo.c -dumpbase foo.c -o /tmp/x.s", "foo.c"),
            ("db --password=s3cret --token s3cret -ps3cret pg://a:s3cret@db/foo.c KEY=foo.c s3cret.c", ""),
            ("db --config=/etc/a.conf -Dpw=foo.c", "/etc/a.conf"),
            ("db --Password admin --api-key=admin -p admin --key=1 foo.c", "foo.c"),
            ("sh -c s3cret", ""),
            ("python3 -c s3cret -m s3cret", ""),
            ("python3 -cm s3cret", ""),
            ("python3 app.py -m s3cret", "app.py"),
            ("python3 - -m s3cret", ""),
            ("python3.12 -X dev -Wignore::m -um http.server s3cret", "http.server"),
            ("python -mgunicorn shop.wsgi:app user:s3cret", "gunicorn shop.wsgi"),
            ("git commit -m s3cret", ""),
            ("java -Dpw=s3cret -cp x com.shop.Main s3cret", "com.shop.Main"),
            ("java --add-opens a/b=c --class-path=x -cp app.jar Main", "app.jar Main"),
            ("java -jar app.jar s3cret", "app.jar"),
            ("java -jar missing.jar s3cret", ""),
            ("java @options s3cret", ""),
            ("java -p mods -m shop/shop.Main s3cret", "shop/shop.Main"),
            ("java --module=shop s3cret", "shop"),
            ("java A.java s3cret", "A.java"),
        ] {
            assert_eq!(show(line), expected, "{line}");
        }
    }

    #[test]
    fn a_long_line_takes_few_look_ups() {
        let asked = std::cell::Cell::new(0);
        let is_file = |_: &str| asked.replace(asked.get() + 1) == usize::MAX;
        assert_eq!((shown("ld", &["a.o"; 5000], &is_file).len(), asked.get()), (0, MAX_LOOK_UPS));
        let letters: Vec<_> = "a b c d e f g h i j".split(' ').collect();
        assert_eq!(shown("ld", &letters, &|_| true), letters[..MAX_SHOWN]);
    }
}
