//! Copies to and from pageable host memory, and fills.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::bench::Bench;
use crate::data::check_that;
use crate::report::Work;

pub(super) fn all(bench: &mut Bench) {
    bench.run_without_kernels("upload", |bench| pageable(bench, "upload"));
    bench.run_without_kernels("download", |bench| pageable(bench, "download"));
    bench.run("fill", fill);
}

fn size(bench: &Bench) -> usize {
    if bench.is_cpu() { 256 << 20 } else { 1 << 30 }
}

fn pageable(bench: &mut Bench, name: &str) -> Result<()> {
    let (stream, size) = (bench.stream.runtime().clone(), size(bench));
    let mut host = vec![0u8; size];
    fastrand::Rng::new().fill(&mut host);
    let mut buffer = stream.upload(&host)?;
    ensure!(
        stream.download(&buffer)? == host,
        "the bytes changed on the way"
    );

    let ours = match name {
        "upload" => bench.time(|| stream.write(&host, &mut buffer)),
        _ => bench.time(|| stream.read(&buffer, &mut host)),
    }?;
    bench.compare(name, Work::Bytes(size), ours, "PyTorch", |bench| {
        bench.time_pytorch(name, json!({"size": size}))
    });
    Ok(())
}

fn fill(bench: &mut Bench) -> Result<()> {
    let (stream, size) = (bench.stream.runtime().clone(), size(bench));
    let mut buffer = stream.zeros::<u8>(size + 2)?;
    let value = fastrand::u8(1..);
    stream.fill(&mut buffer.slice_mut(1..=size)?, value)?;
    check_that(|| {
        let found = stream.download(&buffer)?;
        let filled = found[1..=size].iter().all(|&byte| byte == value);
        Ok(filled && [found[0], found[size + 1]] == [0, 0])
    })?;

    let mut view = buffer.slice_mut(1..=size)?;
    let ours = bench.time(|| stream.fill(&mut view, value))?;
    // The copy is as long as the fill, and so moves twice its bytes.
    bench.compare("fill", Work::Bytes(size), ours, "copy", |bench| {
        Ok(bench.time_copy(2 * size)? / 2.0)
    });
    Ok(())
}
