use anyhow::ensure;
use xpu_core::Device;
use xpu_onednn::DataType::{Bf16, F16, F32};
use xpu_onednn::{Arg, Attention, Causal, DataType, Engine, MemoryDesc};
use xpu_tests::{Case, Result, cases};

use super::cost::Cost;
use super::instructions::for_half_types;
use crate::support::{check, desc, engines, indices, position, refused, typed, values};

pub(super) fn cases() -> Vec<Case> {
    cases![
        masks_and_grouped_heads.costly(),
        long_sequences_and_odd_depths.costly().many_builds().large(),
        half_types_from_a_packed_projection
            .costly()
            .many_builds()
            .large(),
        one_query_against_a_cache,
        no_keys_give_zeros,
        mismatches_are_named,
    ]
}

#[derive(Clone, Copy)]
pub(super) struct Layer<'a> {
    /// Of the query, the key, the value and the destination.
    pub data_types: [DataType; 4],
    /// Of the queries, and of the keys.
    pub heads: [usize; 2],
    pub lengths: [usize; 2],
    /// Of the keys, and of the values.
    pub depths: [usize; 2],
    pub masked: bool,
    pub causal: Option<Causal>,
    /// Whether every tensor is a view of a wider `[batch, length, heads, depth]` one.
    pub packed: bool,
    pub tiling: Option<&'a str>,
}

/// The fewest queries that get the tiled kernels, and not those for decoding.
pub(super) const TILED_QUERIES: usize = 9;

pub(super) const LAYER: Layer = Layer {
    data_types: [F32; 4],
    heads: [2, 1],
    lengths: [TILED_QUERIES, 11],
    depths: [8, 8],
    masked: true,
    causal: None,
    packed: false,
    tiling: None,
};

impl Layer<'_> {
    fn desc(
        &self,
        data_type: DataType,
        heads: usize,
        length: usize,
        depth: usize,
    ) -> Result<MemoryDesc> {
        let dims = [2, heads, length, depth];
        Ok(match self.packed {
            true => typed(&[2, 3 * heads, length, depth], data_type, "acbd")
                .sub_view(dims, [0, heads, 0, 0])?,
            false => typed(&dims, data_type, "abcd"),
        })
    }

    /// Returns the implementation's name.
    pub(super) fn check(self, engine: &Engine) -> Result<&'static str> {
        let Self {
            heads: [heads, key_heads],
            lengths: [queries, keys],
            depths: [depth, value_depth],
            data_types: [query_type, key_type, value_type, dst_type],
            ..
        } = self;
        let (query, key) = (
            self.desc(query_type, heads, queries, depth)?,
            self.desc(key_type, key_heads, keys, depth)?,
        );
        let (value, dst) = (
            self.desc(value_type, key_heads, keys, value_depth)?,
            self.desc(dst_type, heads, queries, value_depth)?,
        );
        let mask = desc(&[1, heads, queries, keys], "abcd");
        let (q, k, v, mut bias) = (
            values(&query, 1),
            values(&key, 2),
            values(&value, 3),
            values(&mask, 4),
        );
        bias.iter_mut()
            .step_by(5)
            .for_each(|bias| *bias = f32::NEG_INFINITY);
        bias.iter_mut()
            .skip(1)
            .step_by(11)
            .for_each(|bias| *bias = f32::MIN);
        // The first query sees no key at all.
        bias[..keys].fill(f32::NEG_INFINITY);
        let mut inputs = vec![(Arg::Query, &q[..]), (Arg::Key, &k), (Arg::Value, &v)];

        let mut builder = self
            .causal
            .into_iter()
            .fold(Attention::builder(&query, &key, &value, &dst), |b, c| {
                b.causal(c)
            });
        if self.masked {
            builder = builder.mask(&mask);
            inputs.push((Arg::Mask, &bias));
        }
        if let Some(tiling) = self.tiling {
            builder = builder.force_tiling(tiling);
        }
        // Building comes first, so that a refusal does not wait for the slow reference.
        let attention = builder.build(engine)?;
        let mut expected = Vec::new();
        for (row, at) in indices(&dst.dims()[..3]).enumerate() {
            let first_key = (at[0] * key_heads + at[1] / (heads / key_heads)) * keys;
            let seen = match self.causal {
                Some(Causal::TopLeft) => keys.min(at[2] + 1),
                Some(_) => (at[2] + 1 + keys).saturating_sub(queries),
                None => keys,
            };
            let score = |j: usize| {
                let dot: f32 = (0..depth)
                    .map(|d| q[row * depth + d] * k[(first_key + j) * depth + d])
                    .sum();
                let bias = if self.masked {
                    bias[position(mask.dims(), &[0, at[1], at[2], j])]
                } else {
                    0.0
                };
                f64::from(dot) / (depth as f64).sqrt() + f64::from(bias)
            };
            let scores: Vec<_> = (0..seen).map(score).collect();
            let top = scores.iter().copied().fold(f64::MIN, f64::max);
            let weights: Vec<_> = scores.iter().map(|score| (score - top).exp()).collect();
            let total = weights.iter().sum::<f64>().max(1.0);
            let column = |d| {
                (0..seen)
                    .map(|j| weights[j] * f64::from(v[(first_key + j) * value_depth + d]))
                    .sum::<f64>()
            };
            expected.extend((0..value_depth).map(|d| column(d) / total));
        }

        let name = attention.implementation();
        // A matrix instruction takes the weights rounded to its type, and values reach 4.
        let tolerance = match value_type {
            Bf16 if name != "ocl:ref" => 4.0 / 256.0,
            F16 if name != "ocl:ref" => 4.0 / 2048.0,
            _ => 2e-5,
        };
        check(attention, &inputs, &expected, tolerance)?;
        Ok(name)
    }

    fn check_on_gpu_and_cpu(self, device: &Device) -> Result<()> {
        engines(device)[1..]
            .iter()
            .try_for_each(|engine| self.check(engine).map(drop))
    }
}

fn masks_and_grouped_heads(device: &Device) -> Result<()> {
    LAYER.check_on_gpu_and_cpu(device)?;
    Layer {
        heads: [1, 1],
        lengths: [11, 9],
        causal: Some(Causal::BottomRight),
        ..LAYER
    }
    .check_on_gpu_and_cpu(device)
}

fn long_sequences_and_odd_depths(device: &Device) -> Result<()> {
    for (lengths, causal) in [
        ([135, 140], Some(Causal::TopLeft)),
        ([40, 270], Some(Causal::BottomRight)),
    ] {
        Layer {
            heads: [1, 1],
            lengths,
            depths: [70, 131],
            causal,
            ..LAYER
        }
        .check_on_gpu_and_cpu(device)?;
    }
    Ok(())
}

fn half_types_from_a_packed_projection(device: &Device) -> Result<()> {
    let layer = Layer {
        heads: [4, 2],
        lengths: [70, 75],
        depths: [32, 24],
        packed: true,
        ..LAYER
    };
    let masked = Layer {
        data_types: [Bf16; 4],
        ..layer
    };
    let causal = Layer {
        data_types: [F16; 4],
        depths: [128, 100],
        masked: false,
        causal: Some(Causal::TopLeft),
        ..layer
    };
    let [_, gpu, cpu] = engines(device);
    for (layer, engine) in [(masked, gpu), (masked, cpu), (causal, Engine::of(device))] {
        let name = layer.check(&engine)?;
        ensure!(name == for_half_types(&engine).attention, "{name} ran");
    }
    Ok(())
}

fn one_query_against_a_cache(device: &Device) -> Result<()> {
    for causal in [Causal::TopLeft, Causal::BottomRight] {
        Layer {
            heads: [4, 2],
            lengths: [1, 9],
            causal: Some(causal),
            ..LAYER
        }
        .check(&Engine::of(device))?;
    }
    Ok(())
}

fn no_keys_give_zeros(device: &Device) -> Result<()> {
    Layer {
        lengths: [3, 0],
        ..LAYER
    }
    .check_on_gpu_and_cpu(device)
}

fn mismatches_are_named(device: &Device) -> Result<()> {
    let (engine, fits) = (Engine::of(device), [2, 4, 3, 8]);
    let builder = |dims: [&[usize]; 4]| {
        let [query, key, value, dst] = dims.map(|dims| desc(dims, "abx"));
        Attention::builder(&query, &key, &value, &dst)
    };
    refused(
        builder([&[4, 3, 8], &fits, &fits, &fits]).build(&engine),
        "[batch, heads, length, depth]",
    )?;
    refused(
        builder([&fits, &[2, 4, 3, 7], &fits, &fits]).build(&engine),
        "differ in depth",
    )?;
    refused(
        builder([&fits, &fits, &[2, 4, 5, 8], &fits]).build(&engine),
        "only in depth",
    )?;
    refused(
        builder([&fits, &[2, 3, 3, 8], &[2, 3, 3, 8], &fits]).build(&engine),
        "cannot share 3",
    )?;
    refused(
        builder([&fits, &[2, 0, 3, 8], &[2, 0, 3, 8], &fits]).build(&engine),
        "cannot share 0",
    )?;
    refused(
        builder([&fits, &fits, &fits, &[2, 4, 3, 9]]).build(&engine),
        "the result is",
    )?;
    refused(
        builder([&fits; 4])
            .mask(&desc(&[1, 1, 3, 2], "abcd"))
            .build(&engine),
        "does not broadcast",
    )?;
    refused(
        builder([&fits; 4]).scale(f32::NAN).build(&engine),
        "scale is NaN",
    )
}
