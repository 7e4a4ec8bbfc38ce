//! Shares a model's layers out among devices, and says beforehand if they will not fit.

use std::ops::Range;

use anyhow::{Result, ensure};
use xpu_codegen::Device;

use super::options::Options;
use crate::weights::Source;

/// One device's layers.
pub(super) struct Share {
    pub(super) device: Device,
    pub(super) layers: Range<usize>,
    pub(super) weight_bytes: usize,
    cache_bytes: usize,
}

/// Gives each device at least one layer, and bytes in proportion to its free memory.
pub(super) fn place(
    source: &dyn Source,
    devices: &[Device],
    options: &Options,
) -> Result<Vec<Share>> {
    let (config, layers) = (source.config(), source.config().layers());
    ensure!(
        (1..=layers).contains(&devices.len()),
        "{layers} layers cannot be spread over {} devices",
        devices.len()
    );
    let element = options.dtype.size_in_bytes();
    let layer_cache = 2 * options.cache_tensor(config).iter().product::<usize>() * element;
    let share = |device: &Device, layers: Range<usize>| -> Result<Share> {
        let mut weight_bytes = 0;
        for parameter in config.parameters(layers.clone()) {
            let parts = source.format(&parameter, options.dtype)?;
            weight_bytes += parts.parts(&parameter.shape).iter().sum::<usize>();
        }
        Ok(Share {
            device: device.clone(),
            cache_bytes: layer_cache.saturating_mul(layers.len()),
            layers,
            weight_bytes,
        })
    };

    let free: Vec<usize> = devices.iter().map(free_bytes).collect::<Result<_>>()?;
    let (mut shares, mut start) = (Vec::new(), 0);
    for (index, device) in devices.iter().enumerate() {
        let rest = share(device, start..layers)?.bytes() as f64;
        let fair = rest * free[index] as f64 / free[index..].iter().sum::<usize>() as f64;
        let later_devices = devices.len() - index - 1;
        let first_end = if later_devices == 0 {
            layers
        } else {
            start + 1
        };
        let choices = (first_end..=layers - later_devices).map(|end| share(device, start..end));
        let choices = choices.collect::<Result<Vec<_>>>()?.into_iter();
        shares.extend(choices.min_by_key(|share| share.bytes().abs_diff(fair as usize)));
        start = shares[index].layers.end;
    }

    // An estimate of what one chunk has alive at once: the MLP's vectors, and a few of the model's.
    let scratch = options.chunk.min(options.context) * (3 * config.mlp_width + 4 * config.width);
    for (device, free) in devices.iter().zip(free) {
        check_fit(&shares, device, free, scratch * element)?;
    }
    Ok(shares)
}

impl Share {
    fn bytes(&self) -> usize {
        self.weight_bytes.saturating_add(self.cache_bytes)
    }
}

fn check_fit(shares: &[Share], device: &Device, free: usize, scratch: usize) -> Result<()> {
    let here = || shares.iter().filter(|share| share.device == *device);
    let weights: usize = here().map(|share| share.weight_bytes).sum();
    let cache: usize = here().map(|share| share.cache_bytes).sum();
    let size = |bytes: usize| match bytes as f64 / f64::from(1 << 20) {
        mib @ ..1024.0 => format!("{mib:.1} MiB"),
        mib => format!("{:.1} GiB", mib / 1024.0),
    };
    ensure!(
        weights + cache + scratch <= free,
        "the model will not fit on {}: it needs {} there for weights, {} for the KV cache and about \
         {} to work in, and {} is free. Try a quantised GGUF file, a shorter --context, a 16-bit \
         --dtype or more --devices",
        device.name(),
        size(weights),
        size(cache),
        size(scratch),
        size(free)
    );
    Ok(())
}

fn free_bytes(device: &Device) -> Result<usize> {
    // What the allocator has cached counts as taken, to the driver.
    device.empty_cache()?;
    let in_use = device.memory_stats().reserved.current;
    let allowed = device.memory_limit().unwrap_or(usize::MAX);
    Ok((device.memory_info()?.free as usize).min(allowed.saturating_sub(in_use)))
}
