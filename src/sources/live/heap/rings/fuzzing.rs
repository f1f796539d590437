//! Tries the reader on buffers that no recorder would leave.

use super::*;
use crate::sources::live::heap::record::weigh;

/// Reads a buffer that `input` has overwritten, and checks what must hold whatever it has.
///
/// Each ten bytes of it are a place among the first words of the header or of some ring, and a value.
pub(crate) fn read_corrupted(input: &[u8]) {
    const LARGE_RING_BYTES: u64 = 1 << 10;
    thread_local! {
        static WORDS: Vec<AtomicU64> = (0..Rings::words_for(LARGE_RING_BYTES)).map(|_| 0.into()).collect();
    }
    WORDS.with(|words| {
        let rings = Rings { words, large_ring_bytes: LARGE_RING_BYTES };
        let (mut reader, mut complete, mut touched) = (Reader::new(rings), Time(0), Vec::new());
        for (writes, now) in input.as_chunks::<10>().0.chunks(32).zip((1..).map(|it| Time(it * 100))) {
            for &[area, place, ref value @ ..] in writes {
                let ring = rings.ring([0, 1, SMALL_RINGS, RINGS - 1][usize::from(area % 4)]);
                let word = match area / 4 % 4 {
                    0 => [ring.written, ring.written, ring.read, ring.writer][usize::from(place % 4)],
                    1 => &words[usize::from(place) % FIELDS],
                    _ => &ring.data[usize::from(place) % ring.data.len()],
                };
                word.store(u64::from_le_bytes(*value), Relaxed);
                touched.push(word);
            }
            let (promised, latest) = (complete, Time(now.0 + 10));
            let check = |time, record| {
                assert!(promised <= time && time <= latest);
                if let Record::Allocated(block, allocation, _, stack) = record {
                    assert!(stack.len() as u64 <= SMALL_RING_BYTES && allocation.thread_name().len() <= 16);
                    assert!(weigh(allocation.size, 1 << 19, block).iter().all(|value| *value >= 0));
                    drop(allocation.stack(stack));
                }
            };
            complete = reader.drain(rings, now, || latest, check);
            assert!(promised <= complete && complete <= now);
            rings.reclaim(|pid| pid % 2 == 0);
        }
        touched.into_iter().for_each(|word| word.store(0, Relaxed));
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Adds frees, each with its time as its block.
    fn write(ring: &Ring<'_>, times: &[u64]) {
        for word in times.iter().flat_map(|time| [HEAD_BYTES, *time, *time]) {
            let position = ring.written.fetch_add(8, Relaxed);
            ring.data[(position / 8) as usize % ring.data.len()].store(word, Relaxed);
        }
    }

    #[test]
    fn rings_are_merged_by_time_and_a_damaged_one_recovers() {
        let words: Vec<_> = (0..Rings::words_for(64)).map(|_| 0.into()).collect();
        let rings = Rings { words: &words, large_ring_bytes: 64 };
        let mut reader = Reader::new(rings);
        let mut drain = |now| {
            let mut seen = Vec::new();
            let note = |Time(time), record| {
                seen.push((time, if let Record::Freed(it, _) = record { it } else { 0 }))
            };
            assert_eq!(reader.drain(rings, Time(now), || Time(now + 1), note), Time(now));
            seen
        };
        let (first, wrapping) = (rings.ring(0), rings.ring(RINGS - 1));
        write(&first, &[2, 5]);
        write(&wrapping, &[1, 4]);
        assert_eq!(drain(10), [(1, 1), (2, 2), (4, 4), (5, 5)]);
        write(&wrapping, &[9, 500]);
        assert_eq!(drain(20), [(10, 9), (21, 500)]);
        first.written.fetch_add(8, Relaxed);
        assert_eq!(drain(30), [(20, 0)]);
        write(&first, &[35]);
        assert_eq!(drain(40), [(35, 35)]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_write_breaks_the_reader(
            writes in prop::collection::vec(
                (any::<u8>(), 0..40u8, prop_oneof![(0..40u64, 0..8u64).prop_map(|(words, kind)| kind << 32 | (words * 8)), (0..40u64).prop_map(|it| it * 8), any::<u64>()]),
                0..200,
            )
        ) {
            let bytes = writes.iter().flat_map(|(area, place, value)| [*area, *place].into_iter().chain(value.to_le_bytes()));
            crate::fuzzing::heap_buffer(&bytes.collect::<Vec<_>>());
        }
    }
}
