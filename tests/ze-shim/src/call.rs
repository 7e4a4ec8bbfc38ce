//! What surrounds every entry point: counting, injected faults, and the verdict on violations.

use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use xpu_sys::level_zero::*;

use crate::argument::Argument;
use crate::engine;
use crate::outcome::{Failure, Outcome};
use crate::settings::{Fault, SETTINGS, refuse};

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) calls: BTreeMap<&'static str, u64>,
    pub(crate) faults: BTreeMap<&'static str, u64>,
    pub(crate) violations: BTreeMap<&'static str, u64>,
    /// In all launches that were appended to a list.
    pub(crate) work_groups: u64,
    /// The fills whose pattern is longer than a byte.
    pub(crate) kept_patterns: u64,
    /// The in-order lists that were allowed to use a copy engine.
    pub(crate) offloading_lists: u64,
    pub(crate) armed: Option<Fault>,
}

pub(crate) static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(|| {
    Mutex::new(Ledger {
        armed: SETTINGS.fault.clone(),
        ..Ledger::default()
    })
});

/// The process that first called the driver.
pub(crate) static OWNER: LazyLock<u32> = LazyLock::new(std::process::id);

impl Ledger {
    /// Counts a call, and says whether it is the one to fail.
    fn count(&mut self, function: &'static str) -> Option<ze_result_t> {
        *self.calls.entry(function).or_default() += 1;
        let fault = self.armed.as_mut()?;
        if fault
            .function
            .as_ref()
            .is_none_or(|name| name.eq_ignore_ascii_case(function))
        {
            fault.nth -= 1;
        }
        let status = self.armed.take_if(|fault| fault.nth == 0)?.status;
        *self.faults.entry(function).or_default() += 1;
        Some(status)
    }
}

fn call(function: &'static str, body: impl FnOnce() -> Outcome) -> ze_result_t {
    if *OWNER != std::process::id() {
        refuse(&format!(
            "violation in {function}: called in a forked child"
        ));
    }
    let injected = LEDGER.lock().unwrap().count(function);
    if injected == Some(ZE_RESULT_ERROR_DEVICE_LOST) {
        engine::lock().lose();
    }
    let releases = function.ends_with("Destroy") || function == "zeMemFree";
    let describes = function.contains("Get") && !function.ends_with("GetStatus");
    let outcome = match injected {
        // A release that fails has still released, so that a second try shows as a double free.
        Some(status) if releases => body().and(Err(status.into())),
        Some(status) => Err(status.into()),
        None if engine::is_lost() && !releases && !describes => {
            Err(ZE_RESULT_ERROR_DEVICE_LOST.into())
        }
        None => body(),
    };
    let status = match outcome {
        Ok(()) => ZE_RESULT_SUCCESS,
        Err(Failure::Status(status)) => status,
        Err(Failure::Violation(message)) => {
            let message = format!("violation in {function}: {message}");
            if SETTINGS.abort {
                refuse(&format!("{message}\n{}", Backtrace::force_capture()));
            }
            eprintln!("ze-shim: {message}");
            *LEDGER
                .lock()
                .unwrap()
                .violations
                .entry(function)
                .or_default() += 1;
            ZE_RESULT_ERROR_INVALID_ARGUMENT
        }
    };
    if SETTINGS.trace {
        eprintln!("ze-shim: {function} -> {status}");
    }
    status
}

/// A Rust function that can fill a slot of type `Slot` in the loader's tables.
pub(crate) trait Entry<Arguments, Slot> {
    fn entry(self) -> Slot;
}

macro_rules! entries {
    () => {};
    ($first:ident $first_raw:ident $(, $A:ident $R:ident)*) => {
        entries!(@one $first $first_raw $(, $A $R)*);
        entries!($($A $R),*);
    };
    (@one $($A:ident $R:ident),*) => {
        impl<F, $($A, $R),*> Entry<($($A,)*), unsafe extern "C" fn($($R),*) -> ze_result_t> for F
        where
            F: Fn($($A),*) -> Outcome + Copy,
            $($A: Argument<$R>,)*
        {
            fn entry(self) -> unsafe extern "C" fn($($R),*) -> ze_result_t {
                unsafe extern "C" fn thunk<F, $($A, $R),*>($($R: $R),*) -> ze_result_t
                where
                    F: Fn($($A),*) -> Outcome + Copy,
                    $($A: Argument<$R>,)*
                {
                    const { assert!(size_of::<F>() == 0) };
                    let path = std::any::type_name::<F>();
                    let name = path.rsplit(':').next().unwrap_or(path);
                    // SAFETY: `F` is `Copy` and has no bytes, and `entry` was given one. The
                    // arguments are the application's, and stay within this call.
                    call(name, || unsafe { std::mem::zeroed::<F>()($($A::accept($R)?),*) })
                }
                thunk::<F, $($A, $R),*>
            }
        }
    };
}

entries!(A1 R1, A2 R2, A3 R3, A4 R4, A5 R5, A6 R6, A7 R7, A8 R8, A9 R9, A10 R10, A11 R11, A12 R12);
