//! Tables and names from any bytes that a process may have mapped.
#![no_main]

use std::sync::Arc;

use stackreel::LocalResolver;
use stackreel::pipeline::code::{Module, ModuleStorage};
use stackreel::pipeline::{Answer, FileOffset, Need, Resolver};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let module = Module::new("/nonexistent/program", &[], ModuleStorage::Held(Arc::new(bytes.to_vec())));
    let (resolver, mut warnings) = (LocalResolver::default(), Vec::new());
    resolver.resolve(&Need::Tables(module.clone()), &mut warnings);
    let offsets = (0..bytes.len() as u64).step_by(29).map(FileOffset).collect();
    let Answer::Names(_, found, _) =
        resolver.resolve(&Need::Names(module, offsets, Vec::new()), &mut warnings)
    else {
        panic!()
    };
    assert!(found.iter().all(|(_, symbols)| !symbols.is_empty()));
});
