//! The families of GEMM kernels. Each is a module and a `.cl` file here, and a line in one list.

mod broadcast;
pub(crate) mod cpu;
pub(crate) mod fma;
pub(crate) mod mma;
mod panels;
mod quantized;
mod skinny;
#[cfg(test)]
mod tests;
pub(crate) mod wgmma;
pub(crate) mod xmx;

use super::choose::{self, GemmProblem};
use super::family::{Family, Variant};
use super::forced::{self, Listed};
use crate::framework::{Implementation, Planned, Target};

type Planner<P> = fn(&P, &Target) -> Planned;

/// Defines `FAMILIES`, and a function for each that plans with it. An `Implementation` holds a plain
/// function, which cannot capture its family, so each must be written out.
macro_rules! families {
    ($($family:path,)+) => {
        const FAMILIES: &[&Family] = &[$(&$family),+];

        const fn planners<P: GemmProblem>() -> [Planner<P>; FAMILIES.len()] {
            [$(|problem, target| choose::plan(problem, target, &$family)),+]
        }
    };
}

// A problem gets the first that takes it.
families! {
    quantized::tensor_cores::WGMMA,
    quantized::tensor_cores::MMA,
    quantized::gemv::FAMILY,
    skinny::FAMILY,
    wgmma::FAMILY,
    mma::FAMILY,
    xmx::blocks::FAMILY,
    xmx::staged::FAMILY,
    panels::FAMILY,
    fma::FAMILY,
}

/// Whether `family` is one of the primitive's implementations.
const fn serves<P: GemmProblem>(family: &Family) -> bool {
    family.convolves || !P::IS_CONVOLUTION
}

/// A primitive's `Problem::IMPLEMENTATIONS`: its special ones, the families, and its general one.
pub(crate) struct Implementations<P> {
    slots: [Implementation<P>; FAMILIES.len() + 3],
    count: usize,
}

impl<P: GemmProblem> Implementations<P> {
    pub(crate) const fn new() -> Self {
        // A `const fn` has no `Vec`, so this fills an array. Every slot starts as the general
        // implementation, which therefore follows the last family that is written.
        let mut slots = [P::GENERAL; FAMILIES.len() + 3];
        let mut filled = 0;
        while filled < P::SPECIAL.len() {
            let Implementation { name, plan } = P::SPECIAL[filled];
            slots[filled] = Implementation { name, plan };
            filled += 1;
        }
        let mut index = 0;
        while index < FAMILIES.len() {
            if serves::<P>(FAMILIES[index]) {
                slots[filled] = Implementation {
                    name: FAMILIES[index].implementation,
                    plan: planners()[index],
                };
                filled += 1;
            }
            index += 1;
        }
        Self {
            slots,
            count: filled + 1,
        }
    }

    pub(crate) const fn as_slice(&self) -> &[Implementation<P>] {
        self.slots.split_at(self.count).0
    }
}

/// Every tiling that a primitive has, on any device.
pub(crate) fn tilings<P: GemmProblem>() -> Vec<Listed> {
    let families = FAMILIES.iter().filter(|family| serves::<P>(family));
    families
        .flat_map(|family| {
            let list = |&variant: &&'static dyn Variant| {
                forced::list(family.implementation, variant, variant.tilings())
            };
            family.variants.iter().flat_map(list)
        })
        .collect()
}
