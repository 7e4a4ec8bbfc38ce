//! Every public type that borrows can stand in for one with a shorter borrow. Were one invariant,
//! a function that takes it could not add a borrow of its own locals, and this would not compile.

use xpu_core::Device;
use xpu_onednn::{Args, DataType, Memory, MemoryDesc};
use xpu_tests::{Case, Result, cases};

pub(crate) fn cases() -> Vec<Case> {
    cases![a_function_adds_locals_to_the_arguments_that_it_takes]
}

macro_rules! covariant {
    ($($module:ident::$name:ident $(<$element:ty>)?),* $(,)?) => {$(
        const _: for<'short> fn(
            $module::$name<'static $(, $element)?>,
            &'short (),
        ) -> $module::$name<'short $(, $element)?> = |long, _| long;
    )*};
}

covariant![
    xpu_core::ArgList,
    xpu_core::Mapping<u8>,
    xpu_core::MappingMut<u8>,
    xpu_core::View<u8>,
    xpu_core::ViewMut<u8>,
    xpu_onednn::Args,
    xpu_onednn::Mapping<u8>,
    xpu_onednn::MappingMut<u8>,
    xpu_onednn::Memory,
    xpu_codegen::AttentionOptions,
    xpu_codegen::Dim,
    xpu_codegen::Inputs,
    xpu_codegen::Operand,
    xpu_codegen::Shape,
    xpu_codegen::Tensor,
];

fn a_function_adds_locals_to_the_arguments_that_it_takes(device: &Device) -> Result<()> {
    /// More than `Args` keeps inline.
    const PARTS: usize = 10;

    fn concatenate(
        stream: &xpu_onednn::Stream,
        part: &MemoryDesc,
        sources: Args<'_>,
    ) -> Result<Vec<f32>> {
        let concat = xpu_onednn::Concat::builder(
            [part; PARTS],
            &MemoryDesc::new([PARTS], DataType::F32, "a")?,
            0,
        )
        .build(stream.engine())?;
        let mut dst = Memory::zeros(stream, concat.dst_desc())?;
        concat.execute(stream, sources.dst(&mut dst))?;
        Ok(dst.to_vec(stream)?)
    }

    let stream = xpu_onednn::Stream::of(&device.current_stream()?);
    let part = MemoryDesc::new([1], DataType::F32, "a")?;
    let values: [f32; PARTS] = std::array::from_fn(|index| index as f32);
    let parts = values
        .iter()
        .map(|&value| Memory::from_slice(&stream, &part, &[value]));
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    let sources = parts
        .iter()
        .enumerate()
        .fold(Args::new(), |args, (index, part)| args.src_at(index, part));
    assert_eq!(concatenate(&stream, &part, sources)?, values);
    Ok(())
}
