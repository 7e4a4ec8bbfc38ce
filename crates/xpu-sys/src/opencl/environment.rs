//! Undoes what Khronos's loader does to the environment.
//!
//! Up to its release of July 2025, that loader splits its lists where `getenv` found them, by
//! writing a NUL over each `:`. With `OCL_ICD_FILENAMES=a.so:b.so`, a child process would inherit
//! only `a.so`.
//!
//! `setenv` cannot repair that, since it may move or free what other threads are reading. So the
//! separators are put back where they were. That writes only bytes that the loader has just
//! written, and the string ends within its own memory at every moment.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU8, Ordering};

const LISTS: [&CStr; 2] = [c"OCL_ICD_FILENAMES", c"OPENCL_LAYERS"];

/// A variable with several entries, as it was before the loader started.
pub(super) struct List {
    name: &'static CStr,
    value: *mut c_char,
    separators: Vec<usize>,
}

/// The variables that the loader may cut.
pub(super) fn lists() -> Vec<List> {
    LISTS.into_iter().filter_map(List::read).collect()
}

impl List {
    fn read(name: &'static CStr) -> Option<Self> {
        let value = find(name)?;
        // SAFETY: a variable's value is a C string.
        let bytes = unsafe { CStr::from_ptr(value) }.to_bytes();
        let separators: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] == b':').collect();
        (!separators.is_empty()).then_some(Self {
            name,
            value,
            separators,
        })
    }

    /// Call it once the loader has started, and so is done with the list.
    pub(super) fn restore(self) {
        // A driver may have set the variable anew.
        if find(self.name) != Some(self.value) {
            return;
        }
        // From the last to the first, so that the value becomes whole in one step.
        for at in self.separators.into_iter().rev() {
            // SAFETY: the byte is within a string that is still in the environment. It is written
            // only if the loader wrote it, so a string in read-only memory is left alone.
            unsafe {
                let byte = self.value.add(at).cast::<u8>();
                if byte.read() == 0 {
                    AtomicU8::from_ptr(byte).store(b':', Ordering::Release);
                }
            }
        }
    }
}

fn find(name: &CStr) -> Option<*mut c_char> {
    // SAFETY: the name is a C string, and whoever changes the environment must see to it that no
    // other thread is reading it.
    Some(unsafe { libc::getenv(name.as_ptr()) }).filter(|value| !value.is_null())
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::process::Command;

    use super::*;

    const DRIVERS: &str = "a.so::b.so:";

    /// The loaders that CI installs copy the list first, so this makes the cut itself.
    #[test]
    fn a_cut_list_is_whole_again() {
        let drivers = || env::var("OCL_ICD_FILENAMES").unwrap_or_default();
        if drivers() != DRIVERS {
            let child = Command::new(env::current_exe().unwrap())
                .arg("a_cut_list_is_whole_again")
                .env("OCL_ICD_FILENAMES", DRIVERS)
                .output()
                .unwrap();
            let report = String::from_utf8_lossy(&child.stdout);
            return assert!(report.contains("ok. 1 passed"), "{child:?}");
        }
        let before = lists();
        for separator in [4, 5, 10] {
            // SAFETY: the byte is within the value, and no other test runs in this process.
            unsafe { find(LISTS[0]).unwrap().add(separator).write(0) };
        }
        assert_eq!(drivers(), "a.so");
        before.into_iter().for_each(List::restore);
        assert_eq!(drivers(), DRIVERS);
    }
}
