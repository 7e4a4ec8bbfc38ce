//! The attributes of a window that slides over `[batch, channels, spatial..]`.

use xpu_codegen::{Dim, Integer};

use crate::error::ensure;
use crate::trace::{Call, Traced};

pub(super) struct Window {
    pub sizes: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub before: Vec<usize>,
    pub after: Vec<usize>,
}

impl Window {
    /// With the padding of `pads`. `sizes` is the window's, unless the attribute has to say it.
    pub(super) fn new<'g>(n: &Call<'g>, rank: usize, sizes: Option<&[Dim<'g>]>) -> Traced<Self> {
        let sizes: Vec<usize> = match sizes {
            Some(sizes) => sizes
                .iter()
                .map(|&size| n.fix_size(size))
                .collect::<Traced<_>>()?,
            None => {
                ensure!(
                    n.ints("kernel_shape")?.is_some(),
                    "attribute kernel_shape is missing"
                );
                n.counts("kernel_shape", rank, 1)?
            }
        };
        ensure!(
            sizes.len() == rank && sizes.iter().all(|size| (1..=1 << 30).contains(size)),
            "a window of {sizes:?} does not suit {rank} spatial axes"
        );
        let mut before = n.counts("pads", 2 * rank, 0)?;
        Ok(Self {
            sizes,
            strides: n.counts("strides", rank, 1)?,
            dilations: n.counts("dilations", rank, 1)?,
            after: before.split_off(rank),
            before,
        })
    }

    /// A window over the first input, with the padding that `auto_pad` asks for.
    pub(super) fn over_input<'g>(n: &Call<'g>, sizes: Option<&[Dim<'g>]>) -> Traced<Self> {
        let shape = n.shape(0, 3)?;
        let rank = shape.len() - 2;
        ensure!(
            rank <= 3,
            Unsupported,
            "it has {rank} spatial axes, not 1 to 3"
        );
        let mut window = Self::new(n, rank, sizes)?;
        let mode = n.text("auto_pad", "NOTSET")?;
        for (axis, &size) in shape[2..]
            .iter()
            .enumerate()
            .filter(|_| mode.starts_with("SAME"))
        {
            // With a stride, this depends on the size's remainder, so each remainder gets a graph.
            let (size, stride) = (Integer::from(size), window.strides[axis] as i64);
            let reach = (n.div_ceil(size, stride)? - 1) * stride + window.span(axis);
            window.share(
                axis,
                n.fix(reach - size)?.max(0) as usize,
                mode == "SAME_UPPER",
            );
        }
        Ok(window)
    }

    /// From its first element to its last.
    pub(super) fn span(&self, axis: usize) -> i64 {
        ((self.sizes[axis] - 1) * self.dilations[axis] + 1) as i64
    }

    /// Shares the padding between an axis's ends.
    pub(super) fn share(&mut self, axis: usize, total: usize, odd_one_after: bool) {
        self.before[axis] = if odd_one_after {
            total / 2
        } else {
            total.div_ceil(2)
        };
        self.after[axis] = total - self.before[axis];
    }
}
