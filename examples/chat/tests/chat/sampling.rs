//! The sampler's tokens against the distribution that its settings define.

use xpu_chat::Sampling;
use xpu_codegen::Device;
use xpu_tests::{Case, Result, cases};

use crate::tiny::{QUICK_BUILDS, builds_quickly};

const VOCABULARY: usize = 1500;
const DRAWS: usize = 2000;

/// Eight tokens that stand out, from the likeliest down. The rest form a tail.
const LIKELY: [usize; 8] = [1499, 3, 700, 0, 1025, 64, 311, 1200];

fn logits() -> Vec<f32> {
    let mut logits = vec![-5.0; VOCABULARY];
    for (rank, token) in LIKELY.into_iter().enumerate() {
        logits[token] = 3.0 - 0.35 * rank as f32;
    }
    logits
}

fn draw(device: &Device, sampling: &Sampling, count: usize) -> Result<Vec<usize>> {
    let stream = device.current_stream()?;
    let (logits, mut token) = (stream.upload(&logits())?, stream.zeros::<i32>(1)?);
    let sampler = sampling.capture(&stream, (&logits).into(), (&mut token).into())?;
    let mut tokens = stream.zeros::<i32>(count)?;
    for index in 0..count {
        sampler.replay()?;
        stream.copy(&token, &mut tokens.slice_mut(index..=index)?)?;
    }
    Ok(stream
        .download(&tokens)?
        .iter()
        .map(|&t| t as usize)
        .collect())
}

/// The chance of each of [`LIKELY`], and then of the whole tail, if only the first `kept` can come.
fn chances(temperature: f32, kept: usize) -> Vec<f64> {
    let (logits, weight) = (logits(), |logit: f32| f64::from(logit / temperature).exp());
    let mut weights = LIKELY.map(|token| weight(logits[token])).to_vec();
    weights.push(weight(-5.0) * (VOCABULARY - LIKELY.len()) as f64);
    weights[kept..].fill(0.0);
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

fn tokens_follow_their_distribution(device: &Device) -> Result<()> {
    // At a temperature of 1 the chances add up to 0.27, 0.46, 0.59 and 0.69. Among the top five alone
    // they add up to 0.36, 0.61, 0.79 and 0.91, so top-p must come after top-k to keep three of them.
    for (temperature, top_k, top_p, kept) in [
        (1.0, 0, 1.0, 9),
        (0.6, 0, 1.0, 9),
        (1.7, 5, 1.0, 5),
        (1.0, 0, 0.65, 4),
        (1.0, 5, 0.7, 3),
    ] {
        let sampling = Sampling {
            temperature,
            top_k,
            top_p,
            seed: 14,
        };
        let mut counts = [0.0; LIKELY.len() + 1];
        for token in draw(device, &sampling, DRAWS)? {
            assert!(token < VOCABULARY);
            counts[LIKELY
                .iter()
                .position(|&t| t == token)
                .unwrap_or(LIKELY.len())] += 1.0;
        }
        assert!(
            counts[kept..].iter().all(|&n| n == 0.0),
            "{sampling:?}: {counts:?}"
        );
        let expected = chances(temperature, kept)
            .into_iter()
            .map(|p| p * DRAWS as f64);
        let terms = expected.zip(counts).take(kept);
        let chi_square: f64 = terms.map(|(mean, n)| (n - mean).powi(2) / mean).sum();
        // With 8 degrees of freedom or fewer, chance exceeds this once in 1,000 seeds at most.
        assert!(
            chi_square < 26.12,
            "{sampling:?}: {chi_square} for {counts:?}"
        );
    }
    Ok(())
}

fn a_seed_decides_the_tokens(device: &Device) -> Result<()> {
    let with = |seed| Sampling {
        temperature: 1.0,
        seed,
        ..Sampling::GREEDY
    };
    let first = draw(device, &with(1), 40)?;
    assert_eq!(first, draw(device, &with(1), 40)?);
    let other = draw(device, &with(2), 40)?;
    // Nor is one seed's series the other's, a step later.
    assert!(first != other && first[1..] != other[..39]);
    Ok(())
}

fn extreme_settings_are_greedy(device: &Device) -> Result<()> {
    for (temperature, top_k, top_p) in
        [(0.0, 0, 1.0), (1e-40, 0, 1.0), (5.0, 1, 1.0), (5.0, 5, 0.0)]
    {
        let sampling = Sampling {
            temperature,
            top_k,
            top_p,
            seed: 1,
        };
        assert_eq!(
            draw(device, &sampling, 20)?,
            [LIKELY[0]; 20],
            "{sampling:?}"
        );
    }
    Ok(())
}

/// Intel's CPU compiler never finishes this sampler's loop if it knows the count.
fn the_vocabulary_of_llama_2_builds(device: &Device) -> Result<()> {
    let (stream, mut logits) = (device.current_stream()?, vec![0.0f32; 32_000]);
    logits[31_999] = 100.0;
    let (logits, mut token) = (stream.upload(&logits)?, stream.zeros::<i32>(1)?);
    let sampling = Sampling {
        temperature: 0.7,
        ..Sampling::GREEDY
    };
    let sampler = sampling.capture(&stream, (&logits).into(), (&mut token).into())?;
    sampler.replay()?;
    assert_eq!(stream.download(&token)?, [31_999]);
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        tokens_follow_their_distribution
            .costly()
            .large()
            .needs(QUICK_BUILDS, builds_quickly),
        a_seed_decides_the_tokens.large(),
        the_vocabulary_of_llama_2_builds.large(),
        extreme_settings_are_greedy
            .costly()
            .large()
            .needs(QUICK_BUILDS, builds_quickly),
    ]
}
