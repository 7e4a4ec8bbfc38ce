//! A driver for each primitive: it reads a case, builds the primitive, and computes the reference.

mod attention;
mod chain;
mod copies;
mod integers;
mod matmul;
mod pointwise;
mod quantized;
mod reduction;
mod resampling;
mod rnn;
mod rows;
mod windows;

use anyhow::{Context, Result};
use xpu_core::{Device, DeviceType};
use xpu_onednn::Stream;

use crate::{
    bench::Bench,
    distribution::Distribution,
    dnnl,
    random::Dice,
    report::{Report, skip},
    settings::Settings,
    syntax::{batch, case::Case},
};

pub(crate) struct Driver {
    pub(crate) name: &'static str,
    /// The options that it reads, beside those of all drivers.
    options: &'static [&'static str],
    check: fn(&mut Bench<'_>) -> Result<()>,
    /// A random problem after its options, as they would be typed.
    random: fn(&mut Dice) -> String,
}

macro_rules! drivers {
    ($($name:literal $module:ident $check:ident $random:ident $options:tt)*) => {
        &[$(Driver { name: $name, options: &$options, check: $module::$check, random: $module::$random }),*]
    };
}

pub(crate) const ALL: &[Driver] = drivers! {
    "matmul" matmul check random ["wtag", "bia-dt", "bia-mask", "attr-post-ops", "attr-scales", "attr-zero-points", "tiling"]
    "conv" windows convolution random_convolution ["wtag", "bia-dt", "alg", "attr-post-ops", "attr-zero-points", "tiling"]
    "deconv" windows deconvolution random_deconvolution ["wtag", "bia-dt", "alg", "attr-post-ops"]
    "resampling" resampling check random ["alg", "attr-post-ops"]
    "pool" windows pooling random_pooling ["alg"]
    "softmax" rows softmax random_softmax ["alg", "axis", "inplace"]
    "lnorm" rows norm random_norm ["flags", "eps", "ss-dt", "inplace"]
    "eltwise" pointwise eltwise random_eltwise ["alg", "alpha", "beta", "inplace"]
    "binary" pointwise binary random_binary ["alg", "inplace"]
    "reduction" reduction check random ["alg", "p", "eps"]
    "reorder" copies reorder random_reorder ["attr-scales"]
    "concat" copies concat random_concat ["axis"]
    "rnn" rnn check random ["alg", "direction", "activation", "with-peephole", "flags", "wtag", "implementation"]
    "sdpa" attention check random ["qtag", "ktag", "vtag", "mask-type", "mask-dims", "scale-type", "scale", "kv-head-number", "lengths", "page-size", "window", "tiling"]
};

impl Driver {
    /// The cases of `arguments`, which for random problems override their options.
    fn cases(
        &self,
        device: &Device,
        arguments: &[String],
        settings: &Settings,
    ) -> Result<Vec<Case>> {
        if settings.random.is_empty() {
            return batch::expand(self.name, self.options, arguments);
        }
        // A GPU has no room for the tiles of a CPU's work-item.
        let cpu = if device.properties().device_type == DeviceType::Gpu {
            ""
        } else {
            "cpu"
        };
        let mut cases = Vec::new();
        for index in settings.random.clone() {
            let mut dice = Dice::new(settings.seed, index, settings.tiny);
            let dispatch = dice.pick(&["", "", "", "gpu", "gpu", cpu, "general"]);
            dice.long = settings.long || (!settings.tiny && dice.one_in(50));
            let data = match dice.rng.u32(..3) {
                // These are the worst for a long sum.
                0 | 1 if dice.long => dice.pick(&["constant", "offset"]),
                0 => "",
                _ => dice.pick(&Distribution::HARD),
            };
            let line = format!(
                "--dispatch={dispatch} --data={data} {}",
                (self.random)(&mut dice)
            );
            let mut words: Vec<String> = line.split_whitespace().map(str::to_owned).collect();
            let problem = words.len() - 1;
            words.splice(problem..problem, arguments.iter().cloned());
            cases.extend(batch::expand(self.name, self.options, &words)?);
        }
        Ok(cases)
    }

    fn check(&self, case: &Case, settings: &Settings, stream: &Stream) -> Result<()> {
        if let Some(option) = batch::unread_option(case, self.options) {
            return Err(skip(format!("xpu's {} has no --{option}", self.name)));
        }
        match case.word("dir", "fwd_i").as_str() {
            "fwd_i" | "fwd_d" | "fwd_b" => (self.check)(&mut Bench::new(case, settings, stream)?),
            direction if direction.starts_with("bwd") => Err(skip("xpu runs forward only")),
            direction => anyhow::bail!("--dir={direction} is not a direction"),
        }
    }

    pub(crate) fn run(
        &self,
        device: &Device,
        arguments: &[String],
        settings: &Settings,
        log: &mut dyn FnMut(&str),
    ) -> Result<Report> {
        let cases = self.cases(device, arguments, settings)?;
        dnnl::require()?;
        let stream = Stream::of(&device.current_stream()?);
        let mut report = Report::default();
        for case in cases {
            let mut outcome = self.check(&case, settings, &stream);
            if let Some(origin) = &case.origin {
                outcome = outcome.with_context(|| origin.clone());
            }
            log(&report.record(
                outcome,
                &format!("{} --seed={} {case}", self.name, settings.seed),
            ));
        }
        Ok(report)
    }
}
