//! Arguments of the wrong size or kind, which Intel's GPU driver would take without a word.

use xpu_core::{ArgList, Backend, BuildOptions, Device, Grid, Kernel, Local, RawMemory};
use xpu_tests::{Case, Result, cases};

use crate::kernels::assemble;
use crate::support::{assert_holds, assert_invalid, is_simulated};

pub(crate) fn cases() -> Vec<Case> {
    // The test driver's binaries are the CPU's, without SPIR-V, and it aborts on a wrong size.
    let tells = |device: &Device| !is_simulated(device) && !device.name().starts_with("ze-shim");
    let needed = "a driver that tells the parameters of OpenCL C";
    cases![
        spirv_refuses_wrong_arguments
            .builds_only()
            .needs("SPIR-V", |device| device.properties().spirv),
        opencl_c_refuses_wrong_arguments
            .builds_only()
            .needs(needed, tells),
        a_pointer_takes_a_raw_address
            .builds_only()
            .needs("Level Zero", |device| device.backend()
                == Backend::LevelZero),
        vectors_and_structs_take_their_own_size.builds_only().needs(
            "Intel's GPU driver",
            |device| {
                device.properties().eu_count.is_some() && device.name().starts_with("Intel")
            }
        ),
    ]
}

fn refuses_wrong_arguments(take: &Kernel) -> Result<()> {
    let stream = take.device().current_stream()?;
    let (mut x, one, tile) = (
        stream.upload(&[1u32])?,
        Grid::linear(1),
        Local::new::<u32>(1),
    );
    // SAFETY: only the last launch is enqueued, and its arguments match.
    unsafe {
        assert_invalid(stream.launch(take, one, (&mut x, 2u64, tile)), "argument 1");
        assert_invalid(stream.launch(take, one, (1u32, 2u32, tile)), "argument 0");
        assert_invalid(stream.launch(take, one, (&mut x, tile, tile)), "argument 1");
        stream.launch(take, one, (&mut x, 3u32, tile))?;
    }
    assert_holds(&stream, &x, &[3]);
    Ok(())
}

/// The second build comes from the disk cache.
fn spirv_refuses_wrong_arguments(device: &Device) -> Result<()> {
    let module = assemble(include_str!("arguments.spvasm"))?;
    (0..2).try_for_each(|_| {
        // SAFETY: the module is valid.
        let program = unsafe { device.load_spirv(&module, &BuildOptions::new()) }?;
        refuses_wrong_arguments(&program.kernel("take")?)
    })
}

fn a_pointer_takes_a_raw_address(device: &Device) -> Result<()> {
    let (module, stream) = (
        assemble(include_str!("arguments.spvasm"))?,
        device.current_stream()?,
    );
    let x = stream.upload(&[1u32])?;
    let RawMemory::Pointer(address) = x.as_raw() else {
        anyhow::bail!("Level Zero's memory has an address");
    };
    // SAFETY: the module is valid, and `x` is used on this stream alone, which is waited for.
    unsafe {
        let take = device
            .load_spirv(&module, &BuildOptions::new())?
            .kernel("take")?;
        stream.launch(
            &take,
            Grid::linear(1),
            (address as u64, 3u32, Local::new::<u32>(1)),
        )?;
    }
    stream.synchronize()?;
    assert_holds(&stream, &x, &[3]);
    Ok(())
}

fn opencl_c_refuses_wrong_arguments(device: &Device) -> Result<()> {
    let source = "kernel void take(global uint *x, uint amount, local uint *tile) { *x = amount; }";
    (0..2).try_for_each(|_| refuses_wrong_arguments(&device.compile(source)?.kernel("take")?))
}

fn vectors_and_structs_take_their_own_size(device: &Device) -> Result<()> {
    const TYPES: [(&str, usize); 7] = [
        ("uchar", 1),
        ("float3", 16),
        ("struct { long a; char b; }", 16),
        ("struct __attribute__((packed)) { char a; long b; }", 9),
        ("struct __attribute__((aligned(32))) { int a; }", 32),
        (
            "struct { char a; struct { short b[3]; int2 c; } d[2]; }",
            40,
        ),
        ("union { char a[5]; int b; }", 8),
    ];
    let kernels = TYPES.iter().enumerate().map(|(i, (name, size))| {
        format!(
            "typedef {name} T{i}; typedef char check{i}[sizeof(T{i}) == {size} ? 1 : -1];
             kernel void k{i}(T{i} unused) {{}}\n"
        )
    });
    let binary = device.compile(&kernels.collect::<String>())?.binary()?;
    // SAFETY: the binary is the driver's own.
    let (program, stream) = (
        unsafe { device.load_binary(&binary) }?,
        device.current_stream()?,
    );
    for (i, (_, size)) in TYPES.into_iter().enumerate() {
        let kernel = program.kernel(&format!("k{i}"))?;
        let launch = |bytes| {
            let mut args = ArgList::new();
            // SAFETY: the kernel does nothing.
            unsafe { stream.launch(&kernel, Grid::linear(1), &*args.push_bytes(&vec![0; bytes])) }
        };
        assert_invalid(launch(size + 1), &format!("must have {size} bytes"));
        launch(size)?;
    }
    Ok(())
}
