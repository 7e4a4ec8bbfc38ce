//! Fused attention.

use anyhow::{Result, anyhow};
use serde_json::json;
use xpu_onednn::{Args, Attention, Causal, DataType, Memory, MemoryDesc};

use crate::bench::Bench;
use crate::data::{Tensor, check};
use crate::dry_run;
use crate::report::Work;

const DEPTH: usize = 64;

/// The members of PyTorch's `SDPBackend`, each with the name that a row shows.
const PYTORCH_BACKENDS: [(&str, &str); 5] = [
    ("CUDNN_ATTENTION", "PyTorch cuDNN"),
    ("FLASH_ATTENTION", "PyTorch flash"),
    ("EFFICIENT_ATTENTION", "PyTorch efficient"),
    // Only Intel GPUs have this one, and run it with oneDNN.
    ("OVERRIDEABLE", "PyTorch oneDNN"),
    ("MATH", "PyTorch math"),
];

pub(super) fn all(bench: &mut Bench) {
    for (name, causal) in [("sdpa", false), ("sdpa-causal", true)] {
        bench.run(name, |bench| measure(bench, name, causal));
    }
}

fn measure(bench: &mut Bench, name: &str, causal: bool) -> Result<()> {
    let dims = if bench.is_cpu() {
        [1, 16, 1024, DEPTH]
    } else {
        [8, 16, 2048, DEPTH]
    };
    let ours = time(bench, dims, DataType::Bf16, causal)?;

    let work = Work::Flops(
        (dims.iter().product::<usize>() * dims[2]) as f64 * if causal { 2.0 } else { 4.0 },
    );
    // The peer's name comes from timing it, so this cannot wait for `compare` to pass it over.
    if dry_run::is_enabled() {
        return Ok(());
    }
    let (peer_name, peer) = fastest_backend(|backend| {
        let arguments = json!({"dims": dims, "causal": causal, "backend": backend});
        bench.time_pytorch("sdpa", arguments)
    });
    bench.compare(name, work, ours, peer_name, |_| peer);
    Ok(())
}

/// `dims` are the batch, the heads, the length and the depth.
pub(super) fn time(
    bench: &Bench,
    dims: [usize; 4],
    data_type: DataType,
    causal: bool,
) -> Result<f64> {
    let depth = dims[3];
    let (stream, desc) = (&bench.stream, MemoryDesc::contiguous(dims, data_type)?);
    let random = || Tensor::random(stream, &desc);
    let (query, key, value) = (random()?, random()?, random()?);
    let mut dst = Memory::zeros(stream, &desc)?;
    let builder = Attention::builder(&desc, &desc, &desc, &desc);
    let attention = if causal {
        builder.causal(Causal::TopLeft)
    } else {
        builder
    }
    .build(stream.engine())?;
    let execute = |dst: &mut Memory<'_>| {
        attention.execute(
            stream,
            Args::new()
                .query(&query.memory)
                .key(&key.memory)
                .value(&value.memory)
                .dst(dst),
        )
    };
    execute(&mut dst)?;
    check(stream, &dst, |at| {
        let start = |row: usize| ((at[0] * dims[1] + at[1]) * dims[2] + row) * depth;
        let (mut total, mut sum) = (0.0, 0.0);
        for row in 0..if causal { at[2] + 1 } else { dims[2] } {
            let pairs = query.values()[start(at[2])..][..depth]
                .iter()
                .zip(&key.values()[start(row)..]);
            let weight =
                (pairs.map(|(q, k)| f64::from(q * k)).sum::<f64>() / (depth as f64).sqrt()).exp();
            total += weight;
            sum += weight * f64::from(value.values()[start(row) + at[3]]);
        }
        sum / total
    })?;
    bench.time(|| execute(&mut dst))
}

/// The name and seconds of PyTorch's fastest backend. Each device has only some of them, so a
/// backend that refuses is passed over, and the peer is missing only if all refuse.
pub(super) fn fastest_backend(time: impl Fn(&str) -> Result<f64>) -> (&'static str, Result<f64>) {
    let (mut timed, mut refusals) = (Vec::new(), Vec::new());
    for (backend, name) in PYTORCH_BACKENDS {
        match time(backend) {
            Ok(seconds) => {
                eprintln!("  {name}: {:.4} ms", seconds * 1e3);
                timed.push((name, seconds));
            }
            Err(error) => refusals.push(format!("{error:#}")),
        }
    }
    refusals.dedup();
    match timed.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((name, seconds)) => (name, Ok(seconds)),
        None => ("PyTorch", Err(anyhow!(refusals.join("; ")))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peer_is_the_fastest_backend_that_takes_the_problem() {
        let (name, seconds) = fastest_backend(|backend| match backend {
            "FLASH_ATTENTION" => Ok(2.0),
            "EFFICIENT_ATTENTION" => Ok(1.0),
            "MATH" => Ok(9.0),
            _ => Err(anyhow!("no available kernel")),
        });
        assert_eq!((name, seconds.unwrap()), ("PyTorch efficient", 1.0));
    }

    #[test]
    fn the_peer_is_missing_if_every_backend_refuses() {
        let (_, seconds) = fastest_backend(|_| Err(anyhow!("no PyTorch")));
        assert_eq!(seconds.unwrap_err().to_string(), "no PyTorch");
    }
}
