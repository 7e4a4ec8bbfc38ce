//! Kernels have 32-bit offsets until they meet an allocation over 4 GiB. The shim aborts on one that
//! still has them then, but can tell only for what it compiles itself.

use std::fs;

use anyhow::Context;
use xpu_core::{AsViewMut, Buffer, BuildOptions, Device, Grid, Kernel, Program, Stream};
use xpu_tests::{Case, Result, cases};

use crate::child::{self, FORMAT_3, Scenario, scenarios};
use crate::shim;

const PUT: &str = "kernel void put(global uint *x, ulong at) { x[at] = 7; }";
/// The first element past 4 GiB.
const FAR: usize = 1 << 30;

pub(crate) fn cases() -> Vec<Case> {
    let is_arc_a = |device: &Device| {
        let profile = xpu_tests::profile().unwrap_or_default();
        matches!(&*profile, "capture-dg2" | "capture-dg2-alone")
            && device.properties().max_allocation > 5 << 30
    };
    cases![
        intels_compiler_narrows_only_for_small_buffers
            .builds_only()
            .needs("the current driver as for Arc A", is_arc_a),
    ]
}

pub(crate) fn scenarios() -> Vec<Scenario> {
    scenarios![
        Shim a_large_buffer_costs_one_more_build(FORMAT_3),
        Shim a_device_that_needs_no_relaxed_limit_builds_once(FORMAT_3, "ZE_SHIM_MAX_ALLOCATION=16G"),
        Shim every_way_to_a_large_allocation_is_wide(FORMAT_3),
        Shim a_program_is_built_once_if_a_second_would_differ(FORMAT_3),
        Helper launch_on_both(),
    ]
}

fn huge(stream: &Stream) -> Result<Buffer<u32>> {
    // SAFETY: only elements that were written are read.
    Ok(unsafe { stream.uninit(FAR + 1) }?)
}

fn put_last(kernel: &Kernel, x: &mut impl AsViewMut<Elem = u32>) -> Result<()> {
    let (stream, mut x) = (Stream::current()?, x.as_view_mut());
    let last = x.len() - 1;
    // SAFETY: the arguments match, and `last` is within the view.
    unsafe { stream.launch(kernel, Grid::exact([1; 3]), (&mut x, last as u64)) }?;
    let found = stream.download(&x.slice(last..)?)?;
    assert!(found == [7] || !xpu_tests::executes());
    Ok(())
}

/// How many modules are made up to a launch on a small buffer, and then for two on a large one.
fn builds() -> Result<[u64; 2]> {
    let (stream, modules) = (Stream::current()?, || shim::count("calls.zeModuleCreate"));
    let at_first = modules();
    let put = stream.device().compile(PUT)?.kernel("put")?;
    put_last(&put, &mut stream.zeros(1)?)?;
    let (for_small, mut huge) = (modules(), huge(&stream)?);
    put_last(&put, &mut huge)?;
    put_last(&put, &mut huge)?;
    Ok([for_small - at_first, modules() - for_small])
}

/// The second round comes from the disk cache.
fn a_large_buffer_costs_one_more_build() -> Result<()> {
    assert_eq!([builds()?, builds()?], [[1, 1]; 2]);
    Ok(())
}

fn a_device_that_needs_no_relaxed_limit_builds_once() -> Result<()> {
    assert_eq!(builds()?, [1, 0]);
    Ok(())
}

fn every_way_to_a_large_allocation_is_wide() -> Result<()> {
    let stream = Stream::current()?;
    let (program, mut huge) = (stream.device().compile(PUT)?, huge(&stream)?);
    let put = program.kernel("put")?;
    put_last(&put, &mut huge.slice_mut(..1)?)?;

    // SAFETY: the arguments match, and `FAR` is within the buffer.
    let launch = || unsafe { stream.launch(&put, Grid::exact([1; 3]), (&mut huge, FAR as u64)) };
    stream.capture(launch)?.0.replay()?;

    // SAFETY: the binary is the driver's own.
    let loaded = unsafe { stream.device().load_binary(&program.binary()?) }?;
    put_last(&loaded.kernel("put")?, &mut huge)?;

    // SAFETY: the element is alive, and nothing else uses it meanwhile.
    put_last(&put, &mut unsafe {
        Buffer::<u32>::from_raw(&stream, huge.as_raw(), 1)
    }?)?;

    // This is a part of the same allocation of the driver.
    drop(huge);
    let allocations = stream.device().memory_stats().driver_allocations;
    // SAFETY: only the element that is written is read.
    let mut smaller = unsafe { stream.uninit::<u32>(FAR - (1 << 20)) }?;
    assert_eq!(
        stream.device().memory_stats().driver_allocations,
        allocations
    );
    put_last(&put, &mut smaller)
}

fn a_program_is_built_once_if_a_second_would_differ() -> Result<()> {
    let stream = Stream::current()?;
    let (device, mut huge) = (stream.device(), huge(&stream)?);
    let mut runs_on_both = |program: Program| -> Result<()> {
        let put = program.kernel("put")?;
        put_last(&put, &mut stream.zeros(1)?)?;
        let builds = shim::counting(["calls.zeModuleCreate"], || put_last(&put, &mut huge))?;
        assert_eq!(builds, [0]);
        Ok(())
    };
    let with_state = format!("global int state; kernel void count() {{ state++; }} {PUT}");
    runs_on_both(device.compile_with(&with_state, &BuildOptions::new().flag("-cl-std=CL2.0"))?)?;

    let header = tempfile::NamedTempFile::new()?;
    fs::write(&header, PUT)?;
    let included = device.compile(&format!("#include \"{}\"", header.path().display()))?;
    drop(header);
    runs_on_both(included)
}

fn launch_on_both() -> Result<()> {
    let stream = Stream::current()?;
    let options = BuildOptions::new().flag("-cl-std=CL3.0");
    let with_state =
        "global uint state; kernel void put(global uint *x, ulong at) { x[at] = ++state; }";
    let [put, stateful] = [PUT, with_state].map(|source| {
        stream
            .device()
            .compile_with(source, &options)?
            .kernel("put")
    });
    let (put, mut small) = (put?, stream.zeros(1)?);
    put_last(&put, &mut small)?;
    put_last(&put, &mut huge(&stream)?)?;
    put_last(&stateful?, &mut small)
}

fn intels_compiler_narrows_only_for_small_buffers(_: &Device) -> Result<()> {
    for backend in ["level_zero", "opencl"] {
        if backend == "opencl" && xpu_tests::profile().is_some_and(|name| name.ends_with("-alone"))
        {
            continue;
        }
        let dump = tempfile::tempdir()?;
        let settings = format!(
            "XPU_DUMP_DIR={} ONEAPI_DEVICE_SELECTOR={backend}:gpu",
            dump.path().display()
        );
        let output = child::spawn("offsets::launch_on_both", &settings)?;
        let is_narrow = |path: &str| -> Result<bool> {
            let binary = fs::read(path).context("a dumped binary")?;
            // The binary lists how it addresses each argument. "stateless" is by a 64-bit pointer.
            let text = String::from_utf8_lossy(&binary);
            let mut modes = text
                .lines()
                .filter_map(|line| line.trim().strip_prefix("addrmode:"));
            Ok(modes.any(|mode| mode.trim() != "stateless"))
        };
        let launched = output
            .lines()
            .filter_map(|line| line.strip_prefix("xpu_dump,launch,put,"));
        let narrow = launched.map(is_narrow).collect::<Result<Vec<_>>>()?;
        assert_eq!(narrow, [true, false, false], "{backend}");
    }
    Ok(())
}
