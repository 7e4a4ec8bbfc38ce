//! Where libdnnl puts the elements of a tensor.

use std::{
    collections::BTreeMap,
    ffi::{CStr, c_int},
    ptr::null_mut,
    sync::OnceLock,
};

use anyhow::Result;

use super::library::{Desc, Dims, Dnnl, Handle};
use crate::{
    data::{self, Tensor},
    report::skip,
    syntax::tag::Tag,
};

const F32: c_int = 3;
const BLOCKED: c_int = 2;

/// The places of a tensor's elements, counted in elements.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Layout(pub(super) Desc);

pub(super) fn array(values: impl IntoIterator<Item = i64>) -> Dims {
    let mut array = Dims::default();
    array
        .iter_mut()
        .zip(values)
        .for_each(|(slot, value)| *slot = value);
    array
}

pub(super) fn sizes(values: &[usize]) -> Dims {
    array(values.iter().map(|&value| value as i64))
}

fn block_of(blocks: &[(usize, usize)], axis: usize) -> usize {
    blocks
        .iter()
        .filter(|block| block.0 == axis)
        .map(|block| block.1)
        .product()
}

impl Layout {
    /// The most axes and blocks together. With more, libdnnl's reorder overruns an array on its stack.
    pub(crate) const MAX_LEVELS: usize = 12;

    /// `blocks` are the inner blocks as (axis, size), and `strides` step between whole blocks.
    pub(crate) fn new(dims: &[usize], strides: &[usize], blocks: &[(usize, usize)]) -> Self {
        let padded = dims
            .iter()
            .enumerate()
            .map(|(axis, size)| size.next_multiple_of(block_of(blocks, axis)));
        Self(Desc {
            rank: dims.len() as c_int,
            dims: sizes(dims),
            data_type: F32,
            padded_dims: array(padded.map(|size| size as i64)),
            padded_offsets: Dims::default(),
            offset: 0,
            format_kind: BLOCKED,
            strides: sizes(strides),
            block_count: blocks.len() as c_int,
            block_sizes: array(blocks.iter().map(|block| block.1 as i64)),
            block_axes: array(blocks.iter().map(|block| block.0 as i64)),
            extra: [0; 10],
        })
    }

    pub(crate) fn plain(dims: &[usize]) -> Self {
        Self::new(dims, &data::strides(dims), &[])
    }

    /// libdnnl lays out the tags that it has a name for; the others follow the same rule.
    pub(crate) fn of_tag(dims: &[usize], tag: &Tag) -> Result<Self> {
        let mut strides = vec![0; dims.len()];
        let mut stride: usize = tag.blocks.iter().map(|block| block.1).product();
        for &axis in tag.order.iter().rev() {
            strides[axis] = stride;
            stride *= dims[axis].div_ceil(block_of(&tag.blocks, axis)).max(1);
        }
        let mut layout = Self::new(dims, &strides, &tag.blocks);
        if let Some(&number) = Self::named_tags()?.get(&tag.text()) {
            let (dnnl, rank) = (Dnnl::get()?, layout.0.rank);
            // SAFETY: it reads `rank` sizes and writes one descriptor.
            dnnl.check(unsafe {
                (dnnl.api.dnnl_memory_desc_init_by_tag)(
                    &mut layout.0,
                    rank,
                    &sizes(dims),
                    F32,
                    number,
                )
            })?;
        }
        Ok(layout)
    }

    /// The tags of libdnnl's enumeration, with their numbers.
    pub(crate) fn named_tags() -> Result<&'static BTreeMap<String, c_int>> {
        static TAGS: OnceLock<BTreeMap<String, c_int>> = OnceLock::new();
        let dnnl = Dnnl::get()?;
        // SAFETY: every number up to the enumeration's last gives a static string.
        let name = |number| unsafe { CStr::from_ptr((dnnl.api.dnnl_fmt_tag2str)(number)) };
        let tags = (2..).map(|number| (name(number).to_string_lossy().into_owned(), number));
        let is_tag = |name: &str| !name.ends_with("last") && !name.starts_with("unknown");
        Ok(TAGS.get_or_init(|| tags.take_while(|tag| is_tag(&tag.0)).collect()))
    }

    pub(crate) fn dims(&self) -> Vec<usize> {
        self.0.dims[..self.0.rank as usize]
            .iter()
            .map(|&size| size as usize)
            .collect()
    }

    /// The elements of storage that libdnnl asks for, padding and gaps included.
    pub(crate) fn len(&self) -> Result<usize> {
        Ok(Dnnl::get()?.size(&self.0) / size_of::<f32>())
    }

    /// Lays `tensor` out, with zeros in the padding of blocks and `background` between strides.
    pub(crate) fn pack(&self, tensor: &Tensor, background: f32) -> Result<Vec<f32>> {
        let mut stored = vec![background; self.len()?];
        Self::plain(&tensor.dims).reorder(&tensor.values, self, &mut stored)?;
        Ok(stored)
    }

    pub(crate) fn unpack(&self, stored: &[f32]) -> Result<Tensor> {
        let mut tensor = Tensor::from_fn(&self.dims(), |_| 0.0);
        self.reorder(stored, &Self::plain(&tensor.dims), &mut tensor.values)?;
        Ok(tensor)
    }

    fn reorder(&self, src: &[f32], to: &Self, dst: &mut [f32]) -> Result<()> {
        if dst.is_empty() {
            return Ok(());
        }
        let levels = |layout: &Self| (layout.0.rank + layout.0.block_count) as usize;
        if levels(self).max(levels(to)) > Self::MAX_LEVELS {
            return Err(skip("libdnnl cannot reorder so many axes and blocks"));
        }
        let dnnl = Dnnl::get()?;
        let (create, engine) = (dnnl.api.dnnl_reorder_primitive_desc_create, dnnl.engine);
        // SAFETY: the primitive and its arguments have the same descriptors.
        unsafe {
            let describe = |h: &mut Handle| create(h, &self.0, engine, &to.0, engine, null_mut());
            dnnl.run(describe, &[(1, &self.0, src)], (&to.0, dst))
        }
    }
}
