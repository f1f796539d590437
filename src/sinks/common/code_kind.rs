//! Tells a program's own code from that of its libraries and its runtime, by paths and names alone.

use rustc_hash::FxHashSet;

use crate::pipeline::{Binary, FrameKind, Functions, Location, Module, Profile, Symbol};
use crate::symbolize::short_names::pieces;

/// Whose code a function is. They are ordered from the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CodeKind {
    /// The program's own.
    Own,
    /// That of a package or a dependency, and code without a name.
    Library,
    /// That of the language's standard library.
    Standard,
    /// That of the C library, an interpreter, a collector or the kernel.
    Runtime,
}

/// The names of files, up to their first dot, dash or digit: the C library, the standard libraries and allocators.
#[rustfmt::skip]
const SYSTEM_BINARIES: &[&str] = &[
    "ld", "libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++", "libc++", "libc++abi", "libstd",
    "libjemalloc", "libtcmalloc", "libtcmalloc_minimal", "libmimalloc",
];
/// The same for interpreters and virtual machines.
#[rustfmt::skip]
const RUNTIME_BINARIES: &[&str] = &[
    "python", "libpython", "java", "libjvm", "libjli", "libjava", "node", "nodejs", "libnode", "ruby", "libruby", "php",
    "libcoreclr", "libclrjit", "dotnet", "libhostfxr", "libhostpolicy", "libSystem", "libuv", "libjimage", "libnio",
    "libphp", "opcache",
];
/// Where package managers put things. Binaries and source files are judged alike.
const PACKAGE_ROOTS: &[&str] = &[
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/lib",
    "/usr/share/",
    "/lib/",
    "/lib64/",
    "/bin/",
    "/sbin/",
    "/nix/store/",
];
#[rustfmt::skip]
const DEPENDENCY_FOLDERS: &[&str] = &[
    "site-packages/", "dist-packages/", "node_modules/", "/registry/src/", "/git/checkouts/", "/pkg/mod/", "/vendor/",
    "/gems/",
];
const STANDARD_FOLDERS: &[&str] = &[
    "/include/c++/",
    "/lib/gcc/",
    "/rustc/",
    "/rust/deps/",
    "/lib/rustlib/",
    "/lib/python2",
    "/lib/python3",
    "/lib/ruby/",
];
/// What a statically linked C library and allocator have, and the start of a program.
#[rustfmt::skip]
const RUNTIME_FUNCTIONS: &[&str] = &[
    "_start", "start_thread", "clone", "clone3", "malloc", "calloc", "realloc", "free", "memcpy", "memmove", "memset",
    "memcmp", "strlen", "strcmp",
];
#[rustfmt::skip]
const RUNTIME_PREFIXES: &[&str] = &[
    "__libc_", "__mem", "__str", "__GI_", "__rust", "__rdl_", "__cxa_", "_int_", "_IO_", "_dl_", "_cgo_", "_rjem_",
    "operator new", "operator delete", "runtime.", "runtime/", "internal/",
];
const STANDARD_PREFIXES: &[&str] = &["std::", "core::", "alloc::", "hashbrown::", "__gnu_cxx::"];
const JAVA_STANDARD: &[&str] = &["java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala."];
/// Java's frames have no paths that could tell a dependency, so the commonest are known by name.
const JAVA_LIBRARIES: &[&str] =
    &["org.springframework.", "org.apache.", "org.hibernate.", "io.netty.", "com.fasterxml.", "com.google."];
const DOTNET_STANDARD: &[&str] = &["System.", "Internal.", "Interop.", "IL_STUB_", "Microsoft.FSharp."];
/// A package mostly comes without its PDB, and so without paths.
const DOTNET_LIBRARIES: &[&str] = &[
    "Microsoft.AspNetCore.",
    "Microsoft.Extensions.",
    "Microsoft.EntityFrameworkCore.",
    "Newtonsoft.",
    "Npgsql.",
];
/// The first parts of the paths of [Go's standard packages](https://pkg.go.dev/std).
#[rustfmt::skip]
const GO_STANDARD: &[&str] = &[
    "archive", "bufio", "bytes", "cmp", "compress", "container", "context", "crypto", "database", "debug", "encoding",
    "errors", "flag", "fmt", "go", "hash", "html", "image", "index", "io", "iter", "log", "maps", "math", "mime", "net",
    "os", "path", "reflect", "regexp", "slices", "sort", "strconv", "strings", "sync", "syscall", "testing", "text",
    "time", "type", "unicode", "unique", "vendor",
];

fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

fn is_one_of(binary: &Binary, stems: &[&str]) -> bool {
    let stem = binary.file_name().split(|it: char| it.is_ascii_digit() || ".-".contains(it)).next();
    stems.contains(&stem.unwrap_or_default())
}

/// Whether a function is of the C library or of a standard library. An interpreter's own functions are not.
pub(crate) fn is_system_code(location: &Location, symbol: Option<&Symbol>) -> bool {
    location.binary.as_ref().is_some_and(|it| is_one_of(it, SYSTEM_BINARIES))
        || symbol.is_some_and(|it| CodeKind::of_source(it) >= CodeKind::Standard)
}

impl CodeKind {
    /// That of a binary as a whole. The program's own binary can hold code of the other kinds too.
    pub fn of_binary(binary: &Binary) -> Self {
        let is_runtime = is_one_of(binary, SYSTEM_BINARIES) || is_one_of(binary, RUNTIME_BINARIES);
        match &*binary.path {
            Module::ANONYMOUS => Self::Own,
            path if path.starts_with('[') || is_runtime => Self::Runtime,
            path => Self::of_path(path),
        }
    }

    fn of_path(path: &str) -> Self {
        let is_in = |folders: &[&str]| folders.iter().any(|folder| path.contains(folder));
        if is_in(DEPENDENCY_FOLDERS) {
            Self::Library
        } else if is_in(STANDARD_FOLDERS)
            || starts_with_any(path, &["node:", "<frozen ", "<internal:", "/usr/include/"])
        {
            Self::Standard
        } else if starts_with_any(path, PACKAGE_ROOTS) {
            Self::Library
        } else {
            Self::Own
        }
    }

    fn of_function(location: &Location, symbol: Option<&Symbol>) -> Self {
        let of_binary = location.binary.as_deref().map(Self::of_binary);
        let Some(symbol) = symbol else {
            let is_in_file = location.binary.as_ref().is_some_and(|it| &*it.path != Module::ANONYMOUS);
            return of_binary.filter(|_| is_in_file).map_or(Self::Runtime, |it| it.max(Self::Library));
        };
        let (file, of_source) = (file_of(symbol), Self::of_source(symbol));
        match location.kind {
            FrameKind::Native => of_source.max(of_binary.unwrap_or(Self::Own)),
            // Loading a class counts for the code that needs it.
            FrameKind::Managed(_) if file.is_some_and(is_autoloader) => of_source.max(Self::Standard),
            // Installers put a script of a few lines in a `bin` folder, which only calls the package.
            FrameKind::Managed(_) if file.is_some_and(is_launcher) => of_source.max(Self::Library),
            // These languages' methods that are written in C have no file.
            FrameKind::Managed(language) if file.is_none() && ["Ruby", "PHP"].contains(&language.name()) => {
                of_source.max(Self::Standard)
            }
            // The type of a future, such as tokio's `Sleep`, has no file. Its time goes to the function that awaits it.
            FrameKind::Managed(language) if file.is_none() && language.name() == "Rust" => Self::Library,
            FrameKind::Managed(_) => of_source,
            _ => Self::Runtime,
        }
    }

    fn of_source(symbol: &Symbol) -> Self {
        let file = file_of(symbol);
        Self::of_name(&symbol.function, file).max(file.map_or(Self::Own, Self::of_path))
    }

    fn of_name(name: &str, file: Option<&str>) -> Self {
        let is_go =
            file.is_some_and(|it| it.ends_with(".go") || it.ends_with(".s") || it == "<autogenerated>");
        // Some of the assembly functions of Go's runtime, such as `memeqbody`, have no package.
        let is_go_runtime = is_go
            && !name.contains('.')
            && file.is_some_and(|it| it.contains("runtime/") || it.contains("internal/"));
        let is_native =
            !file.is_some_and(|it| [".py", "js", ".rb", ".php"].iter().any(|end| it.ends_with(end)));
        if is_native && (RUNTIME_FUNCTIONS.contains(&name) || starts_with_any(name, RUNTIME_PREFIXES))
            || is_go_runtime
            || name == "[unknown]"
            || name.ends_with("@plt")
            || name.ends_with("_[k]")
        {
            Self::Runtime
        } else if starts_with_any(deciding_path(name), STANDARD_PREFIXES)
            || starts_with_any(name, JAVA_STANDARD)
            || starts_with_any(name, DOTNET_STANDARD)
            || is_go && is_go_standard(name)
        {
            Self::Standard
        } else if starts_with_any(name, JAVA_LIBRARIES) || starts_with_any(name, DOTNET_LIBRARIES) {
            Self::Library
        } else {
            Self::Own
        }
    }

    /// The kind of each of the profile's `functions`.
    pub(crate) fn of_all(profile: &Profile, functions: &Functions<'_>) -> Vec<Self> {
        let mut seen = vec![None::<(&Location, Option<&Symbol>)>; functions.all.len()];
        let has_line = |symbol: Option<&Symbol>| symbol.is_some_and(|it| it.file.is_some());
        for (location, numbers) in profile.locations().iter().zip(&functions.by_location) {
            for (depth, number) in numbers.iter().enumerate() {
                let known = &mut seen[*number as usize];
                if known.is_none_or(|(_, symbol)| !has_line(symbol)) {
                    *known = Some((location, location.symbols.get(depth)));
                }
            }
        }
        let has_managed = profile.locations().iter().any(|it| it.kind.is_managed());
        let of_rust = functions.all.iter().filter(|it| it.name.starts_with("std::rt::lang_start"));
        let of_rust: FxHashSet<_> = of_rust.map(|it| it.binary).collect();
        let files = seen.iter().filter_map(|it| file_of(it.as_ref()?.1?));
        let prefixes =
            files.filter_map(|it| it.split_once("/lib/ruby/").or_else(|| it.split_once("/lib/python")));
        let prefixes: FxHashSet<_> = prefixes.map(|(prefix, _)| prefix).collect();
        let kinds = seen.into_iter().zip(&functions.all).map(|(seen, function)| {
            let Some((location, symbol)) = seen else { return (Self::Runtime, false) };
            // A runtime's stubs have no file, and Rust's `main` only starts the program's `NAME::main`.
            let is_stub = has_managed && location.kind == FrameKind::Native && location.binary.is_none();
            let is_start = function.name == "main" && !has_line(symbol) && of_rust.contains(function.binary);
            let kind = if is_stub || is_start { Self::Runtime } else { Self::of_function(location, symbol) };
            // Otherwise it would outrank a program that is part of the standard library, such as `gem`.
            let only_launches = symbol.is_some_and(|it| is_installed_launcher(it, &prefixes));
            (if only_launches { kind.max(Self::Standard) } else { kind }, has_line(symbol))
        });
        let kinds: Vec<_> = kinds.collect();
        // Where the program's own code has lines, the functions without any came from a static library.
        let each = || kinds.iter().zip(functions.all.iter().map(|it| it.binary));
        let with_lines = each().filter(|(kind, binary)| **kind == (Self::Own, true) && !binary.is_empty());
        let with_lines: FxHashSet<_> = with_lines.map(|(_, binary)| binary).collect();
        let settle = |(&(kind, has_line), binary): (&(Self, bool), &str)| match !has_line
            && with_lines.contains(binary)
        {
            true => kind.max(Self::Library),
            false => kind,
        };
        each().map(settle).collect()
    }
}

fn file_of(symbol: &Symbol) -> Option<&str> {
    symbol.start_file.as_deref().or(symbol.file.as_deref())
}

/// Whether a function at `location`, of this `kind`, is written in a language such as Java, Python or JavaScript.
pub(crate) fn is_of_language(location: &Location, kind: CodeKind) -> bool {
    location.kind.is_managed() && kind < CodeKind::Runtime
}

fn is_launcher(file: &str) -> bool {
    file.rsplit_once('/').is_some_and(|(folder, name)| folder.ends_with("/bin") && !name.contains('.'))
}

/// Whether `symbol` is the top level of a script that a package brought, or that was installed with an interpreter
/// under one of `prefixes`.
fn is_installed_launcher(symbol: &Symbol, prefixes: &FxHashSet<&str>) -> bool {
    let is_top_level = ["<main>", "<top (required)>", "<module>"].contains(&&*symbol.function);
    let Some(file) = file_of(symbol).filter(|_| is_top_level) else { return false };
    let Some((prefix, name)) = ["/bin/", "/exe/", "/libexec/"].iter().find_map(|it| file.rsplit_once(it))
    else {
        return false;
    };
    !name.contains('/') && (prefixes.contains(prefix) || CodeKind::of_path(file) != CodeKind::Own)
}

/// Whether `file` is where a PHP package finds and loads its classes.
fn is_autoloader(file: &str) -> bool {
    file.ends_with("/autoload.php") || file.ends_with("/composer/ClassLoader.php")
}

/// `go.uber.org/zap.New` has a host's name, and `go/format.Node` has none.
fn is_go_standard(name: &str) -> bool {
    let path = name.split(['[', '(']).next().unwrap_or_default();
    let root = path.split_once('/').or_else(|| path.split_once(['.', ':']));
    root.is_some_and(|(root, _)| GO_STANDARD.contains(&root))
}

/// For Rust's `<Type as Trait>::method`, the type, or the trait if the type is a primitive or a parameter.
fn deciding_path(name: &str) -> &str {
    let Some(inside) = name.strip_prefix('<') else { return name };
    let end = pieces(inside).map(|(at, _)| at).find(|at| inside[*at..].starts_with(" as "));
    match end.map(|end| inside.split_at(end)) {
        Some((kind, rest)) if !kind.contains("::") => &rest[" as ".len()..],
        _ => inside.trim_start_matches("&mut ").trim_start_matches('&'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_function_is_its_own_even_with_a_name_of_the_c_library() {
        let kinds = ["pool.php", "pool.rb", "malloc.c"].map(|file| CodeKind::of_name("free", Some(file)));
        assert_eq!(kinds, [CodeKind::Own, CodeKind::Own, CodeKind::Runtime]);
    }

    #[test]
    fn php_is_a_runtime_as_a_library_too() {
        for path in ["/usr/lib/apache2/modules/libphp8.2.so", "/opt/php/extensions/opcache.so"] {
            assert_eq!(CodeKind::of_binary(&Binary::new(path, "")), CodeKind::Runtime, "{path}");
        }
    }
}
