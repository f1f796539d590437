//! Says how to get the names of a stripped file that came with this machine's distribution.

use std::collections::BTreeSet;
use std::fs;

use memchr::memmem;

/// By the `ID` of [os-release](https://www.freedesktop.org/software/systemd/man/os-release.html), the server that
/// [elfutils lists](https://sourceware.org/elfutils/Debuginfod.html).
const SERVERS: [(&str, &str); 6] = [
    ("debian", "https://debuginfod.debian.net"),
    ("ubuntu", "https://debuginfod.ubuntu.com"),
    ("fedora", "https://debuginfod.fedoraproject.org"),
    ("centos", "https://debuginfod.centos.org"),
    ("arch", "https://debuginfod.archlinux.org"),
    ("opensuse-tumbleweed", "https://debuginfod.opensuse.org"),
];

/// The remedy for the file at `path`, if a package may own it.
pub fn remedy(path: &str) -> Option<String> {
    let release = fs::read_to_string("/etc/os-release").ok()?;
    let field =
        |key| release.lines().find_map(|line| Some(line.strip_prefix(key)?.trim_matches(['"', '\''])));
    let id = field("ID=")?;
    let is_like = |name| id == name || field("ID_LIKE=").is_some_and(|it| it.split(' ').any(|it| it == name));
    let install = if is_like("debian") {
        Some(format!("install {}", debug_package(&dpkg_owner(path)?)))
    } else if is_like("fedora") {
        Some(format!("run `dnf debuginfo-install $(rpm -qf {})`", shlex::try_quote(path).ok()?))
    } else {
        None
    };
    let known = SERVERS.iter().find(|(name, _)| *name == id).map(|(_, url)| (*url).into());
    let server = configured_server().or(known).map(|url| format!("add --debuginfod-url {url}"));
    [server, install].into_iter().flatten().reduce(|first, second| format!("{first}, or {second}"))
}

/// The first server in `/etc/debuginfod/*.urls`. A login shell puts those in `DEBUGINFOD_URLS`, which sudo drops.
fn configured_server() -> Option<String> {
    let files = fs::read_dir("/etc/debuginfod").ok()?.flatten().map(|entry| entry.path());
    let files: BTreeSet<_> = files.filter(|path| path.extension().is_some_and(|it| it == "urls")).collect();
    // A URL with a user or a query may hold a secret, and Fedora lists policies among the URLs.
    let is_shown = |word: &&str| word.contains("://") && !word.contains(['@', '?']);
    files.iter().filter_map(|path| fs::read_to_string(path).ok()).find_map(|text| {
        let url = shlex::try_quote(text.split_whitespace().find(is_shown)?.trim_end_matches('/'));
        url.ok().map(Into::into)
    })
}

/// Reads the lists of files that dpkg keeps, since `dpkg -S` takes several times as long.
fn dpkg_owner(path: &str) -> Option<String> {
    // A package may list in `/lib` what lies in `/usr/lib`.
    let lines = [path, path.strip_prefix("/usr").unwrap_or(path)].map(|path| format!("\n{path}\n"));
    fs::read_dir("/var/lib/dpkg/info").ok()?.flatten().find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let package = name.strip_suffix(".list")?.split(':').next()?;
        let files = fs::read(entry.path()).ok()?;
        lines.iter().any(|line| memmem::find(&files, line.as_bytes()).is_some()).then(|| package.into())
    })
}

/// Most packages have [a `-dbgsym` one](https://wiki.debian.org/HowToGetABacktrace). A few have an older kind.
fn debug_package(package: &str) -> String {
    let mut parts = package.split('-');
    match (parts.next().unwrap_or_default(), parts.next()) {
        ("libc6", None) => "libc6-dbg".into(),
        ("openjdk", Some(version)) => format!("openjdk-{version}-dbg"),
        (name, _) if name.trim_start_matches("lib").starts_with("python3.") => {
            format!("{}-dbg", name.trim_start_matches("lib"))
        }
        _ => format!("{package}-dbgsym"),
    }
}
