//! The failures that the test-only driver is made to have.

use std::thread;
use std::time::{Duration, Instant};

use crate::shim;

/// The statuses that the driver is made to return. A lost device would end the run.
const INJECTED: [&str; 3] = ["OUT_OF_DEVICE_MEMORY", "OUT_OF_HOST_MEMORY", "UNKNOWN"];

pub(crate) fn is_injected(status: &str) -> bool {
    INJECTED.iter().any(|name| status.ends_with(name))
}

/// Arms the next fault whenever the last has fired.
pub(crate) fn inject_until(end: Instant) {
    let mut fired = None;
    while Instant::now() < end {
        let count = Some(shim::count("faults"));
        if count != fired {
            fired = count;
            let status = INJECTED[fastrand::usize(..INJECTED.len())];
            shim::fail(&format!("{}:{status}", fastrand::u32(1..2000)));
        }
        thread::sleep(Duration::from_millis(50));
    }
    shim::fail("");
}
