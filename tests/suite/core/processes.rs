//! What takes a process of its own: start-up, settings, fork, exit, and a shared disk cache.

use std::cell::RefCell;
use std::process::{Child, Command, Stdio};
use std::sync::{Barrier, OnceLock};

use anyhow::{bail, ensure};
use xpu_core::{Buffer, Device, ErrorKind, Grid, Priority, Stream};
use xpu_tests::{Case, Result, cases};

use crate::support::{add, assert_fails, is_simulated, kernel};

const ROLE: &str = "XPU_TEST_CHILD";

pub(crate) fn cases() -> Vec<Case> {
    let first = |device: &Device| device.index() == Some(0);
    let cases = cases![
        sixteen_threads_see_one_list,
        no_driver_is_explained,
        no_loader_is_explained.needs("Linux", |_| cfg!(target_os = "linux")),
        the_unversioned_link_is_not_needed.needs("Linux", |_| cfg!(target_os = "linux")),
        command_buffers_replay_on_request.needs("Intel's CPU runtime", |_| {
            xpu_tests::profile().as_deref() == Some("intel-cpu")
        }),
        bad_settings_are_named,
        an_empty_loader_path_is_named,
        a_child_inherits_every_listed_driver.needs("Unix", |_| cfg!(unix)),
        a_forked_child_is_refused.needs("Unix", |_| cfg!(unix)),
        // Oclgrind's API layer uses a thread-local of its own after it has destroyed it.
        exit_with_live_handles_is_silent.needs("a driver that outlasts thread-locals", |device| {
            !is_simulated(device)
        }),
        eight_processes_fill_one_cache,
    ];
    cases
        .into_iter()
        .map(|case| case.needs("device 0", first))
        .collect()
}

/// If this process was started by one of the cases, plays its role and exits.
pub(crate) fn play_child() {
    let Ok(role) = std::env::var(ROLE) else {
        return;
    };
    let played = match role.as_str() {
        "race" => race(),
        "compile" => compile(),
        "parent" => use_a_device_and_start_a_child(),
        "replay" => replay_natively(),
        #[cfg(unix)]
        "fork" => fork(),
        "exit" => leave_handles(),
        _ => Err(anyhow::anyhow!("no role {role}")),
    };
    std::process::exit(
        played
            .inspect_err(|error| eprintln!("{error}"))
            .is_err()
            .into(),
    );
}

fn start(role: &str, settings: &[(&str, &str)]) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    Ok(command
        .env(ROLE, role)
        .envs(settings.iter().copied())
        .stderr(Stdio::piped())
        .spawn()?)
}

/// Succeeds only if the child did, in silence.
fn finish(child: Child) -> Result<()> {
    let output = child.wait_with_output()?;
    if !output.status.success() || !output.stderr.is_empty() {
        bail!(
            "{}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
    }
    Ok(())
}

fn race() -> Result<()> {
    let gate = Barrier::new(16);
    let first_call = || {
        gate.wait();
        Ok::<_, xpu_core::Error>((Device::all()?, Stream::current()?))
    };
    let seen = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|_| scope.spawn(first_call)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect::<Result<Vec<_>, _>>()
    });
    let seen = seen.inspect_err(|_| eprint!("count {}: ", Device::count()))?;
    ensure!(seen.iter().all(|list| *list == seen[0]));
    Ok(())
}

fn sixteen_threads_see_one_list(_: &Device) -> Result<()> {
    finish(start("race", &[])?)
}

fn no_driver_is_explained(_: &Device) -> Result<()> {
    let empty = tempfile::tempdir()?;
    let folder = empty.path().to_string_lossy();
    let settings = [
        ("OCL_ICD_VENDORS", &*folder),
        ("OCL_ICD_FILENAMES", "none"),
        ("ZE_ENABLE_ALT_DRIVERS", "none"),
        ("ONEAPI_DEVICE_SELECTOR", ""),
    ];
    let message = finish(start("race", &settings)?).unwrap_err().to_string();
    for expected in [
        "exit status: 1",
        "count 0: no XPU device: Level Zero: ",
        "; OpenCL: ",
        "Install",
    ] {
        assert!(message.contains(expected), "{message}");
    }
    Ok(())
}

/// Runs a child for which these libraries cannot be loaded: an empty file comes first in its search.
fn without_libraries(role: &str, names: &[&str]) -> Result<()> {
    let first = tempfile::tempdir()?;
    for name in names {
        std::fs::write(first.path().join(name), "")?;
    }
    let others = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let path = format!("{}:{others}", first.path().display());
    let settings = [("LD_LIBRARY_PATH", &*path), ("ONEAPI_DEVICE_SELECTOR", "")];
    finish(start(role, &settings)?)
}

fn no_loader_is_explained(_: &Device) -> Result<()> {
    let loaders = [
        "libOpenCL.so",
        "libOpenCL.so.1",
        "libze_loader.so",
        "libze_loader.so.1",
    ];
    let message = without_libraries("race", &loaders).unwrap_err().to_string();
    for expected in [
        "count 0: no XPU device: ",
        "libze_loader.so.1",
        "libOpenCL.so.1",
    ] {
        assert!(message.contains(expected), "{message}");
    }
    Ok(())
}

fn an_empty_loader_path_is_named(_: &Device) -> Result<()> {
    for paths in ["", "missing;"] {
        let settings = [
            ("OPENCL_DYLIB_PATH", paths),
            ("ONEAPI_DEVICE_SELECTOR", "opencl:*"),
        ];
        let message = finish(start("race", &settings)?).unwrap_err().to_string();
        assert!(
            message.contains("OPENCL_DYLIB_PATH has an empty path"),
            "{message}"
        );
    }
    Ok(())
}

fn use_a_device_and_start_a_child() -> Result<()> {
    let lists = || ["OCL_ICD_FILENAMES", "OPENCL_LAYERS"].map(std::env::var_os);
    let before = lists();
    Stream::current()?;
    finish(start("race", &[])?)?;
    ensure!(lists() == before, "{before:?} became {:?}", lists());
    Ok(())
}

fn a_child_inherits_every_listed_driver(_: &Device) -> Result<()> {
    let listed = std::env::var("OCL_ICD_FILENAMES").unwrap_or_default();
    let drivers = format!("a.so:b.so:{listed}");
    let settings = [
        ("OCL_ICD_FILENAMES", &*drivers),
        ("OPENCL_LAYERS", "c.so:d.so"),
    ];
    finish(start("parent", &settings)?)
}

fn the_unversioned_link_is_not_needed(_: &Device) -> Result<()> {
    without_libraries("compile", &["libOpenCL.so", "libze_loader.so"])
}

fn replay_natively() -> Result<()> {
    ensure!(crate::graphs::replay_kernels(&Device::current()?)?);
    Ok(())
}

fn command_buffers_replay_on_request(_: &Device) -> Result<()> {
    finish(start("replay", &[("XPU_COMMAND_BUFFERS", "1")])?)
}

fn bad_settings_are_named(_: &Device) -> Result<()> {
    for (name, value) in [
        ("ONEAPI_DEVICE_SELECTOR", "gpu"),
        ("XPU_ALLOCATOR_CACHE", "maybe"),
        ("XPU_CACHE_SIZE_MB", "1 GB"),
        ("XPU_COMMAND_BUFFERS", "auto"),
    ] {
        let message = finish(start("compile", &[(name, value)])?)
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(name) && message.contains(value),
            "{message}"
        );
    }
    finish(start(
        "race",
        &[("XPU_ALLOCATOR_CACHE", " Off\r"), ("XPU_CACHE_SIZE_MB", "")],
    )?)
}

#[cfg(unix)]
fn fork() -> Result<()> {
    let stream = Device::current()?.dedicated_stream(Priority::Normal)?;
    let (buffer, event) = (stream.upload(&[4u8])?, stream.barrier()?);
    // SAFETY: the child makes only calls that are refused, and leaves without running handlers.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            assert_fails(stream.zeros::<u8>(1), ErrorKind::Forked, "forked");
            assert_fails(event.wait(), ErrorKind::Forked, "forked");
            drop((buffer, event, stream));
            libc::_exit(0);
        }
        let mut status = -1;
        ensure!(
            libc::waitpid(child, &mut status, 0) == child && status == 0,
            "the child ended with {status}"
        );
    }
    ensure!(stream.download(&buffer)? == [4]);
    Ok(())
}

fn a_forked_child_is_refused(_: &Device) -> Result<()> {
    finish(start("fork", &[])?)
}

fn leave_handles() -> Result<()> {
    static KEPT: OnceLock<(Stream, Buffer<u32>)> = OnceLock::new();
    thread_local! {
        static LOCAL: RefCell<Option<(xpu_core::Kernel, Buffer<u32>)>> = const { RefCell::new(None) };
    }
    let leave = || -> Result<()> {
        // Touched first, so that it is destroyed after the driver's own thread-locals.
        LOCAL.set(None);
        let device = Device::current()?;
        let (stream, adder) = (
            device.dedicated_stream(Priority::Normal)?,
            kernel(&device, "add")?,
        );
        let mut x = stream.zeros(10)?;
        add(&stream, &adder, &mut x, 1)?;
        stream.set_current();
        LOCAL.set(Some((adder, x)));
        Ok(())
    };
    std::thread::spawn(leave).join().unwrap()?;
    leave()?;
    let stream = Device::current()?.stream(Priority::Low)?;
    let buffer = stream.zeros(10)?;
    KEPT.get_or_init(|| (stream, buffer));
    Ok(())
}

fn exit_with_live_handles_is_silent(_: &Device) -> Result<()> {
    finish(start("exit", &[])?)
}

fn compile() -> Result<()> {
    let stream = Stream::current()?;
    let program = stream
        .device()
        .compile("kernel void seven(global int *out) { *out = 7; }")?;
    let mut out = stream.zeros::<i32>(1)?;
    // SAFETY: one work-item writes one element.
    unsafe { stream.launch(&program.kernel("seven")?, Grid::exact([1; 3]), (&mut out,)) }?;
    ensure!(stream.download(&out)? == [7]);
    Ok(())
}

fn eight_processes_fill_one_cache(_: &Device) -> Result<()> {
    let root = tempfile::tempdir()?;
    let folder = root.path().join("a cache é");
    let settings = [("XPU_CACHE_DIR", &*folder.to_string_lossy())];
    let children = (0..8)
        .map(|_| start("compile", &settings))
        .collect::<Result<Vec<_>>>()?;
    children.into_iter().try_for_each(finish)?;

    let entries: Vec<_> =
        std::fs::read_dir(folder.join("kernels/v1"))?.collect::<Result<_, _>>()?;
    assert_eq!(entries.len(), 1);
    let (path, length) = (entries[0].path(), entries[0].metadata()?.len());
    finish(start("compile", &settings)?)?;
    std::fs::File::options()
        .write(true)
        .open(&path)?
        .set_len(length / 2)?;
    finish(start("compile", &settings)?)?;
    assert!(path.metadata()?.len() > length / 2);
    Ok(())
}
