//! Problem descriptors: `2x3:3x4`, and `mb2ic3ih8oc4kh3` for sliding windows.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use crate::report::skip;

const MAX_RANK: usize = 12;

/// The descriptor in lower case, without its name and underscores.
fn bare(problem: &str) -> String {
    let end = problem.find(['n', 'N']).unwrap_or(problem.len());
    problem[..end].replace('_', "").to_lowercase()
}

fn size(text: &str) -> Result<usize> {
    let size = text.parse().ok().filter(|&size| size < 1 << 48);
    size.with_context(|| format!("`{text}` is not a size"))
}

/// Parses `AxBxC`.
pub(crate) fn dims(text: &str) -> Result<Vec<usize>> {
    let dims = text.split('x').map(size).collect::<Result<Vec<_>>>()?;
    ensure!(
        dims.len() <= MAX_RANK,
        "{} dimensions are more than {MAX_RANK}",
        dims.len()
    );
    Ok(dims)
}

/// Writes `AxBxC`.
pub(crate) fn text(dims: &[usize]) -> String {
    dims.iter()
        .map(usize::to_string)
        .collect::<Vec<_>>()
        .join("x")
}

/// The shapes of a problem, of which there are `counts`, padded with trailing 1s to one rank.
pub(crate) fn shapes(
    problem: &str,
    counts: std::ops::RangeInclusive<usize>,
) -> Result<Vec<Vec<usize>>> {
    let parse = || {
        let mut shapes = bare(problem)
            .split(':')
            .map(dims)
            .collect::<Result<Vec<_>>>()?;
        let (found, least) = (shapes.len(), counts.start());
        ensure!(
            counts.contains(&found),
            "expected {least} shapes joined by `:`, found {found}"
        );
        let rank = shapes.iter().map(Vec::len).max().unwrap_or(0);
        shapes.iter_mut().for_each(|shape| shape.resize(rank, 1));
        Ok(shapes)
    };
    parse().with_context(|| format!("cannot parse `{problem}`"))
}

/// Parses keys that are each followed by a size, such as `mb2ic3`.
pub(crate) fn fields(
    problem: &str,
    is_known: impl Fn(&str) -> bool,
) -> Result<BTreeMap<String, usize>> {
    let text = bare(problem);
    let mut fields = BTreeMap::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (key, tail) = rest.split_at(
            rest.find(|c: char| c.is_ascii_digit())
                .unwrap_or(rest.len()),
        );
        ensure!(is_known(key), "no known field starts at `{rest}`");
        let (value, tail) = tail.split_at(
            tail.find(|c: char| !c.is_ascii_digit())
                .unwrap_or(tail.len()),
        );
        fields.insert(
            key.to_owned(),
            size(value).with_context(|| format!("after `{key}`"))?,
        );
        rest = tail;
    }
    Ok(fields)
}

/// The shape that two of equal rank broadcast to.
pub(crate) fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let join = |(&x, &y): (&usize, &usize)| match (x, y) {
        (1, size) | (size, 1) => Ok(size),
        _ if x == y => Ok(x),
        _ => bail!("{} and {} do not broadcast", text(a), text(b)),
    };
    a.iter().zip(b).map(join).collect()
}

/// The [`fields`] that have one of `keys`, or one of the letters `kinds` and then that of a spatial axis.
fn spatial_fields(problem: &str, keys: &[&str], kinds: &[u8]) -> Result<BTreeMap<String, usize>> {
    fields(problem, |key| {
        let spatial = matches!(key.as_bytes(), [kind, b'd' | b'h' | b'w'] if kinds.contains(kind));
        spatial || keys.contains(&key)
    })
}

/// The axes that `parse` finds for `d`, `h` and `w`. Those left out at the end copy the one before.
fn spatial_axes<T: Copy>(parse: impl Fn(char) -> Result<Option<T>>) -> Result<Vec<T>> {
    Ok(match (parse('d')?, parse('h')?, parse('w')?) {
        (Some(d), Some(h), Some(w)) => vec![d, h, w],
        (Some(d), None, None) => vec![d; 3],
        (Some(_), ..) => bail!("with a depth, give both height and width or neither"),
        (None, Some(h), w) => vec![h, w.unwrap_or(h)],
        (None, None, Some(w)) => vec![w],
        (None, None, None) => bail!("there is no spatial dimension"),
    })
}

/// The source's and the destination's dimensions in a resampling problem, such as `mb2ic3ih8oh16`.
pub(crate) fn resized(problem: &str) -> Result<[Vec<usize>; 2]> {
    let parse = || -> Result<_> {
        let fields = spatial_fields(problem, &["mb", "ic"], b"io")?;
        let channels = *fields.get("ic").context("`ic` is missing")?;
        let axes = spatial_axes(|axis| {
            match ['i', 'o'].map(|kind| fields.get(&format!("{kind}{axis}")).copied()) {
                [None, None] => Ok(None),
                [Some(input @ 1..), Some(output @ 1..)] => Ok(Some([input, output])),
                _ => bail!("`i{axis}` or `o{axis}` is missing or 0"),
            }
        })?;
        let outer = [fields.get("mb").copied().unwrap_or(2), channels];
        Ok([0, 1].map(|side| {
            outer
                .into_iter()
                .chain(axes.iter().map(|axis| axis[side]))
                .collect()
        }))
    };
    parse().with_context(|| format!("cannot parse `{problem}`"))
}

/// One spatial axis of a convolution or a pooling.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Axis {
    pub(crate) input: usize,
    pub(crate) output: usize,
    pub(crate) kernel: usize,
    pub(crate) stride: usize,
    /// The gap between taps: 0 is dense.
    pub(crate) dilation: usize,
    pub(crate) before: usize,
    /// Negative where the last window ends before the input does.
    pub(crate) after: isize,
}

impl Axis {
    /// Whether padding or dilation is so wide that a window could have no tap inside the input.
    pub(crate) fn can_miss_input(&self) -> bool {
        let padding = self.before.max(self.after.max(0) as usize);
        padding > (self.kernel - 1) * (self.dilation + 1) || self.dilation >= self.input
    }

    /// Whether the input has room for one more window than there is.
    pub(crate) fn stops_early(&self) -> bool {
        self.after + self.stride as isize == 0
    }

    /// Derives the output from the padding, or the padding from the output.
    fn parse(
        fields: &BTreeMap<String, usize>,
        axis: char,
        is_transposed: bool,
    ) -> Result<Option<Self>> {
        let field = |kind: char| {
            fields
                .get(&format!("{kind}{axis}"))
                .map(|&value| value as i128)
        };
        let [input, output, kernel, dilation] =
            ['i', 'o', 'k', 'd'].map(|kind| field(kind).unwrap_or(0));
        let (stride, padding) = (field('s').unwrap_or(1), field('p'));
        // Lists name the dilation of an axis that is otherwise copied from the one before.
        if [input, output, kernel, padding.unwrap_or(0), stride - 1] == [0; 5] {
            return Ok(None);
        }
        for (kind, value) in [('i', input), ('k', kernel), ('s', stride)] {
            ensure!(value > 0, "`{kind}{axis}` is missing or 0");
        }
        let reach = (kernel - 1) * (dilation + 1) + 1;
        let output = match output {
            0 if is_transposed => (input - 1) * stride + reach - 2 * padding.unwrap_or(0),
            0 => (input - reach + 2 * padding.unwrap_or(0)) / stride + 1,
            stated => stated,
        };
        ensure!(
            output > 0,
            "the kernel is larger than the padded input along `{axis}`"
        );
        let (places, length) = if is_transposed {
            (input, output)
        } else {
            (output, input)
        };
        let both = (places - 1) * stride + reach - length;
        let before = padding.unwrap_or(if field('o').unwrap_or(0) > 0 {
            both / 2
        } else {
            0
        });
        if before < 0 || both - before + stride < 0 {
            return Err(skip(format!(
                "oneDNN refuses the padding {before}, {} along `{axis}`",
                both - before
            )));
        }
        Ok(Some(Self {
            input: input.try_into()?,
            output: output.try_into()?,
            kernel: kernel.try_into()?,
            stride: stride.try_into()?,
            dilation: dilation.try_into()?,
            before: before.try_into()?,
            after: (both - before).try_into()?,
        }))
    }
}

/// A convolution or pooling problem.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Window {
    /// Stated groups give the weights a dimension more, even if there is one group.
    pub(crate) groups: Option<usize>,
    pub(crate) batch: usize,
    pub(crate) in_channels: usize,
    pub(crate) out_channels: usize,
    pub(crate) axes: Vec<Axis>,
    /// Whether the window slides over the destination.
    pub(crate) is_transposed: bool,
}

impl Window {
    pub(crate) fn convolution(problem: &str) -> Result<Self> {
        Self::parse(problem, &["mb", "ic", "oc", "g"], false)
            .with_context(|| format!("cannot parse `{problem}`"))
    }

    pub(crate) fn deconvolution(problem: &str) -> Result<Self> {
        Self::parse(problem, &["mb", "ic", "oc", "g"], true)
            .with_context(|| format!("cannot parse `{problem}`"))
    }

    pub(crate) fn pooling(problem: &str) -> Result<Self> {
        Self::parse(problem, &["mb", "ic"], false)
            .with_context(|| format!("cannot parse `{problem}`"))
    }

    fn parse(problem: &str, keys: &[&str], is_transposed: bool) -> Result<Self> {
        let fields = spatial_fields(problem, keys, b"iokspd")?;
        let positive = |key: &str| {
            let value = fields.get(key).copied().filter(|&value| value > 0);
            value.with_context(|| format!("`{key}` is missing or 0"))
        };
        let in_channels = positive("ic")?;
        let out_channels = if keys.contains(&"oc") {
            positive("oc")?
        } else {
            in_channels
        };
        let groups = fields
            .contains_key("g")
            .then(|| positive("g"))
            .transpose()?;
        let divides = |g| in_channels % g == 0 && out_channels % g == 0;
        ensure!(
            groups.is_none_or(divides),
            "`g` does not divide the channels"
        );
        let axes = spatial_axes(|axis| Axis::parse(&fields, axis, is_transposed))?;
        let batch = fields.get("mb").copied().unwrap_or(2);
        Ok(Self {
            groups,
            batch,
            in_channels,
            out_channels,
            axes,
            is_transposed,
        })
    }

    /// The same window, with the source and the destination changing places.
    pub(crate) fn mirrored(&self) -> Self {
        Self {
            in_channels: self.out_channels,
            out_channels: self.in_channels,
            axes: self.each(|&axis| Axis {
                input: axis.output,
                output: axis.input,
                ..axis
            }),
            is_transposed: !self.is_transposed,
            ..*self
        }
    }

    pub(crate) fn each<T>(&self, field: impl Fn(&Axis) -> T) -> Vec<T> {
        self.axes.iter().map(field).collect()
    }

    pub(crate) fn src(&self) -> Vec<usize> {
        [
            vec![self.batch, self.in_channels],
            self.each(|axis| axis.input),
        ]
        .concat()
    }

    pub(crate) fn dst(&self) -> Vec<usize> {
        [
            vec![self.batch, self.out_channels],
            self.each(|axis| axis.output),
        ]
        .concat()
    }

    pub(crate) fn weights(&self) -> Vec<usize> {
        let channels = match self.groups {
            Some(g) => vec![g, self.out_channels / g, self.in_channels / g],
            None => vec![self.out_channels, self.in_channels],
        };
        [channels, self.each(|axis| axis.kernel)].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_drop_names_and_share_a_rank() {
        assert_eq!(
            shapes("8X3x5:8_n\"a:b*4\"", 2..=2).unwrap(),
            [[8, 3, 5], [8, 1, 1]]
        );
        for bad in [
            "",
            "8x",
            "8x-1:8",
            "8",
            "8:8:8",
            "99999999999999999999:1",
            "1x1x1x1x1x1x1x1x1x1x1x1x1:1",
        ] {
            assert!(shapes(bad, 2..=2).is_err(), "{bad}");
        }
    }

    #[test]
    fn windows_derive_what_is_left_out() {
        let square = Window::convolution("g2ic4ih9oc6kh3sh2ph1dh1n\"x\"").unwrap();
        assert_eq!(
            (square.src(), square.dst()),
            (vec![2, 4, 9, 9], vec![2, 6, 4, 4])
        );
        assert_eq!(square.weights(), [2, 3, 2, 3, 3]);
        let padding = |problem| {
            Window::pooling(problem)
                .unwrap()
                .each(|a| (a.before, a.after))
        };
        assert_eq!(padding("ic1_iw10ow10kw4"), [(1, 2)]);
        assert_eq!(padding("ic1_iw10ow4kw3sw2pw0"), [(0, -1)]);
        assert_eq!(padding("ic1ih3oh3kh3ph1dh2dw2"), [(1, 5); 2]);
        assert_eq!(padding("ic1id4kd3pd1"), [(1, 1); 3]);
        for bad in [
            "ic1",
            "ic1ih4",
            "ic1ih4kh9",
            "ic1id4kd1ih4kh1",
            "ic1oc1iw4kw1",
            "ic1iw4kw",
            "ic1iw4kw1é",
        ] {
            assert!(Window::pooling(bad).is_err(), "{bad}");
        }
    }
}
