//! ONNX models that threads share, run on shapes that seldom repeat.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter;
use std::ops::Range;

use anyhow::Result;
use fastrand::Rng;
use xpu_core::{Device, Priority, Stream};
use xpu_onnx::{Compiled, Inputs};

use crate::Service;
use crate::net::{FLOAT, INT64, Net, floats};
use crate::retry::{Retry, renew};

const WIDTH: usize = 16;
/// The largest batch, count of tokens and count of labels: some 56,000 shapes.
const LARGEST: [usize; 3] = [8, 128, 64];
/// Each step needs a graph of its own, and a model keeps 16. So graphs are built under faults.
const STEPS: Range<i64> = 2..22;
const STRIDED_TOKENS: usize = 64;

pub(crate) struct Models {
    /// Scores tokens against labels, and keeps those that pass: the data decide how many.
    detector: Compiled,
    strided: Compiled,
}

fn numbers(random: &mut Rng, len: usize) -> Vec<f32> {
    iter::repeat_with(|| random.f32() - 0.5).take(len).collect()
}

impl Models {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let weights = numbers(&mut Rng::with_seed(0), WIDTH * WIDTH);
        let net = Net::new()
            .initializer(floats("w", &[WIDTH as i64; 2], &weights))
            .outputs("y");
        let detector = (net.clone())
            .input("x", FLOAT, &format!("batch,tokens,{WIDTH}"))
            .input("labels", FLOAT, &format!("count,{WIDTH}"))
            .nodes(
                "h = MatMul x w; a = Tanh h; t = Transpose labels; s = MatMul a t; p = Softmax s;
                 m = Greater s 0.2; at = NonZero m; i = Transpose at; y = GatherND p i",
            );
        // The transposed weights are folded anew for each graph.
        let strided = net
            .input("x", FLOAT, &format!("tokens,{WIDTH}"))
            .input("step", INT64, "1")
            .nodes("s = Slice x [0] [1000000] [0] step; t = Transpose w; y = MatMul s t");
        Ok(Self {
            detector: detector.compile(device)?,
            strided: strided.compile(device)?,
        })
    }
}

pub(crate) struct OnnxService<'a> {
    models: &'a Models,
    /// Without one it shares the default stream, which the device replaces if it is poisoned.
    stream: Option<Stream>,
}

impl<'a> OnnxService<'a> {
    pub(crate) fn on_the_default_stream(models: &'a Models) -> Self {
        Self {
            models,
            stream: None,
        }
    }

    pub(crate) fn on_its_own_stream(models: &'a Models, device: &Device) -> Result<Self> {
        Ok(Self {
            models,
            stream: Some(device.dedicated_stream(Priority::Normal)?),
        })
    }

    fn run(&mut self, model: &Compiled, inputs: &Inputs<'_>) -> Result<Vec<f32>> {
        let Some(stream) = &mut self.stream else {
            return Ok(model.run(inputs)?.to_vec("y")?);
        };
        renew(stream)?;
        Ok(model.run_on(stream, inputs)?.to_vec("y")?)
    }

    fn run_strided(&mut self, seed: u64, step: i64) -> Result<Vec<f32>> {
        let (x, step) = (
            numbers(&mut Rng::with_seed(seed), STRIDED_TOKENS * WIDTH),
            [step],
        );
        let inputs = Inputs::new()
            .slice("x", &x, &[STRIDED_TOKENS, WIDTH])
            .slice("step", &step, &[1]);
        self.run(&self.models.strided, &inputs)
    }
}

impl Service for OnnxService<'_> {
    fn name(&self) -> &'static str {
        match self.stream {
            None => "ONNX on the default stream",
            Some(_) => "ONNX on its own stream",
        }
    }

    /// Two threads do this, and each job makes about three primitives, of which 1,024 are cached.
    fn warm_up(&mut self, seed: u64) -> Result<()> {
        for step in STEPS {
            self.run_strided(seed, step)?;
        }
        (seed..seed + 256).try_for_each(|seed| self.job(seed, &mut Retry::never()).map(drop))
    }

    fn job(&mut self, seed: u64, retry: &mut Retry) -> Result<u64> {
        let (mut random, models) = (Rng::with_seed(seed), self.models);
        // Job 0 comes first, and has the largest shape. Scratch memory then need not grow later.
        // A size of 1 may get a graph of its own, whose cache would take hours to fill.
        let sizes = LARGEST.map(|most| {
            if seed == 0 {
                most
            } else {
                random.usize(2..=most)
            }
        });
        let [batch, tokens, count] = sizes;
        let x = numbers(&mut random, batch * tokens * WIDTH);
        let labels = numbers(&mut random, count * WIDTH);
        let inputs = Inputs::new().slice("x", &x, &[batch, tokens, WIDTH]).slice(
            "labels",
            &labels,
            &[count, WIDTH],
        );
        let mut y = retry.run(|| self.run(&models.detector, &inputs))?;

        if random.u8(..8) == 0 {
            let step = random.i64(STEPS);
            y.extend(retry.run(|| self.run_strided(seed, step))?);
        }
        let mut hasher = DefaultHasher::new();
        bytemuck::cast_slice::<f32, u32>(&y).hash(&mut hasher);
        Ok(hasher.finish())
    }
}
