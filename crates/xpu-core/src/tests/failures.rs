//! What happens when the driver fails.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::{Event, Metadata, Subscriber, span};

use super::Fake;
use crate::{Buffer, ErrorKind, Priority, RawMemory, Result};

#[test]
fn a_failed_wait_poisons_one_stream_and_frees_nothing_in_flight() -> Result<()> {
    let fake = Fake::new(0);
    let [stream, healthy] = fake.streams();
    let buffer = stream.upload(&[1u8; 100])?;
    fake.machine().failing_waits = Some(ErrorKind::Driver);
    assert_eq!(
        stream.download(&buffer).unwrap_err().status(),
        Some("FAKE_FAILURE")
    );
    assert_eq!(
        stream.zeros::<u8>(1).unwrap_err().kind(),
        ErrorKind::Poisoned
    );
    assert_eq!(
        healthy.download(&buffer).unwrap_err().kind(),
        ErrorKind::Poisoned
    );
    healthy.zeros::<u8>(1)?;

    let held = fake.machine().allocated;
    drop((buffer, stream));
    assert!(fake.empty_cache().is_err());
    assert_eq!(fake.machine().allocated, held);
    Ok(())
}

#[test]
fn a_poisoned_stream_leaves_the_pool_and_is_freed_once_it_is_known_to_be_idle() -> Result<()> {
    let fake = Fake::new(0);
    {
        let poisoned = fake.current_stream()?;
        let _buffer = poisoned.upload(&[1u8])?;
        fake.machine().failing_waits = Some(ErrorKind::Driver);
        assert!(poisoned.synchronize().is_err());
        fake.machine().failing_waits = None;
        assert_eq!(
            poisoned.synchronize().unwrap_err().kind(),
            ErrorKind::Poisoned
        );

        let fresh = fake.current_stream()?;
        assert_eq!(fresh.download(&fresh.upload(&[7u8])?)?, [7]);
    }
    fake.assert_no_leak();
    Ok(())
}

#[test]
fn a_stream_dropped_while_waits_fail_is_freed_by_a_later_wait() -> Result<()> {
    let fake = Fake::new(0);
    let [home, visitor] = fake.streams();
    let mut visited = home.zeros::<u8>(1)?;
    visitor.fill(&mut visited, 7)?;
    drop(visitor.zeros::<u8>(1)?);
    fake.machine().failing_waits = Some(ErrorKind::Driver);
    drop((visitor, visited, home));

    // Nobody is left to hear of their failures, and their memory may be in use.
    let held = fake.machine().allocated;
    fake.empty_cache()?;
    assert_eq!(fake.machine().allocated, held);
    assert_eq!(fake.memory_stats().reserved.current, 4 << 20);

    fake.machine().failing_waits = None;
    fake.synchronize()?;
    assert_eq!(fake.memory_stats().reserved.current, 0);
    fake.assert_no_leak();
    Ok(())
}

#[test]
fn a_buffer_outlives_a_stream_that_was_dropped_while_waits_failed() -> Result<()> {
    let fake = Fake::new(0);
    let [dropped, healthy] = fake.streams();
    let buffer = dropped.upload(&[7u8])?;
    fake.machine().failing_waits = Some(ErrorKind::Driver);
    drop(dropped);
    fake.machine().failing_waits = None;
    fake.synchronize()?;
    assert_eq!(healthy.download(&buffer)?, [7]);
    Ok(())
}

#[test]
fn a_device_that_is_dropped_waits_once_more_and_frees_only_what_is_idle() -> Result<()> {
    for failing_waits in [None, Some(ErrorKind::Driver)] {
        let mut fake = Fake::new(0);
        let [stream] = fake.streams();
        drop(stream.upload(&[7u8])?);
        fake.machine().failing_waits = Some(ErrorKind::Driver);
        drop(stream);
        let held = fake.machine().allocated;
        fake.machine().failing_waits = failing_waits;
        fake.device = None;
        assert_eq!(fake.machine().allocated, failing_waits.map_or(0, |_| held));
    }
    Ok(())
}

/// Its owner may have destroyed the queue, so nothing may wait on it again.
#[test]
fn a_leaked_adopted_stream_spoils_neither_retries_nor_emptying_the_cache() -> Result<()> {
    let fake = Fake::new(0);
    let [healthy] = fake.streams();
    let runtime = fake.runtime()?;
    let queue = runtime.raw.create_queue(Priority::Normal)?;
    let leaked = fake.open_stream(|| Ok(runtime.adopted(queue)))?;
    drop(leaked.zeros::<u8>(1)?);
    fake.machine().failing_waits = Some(ErrorKind::Driver);
    drop(leaked);
    fake.machine().failing_waits = None;

    fake.set_memory_limit(Some(14 << 20))?;
    drop(healthy.zeros::<u8>(1)?);
    drop(healthy.zeros::<u8>(12 << 20)?);
    assert_eq!(fake.memory_stats().retries, 1);
    fake.empty_cache()?;
    assert_eq!(fake.memory_stats().reserved.current, 2 << 20);
    Ok(())
}

#[test]
fn a_retry_uses_the_room_that_it_could_make() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    drop(stream.zeros::<u8>(1)?);
    stream.synchronize()?;
    let [other] = fake.streams();
    fake.set_memory_limit(Some(12 << 20))?;
    fake.machine().failing_waits = Some(ErrorKind::Driver);
    // SAFETY: nothing reads it.
    let retried = unsafe { other.uninit::<u8>(12 << 20) };
    fake.machine().failing_waits = None;
    assert_eq!(retried?.len(), 12 << 20);
    Ok(())
}

#[test]
fn adopted_memory_is_idle_after_its_drop_even_on_a_poisoned_stream() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    let mut memory = [0u8; 4];
    let raw = RawMemory::Pointer(memory.as_mut_ptr().cast());
    // SAFETY: the fake device reaches any host memory, and this outlives the buffer.
    let mut adopted = unsafe { Buffer::<u8>::from_raw(&stream, raw, 4) }?;
    stream.fill(&mut adopted, 7)?;
    fake.machine().failing_waits = Some(ErrorKind::Driver);
    assert!(stream.synchronize().is_err());
    fake.machine().failing_waits = None;
    drop(adopted);
    assert_eq!(memory, [7; 4]);
    Ok(())
}

#[test]
fn a_lost_device_stays_lost_and_says_so() -> Result<()> {
    let fake = Fake::new(0);
    let [stream, other] = fake.streams();
    let event = stream.barrier()?;
    fake.machine().failing_waits = Some(ErrorKind::DeviceLost);
    let first = event.wait().unwrap_err();
    fake.machine().failing_waits = None;
    let later = [
        other.zeros::<u8>(1).err(),
        fake.stream(Priority::Low).err(),
        fake.compile("").err(),
    ];
    for error in later.into_iter().map(Option::unwrap).chain([first]) {
        assert_eq!(error.kind(), ErrorKind::DeviceLost);
        assert!(
            error.to_string().contains("on Fake: the device is lost"),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn a_lost_device_takes_no_other_with_it() -> Result<()> {
    let (lost, healthy) = (Fake::new(0), Fake::new(1));
    let ([theirs], [ours]) = (lost.streams(), healthy.streams());
    let (mut there, mut here) = (theirs.upload(&[1u8])?, ours.upload(&[2u8])?);
    let event = theirs.barrier()?;
    lost.machine().failing_waits = Some(ErrorKind::DeviceLost);
    for failed in [
        ours.copy(&there, &mut here),
        ours.copy(&here, &mut there),
        ours.wait(&event),
    ] {
        assert_eq!(failed.unwrap_err().kind(), ErrorKind::DeviceLost);
    }
    assert_eq!(ours.download(&here)?, [2]);
    Ok(())
}

#[test]
fn a_wait_for_endless_work_times_out_and_spoils_nothing() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    let event = stream.barrier()?;
    fake.machine().stalled = true;
    assert!(!event.wait_timeout(Duration::from_millis(5))?);
    fake.machine().stalled = false;
    assert!(event.wait_timeout(Duration::MAX)?);
    Ok(())
}

#[test]
fn a_panic_during_a_capture_or_foreign_work_leaves_the_stream_usable() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    let buffer = stream.upload(&[3u8])?;
    let panics =
        |run: &dyn Fn()| std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).is_err();
    assert!(panics(&|| drop(
        stream.capture(|| -> Result<()> { panic!("in a capture") })
    )));
    // SAFETY: nothing is enqueued.
    assert!(panics(&|| drop(unsafe {
        stream.enqueue_foreign::<()>((&buffer,), |_| panic!("in foreign work"))
    })));
    assert_eq!(stream.download(&buffer)?, [3]);
    Ok(())
}

/// Collects the fields of every `tracing` event.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl Subscriber for Log {
    fn event(&self, event: &Event<'_>) {
        event.record(
            &mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                *self.0.lock().unwrap() += &format!("{value:?}\n");
            },
        );
    }
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn a_failed_release_a_build_and_a_retry_are_logged() -> Result<()> {
    // A global one, since a scoped subscriber races with other tests over the call sites' caches.
    let log = Log::default();
    tracing::subscriber::set_global_default(log.clone()).unwrap();
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    fake.program();
    drop(stream.zeros::<u8>(1)?);
    fake.machine().failing_frees = true;
    fake.set_memory_limit(Some(12 << 20))?;
    stream.zeros::<u8>(12 << 20)?;

    let log = log.0.lock().unwrap().clone();
    for expected in [
        "could not release memory",
        "fakeFree returned FAKE_FAILURE",
        "built a program",
        "to retry",
    ] {
        assert!(log.contains(expected), "no {expected:?} in {log}");
    }
    Ok(())
}
