//! Allocation, copies, fills and mappings.

use proptest::test_runner::TestRunner;
use xpu_core::{Device, DeviceType, ErrorKind, MemoryKind, Rect};
use xpu_tests::{Case, Result, cases};

use crate::programs;
use crate::support::{assert_fails, assert_holds, assert_invalid, is_simulated, stranger, streams};

const MIB: usize = 1 << 20;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        random_programs_equal_their_model,
        every_pair_of_kinds_copies.builds_only(),
        odd_elements_fill_exactly.builds_only(),
        short_fills_reach_both_ends,
        large_transfers_arrive_whole.large(),
        copies_cross_devices,
        bad_ranges_are_named_and_change_nothing,
        views_reinterpret,
        a_mapping_in_place_bars_conflicting_work.needs("host USM", |device| device
            .memory_kinds()
            .contains(&MemoryKind::Host)),
        the_limit_is_recoverable,
        sizes_past_4_gib_work_or_are_too_large.large(),
        five_gib_are_filled_and_copied.needs("an OpenCL GPU with 16 GiB", |device| {
            let about = device.properties();
            let real = xpu_tests::profile().is_none();
            real && about.device_type == DeviceType::Gpu && about.global_memory >= 16 << 30
        }),
    ]
}

fn random_programs_equal_their_model(device: &Device) -> Result<()> {
    let (count, largest) = if is_simulated(device) {
        (25, 700)
    } else {
        (150, 150_000)
    };
    let program = device.compile(programs::SOURCE)?;
    let mut runner = TestRunner::new(programs::config(count));
    Ok(runner.run(&programs::programs(), |steps| {
        Ok(steps.run(&program, largest)?)
    })?)
}

fn every_pair_of_kinds_copies(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    for &from in device.memory_kinds() {
        for &to in device.memory_kinds() {
            let (src, mut dst) = (
                stream.upload_in(from, &[1u16, 2, 3, 4, 5, 6])?,
                stream.zeros_in(to, 8)?,
            );
            assert_eq!((src.kind(), dst.kind()), (from, to));
            stream.copy(&src.slice(1..3)?, &mut dst.slice_mut(1..3)?)?;
            stream.copy_2d(
                &src.slice(2..)?,
                &mut dst.slice_mut(4..)?,
                Rect::new(2, 1).src_pitch(3).dst_pitch(2),
            )?;
            assert_holds(&stream, &dst, &[0, 2, 3, 0, 3, 0, 6, 0]);
        }
    }
    Ok(())
}

fn odd_elements_fill_exactly(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    for &kind in device.memory_kinds() {
        let mut halves = stream.zeros_in::<u16>(kind, 5)?;
        stream.fill(&mut halves.slice_mut(1..4)?, 0x0102)?;
        assert_holds(&stream, &halves, &[0, 0x0102, 0x0102, 0x0102, 0]);

        let mut pixels = stream.zeros_in::<[u8; 3]>(kind, 4)?;
        stream.fill(&mut pixels.slice_mut(1..3)?, [1, 2, 3])?;
        assert_holds(&stream, &pixels, &[[0; 3], [1, 2, 3], [1, 2, 3], [0; 3]]);

        let mut points = stream.zeros_in::<[f32; 3]>(kind, 3)?;
        stream.fill(&mut points.slice_mut(1..2)?, [1.0, 2.0, 3.0])?;
        assert_holds(&stream, &points, &[[0.0; 3], [1.0, 2.0, 3.0], [0.0; 3]]);
    }
    Ok(())
}

/// Where a kernel fills, it writes words of 16 bytes, and single bytes before and after them.
fn short_fills_reach_both_ends(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    for &kind in device.memory_kinds() {
        for range in [0..1, 15..16, 1..15, 15..17, 1..31, 1..47, 16..32] {
            let (mut buffer, mut model) = (stream.zeros_in::<u8>(kind, 48)?, [0; 48]);
            stream.fill(&mut buffer.slice_mut(range.clone())?, 7)?;
            model[range].fill(7);
            assert_holds(&stream, &buffer, &model);
        }
    }
    Ok(())
}

/// Large enough for several staging threads, and for the kernel that fills on some drivers.
fn large_transfers_arrive_whole(device: &Device) -> Result<()> {
    let [stream] = streams(device);
    let len = 18 * MIB + 3;
    let mut model = vec![0u16; len];
    fastrand::Rng::with_seed(1).fill(bytemuck::cast_slice_mut(&mut model[..4099]));
    let pattern = model[..4099].repeat(len / 4099 + 1);
    // Profiling makes even a device that shares the host's memory stage its copies.
    for (&kind, staged) in device
        .memory_kinds()
        .iter()
        .flat_map(|kind| [(kind, false), (kind, true)])
    {
        stream.set_profiling(staged);
        model.copy_from_slice(&pattern[..len]);
        let mut buffer = stream.upload_in(kind, &model)?;
        let range = 3..3 * MIB + 6;
        stream.fill(&mut buffer.slice_mut(range.clone())?, 0xabcd)?;
        model[range.clone()].copy_from_slice(&[0xabcd].repeat(range.len()));
        assert!(stream.download(&buffer)? == model, "{kind:?}");
    }
    Ok(())
}

fn copies_cross_devices(device: &Device) -> Result<()> {
    let data: Vec<u32> = (0..if is_simulated(device) { 100 } else { 1_200_000 }).collect();
    let stream = device.current_stream()?;
    let others = xpu_core::survey()
        .devices()
        .iter()
        .filter(|other| *other != device)
        .cloned();
    for other in others.chain([stranger(device)?]) {
        let theirs = other.current_stream()?;
        let (src, mut there, mut back) = (
            stream.upload(&data)?,
            theirs.zeros(data.len())?,
            stream.zeros(data.len())?,
        );
        stream.copy(&src, &mut there)?;
        stream.copy(&there, &mut back)?;
        assert!(theirs.download(&there)? == data && stream.download(&back)? == data);
        assert_invalid(stream.fill(&mut there, 0), "a buffer belongs to");
        assert_invalid(stream.download(&there), "a buffer belongs to");
    }
    Ok(())
}

fn bad_ranges_are_named_and_change_nothing(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    let (src, mut dst) = (stream.upload(&[9u8; 6])?, stream.upload(&[1u8, 2, 3, 4])?);
    let (start, end) = (3, 1);
    assert_invalid(
        dst.slice(2..5),
        "the range 2..5 does not lie within 4 elements",
    );
    assert_invalid(dst.slice_mut(start..end), "the range 3..1");
    assert_invalid(dst.slice(..=usize::MAX), "0..18446744073709551616");
    assert_invalid(dst.split_at_mut(5), "0..5");
    assert_invalid(
        stream.copy(&src, &mut dst),
        "the source has 6 elements, and the destination 4",
    );
    assert_invalid(stream.write(&[0; 5], &mut dst), "the source has 5 elements");
    assert_invalid(stream.read(&dst, &mut [0; 3]), "the destination 3");
    assert_invalid(stream.copy_within(&mut dst, 0..2, 3), "3..5");
    assert_invalid(
        stream.copy_within(&mut dst, 0..2, usize::MAX),
        "within 4 elements",
    );
    assert_invalid(
        stream.copy_2d(&src, &mut dst, Rect::new(2, 3)),
        "need 6 elements, and the destination has 4",
    );
    assert_invalid(
        stream.copy_2d(&src, &mut dst, Rect::new(2, 2).src_pitch(1)),
        "source's pitch of 1",
    );
    assert_invalid(
        stream.copy_2d(&src, &mut dst, Rect::new(3, 1).dst_pitch(usize::MAX)),
        "the destination has 4",
    );
    assert_fails(
        stream.zeros::<u64>(usize::MAX),
        ErrorKind::TooLarge,
        "too large",
    );
    assert_fails(
        stream.zeros::<u8>(1 << 60),
        ErrorKind::TooLarge,
        "too large",
    );

    let mut pinned = device.pinned::<u8>(3)?;
    pinned[0] = 7;
    let refused = stream.upload_async(pinned, &mut dst).unwrap_err();
    assert!(refused.to_string().contains("the source has 3 elements"));
    assert_eq!(*refused.into_buffer().unwrap(), [7, 0, 0]);
    assert_holds(&stream, &dst, &[1, 2, 3, 4]);
    Ok(())
}

fn views_reinterpret(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    let bytes = stream.upload(&[1.0f32, 2.0])?.into_bytes();
    assert_holds(
        &stream,
        &bytes.slice(4..)?.cast::<u32>()?,
        &[2.0f32.to_bits()],
    );
    assert_invalid(
        bytes.slice(1..5)?.cast::<u32>(),
        "u32 needs an alignment of 4 bytes, and the memory has 1",
    );
    assert_invalid(
        bytes.slice(..6)?.cast::<u32>(),
        "cannot cast 6 bytes to u32",
    );
    assert_invalid(bytes.slice(..)?.cast::<()>(), "cannot cast");
    let refused = bytes.cast::<[f32; 3]>().unwrap_err();
    assert_eq!(refused.error().kind(), ErrorKind::InvalidInput);
    let bytes = refused.into_buffer();
    assert_holds(&stream, &bytes.cast::<[f32; 2]>()?, &[[1.0, 2.0]]);
    assert_holds(&stream, &stream.upload(&[(); 3])?, &[(); 3]);
    Ok(())
}

fn a_mapping_in_place_bars_conflicting_work(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    let mut buffer = stream.zeros_in::<u8>(MemoryKind::Host, 2)?;
    let (graph, ()) = stream.capture(|| stream.fill(&mut buffer, 5))?;
    let mapping = stream.map(&buffer)?;
    assert_invalid(graph.replay(), "mapped on the host");
    assert_holds(&stream, &buffer, &mapping);
    drop(mapping);
    graph.replay()?;

    std::mem::forget(stream.map_mut(&mut buffer)?);
    assert_invalid(stream.download(&buffer), "mapped on the host");
    Ok(())
}

fn the_limit_is_recoverable(device: &Device) -> Result<()> {
    let device = stranger(device)?;
    let [first, second] = streams(&device);
    device.set_memory_limit(Some(3 * MIB))?;
    let held = first.zeros::<u8>(2 * MIB)?;
    assert_fails(
        second.zeros::<u8>(2 * MIB),
        ErrorKind::OutOfMemory,
        "the limit is 3145728 bytes",
    );
    drop(held);
    assert_holds(&second, &second.zeros::<u8>(2 * MIB)?.slice(..2)?, &[0, 0]);
    device.empty_cache()?;
    assert_eq!(
        (
            device.memory_stats().reserved.current,
            device.pinned_stats().reserved.current
        ),
        (0, 0)
    );
    Ok(())
}

fn sizes_past_4_gib_work_or_are_too_large(device: &Device) -> Result<()> {
    let [stream] = streams(device);
    let len = (1 << 30) + 1;
    // SAFETY: only the elements that are written are read.
    match unsafe { stream.uninit::<u32>(len) } {
        Err(error) if device.properties().max_allocation < 4 * len as u64 => {
            assert_eq!(error.kind(), ErrorKind::TooLarge)
        }
        buffer => {
            let mut buffer = buffer?;
            stream.fill(&mut buffer.slice_mut(..1)?, 1)?;
            stream.fill(&mut buffer.slice_mut(len - 1..)?, 2)?;
            assert_holds(&stream, &buffer.slice(..1)?, &[1]);
            assert_holds(&stream, &buffer.slice(len - 1..)?, &[2]);
        }
    }
    Ok(())
}

fn five_gib_are_filled_and_copied(device: &Device) -> Result<()> {
    let [stream] = streams(device);
    let len = 5 << 30;
    let (mut src, mut dst) = (stream.zeros::<u8>(len)?, stream.zeros::<u8>(len)?);
    stream.fill(&mut src.slice_mut(1..len - 1)?, 7)?;
    stream.write(&[9], &mut src.slice_mut(len - 3..len - 2)?)?;
    stream.copy(&src, &mut dst)?;
    let found = stream.download(&dst)?;
    assert_eq!((found[0], &found[len - 3..]), (0, &[9, 7, 0][..]));
    assert!(
        found[1..len - 3]
            .chunks(4096)
            .all(|page| page == &[7; 4096][..page.len()])
    );
    Ok(())
}
