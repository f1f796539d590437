//! Says how to get the names of a stripped file that came with this machine's distribution.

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
    let server =
        SERVERS.iter().find(|(name, _)| *name == id).map(|(_, url)| format!("add --debuginfod-url {url}"));
    [server, install].into_iter().flatten().reduce(|first, second| format!("{first}, or {second}"))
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
