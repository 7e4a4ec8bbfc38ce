//! Work is ordered where it must be, and only there.

use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use proptest::prelude::*;

use super::Fake;
use super::programs::{config, mix, programs};
use crate::{AsViewMut, Result};

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn random_programs_equal_their_model(program in programs(), seed: u64) {
        let fake = Fake::new(seed);
        program.run(&fake.program(), 3000).unwrap();
        fake.assert_no_leak();
    }
}

#[test]
fn a_writer_waits_for_every_reader() -> Result<()> {
    for seed in 0..50 {
        let fake = Fake::new(seed);
        let [home, first, second, writer] = fake.streams();
        let mut shared = home.upload(&[1u8; 8])?;
        let (mut a, mut b) = (first.zeros(8)?, second.zeros(8)?);
        first.copy(&shared, &mut a)?;
        second.copy(&shared, &mut b)?;
        writer.fill(&mut shared, 2)?;
        assert_eq!(writer.download(&shared)?, [2; 8]);
        assert_eq!([first.download(&a)?, second.download(&b)?], [[1; 8]; 2]);
    }
    Ok(())
}

#[test]
fn a_dropped_block_is_not_reused_under_a_foreign_reader() -> Result<()> {
    for seed in 0..50 {
        let fake = Fake::new(seed);
        let [owner, reader] = fake.streams();
        let (source, mut copy) = (owner.upload(&[1u8; 8])?, reader.zeros(8)?);
        reader.copy(&source, &mut copy)?;
        let address = source.as_raw();
        drop(source);

        let reused = owner.upload(&[2u8; 8])?;
        assert_eq!(reused.as_raw(), address);
        owner.synchronize()?;
        assert_eq!(reader.download(&copy)?, [1; 8]);
    }
    Ok(())
}

#[test]
fn everything_may_be_dropped_with_work_in_flight() -> Result<()> {
    let fake = Fake::new(0);
    {
        let ([stream], kernel) = (fake.streams(), fake.kernel());
        let (a, mut b) = (stream.upload(&[1u8; 9])?, stream.upload(&[2u8; 9])?);
        mix(&stream, &kernel, &a, b.as_view_mut(), 0)?;
        drop(stream.download_async(&b, fake.pinned(9)?)?);
        drop((a, b, kernel));
        assert_eq!(fake.machine().queued(), 5, "a drop must not wait");
        fake.empty_cache()?;
    }
    fake.assert_no_leak();
    Ok(())
}

#[test]
fn work_at_home_creates_no_event_and_a_foreign_reader_waits_once() -> Result<()> {
    let fake = Fake::new(0);
    let ([home, other], kernel) = (fake.streams(), fake.kernel());
    let (weights, mut a, mut b) = (home.zeros(8)?, home.zeros(8)?, other.zeros(8)?);
    for _ in 0..1000 {
        mix(&home, &kernel, &weights, a.as_view_mut(), 1)?;
    }
    assert_eq!(fake.machine().events_created, 0);
    for _ in 0..1000 {
        mix(&other, &kernel, &weights, b.as_view_mut(), 1)?;
        mix(&home, &kernel, &weights, a.as_view_mut(), 1)?;
    }
    assert_eq!(fake.machine().events_created, 1);
    Ok(())
}

#[test]
fn threads_write_parts_of_two_buffers_crosswise() -> Result<()> {
    let fake = Fake::new(0);
    let (streams, kernel) = (fake.streams::<2>(), fake.kernel());
    let (mut a, mut b) = (streams[0].upload(&[1u8, 1])?, streams[1].upload(&[2u8, 2])?);
    let ((a0, a1), (b0, b1)) = (a.split_at_mut(1)?, b.split_at_mut(1)?);
    std::thread::scope(|scope| {
        for (stream, (src, mut dst)) in streams.iter().zip([(a0, b0), (b1, a1)]) {
            let kernel = &kernel;
            scope.spawn(move || {
                (0..999).for_each(|_| mix(stream, kernel, &src, dst.as_view_mut(), 5).unwrap())
            });
        }
    });
    let mixed = |src: u8, dst: u8| (0..999).fold(dst, |dst, _| dst.wrapping_mul(3) ^ (src + 5));
    assert_eq!(streams[0].download(&a)?, [1, mixed(2, 1)]);
    assert_eq!(streams[1].download(&b)?, [mixed(1, 2), 2]);
    Ok(())
}

struct Alarm(Sender<()>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

#[test]
fn an_awaited_event_wakes_its_task_without_polling() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    fake.machine().stalled = true;
    let (sender, alarm) = channel();
    let waker = Waker::from(Arc::new(Alarm(sender)));
    let mut context = Context::from_waker(&waker);

    let mut abandoned = stream.barrier()?.into_future();
    assert!(pin!(&mut abandoned).poll(&mut context).is_pending());
    let mut future = pin!(stream.barrier()?.into_future());
    assert!(future.as_mut().poll(&mut context).is_pending());
    drop(abandoned);
    assert!(alarm.recv_timeout(Duration::from_millis(50)).is_err());
    assert_eq!(fake.machine().queries, 2);

    fake.machine().stalled = false;
    alarm.recv().unwrap();
    assert!(matches!(
        future.poll(&mut context),
        std::task::Poll::Ready(Ok(()))
    ));
    Ok(())
}

#[test]
fn an_event_wakes_its_task_although_a_later_one_was_awaited_first() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    let (early, late) = (stream.barrier()?, stream.barrier()?);
    fake.machine().stalled = true;
    fake.machine().endless = Some(late.as_raw().addr());
    let [(_late, late_alarm), (_early, early_alarm)] = [late, early].map(|event| {
        let (sender, alarm) = channel();
        let waker = Waker::from(Arc::new(Alarm(sender)));
        let mut future = event.into_future();
        let polled = pin!(&mut future).poll(&mut Context::from_waker(&waker));
        assert!(polled.is_pending());
        assert!(alarm.recv_timeout(Duration::from_millis(50)).is_err());
        (future, alarm)
    });
    fake.machine().stalled = false;
    early_alarm.recv_timeout(Duration::from_secs(60)).unwrap();
    assert!(late_alarm.try_recv().is_err());
    fake.machine().endless = None;
    late_alarm.recv_timeout(Duration::from_secs(60)).unwrap();
    Ok(())
}

#[test]
fn no_thread_holds_an_event_once_its_finished_future_is_dropped() -> Result<()> {
    let fake = Fake::new(0);
    let [stream] = fake.streams();
    let event = stream.barrier()?;
    let signal = Arc::downgrade(&event.signal);
    fake.machine().endless = Some(event.as_raw().addr());
    fake.machine().stalled = true;
    let mut future = event.into_future();
    let polled = pin!(&mut future).poll(&mut Context::from_waker(Waker::noop()));
    assert!(polled.is_pending());

    // The host learns that the work is done while the future's thread is still in the driver.
    std::thread::sleep(Duration::from_millis(50));
    fake.machine().stalled = false;
    stream.synchronize()?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(50));
            fake.machine().endless = None;
        });
        drop(future);
        assert_eq!(signal.strong_count(), 0);
    });
    Ok(())
}

/// Each copy needs a turn at both buffers, and they name them in opposite orders.
#[test]
fn opposite_copies_between_devices_do_not_wait_for_each_other() -> Result<()> {
    let (near, far) = (Fake::new(0), Fake::new(1));
    let ([here], [there]) = (near.streams(), far.streams());
    let (mut a, mut b) = (here.upload(&[1u8, 0])?, there.upload(&[2u8, 0])?);
    let ((a_src, mut a_dst), (b_src, mut b_dst)) = (a.split_at_mut(1)?, b.split_at_mut(1)?);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..2000).for_each(|_| here.copy(&a_src, &mut b_dst).unwrap()));
        (0..2000).for_each(|_| there.copy(&b_src, &mut a_dst).unwrap());
    });
    assert_eq!([here.download(&a)?, there.download(&b)?], [[1, 2], [2, 1]]);
    Ok(())
}
