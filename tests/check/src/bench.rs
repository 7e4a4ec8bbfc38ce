//! Runs a primitive on seeded data, between poisoned guards, and compares what it wrote.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use xpu_core::{Buffer, MemoryKind};
use xpu_onednn::{Arg, Args, DataType, Engine, Memory, MemoryDesc, Primitive, Stream};

use crate::{
    bounds::Bounds,
    data::{Tensor, Type},
    dispatch,
    distribution::Distribution,
    dnnl::Layout,
    expected::{Expected, same},
    report::skip,
    settings::Settings,
    syntax::{
        case::Case,
        shape,
        tag::{self, Tag},
    },
};

/// How a tensor is laid out.
pub(crate) enum Placement {
    Tag(String),
    Strides(Vec<usize>),
}

impl Placement {
    pub(crate) fn plain() -> Self {
        Self::Tag("abx".into())
    }
}

/// A tensor of a problem.
pub(crate) struct Operand {
    arg: Arg,
    pub(crate) desc: MemoryDesc,
    pub(crate) data_type: Type,
    /// libdnnl's idea of the layout; `None` for `any`.
    layout: Option<Layout>,
    /// An empty destination is poisoned.
    pub(crate) data: Tensor,
}

impl Operand {
    pub(crate) fn new(
        arg: Arg,
        dims: &[usize],
        data_type: Type,
        placement: &Placement,
    ) -> Result<Self> {
        let element = match data_type {
            Type::F32 => DataType::F32,
            Type::F16 => DataType::F16,
            Type::Bf16 => DataType::Bf16,
            Type::S32 => DataType::I32,
            Type::S8 => DataType::I8,
            Type::U8 => DataType::U8,
            Type::S4 => DataType::I4,
            Type::U4 => DataType::U4,
        };
        let (desc, layout) = match placement {
            Placement::Tag(name) if name == "any" || name == "undef" => {
                (MemoryDesc::any(dims, element)?, None)
            }
            Placement::Tag(name) => {
                let tag = Tag::parse(&tag::spell_out(name, dims.len()), dims.len())?;
                let (desc, layout) = (
                    MemoryDesc::new(dims, element, name)?,
                    Layout::of_tag(dims, &tag)?,
                );
                let (ours, theirs) = (desc.size_in_bytes(), data_type.bytes(layout.len()?));
                ensure!(
                    ours == theirs,
                    "{arg} takes {ours} bytes, but {theirs} in libdnnl"
                );
                (desc, Some(layout))
            }
            Placement::Strides(strides) => (
                MemoryDesc::strided(dims, element, strides)?,
                Some(Layout::new(dims, strides, &[])),
            ),
        };
        Ok(Self {
            arg,
            desc,
            data_type,
            layout,
            data: Tensor {
                dims: dims.to_vec(),
                values: Vec::new(),
            },
        })
    }

    /// The layout, which for `any` is the one that the primitive chose.
    fn layout(&self, chosen: &MemoryDesc) -> Result<Layout> {
        if let Some(layout) = &self.layout {
            return Ok(layout.clone());
        }

        // A descriptor prints as dimensions, type and tag.
        let text = chosen.to_string();
        let tag = Tag::parse(
            text.split(' ')
                .nth(2)
                .context("the chosen layout has no tag")?,
            chosen.rank(),
        )?;
        Ok(Layout::new(chosen.dims(), chosen.strides(), &tag.blocks))
    }
}

/// Everything that one case runs with.
pub(crate) struct Bench<'a> {
    pub(crate) case: &'a Case,
    settings: &'a Settings,
    stream: &'a Stream,
    engine: Engine,
    rng: Rng,
    pub(crate) distribution: Distribution,
}

/// An operand on the device, with `guard` bytes of poison on either side.
struct Placed {
    desc: MemoryDesc,
    layout: Layout,
    buffer: Buffer<u8>,
    guard: usize,
}

impl Placed {
    fn range(&self) -> std::ops::Range<usize> {
        self.guard..self.buffer.len() - self.guard
    }
}

impl<'a> Bench<'a> {
    pub(crate) fn new(case: &'a Case, settings: &'a Settings, stream: &'a Stream) -> Result<Self> {
        let engine = match dispatch::of(case)? {
            Some(dispatch) => stream.engine().with_dispatch(dispatch),
            None => stream.engine().clone(),
        };
        Ok(Self {
            case,
            settings,
            stream,
            engine,
            rng: Rng::with_seed(settings.seed),
            distribution: case.value("data", Distribution::Uniform)?,
        })
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn bounds(&self) -> Bounds {
        Bounds(self.distribution)
    }

    /// Compares the host's reference with `libdnnl`'s, where that is accurate enough to tell: on
    /// uniform data, and sums of few `terms`.
    pub(crate) fn confirm(
        &self,
        expected: &Expected,
        terms: usize,
        libdnnl: impl FnOnce() -> Result<Tensor>,
    ) -> Result<()> {
        if self.distribution == Distribution::Uniform && terms <= 1 << 15 {
            expected.confirm(&libdnnl()?)?;
        }
        Ok(())
    }

    /// Part `slot` of `--strides` if it is given, or else part `part` of the tag option `option`.
    pub(crate) fn placement(
        &self,
        slot: usize,
        option: &str,
        part: usize,
        default: &str,
    ) -> Result<Placement> {
        if let Some(strides) = self.case.part("strides", slot)? {
            return Ok(Placement::Strides(
                shape::dims(strides).context("in --strides")?,
            ));
        }
        let shared = self.case.part("tag", usize::from(option == "dtag"))?;
        Ok(Placement::Tag(
            self.case
                .part(option, part)?
                .or(shared)
                .unwrap_or(default)
                .into(),
        ))
    }

    /// A tensor without data.
    pub(crate) fn operand(
        &self,
        arg: Arg,
        dims: &[usize],
        data_type: Type,
        placement: &Placement,
    ) -> Result<Operand> {
        let limit = self.settings.max_elements;
        let too_large = || skip(format!("{arg} is larger than --max-elements={limit}"));
        let count = dims
            .iter()
            .try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
        count
            .filter(|&count| count <= limit)
            .ok_or_else(too_large)?;
        let operand = Operand::new(arg, dims, data_type, placement)?;
        if data_type.elements(operand.desc.size_in_bytes()) > limit {
            return Err(too_large());
        }
        Ok(operand)
    }

    /// Sets element `i` to `value(i, x)`, for a random `x` in -1..1, rounded to the operand's type.
    pub(crate) fn fill(&mut self, operand: &mut Operand, mut value: impl FnMut(usize, f32) -> f32) {
        let data_type = operand.data_type;
        operand.data = Tensor::from_fn(&operand.data.dims, |i| {
            let bits = self.rng.u64(..);
            // One in eight lies on a coarse grid, so that there are zeros and ties.
            let x = if bits & 7 == 0 {
                f32::from((bits >> 8) as i8 >> 4) / 8.0
            } else {
                (bits >> 32) as i32 as f32 / 2f32.powi(31)
            };
            data_type.round(value(i, x))
        });
    }

    /// Replaces a floating-point input by the data of `--data`, within `magnitudes`, unless that is
    /// uniform. Element `i` is in row `row(i)`.
    pub(crate) fn harden(
        &mut self,
        operand: &mut Operand,
        magnitudes: RangeInclusive<f32>,
        row: impl Fn(usize) -> usize,
    ) {
        if self.distribution != Distribution::Uniform && operand.data_type.is_float() {
            let sample =
                (self.distribution).sampler(operand.data_type, magnitudes, self.rng.u64(..));
            self.fill(operand, |i, x| sample(row(i), x));
        }
    }

    /// An input of random numbers up to `amplitude`. Integers span at least -8 to 8.
    pub(crate) fn input(
        &mut self,
        arg: Arg,
        dims: &[usize],
        data_type: Type,
        placement: &Placement,
        amplitude: f32,
    ) -> Result<Operand> {
        let mut operand = self.operand(arg, dims, data_type, placement)?;
        let amplitude = if data_type.is_float() {
            amplitude
        } else {
            amplitude.max(8.0)
        };
        self.fill(
            &mut operand,
            |_, x| if data_type.lowest() == 0.0 { x.abs() } else { x } * amplitude,
        );
        Ok(operand)
    }

    /// Source `index`, laid out by its part of `--stag` or `--strides`.
    pub(crate) fn source(
        &mut self,
        index: usize,
        dims: &[usize],
        data_type: Type,
        amplitude: f32,
    ) -> Result<Operand> {
        let placement = self.placement(index, "stag", index, "abx")?;
        self.input(Arg::Src(index), dims, data_type, &placement, amplitude)
    }

    /// The destination, laid out by `--dtag` or part `slot` of `--strides`.
    pub(crate) fn destination(
        &self,
        slot: usize,
        dims: &[usize],
        data_type: Type,
    ) -> Result<Operand> {
        self.operand(
            Arg::Dst,
            dims,
            data_type,
            &self.placement(slot, "dtag", 0, "any")?,
        )
    }

    fn place(&self, primitive: &Primitive, operand: &Operand) -> Result<Placed> {
        let (arg, data_type) = (operand.arg, operand.data_type);
        let desc = primitive
            .desc(arg)
            .with_context(|| format!("the primitive takes no {arg}"))?
            .clone();
        let (layout, poison) = (operand.layout(&desc)?, data_type.poison());
        let mut stored = match operand.data.values.is_empty() {
            true => vec![poison; layout.len()?],
            false => layout.pack(&operand.data, poison)?,
        };
        // libdnnl counts the gap after the last row of a strided tensor.
        stored.resize(data_type.elements(desc.size_in_bytes()), poison);
        let guard_bytes = data_type.bytes(self.case.value::<u16>("offset", 0)?.into());
        let guard = vec![poison; data_type.elements(guard_bytes)];
        stored.splice(..0, guard.iter().copied());
        stored.extend(&guard);

        let (bytes, stream) = (data_type.encode(&stored), self.stream.runtime());
        let mut buffer = stream.zeros_in(self.memory_kind()?, bytes.len())?;
        stream.write(&bytes, &mut buffer)?;
        Ok(Placed {
            desc,
            layout,
            buffer,
            guard: guard_bytes,
        })
    }

    fn memory_kind(&self) -> Result<MemoryKind> {
        let kinds = self.stream.runtime().device().memory_kinds();
        let wanted = match self.case.word("memory", "default").as_str() {
            "default" => kinds[0],
            "device" => MemoryKind::Device,
            "host" => MemoryKind::Host,
            "shared" => MemoryKind::Shared,
            "svm" => MemoryKind::Svm,
            "buffer" => MemoryKind::ClMem,
            other => {
                anyhow::bail!("--memory={other} is not one of device, host, shared, svm, buffer")
            }
        };
        kinds
            .contains(&wanted)
            .then_some(wanted)
            .ok_or_else(|| skip(format!("the device has no {wanted:?} memory")))
    }

    /// Executes `primitive` and compares its destination. With `--inplace`, that is `inputs[0]`.
    pub(crate) fn run(
        &self,
        primitive: impl Into<Primitive>,
        inputs: &[&Operand],
        dst: &Operand,
        expected: &Expected,
    ) -> Result<()> {
        self.run_with_outputs(primitive, inputs, &[(dst, expected)])
    }

    /// The same for the destination, and then a recurrent layer's final hidden and cell states.
    pub(crate) fn run_with_outputs(
        &self,
        primitive: impl Into<Primitive>,
        inputs: &[&Operand],
        outputs: &[(&Operand, &Expected)],
    ) -> Result<()> {
        let primitive: Primitive = primitive.into();
        let in_place = self.case.value("inplace", false)?;
        if in_place && primitive.desc(inputs[0].arg) != Some(primitive.dst_desc()) {
            return Err(skip(
                "in place, source and destination must have one shape, type and layout",
            ));
        }
        let (written, inputs) = if in_place {
            (inputs[0], &inputs[1..])
        } else {
            (outputs[0].0, inputs)
        };
        let placed = inputs
            .iter()
            .map(|input| self.place(&primitive, input))
            .collect::<Result<Vec<_>>>()?;
        let mut results = vec![self.place(&primitive, written)?];
        for (state, _) in &outputs[1..] {
            results.push(self.place(&primitive, state)?);
        }
        {
            let memories = placed.iter().map(|input| {
                Ok(Memory::from_view(
                    &input.desc,
                    input.buffer.slice(input.range())?,
                )?)
            });
            let memories = memories.collect::<Result<Vec<_>>>()?;
            let mut written = Vec::new();
            for result in &mut results {
                let range = result.range();
                written.push(Memory::from_view_mut(
                    &result.desc,
                    result.buffer.slice_mut(range)?,
                )?);
            }
            let args = inputs
                .iter()
                .zip(&memories)
                .fold(Args::new(), |args, (input, memory)| {
                    args.input(input.arg, memory)
                });
            let first = if in_place { Args::in_place } else { Args::dst };
            let setters = [first, Args::final_hidden, Args::final_cell];
            let args = (written.iter_mut().zip(setters))
                .fold(args, |args, (memory, set)| set(args, memory));
            primitive.execute(self.stream, args)?;
        }
        for (result, (operand, expected)) in results.iter().zip(outputs) {
            let bytes = self.stream.runtime().download(&result.buffer)?;
            if self.settings.compare {
                self.verify(result, operand.data_type, &bytes, expected)
                    .with_context(|| match operand.arg {
                        Arg::Dst => primitive.implementation().to_owned(),
                        state => format!("{state} of {}", primitive.implementation()),
                    })?;
            }
        }
        Ok(())
    }

    fn verify(
        &self,
        output: &Placed,
        data_type: Type,
        bytes: &[u8],
        expected: &Expected,
    ) -> Result<()> {
        let (range, poison) = (output.range(), data_type.poison());
        let guards =
            [&bytes[..range.start], &bytes[range.end..]].map(|guard| data_type.decode(guard));
        ensure!(
            guards.iter().flatten().all(|&x| same(x, poison)),
            "it wrote outside the destination"
        );

        let mut stored = data_type.decode(&bytes[range]);
        stored.resize(output.layout.len()?, poison);
        let mut got = output.layout.unpack(&stored)?;
        if stored.len() > got.values.len() {
            let clean = output.layout.pack(&got, poison)?;
            let stray = (0..stored.len()).find(|&i| !same(stored[i], clean[i]));
            ensure!(
                stray.is_none(),
                "padding is not zero, or a gap was written, at element {}",
                stray.unwrap_or(0)
            );
        }
        if let Some(last) = got.values.last_mut().filter(|_| self.settings.corrupt) {
            *last = if last.abs() < 1e30 {
                *last * 1.02 + 0.02
            } else {
                0.0
            };
        }
        expected.compare(&got.values, data_type)
    }
}
