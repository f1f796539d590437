//! What is read of threads from outside.

use crate::linux::procfs::areas::parse_areas;
use crate::linux::procfs::thread_state::{parse_schedstat, parse_syscall};
use crate::pipeline::{MemoryRange, RuntimeAddress};
use crate::sources::live::processes::command::arguments::shown;
use crate::sources::live::processes::service::entry_point;
use crate::sources::live::threads::stacks::interrupted_stack_pointer;

/// Takes `bytes` for each of a thread's files in `/proc`, and for its stack.
pub(super) fn threads(bytes: &[u8]) {
    assert!(parse_areas(bytes).len() <= bytes.len() / "0-0 rw".len());
    let text = String::from_utf8_lossy(bytes);
    assert!(parse_schedstat(&text) == (0, 0) || text.contains(|it: char| it.is_ascii_digit()));
    assert!(parse_syscall(&text).is_none_or(|(registers, _)| registers.iter().count() > 0));
    let words: Vec<_> = text.split(['\0', ' ']).collect();
    for program in ["python", "java"] {
        assert!(shown(program, &words, &|_| false).len() <= 1);
        assert!(shown(program, &words, &|path| path.len() % 2 == 0).iter().all(|word| text.contains(word)));
    }
    for program in ["python", "java", "node", "ruby", "php", "dotnet"] {
        let words = [&[program], &words[..]].concat();
        let name = entry_point::name(&words, &|path| path.len() % 2 == 0, &Default::default);
        // `node .` runs `index.js`.
        assert!(name.is_none_or(|name| name.split('/').all(|part| text.contains(part) || part == "index")));
    }

    let sp = bytes.first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
    let found = interrupted_stack_pointer(&MemoryRange::new(RuntimeAddress(sp), bytes.to_vec()), sp);
    assert!(
        found.is_none_or(|found| found != sp && bytes.windows(8).any(|word| word == found.to_le_bytes()))
    );
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn files(text in "(-?[0-9]{1,20}(-[0-9a-g]{0,17} [rw-]{0,3})?( (0x)?[0-9a-g]{0,17}){0,9}\n){0,4}") {
            super::threads(text.as_bytes());
        }

        #[test]
        fn command_lines(text in "((-|--|--module=|-cp|-jar)?[mcXé.:=/]{0,4}\0){0,6}") {
            super::threads(text.as_bytes());
        }

        #[test]
        fn stacks(words in prop::collection::vec(prop::sample::select(&[0, 16, 4096, u64::MAX - 15, u64::MAX]), 0..64)) {
            super::threads(&words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>());
        }
    }
}
