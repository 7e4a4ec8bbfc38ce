//! The GPUs that kernels are built for.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::environment::Environment;
use crate::process::Build;
use crate::profile::Profile;
use crate::{paths, programs};

pub(super) struct Family {
    pub name: &'static str,
    pub has_xmx: bool,
    /// Whether the OpenCL driver is there beside Level Zero.
    pub has_twin: bool,
    profile: Profile,
}

pub(super) const FAMILIES: [Family; 10] = [
    Family::new("bmg", Profile::CaptureBmg),
    Family::new("ptl", Profile::CapturePtl),
    Family::new("mtl", Profile::CaptureMtl).without_xmx(),
    Family::new("dg2", Profile::CaptureDg2),
    Family::new("pvc", Profile::CapturePvc),
    // `capture-tgllp` has the old driver, so `environment` has the current one pose as this family.
    Family::new(TIGER_LAKE, Profile::CaptureMtl).without_xmx(),
    Family::new("bmg-alone", Profile::CaptureBmgAlone).without_twin(),
    Family::new("ptl-alone", Profile::CapturePtlAlone).without_twin(),
    Family::new("dg2-alone", Profile::CaptureDg2Alone).without_twin(),
    Family::new("pvc-alone", Profile::CapturePvcAlone).without_twin(),
];

const TIGER_LAKE: &str = "tgllp";

impl Family {
    const fn new(name: &'static str, profile: Profile) -> Self {
        Self {
            name,
            has_xmx: true,
            has_twin: true,
            profile,
        }
    }

    const fn without_xmx(self) -> Self {
        Self {
            has_xmx: false,
            ..self
        }
    }

    const fn without_twin(self) -> Self {
        Self {
            has_twin: false,
            ..self
        }
    }

    /// Its name, whichever drivers it has.
    pub(super) fn gpu(&self) -> &'static str {
        self.name.trim_end_matches("-alone")
    }

    /// Where its binaries, their sources and their listings are left.
    pub(super) fn folder(&self) -> PathBuf {
        paths::target().join("xe").join(self.name)
    }

    /// `caches` has a folder for each profile.
    pub(super) fn environment(&self, build: &Build, caches: &Path) -> Result<Environment> {
        let cache = caches.join(self.profile.to_string()).join("xpu");
        let mut environment = programs::with_references(Environment::outside_profiles()?);
        self.profile.enter(&mut environment, Some(build))?;
        if self.name == TIGER_LAKE {
            environment
                .set("ProductFamilyOverride", TIGER_LAKE)
                .set("HardwareInfoOverride", "1x6x16");
        }
        environment
            .set("XPU_CACHE_DIR", cache)
            // Nothing executes, so a self-check would fail, and a tuning would time nothing.
            .set("XPU_SELF_CHECK", "0")
            .remove("XPU_AUTOTUNE")
            .remove("ONEAPI_DEVICE_SELECTOR");
        Ok(environment)
    }
}
