//! The attributes of a window that slides over `[batch, channels, spatial..]`.

use xpu_codegen::{Dim, Integer, Tensor};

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
        let is_as_declared =
            n.ints("kernel_shape")?.is_none() || n.counts("kernel_shape", rank, 1)? == sizes;
        ensure!(is_as_declared, "kernel_shape is not the weights' {sizes:?}");
        let mut before = match n.text("auto_pad", "NOTSET")? {
            "NOTSET" => n.counts("pads", 2 * rank, 0)?,
            _ => vec![0; 2 * rank],
        };
        Ok(Self {
            sizes,
            strides: n.counts("strides", rank, 1)?,
            dilations: n.counts("dilations", rank, 1)?,
            after: before.split_off(rank),
            before,
        })
    }

    /// The first input, and a window over it with the padding that `auto_pad` asks for.
    ///
    /// With a stride, that depends on the remainder of a size. If the size is symbolic, the input is
    /// padded with `filler`. Without one, each remainder gets a graph.
    pub(super) fn over_input<'g>(
        n: &Call<'g>,
        sizes: Option<&[Dim<'g>]>,
        filler: Option<f32>,
    ) -> Traced<(Tensor<'g>, Self)> {
        let (mut x, shape) = (n.tensor(0)?, n.shape(0, 3)?);
        let rank = shape.len() - 2;
        ensure!(
            rank <= 3,
            Unsupported,
            "it has {rank} spatial axes, not 1 to 3"
        );
        let (mut window, mode) = (Self::new(n, rank, sizes)?, n.text("auto_pad", "NOTSET")?);
        let odd_one_after = mode == "SAME_UPPER";
        for (axis, &size) in shape[2..]
            .iter()
            .enumerate()
            .filter(|_| mode.starts_with("SAME"))
        {
            let (size, stride) = (Integer::from(size), window.strides[axis] as i64);
            let reach = (n.div_ceil(size, stride)? - 1) * stride + window.span(axis);
            // A window that is shorter than its stride may stop before the end.
            let total = if window.span(axis) == 1 {
                0.into()
            } else {
                n.max(reach - size, 0)?
            };
            match filler.filter(|_| total.fixed().is_none() && x.data_type().is_float()) {
                Some(filler) => {
                    let before = n.div_floor(total + i64::from(!odd_one_after), 2)?;
                    x = x.pad(
                        axis as isize + 2,
                        before.to_dim(),
                        (total - before).to_dim(),
                        filler,
                    );
                }
                None => window.share(axis, n.fix_size(total)?, odd_one_after),
            }
        }
        Ok((x, window))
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
