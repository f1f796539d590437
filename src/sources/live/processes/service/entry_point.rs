//! Names a process by what its interpreter runs: a jar, a main class, a script, a module or an assembly.
//!
//! Any argument can be a secret. So the only one that counts is that which the interpreter's own grammar
//! takes for the code to run, and only if it is a file or has the language's ending.

use std::path::{Path, PathBuf};

use crate::linux::procfs;
use crate::runtimes::BUILT_IN;
use crate::sources::live::processes::command::{command_line, files::is_file_of};

/// The grammar of a command line, from the interpreter's `--help`.
struct Interpreter {
    /// Each may be followed by a version, as in `python3.12`.
    names: &'static [&'static str],
    endings: &'static [&'static str],
    /// The options whose value is the next argument.
    with_value: &'static [&'static str],
    /// The options with which no script is run, so that the arguments after them are anybody's.
    without_script: &'static [&'static str],
    /// Words that may come before the script.
    subcommands: &'static [&'static str],
}

#[rustfmt::skip]
const INTERPRETERS: [Interpreter; 5] = [
    Interpreter {
        names: &["python", "pypy"],
        endings: &[".py", ".pyc", ".pyz"],
        with_value: &["-W", "-X", "--check-hash-based-pycs"],
        without_script: &["-c", "-m"],
        subcommands: &[],
    },
    Interpreter {
        names: &["node", "nodejs"],
        endings: &[".js", ".mjs", ".cjs", ".ts", ".mts", ".cts"],
        with_value: &[
            "-r", "--require", "--import", "--loader", "--experimental-loader", "-C", "--conditions", "--title",
            "--env-file", "--env-file-if-exists", "--watch-path", "--inspect-port", "--openssl-config",
            "--tls-keylog", "--redirect-warnings", "--unhandled-rejections", "--disable-warning",
        ],
        without_script: &["-e", "--eval", "-p", "--print", "--run"],
        subcommands: &[],
    },
    Interpreter {
        names: &["ruby"],
        endings: &[".rb"],
        with_value: &["-I", "-r", "-C", "-E", "--encoding", "--enable", "--disable"],
        without_script: &["-e"],
        subcommands: &[],
    },
    Interpreter {
        names: &["php"],
        endings: &[".php", ".phar"],
        with_value: &["-d", "--define", "-c", "--php-ini", "-z", "-S", "--server", "-t", "--docroot"],
        without_script: &["-r", "--run", "-B", "-R", "-E", "-a"],
        subcommands: &[],
    },
    Interpreter {
        names: &["dotnet"],
        endings: &[".dll", ".exe"],
        with_value: &[
            "--runtimeconfig", "--depsfile", "--additionalprobingpath", "--additional-deps", "--fx-version",
            "--roll-forward",
        ],
        without_script: &[],
        subcommands: &["exec"],
    },
];

/// These run whichever application an argument names as `module:object`.
const APPLICATION_SERVERS: [&str; 6] =
    ["gunicorn", "uvicorn", "hypercorn", "daphne", "granian", "waitress-serve"];
/// These run the application in their working directory, or one that an option names.
const APPLICATION_TOOLS: [&str; 2] = ["celery", "flask"];
const MAX_SERVER_ARGUMENTS: usize = 64;

/// Many services have a script of such a name, so its folder is added.
const COMMON_SCRIPTS: [&str; 9] =
    ["asgi", "wsgi", "index", "main", "__main__", "app", "server", "manage", "artisan"];
/// The folders that do not tell one project from another.
const COMMON_FOLDERS: [&str; 8] = ["bin", "build", "current", "dist", "lib", "out", "public", "src"];

/// A worker of Python's `multiprocessing` is the child of its program, or of a fork server that is.
const MAX_WORKER_DEPTH: usize = 8;

/// A worker that Python's `multiprocessing` started goes by the name of the program that it works for.
pub(super) fn of_process(pid: u32) -> Option<String> {
    let lineage = std::iter::successors(Some(pid), |pid| procfs::parent(*pid)).take(MAX_WORKER_DEPTH);
    let (pid, line) =
        lineage.map_while(|pid| Some((pid, command_line(pid)?))).find(|(_, it)| !is_worker(it))?;
    let words: Vec<_> = line.trim_end_matches('\0').split('\0').collect();
    let process = PathBuf::from(format!("/proc/{pid}"));
    let is_file = is_file_of(&process);
    name(&words, &is_file, &|| std::fs::read_link(process.join("cwd")).unwrap_or_default())
}

/// Such a worker runs inline code from `spawn.py`, `forkserver.py` or `resource_tracker.py` in
/// <https://github.com/python/cpython/tree/main/Lib/multiprocessing>.
fn is_worker(line: &str) -> bool {
    line.split_once("\0-c\0").is_some_and(|(_, code)| {
        let code = code.trim_start_matches("import sys; ").strip_prefix("from multiprocessing.");
        code.is_some_and(|it| {
            ["spawn ", "forkserver ", "resource_tracker "].iter().any(|name| it.starts_with(name))
        })
    })
}

/// The name for the command line `words`. `folder` gives the process's working directory.
pub(crate) fn name(
    words: &[&str],
    is_file: &dyn Fn(&str) -> bool,
    folder: &dyn Fn() -> PathBuf,
) -> Option<String> {
    let (program, arguments) = words.split_first()?;
    let of_application = |word: &str| {
        let module = BUILT_IN.iter().find_map(|it| it.module_argument("python", word, &mut |it| is_file(it)));
        module.map(|module| in_project(module, Path::new(module), folder))
    };
    // With setproctitle installed, gunicorn's command line is `gunicorn: worker [module:object]`.
    if let Some(title) = program.strip_prefix("gunicorn: ") {
        return of_application(title.split_once('[')?.1);
    }
    let program = program.rsplit('/').next()?;
    let name = match BUILT_IN.iter().find_map(|it| it.entry_argument(program, arguments)) {
        Some((_, class_or_module)) => class_or_module.into(),
        None if program == "java" => jar(arguments, is_file)?.into(),
        None => {
            let interpreter = INTERPRETERS.iter().find(|it| it.is_called(program))?;
            interpreter.script_name(interpreter.script(arguments, is_file)?, folder)?
        }
    };
    let is_server = APPLICATION_SERVERS.contains(&&*name);
    let application =
        arguments.iter().take(MAX_SERVER_ARGUMENTS).filter(|_| is_server).find_map(|it| of_application(it));
    let of_tool = || APPLICATION_TOOLS.contains(&&*name).then(|| project(&folder().join(&name)))?;
    let of_tool = of_tool().map(|project| format!("{project}/{name}"));
    application.or(of_tool).or(Some(name)).filter(|name| !name.is_empty())
}

/// The nearest folder above `path` whose name tells one project from another.
fn project(path: &Path) -> Option<String> {
    // A deployment's releases are often in folders that are named by their time or version.
    let is_telling = |it: &&str| it.starts_with(char::is_alphabetic) && !COMMON_FOLDERS.contains(it);
    let mut folders = path.ancestors().skip(1).filter_map(Path::file_name).filter_map(|it| it.to_str());
    folders.find(is_telling).map(Into::into)
}

/// The `name` of the script or module at `path`, after its project's if many services have one of that name.
fn in_project(name: &str, path: &Path, folder: &dyn Fn() -> PathBuf) -> String {
    let project = COMMON_SCRIPTS.contains(&name).then(|| project(&folder().join(path))).flatten();
    project.map_or(name.into(), |project| format!("{project}/{name}"))
}

/// Without its version, since each release of `shop-1.4.2-SNAPSHOT.jar` is the same service.
fn jar<'a>(arguments: &[&'a str], is_file: &dyn Fn(&str) -> bool) -> Option<&'a str> {
    let path = *arguments.iter().skip_while(|word| **word != "-jar").nth(1)?;
    let name = path.rsplit('/').next()?;
    let stem =
        name.strip_suffix(".jar").or(name.strip_suffix(".war")).or_else(|| is_file(path).then_some(name))?;
    let is_version = |at: &usize| stem[at + 1..].starts_with(|it: char| it.is_ascii_digit());
    Some(&stem[..stem.match_indices('-').map(|(at, _)| at).find(is_version).unwrap_or(stem.len())])
}

impl Interpreter {
    fn is_called(&self, program: &str) -> bool {
        let is_version = |rest: &str| rest.is_empty() || rest.starts_with(|it: char| it.is_ascii_digit());
        self.names.iter().any(|name| program.strip_prefix(name).is_some_and(is_version))
    }

    fn script<'a>(&self, arguments: &[&'a str], is_file: &dyn Fn(&str) -> bool) -> Option<&'a str> {
        let mut rest = arguments.iter().copied();
        let script = loop {
            match rest.next()? {
                word if self.with_value.contains(&word) => drop(rest.next()),
                word if word == "-" || self.runs_no_script(word) => return None,
                word if word.starts_with('-') || self.subcommands.contains(&word) => {}
                "." if self.names.contains(&"node") => break "index.js",
                word => break word,
            }
        };
        // The ending is enough, since the process may have left the folder that the path is relative to.
        let has_ending = self.endings.iter().any(|ending| script.ends_with(ending));
        (has_ending || is_file(script) || is_file(&format!("{script}{}", self.endings[0]))).then_some(script)
    }

    /// Such an option may have its value attached, or come last among joined letters, as in `ruby -ne`.
    fn runs_no_script(&self, word: &str) -> bool {
        let has_other_value = self.with_value.iter().any(|option| word.starts_with(option));
        let is_joined = word.starts_with('-') && !word.starts_with("--") && !has_other_value;
        self.without_script.iter().any(|option| {
            word.split('=').next() == Some(option)
                || (is_joined
                    && option.len() == 2
                    && (word.starts_with(option) || word.ends_with(&option[1..])))
        })
    }

    fn script_name(&self, script: &str, folder: &dyn Fn() -> PathBuf) -> Option<String> {
        let name = script.rsplit('/').next()?;
        let stem = self.endings.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
        Some(in_project(stem, Path::new(script), folder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(line: &str) -> String {
        let files =
            ["/usr/bin/gunicorn", "shop/wsgi.py", "bin/rails", "artisan", "api.js", "main.py", "s3cret"];
        let words: Vec<_> = line.split(' ').collect();
        name(&words, &|path| files.contains(&path), &|| "/srv/shop/20260101".into()).unwrap_or_default()
    }

    #[test]
    fn each_interpreter_is_named_by_what_it_runs() {
        for (line, expected) in [
            ("/usr/bin/java -Xmx1g -jar /opt/billing-api-1.4.2-SNAPSHOT.jar run", "billing-api"),
            ("java -cp a.jar:b.jar com.shop.Main -jar other.jar", "com.shop.Main"),
            ("java -p mods -m shop/shop.Main", "shop/shop.Main"),
            ("python3.12 -u -X dev billing.py db:5432", "billing"),
            ("python3 --check-hash-based-pycs never -m http.server", "http.server"),
            ("python3 -Ximportc -um http.server", "http.server"),
            ("python3 /usr/bin/gunicorn -b host:80 shop.wsgi:app", "shop.wsgi"),
            ("python -m uvicorn shop.wsgi:app", "shop.wsgi"),
            ("python -m uvicorn main:app", "shop/main"),
            ("python -m celery -A tasks worker", "shop/celery"),
            ("node .", "shop/index"),
            ("python3 manage.py runserver", "shop/manage"),
            ("node --require ./trace.js --max-old-space-size=99 /srv/cart/dist/index.js", "cart/index"),
            ("node api", "api"),
            ("node /index.js", "index"),
            ("ruby3.1 -I lib -rdate bin/rails server", "rails"),
            ("php8.2 -d memory_limit=1G artisan queue:work", "shop/artisan"),
            ("php -f worker.php", "worker"),
            ("dotnet exec --runtimeconfig a.json /app/Shop.Api.dll", "Shop.Api"),
        ] {
            assert_eq!(named(line), expected, "{line}");
        }
        let titled = name(&["gunicorn: worker [shop.wsgi:app]"], &|it| it == "shop/wsgi.py", &PathBuf::new);
        assert_eq!(titled.as_deref(), Some("shop.wsgi"));
    }

    #[test]
    fn no_other_argument_is_a_name_even_if_it_is_a_file() {
        for line in [
            "python3 -c code s3cret",
            "python3 -uc s3cret",
            "python3 - s3cret",
            "python3 missing s3cret",
            "node --eval=code s3cret",
            "node -pe s3cret",
            "node --unknown value s3cret",
            "ruby -ne code s3cret",
            "php -r s3cret",
            "java -jar missing s3cret",
            "java @options s3cret",
            "dotnet run s3cret",
            "node_exporter s3cret",
            "cat s3cret",
        ] {
            assert_eq!(named(line), "", "{line}");
        }
    }
}
