//! Building programs, and launching their kernels.

use std::process::Command;

use anyhow::{Context, ensure};
use xpu_core::{BuildOptions, Device, ErrorKind, Grid, Local, MemoryKind};
use xpu_tests::{Case, Result, cases};

use crate::support::{
    SOURCE, add, assert_fails, assert_holds, assert_invalid, is_simulated, kernel, stranger,
};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        one_kernel_takes_every_kind_and_views.builds_only(),
        grids_and_local_memory.builds_only(),
        a_kernel_tells_its_local_memory.builds_only(),
        too_much_local_memory_is_named
            .builds_only()
            .needs("Intel's GPU driver", |device| {
                device.properties().eu_count.is_some() && device.name().starts_with("Intel")
            }),
        bad_launches_are_named_and_change_nothing,
        build_errors_carry_the_log.needs("a driver that may be given bad calls", |device| {
            !is_simulated(device)
        }),
        definitions_leave_line_numbers_alone
            .needs("a driver that may be given bad calls", |device| {
                !is_simulated(device)
            })
            .known_fault("NVIDIA's log ignores #line", |device| device
                .properties()
                .vendor_id
                == 0x10de)
            .known_fault("Mesa's log ignores #line", |device| device
                .properties()
                .platform
                == "rusticl"),
        source_as_editors_save_it_builds_with_definitions.builds_only(),
        native_binaries_load_again.builds_only(),
        spirv_is_specialised_or_refused.builds_only(),
    ]
}

fn one_kernel_takes_every_kind_and_views(device: &Device) -> Result<()> {
    let (stream, adder, is_null) = (
        device.current_stream()?,
        kernel(device, "add")?,
        kernel(device, "is_null")?,
    );
    let aligned = device.properties().base_alignment.unwrap_or(4) / 4;
    for &kind in device.memory_kinds().iter().chain(device.memory_kinds()) {
        let start = if kind.is_pointer() { 1 } else { aligned };
        let mut x = stream.zeros_in::<u32>(kind, start + 3)?;
        add(&stream, &adder, &mut x, 1)?;
        // SAFETY: these are the kernels' parameters, and they stay within their views.
        unsafe {
            stream.launch(
                &adder,
                Grid::linear(2),
                (x.slice_mut(start..)?, 10u32, 2u32),
            )?;
            assert_holds(&stream, &x.slice(start - 1..)?, &[1, 11, 11, 1]);
            for len in [1, 0] {
                stream.launch(
                    &is_null,
                    Grid::exact([1; 3]),
                    (&stream.zeros_in::<u32>(kind, len)?, &mut x),
                )?;
                assert_holds(&stream, &x.slice(..1)?, &[1 - len as u32]);
            }
            if kind == MemoryKind::ClMem {
                let unaligned =
                    stream.launch(&adder, Grid::linear(2), (x.slice_mut(1..)?, 10u32, 2u32));
                assert_invalid(unaligned, "not at 4; pass it with ArgList::push_based");
            }
        }
    }
    Ok(())
}

fn grids_and_local_memory(device: &Device) -> Result<()> {
    let (stream, positions) = (device.current_stream()?, kernel(device, "positions")?);
    let mut x = stream.zeros::<u32>(8)?;
    // SAFETY: each grid has eight work-items, and the tile one element for each of a group.
    unsafe {
        stream.launch(&positions, Grid::exact([2, 1, 4]), (&mut x,))?;
        assert_holds(&stream, &x, &[0, 1, 100, 101, 200, 201, 300, 301]);
        stream.launch(&positions, Grid::groups([1, 2, 1], [2, 2, 1]), (&mut x,))?;
        stream.launch(&positions, Grid::exact([5, 0, 5]), (&mut x,))?;
        stream.launch(
            &kernel(device, "reverse_groups")?,
            Grid::linear(7),
            (&mut x, Local::new::<u32>(4)),
        )?;
    }
    assert_holds(&stream, &x, &[11, 10, 1, 0, 31, 30, 21, 20]);
    Ok(())
}

fn a_kernel_tells_its_local_memory(device: &Device) -> Result<()> {
    let source = "kernel void turn(global int *x) {
        local int tile[1024];
        tile[get_local_id(0)] = x[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        x[get_global_id(0)] = tile[x[0]];
    }";
    let bytes = device.compile(source)?.kernel("turn")?.local_memory();
    // A driver may add a few bytes of its own.
    assert!(matches!(bytes, Some(4096..5120)), "{bytes:?}");
    Ok(())
}

/// The driver reports both as a shortage, of global memory or of resources.
fn too_much_local_memory_is_named(device: &Device) -> Result<()> {
    let build = |bytes: usize| {
        let source = "kernel void k(global int *x, local char *more) {
            local char own[BYTES];
            own[x[0]] = more[x[1]];
            barrier(CLK_LOCAL_MEM_FENCE);
            x[2] = own[x[3]];
        }";
        device
            .compile_with(source, &BuildOptions::new().define("BYTES", bytes))?
            .kernel("k")
    };
    let (stream, all) = (
        device.current_stream()?,
        device.properties().local_memory as usize,
    );
    assert_fails(build(2 * all), ErrorKind::Build, "local memory");

    let (half, mut x) = (build(all / 2)?, stream.zeros::<i32>(4)?);
    // SAFETY: the arguments match, and every index is 0.
    let mut launch =
        |more| unsafe { stream.launch(&half, Grid::linear(1), (&mut x, Local::new::<u8>(more))) };
    assert_invalid(launch(all / 2 + 1), "of local memory");
    Ok(launch(all / 2)?)
}

fn bad_launches_are_named_and_change_nothing(device: &Device) -> Result<()> {
    let (stream, adder, reverse) = (
        device.current_stream()?,
        kernel(device, "add")?,
        kernel(device, "reverse_groups")?,
    );
    let (mut x, one, tile) = (
        stream.upload(&[1u32, 2, 3, 4])?,
        Grid::linear(4),
        Local::new::<u32>(4),
    );
    let other = stranger(device)?;
    let limit = adder.max_work_group_size();
    // SAFETY: none of these is enqueued.
    unsafe {
        assert_invalid(
            stream.launch(&adder, one, (&mut x, 1u32)),
            "it takes 3 arguments, and 2 were given",
        );
        assert_invalid(
            stream.launch(&adder, one, (&mut x, (), 4u32)),
            "argument 1 has no bytes",
        );
        for (grid, cause) in [
            (Grid::groups([1; 3], [limit + 1, 1, 1]), "exceeds"),
            (
                Grid::groups([1; 3], [limit / 2, 3, 1]),
                "exceeds the kernel's limit",
            ),
            (
                Grid::groups([1; 3], [4, 0, 1]),
                "[4, 0, 1] has an empty axis",
            ),
            (Grid::exact([usize::MAX, 2, 1]), "overflows"),
            (Grid::linear(usize::MAX), "grid"),
        ] {
            assert_invalid(stream.launch(&adder, grid, (&mut x, 1u32, 4u32)), cause);
        }
        assert_invalid(
            stream.launch(&reverse, Grid::groups([2, 1, 1], [2, 1, 1]), (&mut x, tile)),
            "required [4, 1, 1]",
        );
        assert_invalid(
            stream.launch(&reverse, Grid::exact([3, 1, 1]), (&mut x, tile)),
            "no multiple",
        );
        assert_invalid(
            stream.launch(&reverse, one, (&mut x, Local::new::<u32>(usize::MAX))),
            "of local memory",
        );
    }
    assert_invalid(
        add(&other.current_stream()?, &adder, &mut x, 1),
        "the kernel was built for",
    );
    assert_invalid(
        add(&stream, &adder, &mut other.current_stream()?.zeros(1)?, 1),
        "a buffer belongs to",
    );
    assert_invalid(device.compile(SOURCE)?.kernel("Add"), "\"reverse_groups\"");
    assert_holds(&stream, &x, &[1, 2, 3, 4]);
    Ok(())
}

const BROKEN: &str = "\nkernel void k() { missing_name = 1; }";

fn definitions_leave_line_numbers_alone(device: &Device) -> Result<()> {
    let options = BuildOptions::new().define("A", 1).define("B", 2);
    let error = device.compile_with(BROKEN, &options).unwrap_err();
    ensure!(error.to_string().contains(":2:"), "{error}");
    Ok(())
}

fn build_errors_carry_the_log(device: &Device) -> Result<()> {
    let error = device.compile(BROKEN).unwrap_err();
    let log = error.build_log().context("no log")?;
    assert!(
        error.kind() == ErrorKind::Build && log.contains("missing_name") && log.contains(":2:"),
        "{error}"
    );
    assert!(
        format!("{error:?}").starts_with(&format!("cannot compile OpenCL C on {}", device.name()))
    );
    assert_invalid(device.compile("a\0"), "NUL at byte 1");
    Ok(())
}

fn source_as_editors_save_it_builds_with_definitions(device: &Device) -> Result<()> {
    let source = "\u{feff}// é\r\nkernel void k(global int *out) {\r\n\t*out = TWICE(VALUE);\r\n}";
    let options = BuildOptions::new()
        .define("VALUE", 0)
        .define("TWICE(x)", "2 * (x)")
        .define("VALUE", "20 + 1");
    let stream = device.current_stream()?;
    let mut out = stream.zeros::<i32>(1)?;
    // SAFETY: one work-item writes one element.
    unsafe {
        stream.launch(
            &device.compile_with(source, &options)?.kernel("k")?,
            Grid::exact([1; 3]),
            (&mut out,),
        )
    }?;
    assert_holds(&stream, &out, &[42]);
    Ok(())
}

fn native_binaries_load_again(device: &Device) -> Result<()> {
    let (stream, binary) = (device.current_stream()?, device.compile(SOURCE)?.binary()?);
    // SAFETY: the binary is the driver's own.
    let adder = unsafe { device.load_binary(&binary) }?.kernel("add")?;
    let mut x = stream.upload(&[1])?;
    add(&stream, &adder, &mut x, 2)?;
    assert_holds(&stream, &x, &[3]);
    // SAFETY: an empty binary never reaches the driver.
    assert_fails(
        unsafe { device.load_binary(&[]) },
        ErrorKind::Build,
        "empty",
    );
    Ok(())
}

pub(crate) fn assemble(text: &str) -> Result<Vec<u8>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    let mut command = Command::new("spirv-as");
    let output = command
        .args(["--target-env", "spv1.0", "-o", "-"])
        .arg(file.path())
        .output()
        .context("cannot run spirv-as; install spirv-tools")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(output.stdout)
}

fn spirv_is_specialised_or_refused(device: &Device) -> Result<()> {
    let text = include_str!("specialised.spvasm");
    let (stream, module) = (device.current_stream()?, assemble(text)?);
    // SAFETY: each module is valid, or fails the structural check.
    let load = |module: &[u8], options| unsafe { device.load_spirv(module, &options) };
    assert_fails(
        load(&module[..module.len() - 4], BuildOptions::new()),
        ErrorKind::Build,
        "truncated",
    );
    assert_invalid(
        load(&module, BuildOptions::new().specialize(7, 5u8)),
        "has 4 bytes",
    );
    if !device.properties().spirv {
        assert_fails(
            load(&module, BuildOptions::new()),
            ErrorKind::Unsupported,
            "does not take SPIR-V",
        );
        return Ok(());
    }
    if !device.properties().fp64 {
        let doubles = assemble(&text.replace(
            "OpCapability Kernel",
            "OpCapability Kernel\nOpCapability Float64",
        ))?;
        assert_fails(
            load(&doubles, BuildOptions::new()),
            ErrorKind::Unsupported,
            "no fp64",
        );
    }
    for (options, expected) in [
        (BuildOptions::new(), 1),
        (BuildOptions::new().specialize(7, 99u32), 99),
    ] {
        let mut out = stream.zeros::<u32>(1)?;
        // SAFETY: one work-item writes one element.
        unsafe {
            stream.launch(
                &load(&module, options)?.kernel("constant_out")?,
                Grid::exact([1; 3]),
                (&mut out,),
            )
        }?;
        assert_holds(&stream, &out, &[expected]);
    }
    Ok(())
}
