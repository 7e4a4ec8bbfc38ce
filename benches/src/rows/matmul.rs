//! Matrix products, and the neighbouring shapes that must not be much slower.

mod quantized;

use anyhow::Result;
use serde_json::json;
use xpu_onednn::{Args, DataType, Matmul, Memory, MemoryDesc};

use crate::bench::Bench;
use crate::data::{Tensor, check};
use crate::peers::{clblast_sgemm, dnnl_sgemm};
use crate::report::Work;

#[derive(Clone, Copy)]
pub(super) struct Product {
    /// M, N and K.
    pub extents: [usize; 3],
    pub data_type: DataType,
    pub transposed: [bool; 2],
}

pub(super) fn all(bench: &mut Bench) {
    let shrink = if bench.is_cpu() { 4 } else { 1 };
    let (size, tall) = (4096 / shrink, 8192 / shrink);
    let plain = |extents, data_type| Product {
        extents,
        data_type,
        transposed: [false; 2],
    };

    let (n, k) = (28672 / shrink, 8192);
    for (name, m, is_transposed) in [
        ("gemv", 1, false),
        ("gemv-bt", 1, true),
        ("gemv-4", 4, false),
        ("gemv-4-bt", 4, true),
    ] {
        let product = Product {
            transposed: [false, is_transposed],
            ..plain([m, n, k], DataType::Bf16)
        };
        bench.run(name, |bench| {
            product.against_pytorch(bench, name, Work::Bytes(2 * k * n))
        });
    }
    for (name, data_type) in [("sgemm", DataType::F32), ("hgemm", DataType::Bf16)] {
        let square = plain([size; 3], data_type);
        let neighbours = [
            (name.to_owned(), square),
            (
                format!("{name}-{}", size - 1),
                plain([size - 1; 3], data_type),
            ),
            (
                format!("{name}-{tall}x1536x384"),
                plain([tall, 1536, 384], data_type),
            ),
            (
                format!("{name}-at"),
                Product {
                    transposed: [true, false],
                    ..square
                },
            ),
            (
                format!("{name}-bt"),
                Product {
                    transposed: [false, true],
                    ..square
                },
            ),
        ];
        for (name, product) in neighbours {
            bench.run(&name, |bench| match name.as_str() {
                "sgemm" => sgemm(bench, product),
                _ => product.against_pytorch(bench, &name, product.flops()),
            });
        }
    }
    one_row_more(bench);
    quantized::all(bench);
}

/// A row more must not cost much more, wherever one family of kernels ends and the next begins.
fn one_row_more(bench: &mut Bench) {
    let size = if bench.is_cpu() { 1024 } else { 4096 };
    let rows = |m| Product {
        extents: [m, size, size],
        data_type: DataType::F32,
        transposed: [false, true],
    };
    for m in [5, 9] {
        let name = format!("sgemm-{m}-rows");
        bench.run(&name, |bench| {
            let (ours, work) = (rows(m).time(bench)?, Work::Bytes(4 * size * size));
            let peer = format!("xpu, {} rows", m - 1);
            bench.compare(&name, work, ours, &peer, |bench| rows(m - 1).time(bench));
            Ok(())
        });
    }
}

fn sgemm(bench: &mut Bench, product: Product) -> Result<()> {
    let (ours, work, size) = (product.time(bench)?, product.flops(), product.extents[0]);
    if bench.is_cpu() {
        bench.compare("sgemm", work, ours, "dnnl_sgemm", |_| dnnl_sgemm(size));
    } else {
        bench.compare("sgemm", work, ours, "PyTorch", |bench| {
            product.time_pytorch(bench)
        });
    }
    bench.compare("sgemm/clblast", work, ours, "CLBlast", |bench| {
        clblast_sgemm(bench.stream.runtime(), size)
    });
    Ok(())
}

impl Product {
    fn flops(self) -> Work {
        Work::Flops(2.0 * self.extents.iter().product::<usize>() as f64)
    }

    pub(super) fn time(self, bench: &Bench) -> Result<f64> {
        let ([m, n, k], stream) = (self.extents, &bench.stream);
        let matrix = |dims, transposed| {
            MemoryDesc::new(dims, self.data_type, if transposed { "ba" } else { "ab" })
        };
        let a = Tensor::random(stream, &matrix([m, k], self.transposed[0])?)?;
        let b = Tensor::random(stream, &matrix([k, n], self.transposed[1])?)?;
        let mut c = Memory::zeros(stream, &matrix([m, n], false)?)?;
        let matmul =
            Matmul::builder(a.memory.desc(), b.memory.desc(), c.desc()).build(stream.engine())?;
        let execute = |c: &mut Memory<'_>| {
            matmul.execute(stream, Args::new().src(&a.memory).weights(&b.memory).dst(c))
        };
        execute(&mut c)?;
        check(stream, &c, |at| {
            (0..k).map(|k| a.at(&[at[0], k]) * b.at(&[k, at[1]])).sum()
        })?;
        bench.time(|| execute(&mut c))
    }

    fn time_pytorch(self, bench: &Bench) -> Result<f64> {
        let ([m, n, k], dtype) = (self.extents, self.data_type.to_string());
        bench.time_pytorch(
            "matmul",
            json!({"m": m, "n": n, "k": k, "dtype": dtype, "transposed": self.transposed}),
        )
    }

    fn against_pytorch(self, bench: &mut Bench, name: &str, work: Work) -> Result<()> {
        let ours = self.time(bench)?;
        bench.compare(name, work, ours, "PyTorch", |bench| {
            self.time_pytorch(bench)
        });
        Ok(())
    }
}
