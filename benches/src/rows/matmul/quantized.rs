//! Products with quantised weights, beside our own with float weights of the same shape.

use anyhow::Result;
use xpu_onednn::DataType::{Bf16, F16, F32, I4, I8, U4};
use xpu_onednn::{Arg, Args, DataType, Matmul, Memory, MemoryDesc, Stream, f16};

use super::Product;
use crate::bench::Bench;
use crate::data::{Tensor, check};
use crate::dry_run;

#[derive(Clone, Copy)]
struct QuantizedProduct {
    /// M, N and K.
    extents: [usize; 3],
    src: DataType,
    codes: DataType,
    group: usize,
    has_zero_points: bool,
}

pub(super) fn all(bench: &mut Bench) {
    // The width, and that of the keys and of the hidden layer: SmolLM2-135M's, or Llama-3-8B's.
    let (src, [width, keys, hidden]) = match bench.is_cpu() {
        true => (F32, [576, 192, 1536]),
        false => (Bf16, [4096, 1024, 14336]),
    };
    // As GGUF's Q4_0.
    let layer = |extents| QuantizedProduct {
        extents,
        src,
        codes: I4,
        group: 32,
        has_zero_points: false,
    };
    let up = |m| layer([m, hidden, width]);
    for (name, product) in [
        ("qgemv", up(1)),
        ("qgemm-4", up(4)),
        ("qgemm-16", up(16)),
        ("qgemm-512-query", layer([512, width, width])),
        ("qgemm-512-key", layer([512, keys, width])),
        ("qgemm-512-up", up(512)),
        ("qgemm-512-down", layer([512, width, hidden])),
        (
            "qgemm-512-u4",
            QuantizedProduct {
                codes: U4,
                has_zero_points: true,
                ..up(512)
            },
        ),
        (
            "qgemm-512-s8",
            QuantizedProduct {
                codes: I8,
                group: 16,
                ..up(512)
            },
        ),
    ] {
        bench.run(name, |bench| product.against_floats(bench, name));
    }
}

impl QuantizedProduct {
    fn against_floats(self, bench: &mut Bench, name: &str) -> Result<()> {
        let floats = Product {
            extents: self.extents,
            data_type: self.src,
            transposed: [false, true],
        };
        let (ours, peer) = (self.time(bench)?, format!("xpu, {}", self.src));
        bench.compare(name, floats.flops(), ours, &peer, |bench| {
            floats.time(bench)
        });
        Ok(())
    }

    fn time(self, bench: &Bench) -> Result<f64> {
        let ([m, n, k], stream) = (self.extents, &bench.stream);
        let src = Tensor::random(stream, &MemoryDesc::new([m, k], self.src, "ab")?)?;
        let codes = Codes::random(stream, &MemoryDesc::new([k, n], self.codes, "ba")?)?;
        let grouped = |data_type| MemoryDesc::new([k / self.group, n], data_type, "ba");
        let scales = crate::data::random(k / self.group * n)
            .into_iter()
            .map(f16::from_f32);
        let scales = Vec::from_iter(scales);
        let scale_memory = Memory::from_slice(stream, &grouped(F16)?, &scales)?;
        let zero_points = match self.has_zero_points {
            true => Some(Tensor::random(stream, &grouped(F32)?)?),
            false => None,
        };
        let mut dst = Memory::zeros(stream, &MemoryDesc::new([m, n], self.src, "ab")?)?;

        let mut builder = Matmul::builder(src.memory.desc(), codes.memory.desc(), dst.desc())
            .weights_scales(scale_memory.desc());
        let mut inputs = vec![
            (Arg::Src(0), &src.memory),
            (Arg::Weights, &codes.memory),
            (Arg::WeightsScales, &scale_memory),
        ];
        if let Some(zero_points) = &zero_points {
            builder = builder.weights_zero_points(zero_points.memory.desc());
            inputs.push((Arg::WeightsZeroPoints, &zero_points.memory));
        }
        let matmul = builder.build(stream.engine())?;
        let execute = |dst: &mut Memory<'_>| {
            let args =
                (inputs.iter()).fold(Args::new(), |args, &(arg, input)| args.input(arg, input));
            matmul.execute(stream, args.dst(dst))
        };
        execute(&mut dst)?;
        let weight = |row: usize, column: usize| {
            let zero_point =
                (zero_points.as_ref()).map_or(0.0, |it| it.at(&[row / self.group, column]));
            let at = column * k + row;
            scales[at / self.group].to_f64() * (codes.at(at) - zero_point)
        };
        check(stream, &dst, |at| {
            (0..k).map(|k| src.at(&[at[0], k]) * weight(k, at[1])).sum()
        })?;
        bench.time(|| execute(&mut dst))
    }
}

/// Codes on the device, with the same bytes on the host.
struct Codes {
    memory: Memory<'static>,
    bytes: Vec<u8>,
}

impl Codes {
    fn random(stream: &Stream, desc: &MemoryDesc) -> Result<Self> {
        let mut bytes = vec![0; desc.size_in_bytes()];
        if !dry_run::is_enabled() {
            fastrand::fill(&mut bytes);
        }
        let memory = Memory::from_buffer(desc, stream.runtime().upload(&bytes)?)?;
        Ok(Self { memory, bytes })
    }

    fn at(&self, offset: usize) -> f64 {
        let nibble = || self.bytes[offset / 2] >> (offset % 2 * 4) & 15;
        match self.memory.desc().data_type() {
            U4 => nibble().into(),
            I4 => ((nibble() << 4) as i8 >> 4).into(),
            _ => (self.bytes[offset] as i8).into(),
        }
    }
}
