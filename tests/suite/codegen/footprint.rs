//! The device memory that runs leave behind.

use anyhow::ensure;
use xpu_codegen::{Compiled, DataType, Device, Inputs};
use xpu_core::{Buffer, Priority, Stream};
use xpu_tests::{Case, Result, cases};

use crate::graphs::graph;

const MIB: usize = 1 << 20;
const COLUMNS: usize = 4096;
/// This many rows make 32 MiB of scratch memory.
const ROWS: usize = 2048;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        scratch_goes_with_its_stream.large(),
        idle_scratch_yields_to_pressure.large(),
        oversized_scratch_yields_to_its_own_run.large(),
        a_captured_run_keeps_its_scratch_under_pressure.large(),
        a_growing_kv_cache_reserves_three_times_its_peak
            .costly()
            .large(),
    ]
}

/// The same hardware with an allocator of its own.
fn limited(device: &Device, limit: Option<usize>) -> Result<Device> {
    // SAFETY: a selected device's context lives as long as the process.
    let device = unsafe { device.with_raw_context(device.context()?.as_raw()) }?;
    device.set_memory_limit(limit)?;
    Ok(device)
}

/// The largest of each row of a product, which lies in scratch memory, and `extra` zeros.
struct RowMaxima {
    compiled: Compiled,
    x: Buffer<f32>,
    w: Buffer<f32>,
}

impl RowMaxima {
    fn new(device: &Device) -> Result<Self> {
        let graph = graph(|g| {
            let x = g.input("x", DataType::F32, (g.symbol("rows"), 16));
            let w = g.input("w", DataType::F32, (16, COLUMNS));
            let corner = w.slice(0, 0, 1).slice(1, 0, 1);
            g.output("extra", corner.expand((g.symbol("extra"), 1)) * 0.0);
            x.matmul(w).max(1)
        });
        let stream = device.current_stream()?;
        Ok(Self {
            compiled: graph.compile(device)?,
            x: stream.upload(&vec![1.0; ROWS * 16])?,
            w: stream.upload(&vec![2.0; 16 * COLUMNS])?,
        })
    }

    fn run(&self, stream: &Stream, rows: usize, extra: usize) -> Result<Buffer<f32>> {
        let inputs = Inputs::new()
            .symbol("rows", rows)
            .symbol("extra", extra)
            .tensor("x", self.x.slice(..rows * 16)?)
            .tensor("w", &self.w);
        Ok(self.compiled.run(stream, &inputs)?.take("y")?)
    }

    fn check(&self, stream: &Stream) -> Result<()> {
        ensure!(stream.download(&self.run(stream, ROWS, 1)?)? == [32.0; ROWS]);
        Ok(())
    }
}

fn scratch_goes_with_its_stream(device: &Device) -> Result<()> {
    let device = limited(device, Some(256 * MIB))?;
    let maxima = RowMaxima::new(&device)?;
    let before = device.memory_stats();
    for request in 1..=10 {
        let stream = device.dedicated_stream(Priority::Normal)?;
        maxima
            .check(&stream)
            .map_err(|error| error.context(format!("request {request}")))?;
        ensure!(device.memory_stats().requested.current >= 32 * MIB);
    }
    let after = device.memory_stats();
    assert_eq!(after.requested.current, before.requested.current);
    assert!(after.reserved.current <= before.reserved.current);
    assert_eq!(after.retries, 0);
    Ok(())
}

fn idle_scratch_yields_to_pressure(device: &Device) -> Result<()> {
    let device = limited(device, Some(60 * MIB))?;
    let graphs = [RowMaxima::new(&device)?, RowMaxima::new(&device)?];
    let streams = [
        device.dedicated_stream(Priority::Normal)?,
        device.stream(Priority::Normal)?,
    ];
    for maxima in &graphs {
        streams.iter().try_for_each(|stream| maxima.check(stream))?;
    }
    streams[0].zeros::<u8>(50 * MIB)?;
    graphs[1].check(&streams[1])
}

fn oversized_scratch_yields_to_its_own_run(device: &Device) -> Result<()> {
    let device = limited(device, Some(60 * MIB))?;
    let (maxima, stream) = (RowMaxima::new(&device)?, device.current_stream()?);
    maxima.check(&stream)?;
    let few = maxima.run(&stream, 2, 40 * MIB / size_of::<f32>())?;
    assert_eq!(stream.download(&few)?, [32.0; 2]);
    Ok(())
}

fn a_captured_run_keeps_its_scratch_under_pressure(device: &Device) -> Result<()> {
    let device = limited(device, Some(80 * MIB))?;
    let mut maxima = RowMaxima::new(&device)?;
    let stream = device.dedicated_stream(Priority::Normal)?;
    maxima.check(&stream)?;
    let (captured, result) = stream.capture(|| maxima.run(&stream, ROWS, 1))?;
    maxima.check(&stream)?;
    // There is room for this only in place of the second run's scratch, or of the graph's.
    let bystander = stream.zeros_in::<u8>(stream.device().quickest_memory_kind(), 34 * MIB)?;
    stream.fill(&mut maxima.w, 3.0)?;
    captured.replay()?;
    ensure!(stream.download(&result)? == [48.0; ROWS]);
    ensure!(stream.download(&bystander)? == vec![0; 34 * MIB]);
    Ok(())
}

fn a_growing_kv_cache_reserves_three_times_its_peak(device: &Device) -> Result<()> {
    const ROW: usize = MIB / size_of::<f32>();
    let device = limited(device, None)?;
    let graph = graph(|g| {
        let kv = g.input("kv", DataType::F32, (g.symbol("rows"), ROW));
        g.concat(&[kv, g.input("new", DataType::F32, (1, ROW))], 0)
    });
    let (compiled, stream) = (graph.compile(&device)?, device.current_stream()?);
    let (mut kv, mut new) = (stream.zeros::<f32>(ROW)?, stream.zeros::<f32>(ROW)?);
    for rows in 1..96 {
        stream.fill(&mut new, rows as f32)?;
        let inputs = Inputs::new().symbol("rows", rows).tensor("kv", &kv);
        let mut outputs = compiled.run(&stream, &inputs.tensor("new", &new))?;
        kv = outputs.take("y")?;
    }
    let stats = device.memory_stats();
    assert!(stats.reserved.peak <= 3 * stats.requested.peak, "{stats:?}");
    let firsts: Vec<f32> = stream.download(&kv)?.into_iter().step_by(ROW).collect();
    assert_eq!(firsts, (0..96u8).map(f32::from).collect::<Vec<_>>());
    drop((kv, new));
    Ok(device.empty_cache()?)
}
