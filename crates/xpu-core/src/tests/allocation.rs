//! The caching allocator.

use proptest::collection::vec;
use proptest::prelude::*;

use super::Fake;
use super::programs::config;
use crate::{Buffer, ErrorKind, MemoryKind, RawMemory, Result};

const MIB: usize = 1 << 20;

fn start(buffer: &Buffer<u8>) -> usize {
    match buffer.as_raw() {
        RawMemory::Pointer(pointer) => pointer.addr(),
        RawMemory::ClMem { handle, offset } => handle.addr() + offset,
    }
}

proptest! {
    #![proptest_config(config(200))]

    /// Each step frees a live buffer, or allocates one of about `1 << bits` bytes.
    #[test]
    fn blocks_never_overlap_and_statistics_add_up(steps in vec((0..5u8, 0..25u32, any::<u16>()), 0..120)) {
        let fake = Fake::new(0);
        let streams = fake.streams::<2>();
        let mut live: Vec<Buffer<u8>> = Vec::new();
        for (action, bits, pick) in steps {
            let pick = usize::from(pick);
            match action {
                0 | 1 if !live.is_empty() => drop(live.swap_remove(pick % live.len())),
                _ if pick % 32 == 0 => fake.empty_cache().unwrap(),
                _ => {
                    let kind = [MemoryKind::Device, MemoryKind::Device, MemoryKind::ClMem][pick % 3];
                    // SAFETY: the buffer is never read.
                    live.push(unsafe { streams[pick % 2].uninit_in(kind, (1 << bits) + pick % (1 << bits)) }.unwrap());
                }
            }
            live.sort_by_key(start);
            prop_assert!(live.windows(2).all(|pair| start(&pair[0]) + pair[0].len() <= start(&pair[1])));
            prop_assert!(live.iter().all(|buffer| buffer.alignment() == 128));
            let stats = fake.memory_stats();
            prop_assert_eq!(stats.requested.current, live.iter().map(Buffer::len).sum::<usize>());
            prop_assert_eq!(stats.reserved.current, fake.machine().allocated);
            let gauges = [stats.requested, stats.allocated, stats.active, stats.reserved];
            prop_assert!(gauges.is_sorted_by_key(|gauge| gauge.current) && gauges.is_sorted_by_key(|gauge| gauge.peak));
        }
        // Only if every block merged again can every segment go back.
        live.clear();
        fake.empty_cache().unwrap();
        prop_assert_eq!((fake.memory_stats().active.current, fake.machine().allocated), (0, 0));
    }
}

#[test]
fn a_segment_goes_back_to_the_driver_only_after_its_work() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    drop(stream.zeros::<u8>(100)?);
    assert_eq!(fake.machine().queued(), 1);
    fake.runtime()?.allocator.empty_cache()?;
    let machine = fake.machine();
    assert_eq!((machine.queued(), machine.allocated), (0, 0));
    Ok(())
}

/// A driver that overcommits would instead move memory to the host, and run slowly.
#[test]
fn the_cache_is_released_before_it_outgrows_the_device() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    let gibibytes = |kind, count| -> Result<Vec<Buffer<u8>>> {
        (0..count)
            // SAFETY: the buffers are never read.
            .map(|_| unsafe { stream.uninit_in(kind, 1 << 30) })
            .collect()
    };
    drop(gibibytes(MemoryKind::ClMem, 3)?);
    let _kept = gibibytes(MemoryKind::Device, 2)?;
    assert_eq!(fake.machine().allocated, 2 << 30);
    // What is live may still pass it, if the driver agrees.
    let _more = gibibytes(MemoryKind::Device, 3)?;
    assert_eq!(fake.machine().allocated, 5 << 30);
    Ok(())
}

#[test]
fn the_best_fit_is_reused_without_the_driver() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    let [wide, _fence, narrow, _rest] =
        [8192, 512, 1024, 512].map(|len| stream.zeros::<u8>(len).unwrap());
    let expected = narrow.as_raw();
    drop((wide, narrow));
    assert_eq!(stream.zeros::<u8>(1000)?.as_raw(), expected);
    assert_eq!(fake.memory_stats().driver_allocations, 1);
    Ok(())
}

#[test]
fn a_shortage_releases_the_cache_and_retries_once() -> Result<()> {
    for by_limit in [true, false] {
        let fake = Fake::new(0);
        let [first, second] = fake.streams();
        match by_limit {
            true => fake.set_memory_limit(Some(30 * MIB))?,
            false => fake.machine().capacity = Some(30 * MIB),
        }
        drop(first.zeros::<u8>(20 * MIB)?);
        let _kept = second.zeros::<u8>(20 * MIB)?;
        assert_eq!(fake.memory_stats().retries, 1);

        let error = first.zeros::<u8>(12 * MIB).unwrap_err();
        assert_eq!(
            (error.kind(), fake.memory_stats().retries),
            (ErrorKind::OutOfMemory, 2)
        );
        assert!(
            error.to_string().contains("12582912") && error.to_string().contains("20971520"),
            "{error}"
        );
        // Its usual segment of 20 MiB would not fit.
        first.zeros::<u8>(5 * MIB)?;
    }
    Ok(())
}

#[test]
fn empty_buffers_never_reach_the_driver() -> Result<()> {
    let fake = Fake::new(0);
    let ([stream], kernel) = (fake.streams(), fake.kernel());
    let (a, mut b) = (stream.upload::<u8>(&[])?, stream.zeros(0)?);
    stream.copy(&a, &mut b)?;
    super::programs::mix(&stream, &kernel, &a, b.slice_mut(..)?, 0)?;
    assert!(stream.download(&b)?.is_empty());
    let machine = fake.machine();
    assert_eq!(
        (machine.allocated, machine.queued(), machine.events_created),
        (0, 0, 0)
    );
    Ok(())
}

#[test]
fn a_dropped_stream_gives_its_memory_back_with_its_last_buffer() -> Result<()> {
    let fake = Fake::new(0);
    let [short_lived, reader] = fake.streams();
    let survivor = short_lived.zeros::<u8>(12 * MIB)?;
    drop((short_lived.zeros::<u8>(16 * MIB)?, short_lived));
    assert_eq!(fake.memory_stats().reserved.current, 12 * MIB);

    let transfer = reader.download_async(&survivor.slice(..1)?, fake.pinned(1)?)?;
    drop(survivor);
    let stats = fake.memory_stats();
    assert_eq!(
        (stats.allocated.current, stats.active.current),
        (0, 12 * MIB)
    );
    transfer.wait()?;
    assert_eq!(fake.memory_stats().reserved.current, 0);
    Ok(())
}

#[test]
fn a_graph_keeps_a_dropped_buffer_active() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    let (graph, buffer) = stream.capture(|| stream.zeros::<u8>(512))?;
    drop(buffer);
    let stats = fake.memory_stats();
    assert_eq!((stats.allocated.current, stats.active.current), (0, 512));
    drop(graph);
    fake.reset_peak_stats();
    assert_eq!(fake.memory_stats().active, Default::default());
    Ok(())
}

#[test]
fn a_cached_value_goes_with_its_stream_or_with_its_cache() -> Result<()> {
    let fake = Fake::new(0);
    let (cache, [first, second]) = (crate::StreamCache::new(), fake.streams());
    for _ in 0..2 {
        fake.empty_cache()?;
        assert_eq!(fake.memory_stats().reserved.current, 0);
        cache.put(&first, first.zeros::<u8>(12 * MIB)?);
        cache.put(&second, second.zeros::<u8>(16 * MIB)?);
    }
    drop(first);
    assert_eq!(fake.memory_stats().reserved.current, 16 * MIB);
    drop(cache);
    assert_eq!(fake.memory_stats().requested.current, 0);
    Ok(())
}
