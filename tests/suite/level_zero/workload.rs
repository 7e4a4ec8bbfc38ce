//! A typical run, which uses every part of the backend.

use xpu_core::{Backend, Device, Grid, Kernel, Local, MemoryKind, Priority, Rect, Result};

use crate::shim;

const SOURCE: &str = "
    kernel void add(global uint *x, uint amount, local uint *scratch, global uint *unused) {
        scratch[get_local_id(0)] = x[get_global_id(0)] + amount;
        x[get_global_id(0)] = scratch[get_local_id(0)];
    }";

pub(crate) fn build(device: &Device) -> Result<Kernel> {
    device.compile(SOURCE)?.kernel("add")
}

/// Returns the driver's first failure, and panics on a wrong result.
pub(crate) fn run(device: &Device) -> Result<()> {
    let add = build(device)?;
    let first = device.dedicated_stream(Priority::Normal)?;
    let second = device.dedicated_stream(Priority::High)?;
    let scratch = || Local::new::<u32>(8);
    let nothing = first.zeros::<u32>(0)?;

    first.set_profiling(true);
    let mut x = first.upload(&[0u32, 1, 2, 3, 4, 5, 6, 7])?;
    let start = first.barrier()?;
    // SAFETY: the arguments match, and there is an element for each work-item.
    unsafe {
        first.launch(
            &add,
            Grid::exact([8, 1, 1]),
            (&mut x, 10u32, scratch(), &nothing),
        )
    }?;
    // Where nothing executes there are no timestamps.
    let spans = xpu_tests::executes().then(|| first.profile()).transpose()?;

    let mut y = second.zeros_in::<u32>(MemoryKind::Shared, 4)?;
    let faults = || shim::drives(device).then(|| shim::count("faults"));
    let faults_before = faults();
    let (graph, ()) = second.capture(|| {
        let grid = Grid::groups([2, 1, 1], [4, 1, 1]);
        // SAFETY: as above.
        unsafe { second.launch(&add, grid, (&mut x, 100u32, scratch(), &nothing)) }?;
        second.copy_2d(&x, &mut y, Rect::new(2, 2).src_pitch(4))
    })?;
    // Only a failed recording may leave the replay to a loop.
    assert!(
        graph.is_native() || device.backend() != Backend::LevelZero || faults() != faults_before
    );
    graph.replay()?;
    graph.replay()?;
    second.synchronize()?;
    graph.replay()?;

    let mut z = first.zeros_in::<u32>(MemoryKind::Host, 4)?;
    first.copy(&y, &mut z)?;
    first.fill(&mut x.slice_mut(1..7)?, 0x0707_0707)?;
    let end = first.barrier()?;
    end.is_complete()?;
    let (x, z) = (second.download(&x.slice(..2)?)?, first.download(&z)?);

    if let Some(spans) = spans {
        end.elapsed_since(&start)?;
        assert_eq!(
            spans.iter().map(|span| span.name()).collect::<Vec<_>>(),
            ["upload", "add"]
        );
        assert_eq!((x, z), (vec![410, 0x0707_0707], vec![410, 411, 414, 415]));
    }
    Ok(())
}
