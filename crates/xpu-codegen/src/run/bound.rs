//! A plan with its sizes worked out for one set of symbol values, so that a run only launches.

use smallvec::SmallVec;
use xpu_core::{Access, ArgList, AsView, Device, Grid, Stream, View, ViewMut};

use super::library::BoundCall;
use super::program::Kernels;
use crate::emit::Addressing;
use crate::error::Result;
use crate::graph::node::Port;
use crate::id::{IdVec, InputId, KernelId, OutputId, ProductsId};
use crate::plan::packing::{Packing, Request};
use crate::plan::steps::{Place, Plan, ScratchTensor, Step, Work};
use crate::plan::validate::{validate_packing, validate_run};
use crate::plan::values::SymbolValues;
use crate::size::Size;

/// One of a plan's generated kernels, of either kind.
#[derive(Clone, Copy, Debug)]
pub(super) enum Generated {
    Fused(KernelId),
    Products(ProductsId),
}

#[derive(Debug)]
pub(super) enum BoundStep {
    Launch {
        kernel: Generated,
        reads: Vec<Place>,
        grid: Grid,
        sizes: SmallVec<[i64; 4]>,
    },
    Call(BoundCall),
    Nothing,
}

impl BoundStep {
    pub(super) fn new(
        plan: &Plan,
        step: &Step,
        values: &SymbolValues,
        device: &Device,
    ) -> Result<Self> {
        let launch = match &step.work {
            Work::Call(call) => {
                return Ok(BoundCall::new(call, values, device)?.map_or(Self::Nothing, Self::Call));
            }
            Work::Products(launch) => {
                let kernel = &plan.product_kernels[launch.kernel];
                return Ok(Self::Launch {
                    kernel: Generated::Products(launch.kernel),
                    reads: launch.reads.clone(),
                    grid: Grid::groups([kernel.groups(), 1, 1], [kernel.group_size(), 1, 1]),
                    sizes: kernel.symbols().iter().map(|&id| values.0[id]).collect(),
                });
            }
            Work::Launch(launch) => launch,
        };
        let kernel = &plan.kernels[launch.kernel];
        let groups = values.of(&kernel.items())?.div_ceil(kernel.items_per_group);
        let sizes = &plan.size_arguments[launch.kernel];
        let sizes = sizes.iter().map(|size| values.signed(size));
        Ok(Self::Launch {
            kernel: Generated::Fused(launch.kernel),
            reads: launch.reads.clone(),
            grid: Grid::groups([groups, 1, 1], [kernel.group_size(), 1, 1]),
            sizes: sizes.collect::<Result<_>>()?,
        })
    }

    /// Queues the step, which writes every element of the tensors in `written`, unless it updates them.
    ///
    /// # Safety
    ///
    /// `kernels` are the plan's, with an addressing that suits these sizes and buffers. Each buffer
    /// is at least as large as its tensor, and those that are read have been written.
    pub(super) unsafe fn execute<'a>(
        &self,
        stream: &Stream,
        kernels: &Kernels,
        read: impl Fn(Place) -> Result<View<'a, u8>>,
        written: &mut [ViewMut<'_, u8>],
    ) -> Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Call(call) => call.execute(stream, read, written),
            Self::Launch {
                kernel,
                reads,
                grid,
                sizes,
            } => {
                let kernel = match *kernel {
                    Generated::Fused(id) => &kernels.fused[id],
                    Generated::Products(id) => &kernels.products[id],
                };
                let mut args = ArgList::new();
                for &place in reads {
                    args.push_based(read(place)?, Access::Read);
                }
                for buffer in &*written {
                    args.push_based(buffer.as_view(), Access::Write);
                }
                for &value in sizes {
                    args.push(value);
                }
                // SAFETY: the arguments follow the kernel's parameters. It indexes only within the
                // tensors of the plan, checking any index that comes from data, and each element
                // that it writes has one writer. The caller vouches for the buffers.
                Ok(unsafe { stream.launch(kernel, *grid, &args) }?)
            }
        }
    }
}

/// The sizes of an input or an output.
#[derive(Debug)]
pub(super) struct Extent {
    pub shape: Vec<usize>,
    pub bytes: usize,
}

#[derive(Debug)]
pub(super) struct Bound {
    pub inputs: IdVec<InputId, Extent>,
    pub outputs: IdVec<OutputId, Extent>,
    pub scratch: Packing,
    /// The fastest kind that these sizes allow. A misaligned buffer still forces the general kind.
    pub addressing: Addressing,
    pub steps: Vec<BoundStep>,
}

impl Bound {
    pub(super) fn new(
        plan: &Plan,
        values: &SymbolValues,
        device: &Device,
        may_borrow: bool,
    ) -> Result<Self> {
        validate_run(plan, &values.0)?;
        let extent = |port: &Port| {
            let bytes = &Size::product(&*port.shape) * &port.dtype.size_in_bytes().into();
            Ok(Extent {
                shape: values.of_all(&port.shape)?,
                bytes: values.of(&bytes)?,
            })
        };
        let largest = values.of_all(&plan.counts)?.into_iter().max().unwrap_or(0);
        let is_huge = largest > Addressing::MAX_FAST_ELEMENTS as usize;
        let inputs = plan.inputs.iter().map(extent).collect::<Result<_>>()?;
        let outputs = plan.outputs.iter().map(extent).collect::<Result<_>>()?;
        Ok(Self {
            scratch: pack_scratch(plan, values, may_borrow.then_some(&outputs), device)?,
            inputs,
            outputs,
            addressing: if is_huge {
                Addressing::General
            } else {
                Addressing::Fast
            },
            steps: plan
                .steps
                .iter()
                .map(|step| BoundStep::new(plan, step, values, device))
                .collect::<Result<_>>()?,
        })
    }
}

fn pack_scratch(
    plan: &Plan,
    values: &SymbolValues,
    lenders: Option<&IdVec<OutputId, Extent>>,
    device: &Device,
) -> Result<Packing> {
    let request = |tensor: &ScratchTensor| {
        Ok(Request {
            bytes: values.of(&tensor.bytes)? as u64,
            life: tensor.life,
        })
    };
    let requests = plan.scratch.iter().map(request).collect::<Result<_>>()?;
    let offers = lenders.map_or(Vec::new(), |outputs| {
        plan.loans(|output| outputs[output].bytes as u64)
    });
    let packing = Packing::borrowing(&requests, device.properties().max_allocation, offers);
    validate_packing(plan, &packing, &values.0)?;
    Ok(packing)
}
