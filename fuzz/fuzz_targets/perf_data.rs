//! Any bytes that begin as perf.data does, in either byte order.
#![no_main]

use libfuzzer_sys::Corpus;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| -> Corpus {
    if !bytes.starts_with(b"PERFILE2") && !bytes.starts_with(b"2ELIFREP") {
        return Corpus::Reject;
    }
    stackreel_fuzz::replay(bytes.to_vec());
    Corpus::Keep
});
