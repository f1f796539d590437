//! Laws that hold for any input.

use std::sync::Arc;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stackreel::pipeline::code::{Mapping, Module, ModuleStorage};
use stackreel::pipeline::unwinding::{Arch, MemoryRange, Registers, Snapshot};
use stackreel::pipeline::{
    AddressSpace, Event, FileOffset, LabelValue, Location, RawSample, RuntimeAddress, Site, Stack, Task,
    Time, ViewId,
};
use stackreel::sinks::Format;

use crate::support::*;

pub fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Few addresses and few values, so that consecutive snapshots overlap and partly agree.
fn snapshot() -> impl Strategy<Value = Snapshot> {
    let range = (0..40u64, vec(prop_oneof![20 => Just(7u8), 1 => any::<u8>()], 0..200));
    (any::<u64>(), btree_map(0..32u16, any::<u64>(), 0..5), vec(range, 0..3)).prop_map(
        |(pc, known, ranges)| {
            let mut registers = Registers::new(Arch::X86_64, RuntimeAddress(pc));
            known.into_iter().for_each(|(number, value)| registers.set(number, value));
            let ranges = ranges
                .into_iter()
                .zip(0..)
                .map(|((start, bytes), place)| MemoryRange::new(RuntimeAddress(1000 * place + start), bytes));
            Snapshot::new(registers, ranges.collect())
        },
    )
}

fn sample() -> impl Strategy<Value = RawSample> {
    let addresses = || vec(any::<u64>().prop_map(RuntimeAddress), 0..4);
    let stack = prop_oneof![
        1 => Just(Stack::Absent),
        4 => snapshot().prop_map(|snapshot| Stack::Raw(Box::new(snapshot))),
        1 => addresses().prop_map(Stack::Chain),
        1 => vec(".{0,3}".prop_map(|name| Arc::new(Location::named(&name))), 0..4).prop_map(Stack::Named),
    ];
    let label = prop_oneof![
        any::<i64>().prop_map(LabelValue::Number),
        ".{0,3}".prop_map(|it| LabelValue::Text(it.into()))
    ];
    let labels = btree_map("[ab]".prop_map(Arc::<str>::from), label, 0..2);
    let task = proptest::option::of((0..3u32).prop_map(Task::leader));
    (any::<(u64, i64, u64, Option<u32>)>(), stack, task, labels, addresses()).prop_map(
        |((time, value, count, cpu), stack, task, labels, kernel)| {
            let mut sample = RawSample::new(ViewId(0), Time(time), &[value], stack);
            (sample.count, sample.cpu, sample.task, sample.labels, sample.kernel) =
                (count, cpu, task, labels, kernel);
            sample
        },
    )
}

fn profile() -> impl Strategy<Value = stackreel::Profile> {
    let sample = (vec("[a-c]( [1-3])?", 0..5), -1000..100_000i64).prop_map(|(frames, value)| {
        named_sample(&frames.iter().map(String::as_str).collect::<Vec<_>>(), value)
    });
    ("[tu]", vec(sample, 0..12)).prop_map(|(thread, samples)| profile_of(recording(&thread, samples)))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn samples_come_back_from_a_capture_as_they_went_in(samples in vec(sample(), 0..20)) {
        let bytes = capture_of(&recording("t", samples.iter().cloned().map(Event::Sample)));
        let read = events_of(from_bytes(&bytes).unwrap()).into_iter().filter_map(|event| match event {
            Event::Sample(sample) => Some(sample),
            _ => None,
        });
        prop_assert_eq!(read.collect::<Vec<_>>(), samples);
    }

    #[test]
    fn merging_is_associative_and_commutative_and_keeps_totals(a in profile(), b in profile(), c in profile()) {
        let merged = a.merge(&b).unwrap().merge(&c).unwrap();
        prop_assert_eq!(&merged, &a.merge(&b.merge(&c).unwrap()).unwrap());
        prop_assert_eq!(&merged, &c.merge(&b).unwrap().merge(&a).unwrap());
        let totals = |profile| (Stacks::of(profile).total(), profile.quality().samples);
        let sums = [&a, &b, &c].map(totals).into_iter().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        prop_assert_eq!(totals(&merged), sums);
    }

    #[test]
    fn folded_lines_are_sorted_and_distinct(profile in profile()) {
        let folded = text(&profile, Format::Folded);
        prop_assert!(folded.lines().is_sorted(), "{}", folded);
        let stacks: std::collections::HashSet<_> = Stacks::parse(&folded).0.into_iter().map(|it| it.0).collect();
        prop_assert_eq!(stacks.len(), folded.lines().count());
    }

    #[test]
    fn an_address_belongs_to_the_latest_mapping_over_it(mapped in vec((0..60u64, 0..30u64, 0..1000u64), 0..12)) {
        let (mut space, mut model) = (AddressSpace::default(), [Site::Unknown; 100]);
        for (start, length, offset) in mapped {
            let module = Module::new("/m", &[], ModuleStorage::Unavailable);
            for step in 0..length {
                model[(start + step) as usize] = Site::Native(module.id, FileOffset(offset + step));
            }
            space.insert(Mapping::new(RuntimeAddress(start), length, FileOffset(offset), module));
        }
        let found: Vec<_> = (0..100).map(|address| space.site_of(RuntimeAddress(address))).collect();
        prop_assert_eq!(found, model);
    }
}
