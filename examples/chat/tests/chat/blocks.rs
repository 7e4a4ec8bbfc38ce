//! Each quantised type of GGUF, on the device, against the dequantiser of the `gguf` package.

use std::collections::BTreeMap;

use serde::Deserialize;
use xpu_chat::{Checkpoint, Source};
use xpu_codegen::{DataType, Device, Graph, Inputs};
use xpu_tests::{Case, Result, cases};

use crate::reference::{assert_close, reference};
use crate::tiny::Model;

/// Every 7th weight of a matrix's first rows, which reaches each bit plane and each group.
#[derive(Deserialize)]
struct Sample {
    name: String,
    values: Vec<f32>,
}

const ROWS: usize = 3;

fn every_type_gives_the_weights_that_it_stands_for(device: &Device) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    Model::named("mixed").gguf().write(file.path())?;
    let (checkpoint, stream) = (Checkpoint::open(file.path())?, device.current_stream()?);
    let parameters = checkpoint.config().parameters(0..2);
    let samples: BTreeMap<String, Sample> = reference("blocks")?;
    assert_eq!(samples.len(), 8);

    let graph = Graph::new();
    let rows = graph.input("rows", DataType::I32, [ROWS]);
    for (kind, sample) in &samples {
        let parameter = parameters.iter().find(|p| p.name == sample.name).unwrap();
        let weight = checkpoint.upload(parameter, DataType::F32, &stream, &mut |_| {})?;
        let matrix = weight.quantized(&graph).unwrap();
        graph.output(kind, matrix.gather(rows).dequantize(DataType::F32));
    }
    let rows = stream.upload(&[0, 1, 2])?;
    let inputs = Inputs::new().tensor("rows", &rows);
    let mut outputs = graph.compile(device)?.run(&stream, &inputs)?;
    for (kind, sample) in &samples {
        let weights = stream.download(&outputs.take::<f32>(kind)?)?;
        let largest = weights.iter().fold(0f32, |most, w| most.max(w.abs()));
        // These three keep their scales. The others round a scale or a zero point to f16.
        let is_exact = ["Q4_0", "Q5_0", "Q8_0"].contains(&kind.as_str());
        let tolerance = largest * if is_exact { 1e-6 } else { 1.0 / 1024.0 };
        let got: Vec<_> = weights.into_iter().step_by(7).collect();
        assert_close(&got, &sample.values, tolerance, kind);
    }
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![every_type_gives_the_weights_that_it_stands_for]
}
