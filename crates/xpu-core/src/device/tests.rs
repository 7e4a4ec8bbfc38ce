//! Which devices are selected.

use std::sync::Arc;

use proptest::prelude::*;

use super::selector::Selector;
use super::survey::Survey;
use crate::backend::fake::{self, Adapter};
use crate::backend::{self, Discovery};
use crate::kinds::Backend::{self, LevelZero, OpenCl};
use crate::kinds::DeviceType::{self, Cpu, Gpu};

/// The backend, platform, type, whether it is integrated, and a byte of the UUID.
type Hardware = (Backend, u64, DeviceType, bool, u8);

const ZE_INTEGRATED: Hardware = (LevelZero, 1, Gpu, true, 1);
const ZE_ARC: Hardware = (LevelZero, 1, Gpu, false, 2);
const ZE_SECOND_ARC: Hardware = (LevelZero, 1, Gpu, false, 3);
const CL_CPU: Hardware = (OpenCl, 2, Cpu, true, 4);
const CL_SECOND_ARC: Hardware = (OpenCl, 3, Gpu, false, 3);
const CL_ARC: Hardware = (OpenCl, 3, Gpu, false, 2);
const CL_INTEGRATED: Hardware = (OpenCl, 3, Gpu, true, 1);
const EVERYTHING: [Hardware; 7] = [
    ZE_INTEGRATED,
    ZE_ARC,
    ZE_SECOND_ARC,
    CL_CPU,
    CL_SECOND_ARC,
    CL_ARC,
    CL_INTEGRATED,
];

fn survey(selector: &str, machine: &[Hardware]) -> Survey {
    let adapter = |&(backend, platform, device_type, integrated, uuid): &Hardware| {
        let mut adapter = Adapter::new(0);
        let identity = &mut adapter.identity;
        (identity.backend, identity.platform, identity.device_type) =
            (backend, fake::handle(platform), device_type);
        (identity.integrated, identity.uuid) = (Some(integrated), Some([uuid; 16]));
        Arc::new(adapter) as Arc<dyn backend::Adapter>
    };
    let backends = [LevelZero, OpenCl].map(|backend| {
        let adapters = machine
            .iter()
            .filter(|hardware| hardware.0 == backend)
            .map(adapter)
            .collect();
        (backend, move || Discovery {
            adapters,
            problems: vec!["a problem".to_owned()],
        })
    });
    Survey::new(&Selector::parse(selector).unwrap(), backends)
}

/// The backend and UUID of each selected device.
fn selected(selector: &str, machine: &[Hardware]) -> Vec<(Backend, u8)> {
    let survey = survey(selector, machine);
    let chosen = survey
        .devices()
        .iter()
        .filter(|device| device.index().is_some());
    chosen
        .map(|device| (device.backend(), device.identity().uuid.unwrap()[0]))
        .collect()
}

#[test]
fn the_first_tier_with_a_device_is_selected() {
    assert_eq!(selected("", &EVERYTHING), [(LevelZero, 2), (LevelZero, 3)]);
    assert_eq!(
        selected("", &[ZE_INTEGRATED, CL_CPU, CL_ARC]),
        [(OpenCl, 2)]
    );
    assert_eq!(
        selected("", &[ZE_INTEGRATED, CL_CPU, CL_INTEGRATED]),
        [(LevelZero, 1)]
    );
    assert_eq!(selected("", &[CL_CPU, CL_INTEGRATED]), [(OpenCl, 1)]);
    assert_eq!(selected("", &[CL_CPU]), [(OpenCl, 4)]);
}

#[test]
fn hardware_on_two_platforms_has_one_device_index() {
    assert_eq!(
        selected(
            "",
            &[
                CL_ARC,
                (OpenCl, 9, Gpu, false, 2),
                (OpenCl, 9, Gpu, false, 7)
            ]
        ),
        [(OpenCl, 2), (OpenCl, 7)]
    );
    let table = survey("", &EVERYTHING).to_string();
    assert!(
        table.contains(
            "global index 4 (Fake) has no device index: it is the same hardware as global index 2"
        ),
        "{table}"
    );
    assert!(
        table.contains(
            "global index 3 (Fake) has no device index: discrete Level Zero GPUs are preferred"
        ),
        "{table}"
    );
}

#[test]
fn selected_devices_of_a_platform_share_a_context() {
    let survey = survey("", &EVERYTHING);
    let contexts: Vec<_> = survey
        .devices()
        .iter()
        .map(|device| device.context().unwrap())
        .collect();
    assert!(contexts[1] == contexts[2] && contexts[0] != contexts[1] && contexts[4] != contexts[5]);
    assert!(
        survey
            .devices()
            .iter()
            .map(|device| device.global_index())
            .eq(0..7)
    );
}

#[test]
fn devices_that_must_not_share_a_context_get_their_own() {
    let adapters = [(); 2].map(|()| {
        let mut adapter = Adapter::new(0);
        (adapter.identity.platform, adapter.shares_context) = (fake::handle(1), false);
        Arc::new(adapter) as Arc<dyn backend::Adapter>
    });
    let discover = || Discovery {
        adapters: adapters.into(),
        problems: Vec::new(),
    };
    let survey = Survey::new(&Selector::parse("").unwrap(), [(OpenCl, discover)]);
    let [first, second] = [0, 1].map(|index| &survey.devices()[index]);
    assert_eq!((first.index(), second.index()), (Some(0), Some(1)));
    assert_ne!(first.context().unwrap(), second.context().unwrap());
}

#[test]
fn the_selector_filters_first() {
    for (selector, expected) in [
        ("level_zero:0", &[(LevelZero, 1)][..]),
        ("level_zero:0,2", &[(LevelZero, 3)]),
        ("opencl:cpu", &[(OpenCl, 4)]),
        (" OpenCL : GPU ;\r\n", &[(OpenCl, 3), (OpenCl, 2)]),
        ("*:gpu;!level_zero:1", &[(LevelZero, 3)]),
        ("!level_zero:*", &[(OpenCl, 3), (OpenCl, 2)]),
        ("!*:gpu", &[(OpenCl, 4)]),
        ("cuda:*;opencl:2", &[(OpenCl, 2)]),
        ("opencl:9", &[]),
    ] {
        assert_eq!(selected(selector, &EVERYTHING), expected, "{selector}");
    }
}

#[test]
fn no_device_is_explained_by_backend() {
    let text = survey("level_zero:gpu", &[CL_CPU]).to_string();
    let expected =
        "no XPU device: Level Zero: a problem; OpenCL: excluded by ONEAPI_DEVICE_SELECTOR. Install";
    assert!(text.starts_with(expected), "{text}");
}

#[test]
fn a_bad_selector_is_named() {
    for (selector, cause) in [
        ("gpu", "needs the form backend:devices"),
        ("opencl:0;levelzero:0", "backend \"levelzero\""),
        ("opencl:", "device \"\""),
        ("opencl:-1", "device \"-1\""),
        ("level_zero:0.1", "sub-device"),
        (&"*:*;".repeat(2000), "longer than 4096"),
    ] {
        let error = Selector::parse(selector).unwrap_err().to_string();
        assert!(
            error.starts_with("ONEAPI_DEVICE_SELECTOR") && error.contains(cause),
            "{error}"
        );
    }
}

proptest! {
    #![proptest_config(crate::tests::config(2000))]

    #[test]
    fn any_selector_is_refused_or_consistent(text in "(opencl|level_zero|[*!:;,. é]|gpu|[0-9]{1,22}|:\\*){0,8}") {
        if let Ok(selector) = Selector::parse(&text) {
            prop_assert!(selector.admits(OpenCl) || !selector.accepts(OpenCl, 0, Gpu));
        }
    }
}
