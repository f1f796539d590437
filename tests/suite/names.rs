//! Names, files and lines, checked at every instruction against llvm-symbolizer.

use object::{Object, ObjectSection};
use stackreel::LocalResolver;
use stackreel::pipeline::code::{Module, ModuleStorage};
use stackreel::pipeline::{Answer, FileOffset, Need, Resolver};

use crate::support::*;

const ORACLE: &str = "llvm-symbolizer-19";

/// Compares every `step`th address of the program's code, and returns the deepest inlining seen.
fn agrees_with_llvm(scratch: &Scratch, program: &str, oracle_program: &str, step: usize) -> usize {
    let bytes = scratch.read(program);
    let elf = object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes).unwrap();
    let code = elf.section_by_name(".text").unwrap();
    let (start, size) = code.file_range().unwrap();
    let distances: Vec<_> = (0..size).step_by(step).collect();

    let module = Module::new(scratch.path(program).to_str().unwrap(), &[], ModuleStorage::AtPath);
    let need = Need::Names(
        module,
        distances.iter().map(|distance| FileOffset(start + distance)).collect(),
        Vec::new(),
    );
    let mut warnings = Vec::new();
    let Answer::Names(_, found, _) = LocalResolver::default().resolve(&need, &mut warnings) else { panic!() };
    assert_eq!(warnings, [""; 0]);
    assert!(found.len() * 10 > distances.len() * 7, "only {} of {} have names", found.len(), distances.len());

    let addresses = found.iter().map(|(offset, _)| format!("{:#x}\n", offset.0 - start + code.address()));
    scratch.write("addresses", addresses.collect::<String>());
    let oracle =
        scratch.shell(&format!("{ORACLE} --output-style=JSON --obj {oracle_program} <addresses")).ok().stdout;
    for ((offset, symbols), line) in found.iter().zip(oracle.lines()) {
        let expected: serde_json::Value = serde_json::from_str(line).unwrap();
        let expected = expected["Symbol"].as_array().unwrap();
        assert_eq!(symbols.len(), expected.len(), "{offset:?}: {symbols:?}, {line}");
        for (symbol, frame) in symbols.iter().zip(expected) {
            let is_c =
                !symbol.function.contains("::") && !frame["FunctionName"].as_str().unwrap().contains("::");
            let is_inlined = !std::ptr::eq(symbol, symbols.last().unwrap());
            assert!(!is_c || !is_inlined || frame["FunctionName"] == *symbol.function, "{symbols:?}, {line}");
            assert_eq!(frame["Line"], symbol.line, "{symbols:?}, {line}");
            let file = symbol.file.as_deref().filter(|_| symbol.line != 0);
            assert!(file.is_none_or(|file| frame["FileName"] == file), "{symbols:?}, {line}");
        }
    }
    found.iter().map(|(_, symbols)| symbols.len()).max().unwrap()
}

/// Builds `work`, keeps a copy for the oracle, and then changes `work` by `script`.
fn form(tools: &[&str], compiler: &str, script: &str) {
    if tools.iter().chain(&[ORACLE]).all(|tool| has_program(tool)) {
        let scratch = Scratch::new();
        scratch.build("work", compiler);
        scratch.shell(&format!("cp work plain && {script}")).ok();
        assert!(agrees_with_llvm(&scratch, "work", "plain", 1) >= 2, "no inlined function was found");
    }
}

#[test]
fn dwarf_5_from_gcc() {
    form(&["gcc"], "gcc -gdwarf-5", "true");
}

#[test]
fn dwarf_4_with_compressed_sections() {
    form(&["gcc"], "gcc -gdwarf-4", "objcopy --compress-debug-sections=zlib-gnu work");
    form(&["gcc"], "gcc -gdwarf-4", "objcopy --compress-debug-sections=zstd work");
}

#[test]
fn dwarf_from_clang_which_has_no_index_of_addresses() {
    form(&["clang-19"], "clang-19", "true");
}

#[test]
fn references_between_units_from_link_time_optimisation() {
    form(&["gcc"], "gcc -flto", "true");
}

#[test]
fn a_supplement_from_dwz() {
    form(&["gcc", "dwz"], "gcc", "cp work twin && dwz -m common.debug work twin");
}

#[test]
fn split_units_in_their_own_files() {
    form(&["clang-19"], "clang-19 -gsplit-dwarf", "true");
    form(&["gcc"], "gcc -gsplit-dwarf -gdwarf-4", "true");
}

#[test]
fn split_units_in_a_package() {
    let script = "llvm-dwp-19 -e work -o work.dwp && cp work.dwp plain.dwp && rm *.dwo";
    form(&["clang-19", "llvm-dwp-19"], "clang-19 -gsplit-dwarf", script);
}

#[test]
#[ignore = "slow: runs large programs"]
fn a_large_rust_program() {
    if has_program(ORACLE) {
        let scratch = Scratch::new();
        std::os::unix::fs::symlink(STACKREEL, scratch.path("large")).unwrap();
        assert!(agrees_with_llvm(&scratch, "large", "large", 1499) >= 8);
    }
}

#[test]
fn each_linker_s_plt_stubs_are_named_after_their_targets() {
    for compiler in
        ["cc", "cc -fcf-protection -Wl,-z,ibtplt,-z,now", "clang-19 -fuse-ld=lld", "cc -fuse-ld=mold"]
    {
        if !has_program("clang-19") || !has_program("mold") {
            return;
        }
        let scratch = Scratch::new();
        scratch.build("work", compiler);
        let module = Module::new(scratch.path("work").to_str().unwrap(), &[], ModuleStorage::AtPath);
        let offsets = (0..scratch.read("work").len() as u64).step_by(8).map(FileOffset).collect();
        let need = Need::Names(module, offsets, Vec::new());
        let Answer::Names(_, found, _) = LocalResolver::default().resolve(&need, &mut Vec::new()) else {
            panic!()
        };
        assert!(found.iter().any(|(_, symbols)| &*symbols[0].function == "dlsym@plt"), "{compiler}");
    }
}
