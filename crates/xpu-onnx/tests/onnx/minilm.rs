//! An exported all-MiniLM-L6-v2 against the hand-written one, which its own tests check.

use xpu_embed::Checkpoint;
use xpu_onnx::{Compiled, DataType, Device, Inputs, Model};
use xpu_tests::{Case, Result, cases};

const WIDTH: usize = 384;

pub(crate) fn cases() -> Vec<Case> {
    cases![it_equals_the_hand_written_model_in_about_as_many_launches.costly()]
}

fn import(file: &str, device: &Device) -> Result<Compiled> {
    let folder = model_files::download("Xenova/all-MiniLM-L6-v2", &[&format!("onnx/{file}")])?;
    Ok(Model::load(folder.join(file))?.compile(device)?)
}

/// The mean of each sentence's tokens, at unit length.
fn embed(model: &Compiled, ids: &[i32], lengths: &[i32]) -> Result<Vec<f32>> {
    let shape @ [_, tokens] = [lengths.len(), ids.len() / lengths.len()];
    let ids: Vec<i64> = ids.iter().map(|&id| id.into()).collect();
    let mask: Vec<i64> = (0..ids.len())
        .map(|at| (((at % tokens) as i32) < lengths[at / tokens]).into())
        .collect();
    let kinds = vec![0i64; ids.len()];
    let inputs =
        Inputs::new()
            .slice("input_ids", &ids, &shape)
            .slice("attention_mask", &mask, &shape);
    let states: Vec<f32> = model
        .run(&inputs.slice("token_type_ids", &kinds, &shape))?
        .to_vec("last_hidden_state")?;
    let mut embeddings = Vec::new();
    for (sentence, &length) in states.chunks(tokens * WIDTH).zip(lengths) {
        let column = |at: usize| {
            sentence
                .iter()
                .skip(at)
                .step_by(WIDTH)
                .take(length as usize)
                .sum()
        };
        let sums: Vec<f32> = (0..WIDTH).map(column).collect();
        let norm = sums.iter().map(|sum| sum * sum).sum::<f32>().sqrt();
        embeddings.extend(sums.iter().map(|sum| sum / norm));
    }
    Ok(embeddings)
}

fn it_equals_the_hand_written_model_in_about_as_many_launches(device: &Device) -> Result<()> {
    let (imported, quantized) = (
        import("model.onnx", device)?,
        import("model_quantized.onnx", device)?,
    );
    let by_hand = xpu_embed::Model::new(
        &Checkpoint::load(&xpu_embed::download()?)?,
        device,
        DataType::F32,
    )?;
    let launches = [
        imported.plan().launch_count(),
        by_hand.compiled().launch_count(),
    ];
    assert!(launches[0] * 10 <= launches[1] * 12, "{launches:?}");

    let stream = device.current_stream()?;
    let short = [101, 7592, 2088, 102];
    let padded = [
        101, 1996, 4937, 2938, 2006, 1996, 13523, 102, 101, 4542, 102, 0, 0, 0, 0, 0,
    ];
    for (ids, lengths) in [(&short[..], &[4][..]), (&padded, &[8, 3])] {
        let expected = stream.download(&by_hand.run(
            &stream,
            &stream.upload(ids)?,
            &stream.upload(lengths)?,
        )?)?;
        let exact = embed(&imported, ids, lengths)?;
        assert!(
            exact.len() == expected.len()
                && exact
                    .iter()
                    .zip(&expected)
                    .all(|(a, b)| (a - b).abs() < 1e-5)
        );
        for (rounded, expected) in embed(&quantized, ids, lengths)?
            .chunks(WIDTH)
            .zip(expected.chunks(WIDTH))
        {
            let cosine: f32 = rounded.iter().zip(expected).map(|(a, b)| a * b).sum();
            assert!(cosine > 0.98, "{cosine}");
        }
    }
    assert_eq!([imported.build_count(), quantized.build_count()], [1, 1]);
    Ok(())
}
