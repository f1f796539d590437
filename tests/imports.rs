//! Reads the source, and fails on a circle of imports.
#![expect(clippy::disallowed_methods, reason = "tests are at the edge")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// What each module uses.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// The source of each module below `folder` by its path, such as `crate::flags::page`, without unit tests.
fn read_modules(folder: &Path, module: &str, modules: &mut BTreeMap<String, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let name =
            if ["mod", "main", "lib"].contains(&stem) { module.into() } else { format!("{module}::{stem}") };
        if path.is_dir() && stem != "bin" {
            read_modules(&path, &name, modules);
        } else if path.extension().is_some_and(|it| it == "rs") && !stem.ends_with("tests") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            modules.insert(
                name,
                code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
            );
        }
    }
}

/// Every path in `code`, with braces expanded: `a::{b, c::d}` gives `a::b` and `a::c::d`.
fn paths(code: &str, tokens: &Regex) -> Vec<String> {
    let (mut all, mut prefixes) = (Vec::new(), Vec::<String>::new());
    for token in tokens.find_iter(code).map(|it| it.as_str()) {
        let path = format!("{}{}", prefixes.last().map_or("", String::as_str), token.trim_end_matches('{'));
        match token {
            "}" => drop(prefixes.pop()),
            _ if token.ends_with('{') => prefixes.push(path),
            _ if path.contains("::") => all.push(path),
            _ => {}
        }
    }
    all
}

/// Which modules below `folder` name an item of which others.
fn imports(folder: &str) -> Graph {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), "crate", &mut modules);
    let tokens = Regex::new(r"(?-u)\w+(::\w+)*(::\{)?|\}").unwrap();
    let root_paths = paths(&modules["crate"], &tokens);
    let resolve = |from: &str, path: &str| {
        // The library's root only re-exports, so `crate::Profile` is an item of `pipeline`.
        let item = path
            .strip_prefix("crate")
            .filter(|it| it.starts_with("::") && it[2..].starts_with(char::is_uppercase));
        let exported = item.and_then(|item| root_paths.iter().find(|it| it.ends_with(item)));
        let (mut module, path) = exported.map_or((from.to_string(), path), |path| ("crate".into(), path));
        for segment in path.split("::") {
            module = match segment {
                "crate" => "crate".into(),
                "super" => module.rsplit_once("::").map_or("crate", |it| it.0).into(),
                _ if modules.contains_key(&format!("{module}::{segment}")) => format!("{module}::{segment}"),
                _ => break,
            };
        }
        module
    };
    let uses = |(name, code): (&String, &String)| {
        (name.clone(), paths(code, &tokens).iter().map(|path| resolve(name, path)).collect())
    };
    modules.iter().map(uses).collect()
}

/// The modules that are on a circle or between two, each with those of them that it uses.
fn circles(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.iter_mut().for_each(|(name, used)| used.retain(|it| it != name && before.contains_key(it)));
        graph.retain(|name, used| !used.is_empty() && before.values().any(|it| it.contains(name)));
        if graph == before {
            return graph;
        }
    }
}

#[test]
fn the_commands_files_have_no_circle() {
    let mut graph = imports("src/bin/stackreel");
    assert_eq!(circles(graph.clone()), Graph::new());

    graph.get_mut("crate::terminal").unwrap().insert("crate::commands".into());
    assert!(circles(graph).contains_key("crate::run::with_outputs"), "a circle that is added must be found");
}

#[test]
fn the_librarys_top_folders_have_no_circle() {
    let top = |module: &str| module.split("::").nth(1).map(String::from);
    let mut graph = Graph::new();
    for (module, used) in imports("src") {
        if let Some(folder) = top(&module) {
            graph.entry(folder).or_default().extend(used.iter().filter_map(|it| top(it)));
        }
    }
    assert!(graph["sinks"].contains("pipeline") && graph["watch"].contains("profiler"), "{graph:?}");
    assert_eq!(circles(graph), Graph::new());
}

#[test]
fn the_core_makes_no_system_call() {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "crate", &mut modules);
    let call = Regex::new(r"(?-u)\b(rustix|nix)::|\blibc::[a-z{]").unwrap();
    let callers = modules.iter().filter(|(_, code)| call.is_match(code));
    let folders: BTreeSet<_> = callers.filter_map(|(name, _)| name.split("::").nth(1)).collect();
    assert!(folders.contains("linux"), "{folders:?}");
    for core in ["pipeline", "formats", "unwind", "symbolize", "runtimes", "diff"] {
        assert!(!folders.contains(core), "{core} uses rustix, nix or libc");
    }
}
