//! An operation that goes in pieces is still one step, even to another thread's replays.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use xpu_core::{AsView, Buffer, Device, Stream};
use xpu_tests::{Case, Result, cases};

use crate::support::{stranger, streams};

/// Three staged pieces.
const BYTES: usize = 9 << 20;
const ROUNDS: u8 = 15;

/// Three bytes, which no driver takes as a fill's pattern.
type Pixel = [u8; 3];
const LEN: usize = BYTES / size_of::<Pixel>();

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_download_is_one_step.large(),
        a_mapping_is_one_step.large(),
        an_asynchronous_download_is_one_step.large(),
        a_copy_from_another_device_is_one_step.large(),
        an_overlapping_copy_is_one_step.large(),
        an_upload_is_one_step.large(),
        an_irregular_fill_is_one_step.large(),
        a_copy_to_another_device_is_one_step.large(),
    ]
}

/// Repeats `background` on another thread while `work` runs for each round.
fn race(
    mut background: impl FnMut() -> Result<()> + Send,
    work: impl FnMut(u8) -> Result<()>,
) -> Result<()> {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                background()?;
            }
            Ok(())
        });
        let outcome = (0..ROUNDS).try_for_each(work);
        done.store(true, Ordering::Relaxed);
        outcome.and(other.join().unwrap())
    })
}

/// `read` must find one value, although replays on its stream, or on another, keep changing it.
fn check_reader(
    device: &Device,
    mut read: impl FnMut(&Stream, &mut Buffer<u8>) -> Result<Vec<u8>>,
) -> Result<()> {
    let [stream, other] = streams(device);
    for replayer in [&stream, &other] {
        let mut buffer = stream.zeros::<u8>(BYTES)?;
        let (ones, ()) = replayer.capture(|| replayer.fill(&mut buffer, 1))?;
        let (twos, ()) = replayer.capture(|| replayer.fill(&mut buffer, 2))?;
        let mut graphs = [&ones, &twos].into_iter().cycle();
        let replay = || {
            graphs.next().unwrap().replay()?;
            Ok(replayer.synchronize()?)
        };
        race(replay, |round| {
            let found = read(&stream, &mut buffer)?;
            ensure!(found[1..] == found[..BYTES - 1], "torn in round {round}");
            Ok(())
        })?;
    }
    Ok(())
}

/// Replays that read both ends of a buffer must find all of a `write`, or none of it.
fn check_writer(
    device: &Device,
    mut write: impl FnMut(&Stream, &mut Buffer<Pixel>, u8) -> Result<()>,
) -> Result<()> {
    let [stream, other] = streams(device);
    for replayer in [&stream, &other] {
        let (mut buffer, mut ends) = (stream.zeros(LEN)?, stream.zeros::<Pixel>(2)?);
        let (graph, ()) = replayer.capture(|| {
            replayer.copy(&buffer.slice(..1)?, &mut ends.slice_mut(..1)?)?;
            replayer.copy(&buffer.slice(LEN - 1..)?, &mut ends.slice_mut(1..)?)
        })?;
        let replay = || {
            graph.replay()?;
            let ends = replayer.download(&ends)?;
            ensure!(ends[0] == ends[1], "torn: {ends:?}");
            Ok(())
        };
        race(replay, |round| write(&stream, &mut buffer, round))?;
    }
    Ok(())
}

fn a_download_is_one_step(device: &Device) -> Result<()> {
    check_reader(device, |stream, buffer| Ok(stream.download(buffer)?))
}

fn a_mapping_is_one_step(device: &Device) -> Result<()> {
    check_reader(device, |stream, buffer| {
        Ok(stream.map(buffer.as_view())?.to_vec())
    })
}

fn an_asynchronous_download_is_one_step(device: &Device) -> Result<()> {
    check_reader(device, |stream, buffer| {
        let transfer = stream.download_async(buffer, device.pinned(BYTES)?)?;
        Ok(transfer.wait()?.to_vec())
    })
}

fn a_copy_from_another_device_is_one_step(device: &Device) -> Result<()> {
    let [far] = streams(&stranger(device)?);
    let mut there = far.zeros(BYTES)?;
    check_reader(device, |stream, buffer| {
        stream.copy(buffer, &mut there)?;
        Ok(far.download(&there)?)
    })
}

fn an_overlapping_copy_is_one_step(device: &Device) -> Result<()> {
    check_reader(device, |stream, buffer| {
        stream.copy_within(buffer, 1.., 0)?;
        Ok(stream.map(buffer.as_view())?.to_vec())
    })
}

fn an_upload_is_one_step(device: &Device) -> Result<()> {
    check_writer(device, |stream, buffer, value| {
        Ok(stream.write(xpu_core::bytemuck::cast_slice(&vec![value; BYTES]), buffer)?)
    })
}

fn an_irregular_fill_is_one_step(device: &Device) -> Result<()> {
    check_writer(device, |stream, buffer, value| {
        Ok(stream.fill(buffer, [value, 100, 200])?)
    })
}

fn a_copy_to_another_device_is_one_step(device: &Device) -> Result<()> {
    let [far] = streams(&stranger(device)?);
    let mut there = far.zeros(LEN)?;
    check_writer(device, |stream, buffer, value| {
        far.fill(&mut there, [value; 3])?;
        Ok(stream.copy(&there, buffer)?)
    })
}
