//! Events, threads and the profiler.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use xpu_core::{Device, Grid, MemoryKind, SpanKind, ViewMut};
use xpu_tests::{Case, Result, cases};

use crate::support::{add, assert_holds, assert_invalid, kernel, stranger, streams};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        events_are_queried_waited_for_and_timed,
        events_and_transfers_are_awaited,
        threads_share_a_kernel.large(),
        threads_copy_while_others_allocate.large(),
        threads_launch_on_views_of_one_buffer
            .large()
            .needs("OpenCL", |device| device
                .memory_kinds()
                .contains(&MemoryKind::ClMem)),
        long_runs_without_a_sync_finish.large(),
        the_profiler_times_every_command,
    ]
}

fn block_on<F: IntoFuture>(future: F) -> F::Output {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (
        Waker::from(Arc::new(Unpark(std::thread::current()))),
        pin!(future.into_future()),
    );
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

fn events_are_queried_waited_for_and_timed(device: &Device) -> Result<()> {
    let ([stream, follower], kernel) = (streams(device), kernel(device, "add")?);
    let mut x = stream.zeros(4096)?;
    let start = stream.barrier()?;
    add(&stream, &kernel, &mut x, 1)?;
    let end = stream.barrier()?;
    follower.wait(&end)?;
    assert!(follower.barrier()?.wait_timeout(Duration::from_secs(60))?);
    assert!(end.is_complete()? && start.is_complete()?);

    let elapsed = end.elapsed_since(&start)?;
    assert!(
        Duration::ZERO < elapsed && elapsed < Duration::from_secs(60),
        "{elapsed:?}"
    );
    assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);

    let foreign = stranger(device)?.current_stream()?.barrier()?;
    stream.wait(&foreign)?;
    assert_invalid(end.elapsed_since(&foreign), "the earlier event is of");
    Ok(())
}

fn events_and_transfers_are_awaited(device: &Device) -> Result<()> {
    let ([stream], kernel) = (streams(device), kernel(device, "add")?);
    block_on(async {
        let (mut x, mut pinned) = (stream.zeros(3)?, device.pinned(3)?);
        pinned.copy_from_slice(&[1, 2, 3]);
        let pinned = stream.upload_async(pinned, &mut x)?.await?;
        add(&stream, &kernel, &mut x, 10)?;
        stream.barrier()?.await?;
        assert_eq!(*stream.download_async(&x, pinned)?.await?, [11, 12, 13]);
        Ok(())
    })
}

fn threads_share_a_kernel(device: &Device) -> Result<()> {
    let (streams, kernel) = (streams::<3>(device), kernel(device, "add")?);
    let work = |thread: usize| -> Result<()> {
        let mut x = streams[0].zeros(100 + thread)?;
        for round in 0..50 {
            add(
                &streams[(thread + round / 10) % 3],
                &kernel,
                &mut x,
                thread as u32,
            )?;
        }
        assert_holds(&streams[1], &x, &vec![50 * thread as u32; 100 + thread]);
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8)
            .map(|thread| scope.spawn(move || work(thread)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

/// Long enough to pass several checkpoints.
fn long_runs_without_a_sync_finish(device: &Device) -> Result<()> {
    let ([stream], kernel) = (streams(device), kernel(device, "add")?);
    let mut x = stream.zeros(1)?;
    for _ in 0..9000 {
        add(&stream, &kernel, &mut x, 1)?;
        stream.barrier()?;
    }
    assert_holds(&stream, &x, &[9000]);
    Ok(())
}

fn the_profiler_times_every_command(device: &Device) -> Result<()> {
    let ([stream, idle], kernel) = (streams(device), kernel(device, "add")?);
    let mut y = stream.zeros(1000)?;
    stream.set_profiling(true);
    let mut x = stream.upload(&[1u32; 1000])?;
    add(&stream, &kernel, &mut x, 1)?;
    stream.copy(&x, &mut y)?;
    stream.fill(&mut x, 0)?;
    stream.download(&y)?;

    let spans = stream.profile()?;
    let names: Vec<_> = spans.iter().map(|span| span.name()).collect();
    assert_eq!(names, ["upload", "add", "copy", "fill", "download"]);
    assert_eq!(
        (spans[1].kind(), spans[2].bytes()),
        (SpanKind::Kernel, Some(4000))
    );
    assert!(
        spans[1].duration() > Duration::ZERO && spans[0].start() < spans[4].start(),
        "{spans:?}"
    );
    assert!(
        spans
            .iter()
            .all(|span| span.duration() < Duration::from_secs(60)),
        "{spans:?}"
    );

    let trace: serde_json::Value =
        serde_json::from_str(&xpu_core::chrome_trace([&stream, &idle])?)?;
    let events = trace["traceEvents"].as_array().unwrap();
    let timed: Vec<_> = events.iter().filter(|event| event["ph"] == "X").collect();
    assert!(
        timed.len() == 5 && timed[0]["ts"] == 0.0 && timed[1]["name"] == "add",
        "{trace}"
    );

    stream.reset_profile();
    stream.set_profiling(false);
    stream.fill(&mut x, 0)?;
    assert!(stream.profile()?.is_empty());
    Ok(())
}

/// NVIDIA's driver crashes here unless its sub-buffers are kept apart from other threads' commands.
fn threads_launch_on_views_of_one_buffer(device: &Device) -> Result<()> {
    const ROUNDS: u32 = 200;
    let (adder, stream) = (kernel(device, "add")?, device.current_stream()?);
    let len = device.properties().base_alignment.unwrap_or(4) / 4;
    let count_up = |mut view: ViewMut<'_, u32>| -> Result<()> {
        let [stream] = streams(device);
        stream.fill(&mut view, 0)?;
        for _ in 0..ROUNDS {
            let args = (&mut view, 1u32, len as u32);
            // SAFETY: these are the kernel's parameters, and the view has `len` elements.
            stream.capture(|| unsafe { stream.launch(&adder, Grid::linear(len), args) })?;
        }
        Ok(())
    };
    for kind in [MemoryKind::Svm, MemoryKind::ClMem] {
        if !device.memory_kinds().contains(&kind) {
            continue;
        }
        let mut buffer = stream.zeros_in::<u32>(kind, 4 * len)?;
        let (mut front, mut back) = buffer.split_at_mut(2 * len)?;
        let ((a, b), (c, d)) = (front.split_at_mut(len)?, back.split_at_mut(len)?);
        std::thread::scope(|scope| {
            let threads = [a, b, c, d].map(|view| scope.spawn(|| count_up(view)));
            (threads.into_iter()).try_for_each(|thread| thread.join().unwrap())
        })?;
        assert_holds(&stream, &buffer, &vec![ROUNDS; 4 * len]);
    }
    Ok(())
}

/// NVIDIA's driver crashed here until its SVM calls were kept apart.
fn threads_copy_while_others_allocate(device: &Device) -> Result<()> {
    let round_trips = |thread: u8| -> Result<()> {
        let mut stream = device.dedicated_stream(Default::default())?;
        for round in 0..200u8 {
            // A new stream has no cached memory, so the driver allocates and frees.
            if thread % 2 == 1 {
                stream = device.dedicated_stream(Default::default())?;
            }
            assert_eq!(
                stream.download(&stream.upload(&[thread, round])?)?,
                [thread, round]
            );
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..6)
            .map(|own| scope.spawn(move || round_trips(own)))
            .collect();
        (threads.into_iter()).try_for_each(|thread| thread.join().unwrap())
    })
}
