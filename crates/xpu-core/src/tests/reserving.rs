//! What the allocator reserves stays within its bound, and a loop settles without the driver.

use proptest::collection::vec;
use proptest::prelude::*;

use super::Fake;
use super::programs::config;
use crate::{Buffer, MemoryKind, MemoryStats, Result, Stream};

const MIB: usize = 1 << 20;
const KINDS: [MemoryKind; 5] = [
    MemoryKind::Device,
    MemoryKind::ClMem,
    MemoryKind::Svm,
    MemoryKind::Shared,
    MemoryKind::Host,
];

/// A buffer with queued work on it. The fake runs that only when forced, and fails the test if the
/// memory goes back to the driver first.
fn busy(stream: &Stream, kind: MemoryKind, bytes: usize, value: u8) -> Buffer<u8> {
    // SAFETY: only the first element is ever read.
    let mut buffer = unsafe { stream.uninit_in(kind, bytes) }.unwrap();
    let mut first = buffer.slice_mut(..1).unwrap();
    stream.fill(&mut first, value).unwrap();
    buffer
}

/// The documented bound. Sizes in these tests are multiples of 512, so none is rounded.
#[track_caller]
fn assert_bounded(stats: MemoryStats) {
    let bound = (3 * stats.requested.peak).max(64 * MIB);
    assert!(stats.reserved.peak <= bound, "{stats:?}");
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Allocate {
        bits: u32,
    },
    /// Replaces a buffer with one of this many 16ths of its size, plus a little.
    Resize {
        sixteenths: usize,
    },
    Free,
    FreeEveryOther,
    ReplaceStream,
}

fn steps() -> impl Strategy<Value = Vec<(Step, usize)>> {
    let step = prop_oneof![
        4 => (9..27u32).prop_map(|bits| Step::Allocate { bits }),
        8 => (12..24usize).prop_map(|sixteenths| Step::Resize { sixteenths }),
        3 => Just(Step::Free),
        1 => prop_oneof![Just(Step::FreeEveryOther), Just(Step::ReplaceStream)],
    ];
    vec((step, 0..1usize << 30), 0..300)
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn random_sequences_stay_within_the_bound(
        steps in steps(),
        seed in any::<u64>(),
        (first_kind, kind_count) in (0..5usize, 1..4usize),
        (stream_count, most_buffers) in (1..6usize, 1..12usize),
    ) {
        let fake = Fake::new(seed);
        let mut streams = fake.streams::<5>();
        let mut live: Vec<(Buffer<u8>, u8)> = Vec::new();
        for (step, pick) in steps {
            let (lane, value) = (pick % stream_count, pick as u8);
            let kind = KINDS[(first_kind + pick / 7 % kind_count) % KINDS.len()];
            let allocate = |bytes: usize| {
                let bytes = bytes.min(128 * MIB).next_multiple_of(512);
                (busy(&streams[lane], kind, bytes, value), value)
            };
            let chosen = (pick / 64).checked_rem(live.len());
            match (step, chosen) {
                (Step::Allocate { bits }, _) if live.len() < most_buffers => {
                    live.push(allocate((1 << bits) + pick % (1 << bits)));
                }
                (Step::Resize { sixteenths }, Some(chosen)) => {
                    let mut next = allocate(live[chosen].0.len() / 16 * sixteenths + pick % MIB);
                    let (old, value) = &live[chosen];
                    streams[lane].copy(&old.slice(..1)?, &mut next.0.slice_mut(..1)?)?;
                    live[chosen] = (next.0, *value);
                }
                (Step::Free | Step::Allocate { .. }, Some(chosen)) => drop(live.swap_remove(chosen)),
                (Step::FreeEveryOther, _) => live = live.into_iter().step_by(2).collect(),
                (Step::ReplaceStream, _) => [streams[lane]] = fake.streams(),
                (Step::Resize { .. } | Step::Free | Step::Allocate { .. }, None) => {}
            }
            assert_bounded(fake.memory_stats());
            prop_assert_eq!(fake.memory_stats().reserved.current, fake.machine().allocated);
        }
        // A segment that changed streams too early would have been overwritten by older work.
        fake.synchronize()?;
        for (buffer, value) in &live {
            prop_assert_eq!(streams[0].download(&buffer.slice(..1)?)?, [*value]);
        }
        drop((live, streams));
        fake.assert_no_leak();
    }

    /// Each size lives until `window` more have been allocated.
    #[test]
    fn a_loop_over_many_sizes_settles(
        sizes in vec((9..27u32, 0..1usize << 26), 1..60),
        kind in prop::sample::select(&KINDS[..2]),
        (stream_count, window) in (1..5usize, 1..4usize),
    ) {
        let fake = Fake::new(0);
        let streams = fake.streams::<4>();
        let round = || {
            let mut live = std::collections::VecDeque::new();
            for (&(bits, more), stream) in sizes.iter().zip(streams[..stream_count].iter().cycle()) {
                let bytes = ((1 << bits) + more % (1 << bits)).next_multiple_of(512);
                live.truncate(window - 1);
                live.push_front(busy(stream, kind, bytes, 0));
            }
            fake.memory_stats().driver_allocations
        };
        let counts: [u64; 6] = std::array::from_fn(|_| round());
        // One buffer at a time on one stream needs only the first round's segments.
        let settled = usize::from(stream_count * window > 1);
        prop_assert_eq!(counts[settled], counts[5], "{:?}", counts);
        assert_bounded(fake.memory_stats());
    }
}

#[test]
fn a_growing_buffer_seldom_needs_the_driver() {
    for kind in KINDS {
        let fake = Fake::new(0);
        let [stream] = fake.streams();
        let mut _cache = None;
        for step in 1..=2000 {
            _cache = Some(busy(&stream, kind, step * (64 << 10), 0));
        }
        let stats = fake.memory_stats();
        assert_bounded(stats);
        assert!(stats.driver_allocations < 100, "{kind:?}: {stats:?}");
    }
}

#[test]
fn small_survivors_do_not_keep_large_segments() {
    for kind in KINDS {
        let fake = Fake::new(0);
        let [stream] = fake.streams();
        let mut survivors = Vec::new();
        for step in 0..40 {
            // Each pair fills a new segment, and the small one stays there.
            let large = (100 + 10 * step) * MIB;
            drop(busy(&stream, kind, large, 0));
            let _filler = busy(&stream, kind, large - 2 * MIB, 0);
            survivors.push(busy(&stream, kind, 2 * MIB, 0));
        }
        assert_bounded(fake.memory_stats());
    }
}

#[test]
fn results_of_dropped_streams_do_not_keep_a_segment_each() {
    let fake = Fake::new(0);
    let request = |_| busy(&fake.streams::<1>()[0], MemoryKind::Device, 512, 0);
    let _results: Vec<_> = (0..200).map(request).collect();
    assert_bounded(fake.memory_stats());
}

#[test]
fn a_segment_changes_streams_only_after_its_work() -> Result<()> {
    for seed in 0..20 {
        let fake = Fake::new(seed);
        let [first, second, third, last] = fake.streams();
        for stream in [&first, &second, &third] {
            busy(stream, MemoryKind::Device, 30 * MIB, 1);
        }
        let reused = busy(&last, MemoryKind::Device, 30 * MIB, 2);
        assert_eq!(fake.memory_stats().driver_allocations, 3);
        assert!(fake.machine().queued() >= 4, "the host waited");
        last.synchronize()?;
        fake.synchronize()?;
        assert_eq!(last.download(&reused.slice(..1)?)?, [2]);
    }
    Ok(())
}

#[test]
fn memory_that_only_queued_work_needs_is_waited_for() -> Result<()> {
    let fake = Fake::new(0);
    let [consumer] = fake.streams();
    let mut sink = consumer.zeros::<u8>(512)?;
    for _ in 0..20 {
        let result = busy(&fake.streams::<1>()[0], MemoryKind::Device, 30 * MIB, 0);
        consumer.copy(&result.slice(..1)?, &mut sink.slice_mut(..1)?)?;
    }
    assert_bounded(fake.memory_stats());
    Ok(())
}

#[test]
fn resetting_the_statistics_does_not_unsettle_a_loop() {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    let round = |_| {
        fake.reset_peak_stats();
        for mib in [2, 500] {
            busy(&stream, MemoryKind::Device, mib * MIB, 0);
        }
        fake.memory_stats().driver_allocations
    };
    assert_eq!([(); 3].map(round), [2; 3]);
}

#[test]
fn emptying_the_cache_starts_the_bound_afresh() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    busy(&stream, MemoryKind::Device, 1000 * MIB, 0);
    fake.empty_cache()?;
    fake.reset_peak_stats();
    for mib in 1..100 {
        busy(&stream, MemoryKind::Device, mib * MIB, 0);
    }
    assert_bounded(fake.memory_stats());
    Ok(())
}

#[test]
fn threads_keep_the_bound_together() {
    let fake = Fake::new(0);
    let streams = fake.streams::<4>();
    std::thread::scope(|scope| {
        for stream in &streams {
            scope.spawn(move || {
                for step in 1..200 {
                    busy(stream, KINDS[step % 3], step * MIB, 0);
                }
            });
        }
    });
    assert_bounded(fake.memory_stats());
}
