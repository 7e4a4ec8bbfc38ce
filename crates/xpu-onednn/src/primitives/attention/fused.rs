//! Plans the fused kernels.

use bytemuck::{Pod, Zeroable};
use xpu_core::Grid;

use super::shapes::{AttentionProblem, Causal};
use crate::cl;
use crate::desc::MemoryDesc;
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require};
use crate::kernels::gemm::{self, Family, Product, Tiling, narrow};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;
use crate::runtime::program::Source;

macro_rules! program {
    ($name:literal, $product:expr, $kernel:literal) => {
        &Source {
            name: $name,
            files: &[
                cl::TYPES,
                cl::MATHS,
                cl::TEAM,
                gemm::INTEGERS,
                gemm::TILE,
                $product,
                include_str!("head.cl"),
                include_str!($kernel),
            ],
        }
    };
}

/// `Heads` of `head.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heads {
    inputs: [[u64; 3]; 3],
    mask: [u64; 4],
    dst: [u64; 4],
    heads: u32,
    heads_per_key: u32,
    queries: u32,
    keys: u32,
    depth: u32,
    value_depth: u32,
    diagonal: i32,
    scale: f32,
}

impl Heads {
    fn new(
        problem: &AttentionProblem,
        inputs: &[Tensor; 3],
        mask: Option<&Tensor>,
        dst: &Tensor,
    ) -> Planned<Self> {
        let (query, value) = (problem.query.dims(), problem.value.dims());
        let (queries, keys) = (narrow(query[2])?, narrow(value[2])?);
        let mut heads = Self {
            inputs: inputs.each_ref().map(|input| strides(&input.desc)),
            mask: mask.map_or([0; 4], |mask| strides(&mask.desc)),
            dst: strides(&dst.desc),
            heads: narrow(query[1])?,
            heads_per_key: narrow(query[1] / value[1])?,
            queries,
            keys,
            depth: narrow(query[3])?,
            value_depth: narrow(value[3])?,
            diagonal: match problem.causal {
                None => keys as i32,
                Some(Causal::TopLeft) => 0,
                Some(Causal::BottomRight) => keys as i32 - queries as i32,
            },
            scale: problem.scale(),
        };
        if queries == 1 && problem.causal != Some(Causal::TopLeft) {
            heads.share_keys();
        }
        Ok(heads)
    }

    /// With one query, the heads that share keys become the rows of one tile, and read them once.
    fn share_keys(&mut self) {
        for strides in [&mut self.inputs[0][..], &mut self.mask, &mut self.dst] {
            strides[2] = strides[1];
            strides[1] *= u64::from(self.heads_per_key);
        }
        self.heads /= self.heads_per_key;
        self.queries = std::mem::replace(&mut self.heads_per_key, 1);
    }
}

/// The first strides, with 0 where an axis broadcasts.
fn strides<const N: usize>(desc: &MemoryDesc) -> [u64; N] {
    std::array::from_fn(|axis| {
        if desc.dims()[axis] > 1 {
            desc.strides()[axis] as u64
        } else {
            0
        }
    })
}

/// The kernel for `product`, and how many groups share out the value's depth.
fn choose(
    product: Product,
    heads: &Heads,
    batch: usize,
    target: &Target,
) -> Planned<(&'static Source, Tiling, usize)> {
    let (source, tiling) = match product {
        Product::Mma => {
            let depth = (heads.depth.max(heads.value_depth) as usize)
                .next_power_of_two()
                .max(32);
            require!(depth <= 256, "a depth is more than 256");
            require!(heads.scale >= 1e-30, "the scale is not positive");
            // Tall tiles read the keys less often, but need registers, and enough of them to go round.
            let tall = batch * heads.heads as usize * (heads.queries as usize / 128);
            let rows = if depth <= 64 && tall >= 8 * target.architecture.compute_units {
                128
            } else {
                64
            };
            let tiling =
                product.tiling([rows, if depth <= 128 { 64 } else { 32 }, depth], 2, [4, 1]);
            return Ok((
                program!("attention_mma", gemm::MMA, "registers.cl"),
                tiling,
                1,
            ));
        }
        Product::Xmx { lanes } => (
            program!("attention_xmx", gemm::XMX, "tiled.cl"),
            product.tiling([64, 64, 32], 2, [8, 32 / lanes]),
        ),
        Product::Cpu { .. } => (
            program!("attention_cpu", gemm::CPU, "tiled.cl"),
            product.tiling([96, 128, 64], 1, [1, 1]),
        ),
        _ => (
            program!("attention_fma", gemm::FMA, "tiled.cl"),
            product.tiling([32, 64, 16], 2, [8, 16]),
        ),
    };
    Ok((
        source,
        tiling,
        (heads.value_depth as usize).div_ceil(tiling.n),
    ))
}

pub(super) fn plan(problem: &AttentionProblem, target: &Target, family: Family) -> Planned {
    let target = &target.never_cpu_on_gpu();
    let input = gemm::common_type(&[&problem.query, &problem.key, &problem.value]);
    let product = family.product(target, input)?;
    let mut plan = Plan::new();
    let mut chunked = |arg, desc| {
        gemm::chunked(
            &mut plan,
            target,
            &Tensor::new(arg, desc),
            3,
            input,
            product.chunk(),
        )
    };
    let inputs = [
        chunked(Arg::Query, &problem.query)?,
        chunked(Arg::Key, &problem.key)?,
        chunked(Arg::Value, &problem.value)?,
    ];
    let mask = problem
        .mask
        .as_ref()
        .map(|mask| pointwise::unblocked(&mut plan, target, &Tensor::new(Arg::Mask, mask)));
    let mask = mask.transpose()?;

    gemm::through(
        &mut plan,
        target,
        &problem.dst,
        (problem.dst.is_plain(), 3, false),
        |plan, dst| {
            let (heads, batch) = (
                Heads::new(problem, &inputs, mask.as_ref(), dst)?,
                problem.dst.dims()[0],
            );
            let (source, tiling, parts) = choose(product, &heads, batch, target)?;
            let groups =
                batch * heads.heads as usize * (heads.queries as usize).div_ceil(tiling.m) * parts;
            require!(
                groups < (1 << 32) / tiling.group_size(),
                "it needs more than 2^32 work-items"
            );

            let mut defines = target
                .vector_defines()
                .data_type("DST_TYPE", dst.desc.data_type());
            if let Some(mask) = &mask {
                defines = defines.data_type("MASK_TYPE", mask.desc.data_type());
            }
            if product == Product::Mma {
                let vectors = dst.desc.data_type() == input
                    && gemm::has_chunks(plan, target, dst, 3, product.chunk());
                defines = target
                    .sub_group_defines(defines)
                    .flag("DST_VECTORS", vectors);
            }
            let kernel = tiling.kernel(target, source, "attention", input, defines)?;
            let launch = Launch::new(
                kernel,
                Grid::groups([groups, 1, 1], [tiling.group_size(), 1, 1]),
            );
            let launch = inputs
                .iter()
                .fold(launch, Launch::read)
                .read(&mask)
                .write(dst)
                .value(heads);
            // SAFETY: the strides and extents are those of the checked descriptors, the inputs have
            // whole chunks, and the groups' tiles partition the destination.
            unsafe { plan.push(launch) };
            Ok(())
        },
    )?;
    Ok(plan)
}
