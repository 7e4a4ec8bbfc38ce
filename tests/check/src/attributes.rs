//! `--attr-post-ops`, `--attr-scales` and `--attr-zero-points`.

use anyhow::{Context, Result, bail, ensure};

use crate::{
    algorithms::{Binary, Eltwise},
    data::Type,
    report::skip,
    syntax::shape,
};

/// One link of a post-op chain.
#[derive(Debug, PartialEq)]
pub(crate) enum PostOp {
    Sum {
        scale: f32,
    },
    Eltwise(Eltwise),
    /// The operand has the destination's size along the axes of `mask`, and 1 along the others.
    Binary {
        algorithm: Binary,
        data_type: Type,
        mask: usize,
        tag: String,
    },
}

fn number(text: Option<&str>, default: f32) -> Result<f32> {
    text.map_or(Ok(default), |text| {
        text.parse()
            .with_context(|| format!("`{text}` is not a number"))
    })
}

/// The axes that a policy such as `per_oc` names; `channel` is the axis of output channels.
fn mask(policy: &str, channel: usize) -> Result<usize> {
    Ok(match policy.to_lowercase().as_str() {
        "common" => 0,
        "per_oc" => 1 << channel,
        "per_ocic" => 3 << channel.saturating_sub(1),
        "per_dim_0" => 1,
        "per_dim_1" => 2,
        "per_dim_01" => 3,
        "per_dim_2" => 4,
        "per_dim_3" => 8,
        "per_tensor" => usize::MAX,
        other => other
            .parse()
            .ok()
            .with_context(|| format!("`{policy}` is neither a policy nor a mask"))?,
    })
}

/// `dims` along the axes of `mask`, and 1 along the others.
pub(crate) fn masked(dims: &[usize], mask: usize) -> Vec<usize> {
    dims.iter()
        .enumerate()
        .map(|(axis, &size)| if mask >> axis & 1 == 1 { size } else { 1 })
        .collect()
}

/// Parses `sum:0.5+relu:0.1+add:f32:per_oc`.
pub(crate) fn post_ops(text: Option<&str>, channel: usize) -> Result<Vec<PostOp>> {
    let entries = text.into_iter().flat_map(|text| text.split('+'));
    entries
        .map(|entry| post_op(entry, channel).with_context(|| format!("in the post-op `{entry}`")))
        .collect()
}

fn post_op(entry: &str, channel: usize) -> Result<PostOp> {
    let mut fields = entry.split(':');
    let name = fields.next().unwrap_or_default().to_lowercase();
    if name == "sum" {
        let scale = number(fields.next(), 1.0)?;
        if number(fields.next(), 0.0)? != 0.0 || fields.next().is_some() {
            return Err(skip("xpu's sum has no zero point or type of its own"));
        }
        return Ok(PostOp::Sum { scale });
    }
    if name == "prelu" || name.starts_with("dw") || name.ends_with("select") {
        return Err(skip(format!("xpu has no {name} post-op")));
    }
    if let Some(algorithm) = Binary::named(&name) {
        let data_type = fields.next().unwrap_or("f32").parse()?;
        let mask = mask(fields.next().unwrap_or("common"), channel)?;
        let tag = fields
            .next()
            .filter(|&tag| tag != "any")
            .unwrap_or("abx")
            .to_owned();
        return Ok(PostOp::Binary {
            algorithm,
            data_type,
            mask,
            tag,
        });
    }
    // A third number was once a scale, which benchdnn now ignores.
    Ok(PostOp::Eltwise(Eltwise::new(
        &name,
        number(fields.next(), 0.0)?,
        number(fields.next(), 0.0)?,
    )?))
}

/// The scales of one argument: `value` everywhere, or random ones along the axes of `mask`.
#[derive(Debug, PartialEq)]
pub(crate) struct Scales {
    pub(crate) mask: usize,
    pub(crate) value: f32,
}

/// Parses `src:common:0.5+dst:per_dim_1` into the scales of the source and of the destination.
pub(crate) fn scales(text: Option<&str>) -> Result<[Option<Scales>; 2]> {
    let mut scales = [None, None];
    for entry in text.into_iter().flat_map(|text| text.split('+')) {
        let fields: Vec<&str> = entry.split(':').collect();
        ensure!(
            fields.len() >= 2,
            "the scales `{entry}` are not ARGUMENT:POLICY[:VALUE]"
        );
        let slot = match fields[0].to_lowercase().as_str() {
            "src" | "src0" => &mut scales[0],
            "dst" => &mut scales[1],
            other => bail!("a reorder has no argument `{other}`"),
        };
        let mask = mask(fields[1], 1)?;
        if fields.len() > 2 + usize::from(mask == 0) {
            return Err(skip("xpu's scales are f32, without groups"));
        }
        *slot = Some(Scales {
            mask,
            value: number(fields.get(2).map(|v| v.trim_end_matches('*')), 1.0)?,
        });
    }
    Ok(scales)
}

/// The scales or zero points of a factor.
#[derive(Debug, PartialEq)]
pub(crate) struct Grouped {
    pub(crate) mask: usize,
    /// The one value that they all have, if it is given.
    pub(crate) value: Option<f32>,
    pub(crate) data_type: Type,
    /// How many neighbours along K share one, if `mask` has that axis.
    pub(crate) group: usize,
}

/// Parses `wei:per_ocic:f16:32x1` or `wei:common:0.5`, for weights of this rank.
pub(crate) fn of_weights(
    text: Option<&str>,
    rank: usize,
    default: Type,
) -> Result<Option<Grouped>> {
    let Some(text) = text else { return Ok(None) };
    if text.contains('+')
        || !(text.split(':').next()).is_some_and(|arg| arg.eq_ignore_ascii_case("wei"))
    {
        return Err(skip("xpu's matmul quantises only its weights"));
    }
    grouped(text, rank - 1, default).map(Some)
}

/// Parses `src:common:128:u8+wei:per_oc` into the zero points of two integer factors.
pub(crate) fn zero_points(text: Option<&str>, channel: usize) -> Result<[Option<Grouped>; 2]> {
    let mut zero_points = [None, None];
    for entry in text.into_iter().flat_map(|text| text.split('+')) {
        let index = match entry.to_lowercase().split(':').next() {
            Some("src") => 0,
            Some("wei") => 1,
            _ => return Err(skip("only xpu's factors have zero points")),
        };
        zero_points[index] = Some(grouped(entry, channel, Type::S32)?);
    }
    Ok(zero_points)
}

/// Parses what follows the name of an argument.
fn grouped(text: &str, channel: usize, default: Type) -> Result<Grouped> {
    let mut fields = text.split(':').skip(1);
    let policy = fields
        .next()
        .with_context(|| format!("`{text}` is not ARGUMENT:POLICY[:VALUE][:TYPE[:GROUPx1]]"))?;
    let mask = mask(policy, channel)?;
    let value = (mask == 0)
        .then(|| number(fields.next(), 1.0))
        .transpose()?;
    let data_type = fields.next().map_or(Ok(default), str::parse)?;
    let group = match shape::dims(fields.next().unwrap_or("1x1"))?[..] {
        [group, 1] if group > 0 => group,
        [_, columns] if columns > 1 => return Err(skip("xpu's groups lie along K")),
        _ => bail!("the groups of `{text}` are not GROUPx1"),
    };
    Ok(Grouped {
        mask,
        value,
        data_type,
        group,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chains_take_old_and_new_spellings() {
        let chain = post_ops(
            Some("SUM:0.5+eltwise_relu:0.25:0:1+binary_mul:bf16:per_oc:axb"),
            2,
        )
        .unwrap();
        let binary = PostOp::Binary {
            algorithm: Binary::named("mul").unwrap(),
            data_type: Type::Bf16,
            mask: 4,
            tag: "axb".into(),
        };
        assert_eq!(
            chain,
            [
                PostOp::Sum { scale: 0.5 },
                PostOp::Eltwise(Eltwise::new("relu", 0.25, 0.0).unwrap()),
                binary
            ]
        );
        for bad in ["rleu", "relu:x", "add:f33", "add:f32:per_row", "sum+"] {
            assert!(post_ops(Some(bad), 1).is_err(), "{bad}");
        }
    }
}
