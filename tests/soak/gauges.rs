//! What the process holds between rounds, and whether that grows.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use xpu_core::Device;

use crate::shim;

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Sees this program's heap to the byte, and not the driver's.
struct Metered;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's duty.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's duty.
        unsafe { System.dealloc(pointer, layout) }
    }
}

struct Gauge {
    name: &'static str,
    /// The rise that is no leak: pools and queues keep the size of their busiest moment.
    slack: fn(&Device) -> u64,
    read: fn(&Device) -> Result<u64>,
}

const PROCESS: [Gauge; 4] = [
    Gauge {
        name: "heap KiB",
        // The entries of full caches differ in size.
        slack: |_| 32.max((HEAP_BYTES.load(Relaxed) as u64 >> 10) / 64),
        read: |_| Ok(HEAP_BYTES.load(Relaxed) as u64 >> 10),
    },
    Gauge {
        name: "resident MiB",
        slack: |device| 8 + (kept_by_driver(device) >> 20),
        read: |_| resident_mib(),
    },
    Gauge {
        name: "files",
        slack: |_| 0,
        read: |_| Ok(fs::read_dir("/proc/self/fd")?.count() as u64),
    },
    Gauge {
        name: "threads",
        slack: |_| 0,
        read: |_| Ok(fs::read_dir("/proc/self/task")?.count() as u64),
    },
];

/// What the allocators have handed out, and what they have from the driver, in segments of 2 MiB.
const MEMORY: [Gauge; 3] = [
    Gauge {
        name: "device KiB in use",
        slack: |_| 64,
        read: |device| Ok(device.memory_stats().requested.current as u64 >> 10),
    },
    Gauge {
        name: "device MiB reserved",
        slack: |_| 2,
        read: |device| Ok(device.memory_stats().reserved.current as u64 >> 20),
    },
    Gauge {
        name: "pinned MiB reserved",
        slack: |_| 2,
        read: |device| Ok(device.pinned_stats().reserved.current as u64 >> 20),
    },
];

/// Only the test-only driver counts its objects.
const DRIVER: [Gauge; 2] = [
    Gauge {
        name: "events",
        slack: |_| 128,
        read: |_| Ok(shim::count("live.event")),
    },
    Gauge {
        name: "other handles",
        slack: |_| 1,
        read: |_| Ok(shim::count("live") - shim::count("live.event")),
    },
];

/// Intel's CPU runtime keeps 115 bytes for good for each USM address that a command names, and each
/// allocation may bring a new one.
fn kept_by_driver(device: &Device) -> u64 {
    let allocations =
        device.memory_stats().driver_allocations + device.pinned_stats().driver_allocations;
    let keeps = xpu_tests::profile().as_deref() == Some("intel-cpu");
    if keeps { 115 * allocations } else { 0 }
}

fn resident_mib() -> Result<u64> {
    // SAFETY: this only hands free pages back, which would otherwise count.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
    let status = fs::read_to_string("/proc/self/status")?;
    // Not the pages of files, which leave under pressure and would hide a leak.
    let kib = |field: &str| -> Result<u64> {
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let text = line.with_context(|| format!("no {field}"))?;
        Ok(text.trim_end_matches("kB").trim().parse()?)
    };
    Ok((kib("RssAnon:")? + kib("RssShmem:")? + kib("VmSwap:")?) >> 10)
}

pub(crate) struct Gauges(Vec<(&'static Gauge, Vec<u64>)>);

impl Gauges {
    pub(crate) fn new(on_shim: bool) -> Self {
        let gauges = PROCESS.iter().chain(&MEMORY);
        let gauges = gauges.chain(DRIVER.iter().filter(|_| on_shim));
        Self(gauges.map(|gauge| (gauge, Vec::new())).collect())
    }

    /// Notes each gauge's value, and returns them as text.
    pub(crate) fn read(&mut self, device: &Device) -> Result<String> {
        let mut parts = Vec::new();
        for (gauge, values) in &mut self.0 {
            let value = (gauge.read)(device).context(gauge.name)?;
            values.push(value);
            parts.push(format!("{} {value}", gauge.name));
        }
        Ok(parts.join(", "))
    }

    /// Fails if a gauge stays, for the last third of the run, above its peak in the first third.
    pub(crate) fn check_flat(&self, device: &Device) -> Result<()> {
        for (Gauge { name, slack, .. }, values) in &self.0 {
            let third = values.len() / 3;
            let early = values.iter().take(third).max().context("no readings")?;
            let mut late = values.iter().rev().take(third);
            ensure!(
                late.any(|&value| value <= early + slack(device)),
                "{name} grew: {values:?}"
            );
        }
        Ok(())
    }
}
