//! Sums of a million like terms, where every addition rounds the same way.

use anyhow::ensure;
use xpu_core::Device;
use xpu_onednn::DataType::{Bf16, F32};
use xpu_onednn::{Arg, Attention, Convolution, DataType, Engine, Matmul};
use xpu_tests::{Case, Result, can_emulate_xmx, cases};

use super::cost::Cost;
use super::xmx::{EMULATION, emulating};
use crate::support::{check_constant, desc, engines, typed};

pub(super) fn cases() -> Vec<Case> {
    cases![
        of_matmul.large(),
        of_every_family.costly().many_builds().large(),
        of_convolution.costly().many_builds().large(),
        of_attention.costly().many_builds().large(),
        on_emulated_xmx
            .costly()
            .large()
            .needs(EMULATION, can_emulate_xmx),
    ]
}

const TERMS: usize = 1_000_000;
const TOLERANCE: f64 = 1e-5;
/// Exact in bf16, but its square soon is not when it is added to a total.
const FACTOR: f32 = 0.1015625 + 1.0 / 2048.0;
const FACTORS: [(Arg, f32); 2] = [(Arg::Src(0), FACTOR), (Arg::Weights, FACTOR)];

fn sum_of(terms: usize) -> f64 {
    terms as f64 * f64::from(FACTOR).powi(2)
}

/// Returns the implementation's name.
fn matmul(
    engine: &Engine,
    [m, n, k]: [usize; 3],
    data_type: DataType,
    weights_tag: &str,
) -> Result<&'static str> {
    let (src, weights) = (
        typed(&[m, k], data_type, "ab"),
        typed(&[k, n], data_type, weights_tag),
    );
    let matmul = Matmul::builder(&src, &weights, &desc(&[m, n], "ab")).build(engine)?;
    let name = matmul.implementation();
    check_constant(matmul, &FACTORS, sum_of(k), TOLERANCE).map(|()| name)
}

fn attention(engine: &Engine, keys: usize, data_type: DataType) -> Result<()> {
    let (query, cache) = (
        typed(&[1, 1, 9, 8], data_type, "abcd"),
        typed(&[1, 1, keys, 8], data_type, "abcd"),
    );
    let attention = Attention::builder(&query, &cache, &cache, &desc(&[1, 1, 9, 8], "abcd"));
    // With all 24 bits of an f32 in use, the sum rounds from its start.
    let value = if data_type == F32 { 0.1 } else { FACTOR };
    let inputs = [(Arg::Query, 1.0), (Arg::Key, 1.0), (Arg::Value, value)];
    check_constant(attention.build(engine)?, &inputs, value.into(), TOLERANCE)
}

fn of_matmul(device: &Device) -> Result<()> {
    matmul(&Engine::of(device), [9, 9, TERMS], F32, "ab").map(drop)
}

fn of_every_family(device: &Device) -> Result<()> {
    for engine in engines(device) {
        matmul(&engine, [9, 9, TERMS], F32, "ab")?;
        matmul(&engine, [9, 9, TERMS], Bf16, "ab")?;
        matmul(&engine, [1, 8, TERMS], F32, "ab")?;
        matmul(&engine, [2, 3, 4 * TERMS], F32, "ba")?;
    }
    Ok(())
}

fn of_convolution(device: &Device) -> Result<()> {
    let dense = [&[1, 1000, 1000][..], &[2, 1000, 1000]];
    let depthwise = [&[1, 2, TERMS][..], &[2, 1, 1, TERMS]];
    for engine in engines(device) {
        for dims in [dense, depthwise] {
            let [src, weights] = dims.map(|dims| desc(dims, "abx"));
            let convolution = Convolution::builder(&src, &weights, &desc(&[1, 2, 1], "abc"));
            check_constant(
                convolution.build(&engine)?,
                &FACTORS,
                sum_of(TERMS),
                TOLERANCE,
            )?;
        }
    }
    Ok(())
}

fn of_attention(device: &Device) -> Result<()> {
    for engine in &engines(device)[1..] {
        attention(engine, TERMS, F32)?;
        attention(engine, TERMS, Bf16)?;
    }
    Ok(())
}

/// Emulation is slow, so these sums are only just long.
fn on_emulated_xmx(device: &Device) -> Result<()> {
    let engine = emulating(device, 16);
    let name = matmul(&engine, [8, 8, 100_000], Bf16, "ab")?;
    ensure!(name == "ocl:gemm:xmx", "{name} ran");
    attention(&engine, 33_000, Bf16)
}
