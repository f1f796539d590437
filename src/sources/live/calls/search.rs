//! Searches files for the functions or the USDT probe that were asked for, and remembers what each file has.

use std::num::NonZeroUsize;
use std::sync::Arc;

use itertools::Itertools;
use lru::LruCache;

use super::binary::{Binary, ProbedFile};
use super::probes::{self, Functions, Libraries, Probe, ProbedFunction};
use super::tracer::Cookie;
use super::{Tracepoint, lookup};
use crate::host::{FileIdentity, LocalSymbols, TargetRoot};
use crate::linux::perf::Uprobe;
use crate::symbolize::spelling;

const REMEMBERED_FILES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// The most files that are held open, to be searched for near names.
const MAX_KEPT_FILES: usize = 64;

pub(super) enum Wanted {
    Function(Arc<str>),
    Usdt(Tracepoint),
}

/// What a file has for one name.
pub(super) struct Finding {
    pub name: usize,
    /// Whether the name was given with all its scopes. If some file has such a function, others' do not count.
    pub is_in_full: bool,
    /// The probes if tail calls are followed and if they are not, or why there can be none.
    pub probes: Result<[Vec<Probe>; 2], String>,
}

pub(super) type Findings = Arc<[Finding]>;

/// The files that would get probes. A tail call can lead to a library.
pub(super) fn probed_files(findings: &Findings) -> impl Iterator<Item = &Arc<ProbedFile>> {
    let probes = findings.iter().flat_map(|it| it.probes.iter().flatten().flatten());
    probes.map(|it| &it.file).unique_by(|it| it.identity)
}

pub(super) fn is_stale(findings: &Findings) -> bool {
    probed_files(findings).any(|it| it.is_rewritten())
}

pub(super) struct Search {
    pub wanted: Vec<Wanted>,
    functions: Functions,
    symbols: LocalSymbols,
    known: LruCache<FileIdentity, Findings>,
    kept: Vec<Arc<ProbedFile>>,
}

impl Search {
    pub(super) fn new(wanted: Vec<Wanted>, functions: Functions, symbols: LocalSymbols) -> Self {
        Self { wanted, functions, symbols, known: LruCache::sparse(REMEMBERED_FILES), kept: Vec::new() }
    }

    pub(super) fn known(&mut self, file: &FileIdentity) -> Option<Findings> {
        self.known.get(file).filter(|it| !is_stale(it)).cloned()
    }

    /// What `file` has. `libraries` lists the files that its tail calls can lead to.
    pub(super) fn search(
        &mut self,
        file: Arc<ProbedFile>,
        root: Option<&TargetRoot>,
        libraries: &dyn Fn() -> Vec<Arc<ProbedFile>>,
    ) -> Findings {
        if let Some(known) = self.known(&file.identity) {
            return known;
        }
        let read = |file| Binary::read(file, &self.symbols, root.cloned());
        let (binary, libraries) =
            (std::cell::LazyCell::new(|| read(file.clone())), Libraries::new(libraries, &read));
        let each = self.wanted.iter().enumerate().filter_map(|(name, wanted)| match wanted {
            Wanted::Function(typed) => self.function(name, typed, &binary, &libraries),
            Wanted::Usdt(tracepoint) => usdt(name, tracepoint, &file),
        });
        let findings: Findings = each.collect();
        self.known.put(file.identity, findings.clone());
        self.kept.extend((self.kept.len() < MAX_KEPT_FILES).then(|| file.clone()));
        findings
    }

    fn function<'a>(
        &self,
        name: usize,
        typed: &Arc<str>,
        binary: &'a Binary,
        libraries: &'a Libraries<'a>,
    ) -> Option<Finding> {
        let lookup::Match { is_in_full, functions } = lookup::find(&binary.functions, typed)?;
        let probes = functions.and_then(|functions| {
            let mut both = [Vec::new(), Vec::new()];
            for (its_name, function) in functions {
                let number =
                    self.functions.push(ProbedFunction { asked_as: typed.clone(), name: its_name.into() });
                let cookie = Cookie { name: name as u16, function: number as u32, ..Cookie::default() };
                for (all, libraries) in both.iter_mut().zip([Some(libraries), None]) {
                    all.extend(probes::of_function(binary, &function, cookie, libraries));
                }
            }
            if both[0].is_empty() { Err("its code cannot be decoded".into()) } else { Ok(both) }
        });
        let probes = probes.map_err(|cause| format!("in {}, {cause}", binary.file.path.display()));
        Some(Finding { name, is_in_full, probes })
    }

    /// An explanation, if `file` has the function of this name only as inlined code.
    pub(super) fn inlined_in(&self, name: usize, file: &Arc<ProbedFile>) -> Option<String> {
        let Wanted::Function(typed) = &self.wanted[name] else { return None };
        let mut symbols = self.symbols.of(file.elf.clone(), &file.path, None);
        let inlined = symbols.inlined_functions(&lookup::key_word(typed));
        // DWARF has no scopes in the name of a C++ function that is local to its file.
        inlined.iter().any(|it| spelling::means(typed, it) || spelling::means(it, typed)).then(|| {
            format!(
                "it was inlined wherever {} uses it, so it has no calls; time a function that calls it, or mark it \
                 as noinline",
                file.path.display()
            )
        })
    }

    /// Says that none of the files so far has what this name stands for, and what they have instead.
    pub(super) fn explain_absence(&self, name: usize) -> String {
        if let Some(inlined) = self.kept.iter().find_map(|file| self.inlined_in(name, file)) {
            return inlined;
        }
        let (what, typed, candidates): (_, String, Vec<_>) = match &self.wanted[name] {
            Wanted::Function(typed) => {
                let read = |file: &Arc<ProbedFile>| Binary::read(file.clone(), &self.symbols, None);
                let candidates =
                    self.kept.iter().flat_map(|it| lookup::candidates(&read(it).functions, typed));
                ("function", typed.to_string(), candidates.collect())
            }
            Wanted::Usdt(tracepoint) => {
                let all = self.kept.iter().flat_map(|it| it.elf.usdt_probes());
                (
                    "probe",
                    tracepoint.to_string(),
                    all.map(|it| format!("usdt:{}:{}", it.provider, it.name)).collect(),
                )
            }
        };
        let near = spelling::near_misses(&candidates, String::as_str, &typed);
        let stripped = self.kept.first().filter(|it| what == "function" && it.elf.symbol_rank() == 0);
        let stripped = stripped.filter(|it| it.elf.section(".go.buildinfo").is_none());
        [
            Some(format!("no program or library of the target has such a {what}")),
            (what == "function").then(|| "only native and Go functions can be timed".into()),
            (!near.is_empty()).then(|| format!("near names are {}", lookup::list(near))),
            stripped.map(|it| format!("{} is stripped, so it may take --symbol-path", it.path.display())),
        ]
        .into_iter()
        .flatten()
        .join("; ")
    }
}

fn usdt(name: usize, wanted: &Tracepoint, file: &Arc<ProbedFile>) -> Option<Finding> {
    let notes =
        file.elf.usdt_probes().into_iter().filter(|it| it.provider == wanted.group && it.name == wanted.name);
    let probes = notes.map(|note| Probe {
        file: file.clone(),
        uprobe: Uprobe { semaphore: note.semaphore, ..Uprobe::at(note.offset) },
        cookie: Cookie::default(),
    });
    let probes: Vec<_> = probes.collect();
    (!probes.is_empty()).then(|| Finding { name, is_in_full: true, probes: Ok([probes.clone(), probes]) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::HeldFile;

    #[test]
    fn what_was_found_is_forgotten_once_a_file_of_its_probes_is_rewritten() {
        let library = tempfile::NamedTempFile::new().unwrap();
        std::fs::copy("/bin/sh", &library).unwrap();
        let file =
            ProbedFile::open(HeldFile::locate(library.path()).unwrap(), library.path().into()).unwrap();
        let probe =
            Probe { file, uprobe: Uprobe::at(crate::pipeline::FileOffset(0)), cookie: Cookie::default() };
        let finding = Finding { name: 0, is_in_full: true, probes: Ok([vec![probe], Vec::new()]) };
        let program = HeldFile::locate("/bin/sh".as_ref()).unwrap().identity;
        let mut search = Search::new(Vec::new(), Functions::default(), LocalSymbols::new(&[]));
        search.known.put(program, Arc::new([finding]));
        assert!(search.known(&program).is_some());
        std::fs::write(&library, "another build").unwrap();
        assert!(search.known(&program).is_none());
    }
}
