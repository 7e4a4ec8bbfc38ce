//! Attention's self-check: one small head, whose results the host works out.
//!
//! It has the tiling, the types and the kind of mask of the problem that is being planned, and
//! like that may have a length, a window and pages.

use super::fused;
use super::kernel::{AttentionFamily, AttentionKernel};
use super::shapes::{AttentionProblem, Causal};
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::error::Result;
use crate::framework::{
    Description, Implementation, Operands, Planned, Primitive, Problem, Target,
};
use crate::kernels::gemm::samples::{self, small_integer};
use crate::kernels::gemm::{Tiling, self_check};
use crate::runtime::args::{Arg, Args};
use crate::runtime::memory::Memory;

/// It spreads the scores so that shifts must rise, and many keys still count.
const SCALE: f32 = 0.5;
/// Values are at most 1. Rounding the weights and the results to bf16 can each cost 2^-8 of that.
const TOLERANCE: f32 = 1.0 / 64.0;

/// Plans `problem` with `family`, whose kernel must first get such a head right.
pub(super) fn plan_checked(
    problem: &AttentionProblem,
    target: &Target,
    family: &'static AttentionFamily,
) -> Planned {
    fused::plan(problem, target, family, &|kernel, tiling| {
        let variant = kernel.variant();
        let sample = sample_like(problem, kernel, tiling)?;
        let description = || {
            let mask = sample.mask.as_ref().map_or(String::new(), |mask| {
                format!(" mask:{}x{}", mask.dims()[2], mask.data_type())
            });
            let [inputs, dst] = [&sample.query, &sample.dst].map(MemoryDesc::data_type);
            let sequences = match (&sample.page_table, &sample.lengths) {
                (Some(_), _) => " paged",
                (None, Some(_)) => " ragged",
                (None, None) => "",
            };
            format!(
                "{} {inputs}:{dst}{mask}{sequences}",
                variant.tiling_name(tiling)
            )
        };
        let is_right = || {
            is_right(
                target,
                &Trial {
                    problem: sample.clone(),
                    family,
                },
            )
        };
        self_check::require_passed(target, (variant, "attention"), description, is_right)
    })
}

/// Two tiles of queries, and enough keys for the loop to go round, with a part of a step at its end.
fn sample_like(
    problem: &AttentionProblem,
    kernel: &dyn AttentionKernel,
    tiling: &Tiling,
) -> Result<AttentionProblem> {
    let pages = if problem.is_paged() { 2 } else { 1 };
    let (queries, page_size) = (tiling.m.max(4 * tiling.n) + 5, 3 * tiling.n / pages + 5);
    let keys = pages * page_size;
    let in_pages = |desc: &MemoryDesc| {
        MemoryDesc::contiguous([pages, 1, page_size, tiling.k], desc.data_type())
    };
    let integers = |dims: &[usize]| MemoryDesc::contiguous(dims, DataType::I32);
    let like = |desc: &MemoryDesc, rows, columns| {
        let data_type = Some(desc.data_type()).filter(|data_type| data_type.is_float());
        MemoryDesc::contiguous([1, 1, rows, columns], data_type.unwrap_or(DataType::F32))
    };
    let mask = problem.mask.as_ref().map(|mask| {
        let has_rows = mask.dims()[2] > 1 && mask.strides()[2] > 0;
        like(mask, if has_rows { queries } else { 1 }, keys)
    });
    Ok(AttentionProblem {
        query: like(&problem.query, queries, tiling.k)?,
        key: in_pages(&problem.key)?,
        value: in_pages(&problem.value)?,
        dst: like(&problem.dst, queries, tiling.k)?,
        mask: mask.transpose()?,
        lengths: problem.is_ragged().then(|| integers(&[1])).transpose()?,
        page_table: (pages > 1).then(|| integers(&[1, pages])).transpose()?,
        window: problem.is_ragged().then_some(2 * tiling.n + 3),
        scale: Some(SCALE.into()),
        causal: Some(Causal::TopLeft),
        forced_tiling: Some(kernel.variant().tiling_name(tiling)),
    })
}

/// Element `index` of an input.
fn element(input: Arg, index: usize) -> f32 {
    let seed = [Arg::Query, Arg::Key, Arg::Value]
        .iter()
        .position(|&arg| arg == input);
    small_integer(seed.unwrap_or(3) as u32, index) / 8.0
}

/// With lengths, the last two keys do not count.
fn length(problem: &AttentionProblem) -> usize {
    problem.capacity() - if problem.lengths.is_some() { 2 } else { 0 }
}

fn is_right(target: &Target, trial: &Trial) -> Result<bool> {
    let (engine, stream) = samples::engine_and_stream(target)?;
    let primitive = Primitive::new(trial, &engine)?;
    let upload = |(arg, desc): &(Arg, MemoryDesc)| {
        let memory = match arg {
            Arg::Lengths => Memory::from_slice(&stream, desc, &[length(&trial.problem) as i32]),
            Arg::PageTable => Memory::from_slice(&stream, desc, &[1, 0]),
            _ => samples::upload(&stream, desc, |at| element(*arg, at)),
        };
        Ok((*arg, memory?))
    };
    let inputs: Vec<_> = trial
        .operands()
        .inputs
        .iter()
        .map(upload)
        .collect::<Result<_>>()?;
    let mut dst = Memory::zeros(&stream, &trial.problem.dst)?;
    let args = (inputs.iter()).fold(Args::new(), |args, (arg, memory)| args.input(*arg, memory));
    primitive.execute(&stream, args.dst(&mut dst))?;
    let found = samples::download(&stream, &dst)?;
    let mut pairs = found.iter().zip(expected(&trial.problem));
    Ok(pairs.all(|(found, expected)| (found - expected).abs() <= TOLERANCE))
}

fn expected(problem: &AttentionProblem) -> Vec<f32> {
    let rows_of = |arg, desc: &MemoryDesc| -> Vec<Vec<f32>> {
        let (pages, rows, columns) = (desc.dims()[0], desc.dims()[2], desc.dims()[3]);
        let row = |row| {
            (0..columns)
                .map(|at| element(arg, row * columns + at))
                .collect()
        };
        // The page table has the pages in reverse.
        let in_order = (0..pages)
            .rev()
            .flat_map(|page| page * rows..(page + 1) * rows);
        in_order.map(row).collect()
    };
    let (keys, values) = (
        rows_of(Arg::Key, &problem.key),
        rows_of(Arg::Value, &problem.value),
    );
    let mask = problem.mask.as_ref().map(|mask| rows_of(Arg::Mask, mask));
    let mut results = Vec::new();
    for (row, query) in rows_of(Arg::Query, &problem.query).iter().enumerate() {
        let (mut sums, mut total) = (vec![0.0; query.len()], 0f32);
        let first = problem
            .window
            .map_or(0, |window| (row + 1).saturating_sub(window));
        for at in first..length(problem).min(row + 1) {
            let (key, value) = (&keys[at], &values[at]);
            let dot: f32 = query.iter().zip(key).map(|(q, k)| q * k).sum();
            let added = mask.as_ref().map_or(0.0, |mask| mask[row % mask.len()][at]);
            // Scores this small need no shift.
            let weight = (dot * SCALE + added).exp();
            total += weight;
            sums.iter_mut()
                .zip(value)
                .for_each(|(sum, value)| *sum += weight * value);
        }
        results.extend(sums.iter().map(|sum| sum / total.max(f32::MIN_POSITIVE)));
    }
    results
}

/// A primitive that runs a family's kernel unchecked.
#[derive(Clone)]
struct Trial {
    problem: AttentionProblem,
    family: &'static AttentionFamily,
}

/// The problem's forced tiling names the family too.
impl PartialEq for Trial {
    fn eq(&self, other: &Self) -> bool {
        self.problem == other.problem
    }
}

impl Eq for Trial {}

impl std::hash::Hash for Trial {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.problem.hash(state);
    }
}

impl Problem for Trial {
    const KIND: &'static str = "sdpa";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[Implementation {
        name: "ocl:probe",
        plan: |trial, target| fused::plan(&trial.problem, target, trial.family, &|_, _| Ok(())),
    }];

    fn resolve(&self) -> Result<Self> {
        Ok(Self {
            problem: self.problem.checked()?,
            family: self.family,
        })
    }

    fn operands(&self) -> Operands {
        self.problem.operands()
    }

    fn describe(&self) -> Description {
        self.problem.describe()
    }
}
