//! Damaged models give a result or an error: no panic, no hang and no large allocation.

use std::fs;

use xpu_onnx::{Device, Model, Options};
use xpu_tests::{Case, Result, cases, heap_peak};

use crate::{control, node_cases, sizes};

pub(crate) fn cases() -> Vec<Case> {
    // Nothing here depends on the driver.
    let is_first = |device: &Device| {
        device.global_index() == 0 && xpu_tests::profile().is_none_or(|own| own == "intel-cpu")
    };
    cases![
        of_dynamic_models.needs("the first profile", is_first),
        of_every_operator
            .needs("the first profile", is_first)
            .needs(node_cases::NEEDS, node_cases::are_there),
    ]
}

/// `XPU_ONNX_MUTATIONS` multiplies the number of trials.
fn scaled(trials: usize) -> usize {
    trials * std::env::var("XPU_ONNX_MUTATIONS").map_or(1, |factor| factor.parse().unwrap())
}

/// Most changes keep the length, so that they get past the parser.
fn mutate(file: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let at = random.usize(..file.len());
    match random.u8(..16) {
        0 => file.truncate(at + 1),
        1 => file.insert(at, random.u8(..)),
        2 => file[at] = random.u8(..),
        3 => file[at] = file[random.usize(..file.len())],
        4 => file[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
        5 => file[at] ^= 1 << random.u8(..8),
        _ => {
            // Small numbers are sizes, axes, types and attributes.
            let small = (at..file.len()).find(|&at| {
                at > 0 && file[at] < 32 && matches!(file[at - 1], 0x08 | 0x18 | 0x38 | 0x40)
            });
            file[small.unwrap_or(at)] = [0, 1, 2, 3, 4, 6, 7, 9, 127][random.usize(..9)];
        }
    }
}

fn check(files: &[Vec<u8>], trials: usize) {
    let (mut planned, mut refused) = (0, 0);
    for trial in 0..trials {
        let mut random = fastrand::Rng::with_seed(trial as u64);
        let mut file = files[trial % files.len()].clone();
        for _ in 0..random.usize(1..=3) {
            mutate(&mut file, &mut random);
        }
        let plan = || Model::from_bytes(file)?.plan(&Options::new());
        let outcome = std::panic::catch_unwind(|| heap_peak(plan));
        let (result, peak) = outcome.unwrap_or_else(|_| panic!("trial {trial} panicked"));
        assert!(peak < 32 << 20, "trial {trial} took {peak} bytes");
        *(if result.is_ok() {
            &mut planned
        } else {
            &mut refused
        }) += 1;
    }
    assert!(
        planned > trials / 20 && refused > trials / 20,
        "{planned} planned, {refused} refused"
    );
}

fn of_dynamic_models(_: &Device) -> Result<()> {
    let nets = [
        sizes::heads(),
        sizes::positives(),
        sizes::cache(),
        control::doubling(),
        control::scan(),
    ];
    check(&nets.map(|net| net.file()), scaled(2500));
    Ok(())
}

fn of_every_operator(_: &Device) -> Result<()> {
    let folders = node_cases::one_for_each_operator()?;
    let files = folders
        .iter()
        .map(|folder| fs::read(folder.join("model.onnx")));
    check(&files.collect::<Result<Vec<_>, _>>()?, scaled(8000));
    Ok(())
}
