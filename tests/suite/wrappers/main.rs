//! Runs Rust wrappers, and the part of the Python wrapper that needs no PyTorch.

mod graphs;
mod released;

use std::fs;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};
use xpu_codegen::{DataType, ErrorKind, Graph, Inputs, Wrapper, overrides};
use xpu_core::{AsView, Backend, Buffer, Device, Stream};
use xpu_tests::{Result, cases};
use xpu_wrapper_tests::{branches, count, image, layer, names, norm, sums};

use crate::graphs::wave;

fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    for (index, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (a - e).abs() <= tolerance * e.abs().max(1.0),
            "element {index} is {a}, not {e}"
        );
    }
}

fn norm_matches_the_host_at_any_size_and_alignment(device: &Device) -> Result<()> {
    let (model, stream) = (norm::Model::new(device)?, device.current_stream()?);
    for (rows, offset) in [(5, 0), (0, 0), (1, 0), (3, 1)] {
        let (x, residual) = (wave(rows * 64 + offset, 1), wave(rows * 64, 2));
        let (x_buffer, residual_buffer) = (stream.upload(&x)?, stream.upload(&residual)?);
        let inputs = norm::Inputs {
            x: x_buffer.slice(offset..)?,
            residual: residual_buffer.as_view(),
            rows,
        };
        let outputs = model.run(&stream, inputs)?;

        let sum: Vec<f32> = x[offset..]
            .iter()
            .zip(&residual)
            .map(|(a, b)| a + b)
            .collect();
        assert_eq!(stream.download(&outputs.sum)?, sum);
        let normalise = |row: &[f32]| -> Vec<f32> {
            let root = (row.iter().map(|value| value * value).sum::<f32>() / 64.0 + 1e-5).sqrt();
            row.iter()
                .zip(wave(64, 0))
                .map(|(value, scale)| value / root * scale.exp())
                .collect()
        };
        let y: Vec<f32> = stream
            .download(&outputs.y)?
            .into_iter()
            .map(f32::from)
            .collect();
        assert_close(
            &y,
            &sum.chunks(64).flat_map(normalise).collect::<Vec<_>>(),
            1e-3,
        );
    }
    Ok(())
}

fn assert_matches_compiled(
    stream: &Stream,
    actual: &Buffer<f32>,
    graph: &Graph,
    inputs: &Inputs<'_>,
) -> Result<()> {
    let expected = graph
        .compile(stream.device())?
        .run(stream, inputs)?
        .take::<f32>("y")?;
    let expected = stream.download(&expected)?;
    assert!(expected.iter().any(|value| value.abs() > 0.1));
    assert_close(&stream.download(actual)?, &expected, 1e-5);
    Ok(())
}

fn scratch_tensors_share_memory(device: &Device) -> Result<()> {
    let (model, stream) = (branches::Model::new(device)?, device.current_stream()?);
    for rows in [1, 7, 300] {
        let x = stream.upload(&wave(16 * rows, 8))?;
        let inputs = branches::Inputs {
            x: x.as_view(),
            rows,
        };
        device.reset_peak_stats();
        let before = device.memory_stats().requested.current;
        let y = model.run(&stream, inputs)?.y;
        // One temporary, the results and the output, and a little for rounding and for the primitives.
        let peak = device.memory_stats().requested.peak - before;
        ensure!(
            peak <= 3 * 256 * rows + 8192,
            "{peak} bytes for {rows} rows"
        );
        let inputs = Inputs::new().symbol("rows", rows).tensor("x", &x);
        assert_matches_compiled(&stream, &y, &graphs::branches(), &inputs)?;
    }
    Ok(())
}

fn a_kernel_is_given_sums_of_many_symbols(device: &Device) -> Result<()> {
    let (model, stream) = (sums::Model::new(device)?, device.current_stream()?);
    macro_rules! numbered {
        ($($field:ident)*) => {{
            let [$($field),*] = std::array::from_fn(|position| position);
            sums::Inputs { $($field),* }
        }};
    }
    let y = model
        .run(&stream, numbered!(a b c d e f g h i j k l m n o p q r))?
        .y;
    let (left, right): (i64, i64) = ((0..9).sum(), (9..18).sum());
    ensure!(
        stream
            .download(&y)?
            .into_iter()
            .eq(left - right..left * right - right)
    );
    Ok(())
}

fn matmul_and_attention_match_the_compiled_graph(device: &Device) -> Result<()> {
    let (model, stream) = (layer::Model::new(device)?, device.current_stream()?);
    let (x, mask) = (
        stream.upload(&wave(2 * 5 * 16, 5))?,
        stream.upload(&wave(2 * 5, 6))?,
    );
    let y = model
        .run(
            &stream,
            layer::Inputs {
                x: x.as_view(),
                mask: mask.as_view(),
                tokens: 5,
            },
        )?
        .y;
    let inputs = Inputs::new()
        .symbol("tokens", 5)
        .tensor("x", &x)
        .tensor("mask", &mask);
    assert_matches_compiled(&stream, &y, &graphs::layer(), &inputs)?;
    let empty = layer::Inputs {
        x: x.slice(..0)?,
        mask: x.slice(..0)?,
        tokens: 0,
    };
    assert!(model.run(&stream, empty)?.y.is_empty());
    Ok(())
}

fn convolution_matches_the_compiled_graph(device: &Device) -> Result<()> {
    let (model, stream) = (image::Model::new(device)?, device.current_stream()?);
    let x = stream.upload(&wave(4 * 12 * 9, 7))?;
    let y = model
        .run(
            &stream,
            image::Inputs {
                x: x.as_view(),
                height: 12,
            },
        )?
        .y;
    assert_matches_compiled(
        &stream,
        &y,
        &graphs::image(),
        &Inputs::new().symbol("height", 12).tensor("x", &x),
    )?;
    let error = model
        .run(
            &stream,
            image::Inputs {
                x: x.slice(..4 * 2 * 9)?,
                height: 2,
            },
        )
        .unwrap_err();
    assert!(error.to_string().starts_with("conv: "), "{error}");
    Ok(())
}

fn hostile_names_become_fields_and_stay_whole_in_errors(device: &Device) -> Result<()> {
    let (model, stream) = (names::Model::new(device)?, device.current_stream()?);
    let (numbers, keep) = (
        stream.upload(&[1, 2, 10, 20, 7, 8])?,
        stream.upload(&[1u8, 0])?,
    );
    let [class, fn_, x] = [
        numbers.slice(..2)?,
        numbers.slice(2..4)?,
        numbers.slice(4..)?,
    ];
    let inputs = names::Inputs {
        class,
        fn_,
        x,
        errno: keep.as_view(),
        torch: 2,
        class_2: 3,
    };
    let outputs = model.run(&stream, inputs)?;
    assert_eq!(stream.download(&outputs.x)?, [11, 8]);
    assert_eq!(stream.download(&outputs.self_)?, [3, 6]);
    let error = model
        .run(
            &stream,
            names::Inputs {
                x: numbers.as_view(),
                ..inputs
            },
        )
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("input {:?} needs 2 elements, not 6", graphs::HOSTILE)
    );
    Ok(())
}

fn sizes_past_the_limit_are_refused(device: &Device) -> Result<()> {
    let (model, stream) = (count::Model::new(device)?, device.current_stream()?);
    assert_eq!(
        stream.download(&model.run(&stream, count::Inputs { n: 3 })?.y)?,
        [0, 1, 2]
    );
    for (n, cause) in [(1 << 50, "n is past"), (usize::MAX, "overflows")] {
        let error = model.run(&stream, count::Inputs { n }).unwrap_err();
        assert!(
            matches!(&error, count::Error::InvalidInput(message) if message.contains(cause)),
            "{error}"
        );
    }
    Ok(())
}

fn another_devices_stream_or_input_is_refused(device: &Device) -> Result<()> {
    let other = Device::all()?
        .into_iter()
        .find(|other| other != device)
        .context("one device")?;
    let (model, own, foreign) = (
        norm::Model::new(device)?,
        device.current_stream()?,
        other.current_stream()?,
    );
    let x = foreign.zeros::<f32>(64)?;
    for (stream, cause) in [(&foreign, "the stream is on"), (&own, "input \"x\" is on")] {
        let error = model
            .run(
                stream,
                norm::Inputs {
                    x: x.as_view(),
                    residual: x.as_view(),
                    rows: 1,
                },
            )
            .unwrap_err();
        assert!(error.to_string().starts_with(cause), "{error}");
    }
    Ok(())
}

fn a_weight_is_refused_at_generation(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let weight = graph.weight(device.current_stream()?.zeros::<f32>(4)?, [4]);
    graph.output("y", graph.input("x", DataType::F32, [4]) + weight);
    for generate in [Wrapper::rust, Wrapper::cpp, Wrapper::python] {
        let error = generate(&Wrapper::new("weighted"), &graph).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(
            error.to_string().contains("cannot hold a weight"),
            "{error}"
        );
    }
    Ok(())
}

/// PyTorch's launcher takes no SPIR-V, so the Python wrapper has Level Zero compile its kernels.
fn python_compiles_a_kernel_that_the_driver_loads(device: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (name, graph) = graphs::all().into_iter().next().context("no graph")?;
    let artifacts = Wrapper::new(name).python(&graph)?;
    let (file, spirv) = artifacts.files().next().context("no kernel")?;
    fs::write(folder.path().join("spirv"), spirv)?;
    let script = format!(
        "{}\nimport pathlib\nspirv, uuid = pathlib.Path('spirv').read_bytes(), bytes({:?})\n\
         pathlib.Path('native').write_bytes(_native_binary(spirv, uuid))",
        overrides::get("xpu")?.define_kernel_binary_as("unused"),
        device.properties().uuid.context("no UUID")?,
    );
    let output = Command::new("python3")
        .args(["-c", &script])
        .current_dir(&folder)
        .output()?;
    ensure!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    // SAFETY: this device's driver has just produced the binary.
    let program = unsafe { device.load_binary(&fs::read(folder.path().join("native"))?) }?;
    assert_eq!(
        program.kernel_names(),
        [file.rsplit('.').nth(1).context("no kernel name")?]
    );
    Ok(())
}

fn what_a_wrapper_cannot_do_is_refused(_: &Device) -> Result<()> {
    let (wrapper, stateful) = (Wrapper::new("model"), Graph::new());
    let count = stateful.state("count", DataType::I32, [1]);
    stateful.update(count, count + 1);
    let sorting = Graph::new();
    sorting.output("y", sorting.input("x", DataType::F32, [9]).sort(0));
    for (outcome, cause) in [
        (wrapper.rust(&stateful), "state"),
        (wrapper.cpp(&sorting), "argsort"),
        (wrapper.python(&sorting), "argsort"),
    ] {
        let error = outcome.err().context(cause)?;
        ensure!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(cause),
            "{error}"
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    let cases = cases![
        norm_matches_the_host_at_any_size_and_alignment,
        a_kernel_is_given_sums_of_many_symbols,
        matmul_and_attention_match_the_compiled_graph,
        scratch_tensors_share_memory,
        convolution_matches_the_compiled_graph,
        hostile_names_become_fields_and_stay_whole_in_errors,
        sizes_past_the_limit_are_refused,
        another_devices_stream_or_input_is_refused.needs("two devices", |_| Device::count() > 1),
        a_weight_is_refused_at_generation,
        what_a_wrapper_cannot_do_is_refused,
        python_compiles_a_kernel_that_the_driver_loads
            .needs("Level Zero", |device| device.backend()
                == Backend::LevelZero)
            .builds_only(),
    ];
    xpu_tests::run([cases, released::cases()])
}
