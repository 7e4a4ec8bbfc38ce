//! Which inner product a device gets, and which schedule a problem.

use super::launch::Gemm;
use super::tiling::Product;
use super::{schedule, self_check, tuning};
use crate::desc::data_type::DataType;
use crate::framework::{Plan, Planned, Refusal, Target, require, suitable};
use crate::hardware::MatrixUnit;
use crate::runtime::engine::Dispatch;

/// A family of inner products. Each is an implementation of its own, so that it has a name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    Mma,
    Xmx,
    Portable,
}

impl Family {
    /// This family's product for factors of type `input`, if the device has one.
    pub(crate) fn product(self, target: &Target, input: DataType) -> Planned<Product> {
        require!(
            self == Self::Portable || input != DataType::F32,
            "the factors are not both f16 or both bf16"
        );
        require!(self == Self::Portable || target.is_gpu(), "it is for GPUs");
        match self {
            Self::Portable => Ok(Product::portable(target)),
            Self::Mma => {
                require!(
                    target.architecture.matrix_unit == Some(MatrixUnit::Mma),
                    "the device has no mma.sync for these types"
                );
                Ok(Product::Mma)
            }
            Self::Xmx => {
                let product = Product::Xmx {
                    lanes: suitable(xmx_lanes(target), "the device has no XMX")?,
                };
                if target.dispatch != Dispatch::UncheckedXmx {
                    self_check::require_passed(target, product, input)?;
                }
                Ok(product)
            }
        }
    }
}

fn xmx_lanes(target: &Target) -> Option<usize> {
    match (target.dispatch, target.architecture.matrix_unit) {
        (Dispatch::EmulatedXmx { lanes, .. }, _) => {
            let sizes = &target.device.properties().sub_group_sizes;
            let runs = target.architecture.local_block_io && sizes.contains(&lanes);
            (runs && matches!(lanes, 8 | 16)).then_some(lanes as usize)
        }
        (_, Some(MatrixUnit::Xmx { lanes })) => Some(lanes),
        (_, Some(MatrixUnit::Mma) | None) => None,
    }
}

/// Appends the launches of `gemm`, with the best schedule that the device can run.
///
/// # Safety
/// As [`Gemm::append`], with at most `SKINNY_ROWS` rows for a skinny product.
pub(crate) unsafe fn append(
    plan: &mut Plan,
    target: &Target,
    product: Product,
    gemm: &Gemm,
) -> Planned<()> {
    let mut schedules = schedule::candidates(target, product, gemm);
    tuning::put_fastest_first(target, gemm, &mut schedules);
    let mut outcome = Err(Refusal::Unsuitable("no tiling fits the device".to_owned()));
    for schedule in &schedules {
        // SAFETY: the caller's contract.
        outcome = unsafe { gemm.append(plan, target, schedule) };
        if !matches!(outcome, Err(Refusal::Unsuitable(_))) {
            break;
        }
    }
    outcome
}
