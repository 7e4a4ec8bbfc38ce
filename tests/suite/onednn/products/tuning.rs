use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use xpu_core::Device;
use xpu_onednn::DataType::F32;
use xpu_onednn::{Dispatch, Engine};
use xpu_tests::{Case, Result, cases};

use super::cost::Cost;
use super::matmul::check_matmul;
use super::quantized::{Layer, Q4_0};
use crate::child::{self, Role};
use crate::support::desc;

pub(crate) const ROLES: &[Role] = &[("multiply", multiply), ("multiply_codes", multiply_codes)];

pub(super) fn cases() -> Vec<Case> {
    cases![
        tuning_is_opt_in_and_is_remembered
            .costly()
            .large()
            .many_builds(),
        quantized_weights_have_classes_of_their_own
            .costly()
            .large()
            .many_builds()
    ]
}

fn multiply(device: &Device) -> Result<()> {
    let square = desc(&[48, 48], "ab");
    check_matmul(
        &Engine::of(device).with_dispatch(Dispatch::Gpu),
        [&square; 3],
        None,
    )
    .map(drop)
}

fn multiply_codes(device: &Device) -> Result<()> {
    let engine = Engine::of(device).with_dispatch(Dispatch::Gpu);
    Layer::new([3, 20, 64], F32, Q4_0)
        .check(&engine, None)
        .map(drop)
}

/// The only tuning file in `cache`, and its text.
fn stored(cache: &Path) -> Result<(PathBuf, String)> {
    let file = fs::read_dir(cache.join("tuning/v1"))?
        .next()
        .context("a tuning file")??
        .path();
    let text = fs::read_to_string(&file)?;
    Ok((file, text))
}

fn quantized_weights_have_classes_of_their_own(device: &Device) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let folder = cache.path().to_str().context("a UTF-8 path")?;
    child::run(
        "multiply_codes",
        device,
        &[("XPU_CACHE_DIR", folder), ("XPU_AUTOTUNE", "1")],
    )?;
    let (_, text) = stored(cache.path())?;
    ensure!(
        text.contains("\nqgemv:f32*s4/f16:nt:1x4x32x64:g32 qgemv:"),
        "{text}"
    );
    Ok(())
}

fn tuning_is_opt_in_and_is_remembered(device: &Device) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let folder = cache.path().join("tuning/v1");
    let measures = |setting: &str| -> Result<bool> {
        let cache = cache.path().to_str().context("a UTF-8 path")?;
        let variables = [
            ("XPU_CACHE_DIR", cache),
            ("XPU_AUTOTUNE", setting),
            ("ONEDNN_VERBOSE", "1"),
        ];
        Ok(child::run("multiply", device, &variables)?
            .0
            .contains("ocl:probe"))
    };
    ensure!(
        !measures("")? && !folder.exists(),
        "it tuned without being asked"
    );
    ensure!(measures(" On")?, "it did not tune");
    ensure!(!measures("1")?, "it tuned a class twice");

    let (file, text) = stored(cache.path())?;
    ensure!(
        text.starts_with("xpu-tuning 1\nfma:f32:nn:1x64x64x64 fma:"),
        "{text}"
    );
    fs::write(&file, text.replace(" fma:", " fma:9"))?;
    ensure!(measures("1")?, "it trusted a tiling that does not exist");
    Ok(())
}
