//! Runs a primitive on logical values, and checks every byte that it should not have touched.

use anyhow::{Context, ensure};
use half::{bf16, f16};
use xpu_core::{Device, MemoryKind};
use xpu_onednn::{Arg, Args, DataType, Dispatch, Engine, Memory, MemoryDesc, Primitive, Stream};
use xpu_tests::Result;

/// NaN in every floating-point type.
const POISON: u8 = 0xff;
const GUARD_BYTES: usize = 64;

pub(crate) fn stream(device: &Device) -> Result<Stream> {
    Ok(Stream::of(&device.current_stream()?))
}

/// The next device, or where there is only one, a second handle to it that counts as another.
pub(crate) fn another_device(device: &Device) -> Result<Device> {
    match device.index().filter(|_| Device::count() > 1) {
        Some(index) => Ok(Device::get((index + 1) % Device::count())?),
        None => second_handle(device),
    }
}

/// The same hardware as a new device, whose engine has built nothing yet.
pub(crate) fn second_handle(device: &Device) -> Result<Device> {
    // SAFETY: a selected device's context lives as long as the process.
    Ok(unsafe { device.with_raw_context(device.context()?.as_raw())? })
}

/// The device's engine with each family of kernels.
pub(crate) fn engines(device: &Device) -> [Engine; 3] {
    [Dispatch::General, Dispatch::Gpu, Dispatch::Cpu]
        .map(|mode| Engine::of(device).with_dispatch(mode))
}

pub(crate) fn desc(dims: &[usize], tag: &str) -> MemoryDesc {
    typed(dims, DataType::F32, tag)
}

pub(crate) fn typed(dims: &[usize], data_type: DataType, tag: &str) -> MemoryDesc {
    MemoryDesc::new(dims, data_type, tag).expect("a valid descriptor")
}

/// Sixteenths in `-4..4`, which every floating-point type holds exactly.
pub(crate) fn values(desc: &MemoryDesc, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..desc.element_count())
        .map(|_| f32::from(random.i8(-64..64)) / 16.0)
        .collect()
}

/// Every index, in row-major order.
pub(crate) fn indices(dims: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..dims.iter().product::<usize>()).map(move |mut rest| {
        let mut index = vec![0; dims.len()];
        for (at, dim) in index.iter_mut().zip(dims).rev() {
            (*at, rest) = (rest % dim, rest / dim);
        }
        index
    })
}

/// The row-major position of `index`, broadcasting along dimensions of 1.
pub(crate) fn position(dims: &[usize], index: &[usize]) -> usize {
    dims.iter()
        .zip(index)
        .fold(0, |position, (dim, at)| position * dim + at % dim)
}

fn encode(data_type: DataType, value: f32) -> Vec<u8> {
    match data_type {
        DataType::F16 => f16::from_f32(value).to_ne_bytes().into(),
        DataType::Bf16 => bf16::from_f32(value).to_ne_bytes().into(),
        DataType::I32 => (value as i32).to_ne_bytes().into(),
        DataType::I8 => (value as i8).to_ne_bytes().into(),
        DataType::U8 => vec![value as u8],
        _ => value.to_ne_bytes().into(),
    }
}

fn decode(data_type: DataType, bytes: &[u8]) -> f32 {
    use bytemuck::pod_read_unaligned as read;
    match data_type {
        DataType::F16 => read::<f16>(bytes).into(),
        DataType::Bf16 => read::<bf16>(bytes).into(),
        DataType::I32 => read::<i32>(bytes) as f32,
        DataType::I8 => read::<i8>(bytes).into(),
        DataType::U8 => bytes[0].into(),
        _ => read(bytes),
    }
}

/// Where an execution's memories lie.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub kind: MemoryKind,
    /// The element of its buffer at which each memory starts.
    pub first_element: usize,
    pub in_place: bool,
}

impl Placement {
    pub(crate) fn plain(device: &Device) -> Self {
        Self {
            kind: device.memory_kinds()[0],
            first_element: 0,
            in_place: false,
        }
    }

    fn start(&self, desc: &MemoryDesc) -> usize {
        self.first_element * desc.data_type().size_in_bytes()
    }

    fn bytes_of(&self, desc: &MemoryDesc, index: &[usize]) -> Result<std::ops::Range<usize>> {
        let size = desc.data_type().size_in_bytes();
        let start = self.start(desc) + desc.offset_of(index).context("an index inside")? * size;
        Ok(start..start + size)
    }

    /// A poisoned buffer that holds `values`, if there are any.
    pub(crate) fn upload(
        &self,
        stream: &Stream,
        desc: &MemoryDesc,
        values: &[f32],
    ) -> Result<xpu_core::Buffer<u8>> {
        let mut bytes = vec![POISON; self.start(desc) + desc.size_in_bytes() + GUARD_BYTES];
        for (index, &value) in indices(desc.dims()).zip(values) {
            if desc.data_type().size_in_bits() == 4 {
                let at = desc.offset_of(&index).context("an index inside")?;
                let (byte, shift) = (&mut bytes[self.start(desc) + at / 2], at % 2 * 4);
                *byte = *byte & !(15 << shift) | (value as i8 as u8 & 15) << shift;
                continue;
            }
            bytes[self.bytes_of(desc, &index)?].copy_from_slice(&encode(desc.data_type(), value));
        }
        let mut buffer = stream.runtime().zeros_in(self.kind, bytes.len())?;
        stream.runtime().write(&bytes, &mut buffer)?;
        Ok(buffer)
    }

    /// The destination's logical values.
    pub(crate) fn run(&self, primitive: &Primitive, inputs: &[(Arg, &[f32])]) -> Result<Vec<f32>> {
        let stream = stream(primitive.engine().device().context("a device")?)?;
        let (old, inputs) = match inputs {
            [(_, old), rest @ ..] if self.in_place => (*old, rest),
            [rest @ .., (Arg::Dst, old)] => (*old, rest),
            _ => (&[][..], inputs),
        };
        let mut buffers = Vec::new();
        for &(arg, values) in inputs {
            let desc = primitive.desc(arg).context("an operand")?;
            buffers.push((arg, desc, self.upload(&stream, desc, values)?));
        }
        let mut memories = Vec::new();
        for (arg, desc, buffer) in &buffers {
            memories.push((
                *arg,
                Memory::from_view(desc, buffer.slice(self.start(desc)..)?)?,
            ));
        }
        let desc = primitive.dst_desc();
        let mut buffer = self.upload(&stream, desc, old)?;
        let mut dst = Memory::from_view_mut(desc, buffer.slice_mut(self.start(desc)..)?)?;
        let args = memories
            .iter()
            .fold(Args::new(), |args, (arg, memory)| args.input(*arg, memory));
        primitive.execute(
            &stream,
            if self.in_place {
                args.in_place(&mut dst)
            } else {
                args.dst(&mut dst)
            },
        )?;
        drop(dst);
        self.unpack(desc, stream.runtime().download(&buffer)?)
            .with_context(|| format!("{primitive:?}"))
    }

    /// The logical values in a buffer from [`upload`](Self::upload), whose other bytes must be intact.
    pub(crate) fn unpack(&self, desc: &MemoryDesc, mut bytes: Vec<u8>) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        for index in indices(desc.padded_dims()) {
            let element = &mut bytes[self.bytes_of(desc, &index)?];
            if index.iter().zip(desc.dims()).all(|(at, dim)| at < dim) {
                values.push(decode(desc.data_type(), element));
            } else {
                ensure!(
                    element.iter().all(|&byte| byte == 0),
                    "the padding at {index:?} is not zero"
                );
            }
            element.fill(POISON);
        }
        let stray = bytes.iter().position(|&byte| byte != POISON);
        ensure!(
            stray.is_none(),
            "byte {stray:?} is outside dst, but was written"
        );
        Ok(values)
    }
}

pub(crate) fn run(primitive: &Primitive, inputs: &[(Arg, &[f32])]) -> Result<Vec<f32>> {
    Placement::plain(primitive.engine().device().context("a device")?).run(primitive, inputs)
}

/// Runs the primitive, and compares it with `expected` within `tolerance`, relative above 1, plus
/// the rounding of the destination's type.
pub(crate) fn check(
    primitive: impl Into<Primitive>,
    inputs: &[(Arg, &[f32])],
    expected: &[f64],
    tolerance: f64,
) -> Result<()> {
    let primitive = primitive.into();
    let got = run(&primitive, inputs)?;
    ensure!(
        got.len() == expected.len(),
        "{} results, not {}",
        got.len(),
        expected.len()
    );
    let rounding = match primitive.dst_desc().data_type() {
        DataType::F16 => 0.5 * f64::from(f16::EPSILON),
        DataType::Bf16 => 0.5 * f64::from(bf16::EPSILON),
        _ => 0.0,
    };
    for (index, (got, &wanted)) in got.into_iter().map(f64::from).zip(expected).enumerate() {
        let allowed = tolerance * wanted.abs().max(1.0) + rounding * wanted.abs();
        let close = wanted.is_finite() && (got - wanted).abs() <= allowed;
        let agrees = close || got == wanted || (got.is_nan() && wanted.is_nan());
        ensure!(
            agrees,
            "element {index} is {got}, not {wanted}, in {primitive:?}"
        );
    }
    Ok(())
}

pub(crate) fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

/// Checks that `outcome` is an error which mentions `words`.
pub(crate) fn refused<T>(outcome: xpu_onednn::Result<T>, words: &str) -> Result<()> {
    let error = outcome
        .err()
        .with_context(|| format!("no error about {words:?}"))?;
    ensure!(
        error.to_string().contains(words),
        "{error:?} does not mention {words:?}"
    );
    Ok(())
}

/// Runs a primitive with an `f32` destination on dense inputs that each hold one value. Unlike
/// [`run`], it is quick for millions of elements.
fn run_on_constants(primitive: &Primitive, inputs: &[(Arg, f32)]) -> Result<Vec<f32>> {
    let stream = stream(primitive.engine().device().context("a device")?)?;
    let mut memories = Vec::new();
    for &(arg, value) in inputs {
        let desc = primitive.desc(arg).context("an operand")?;
        let bytes = encode(desc.data_type(), value).repeat(desc.element_count());
        memories.push((
            arg,
            Memory::from_buffer(desc, stream.runtime().upload(&bytes)?)?,
        ));
    }
    let mut dst = Memory::zeros(&stream, primitive.dst_desc())?;
    let args = memories
        .iter()
        .fold(Args::new(), |args, (arg, memory)| args.input(*arg, memory));
    primitive.execute(&stream, args.dst(&mut dst))?;
    Ok(dst.to_vec(&stream)?)
}

/// Checks that [`run_on_constants`] gives `wanted` everywhere, within a `relative` tolerance.
pub(crate) fn check_constant(
    primitive: impl Into<Primitive>,
    inputs: &[(Arg, f32)],
    wanted: f64,
    relative: f64,
) -> Result<()> {
    let primitive = primitive.into();
    let got = run_on_constants(&primitive, inputs)?;
    ensure!(!got.is_empty(), "no results");
    for got in got {
        ensure!(
            (f64::from(got) - wanted).abs() <= relative * wanted.abs(),
            "{got:e} is not {wanted:e}, in {primitive:?}"
        );
    }
    Ok(())
}
