//! Parses and prints format tags, oneDNN's names for dense layouts: `acdb`, `nChw16c`, `aBx8b`.

use std::fmt;

use smallvec::SmallVec;

use super::{Block, Dims, MAX_BLOCKS};
use crate::error::{Error, Result, ensure};

const AXES: &str = "abcdefghijkl";
/// Other letters for the axes, in logical order. With `nchw` for `abcd`, `nhwc` means `acdb`.
const ALIASES: [&str; 17] = [
    "nc", "ncw", "nchw", "ncdhw", "oi", "oiw", "oihw", "oidhw", "goiw", "goihw", "goidhw", "tn",
    "tnc", "ldnc", "ldio", "ldgo", "ldigo",
];
const MAX_LENGTH: usize = 64;
/// Kernels keep block sizes in 16 bits.
const MAX_BLOCK_VOLUME: usize = u16::MAX as usize;

pub(super) struct Tag {
    /// Axes, outer to inner.
    pub order: Dims,
    pub blocks: SmallVec<[Block; 2]>,
}

impl Tag {
    pub(super) fn parse(text: &str, rank: usize) -> Result<Self> {
        let text = text.trim();
        ensure!(
            text.len() <= MAX_LENGTH,
            "a format tag has at most {MAX_LENGTH} characters"
        );
        Self::read(text, rank).map_err(|error| error.context(format_args!("format tag {text:?}")))
    }

    fn read(text: &str, rank: usize) -> Result<Self> {
        ensure!(
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric()),
            "expected letters and block sizes, as in `acdb`, `nhwc` or `aBcd16b`"
        );
        let (outer, inner) = text.split_at(text.find(char::is_numeric).unwrap_or(text.len()));
        let outer = expand_wildcard(outer, rank);
        let lower = outer.to_ascii_lowercase();
        ensure!(
            lower.len() == rank,
            "it has {} dimensions, and the tensor {rank}",
            lower.len()
        );
        let has_same_letters =
            |names: &&str| names.len() == rank && names.chars().all(|c| lower.contains(c));
        let names = ALIASES
            .into_iter()
            .chain([&AXES[..rank]])
            .find(has_same_letters)
            .ok_or_else(|| {
                Error::invalid(format!(
                    "expected each of `{}` once, or an alias",
                    &AXES[..rank]
                ))
            })?;

        let mut blocks = parse_blocks(inner, names)?;
        let order: Dims = lower
            .chars()
            .filter_map(|letter| names.find(letter))
            .collect();
        for (letter, &axis) in outer.chars().zip(&order) {
            ensure!(
                letter.is_ascii_uppercase() == blocks.iter().any(|block| block.axis == axis),
                "`{letter}` must be a capital if, and only if, it has a block"
            );
        }
        blocks.retain(|block| block.size > 1);
        Ok(Self { order, blocks })
    }
}

/// Replaces `x` by the axes that are not named: at rank 4, `axb` is `acdb`. Named axes past the
/// rank are dropped: at rank 1, `abx` is `a`.
fn expand_wildcard(outer: &str, rank: usize) -> String {
    if !outer.contains('x') {
        return outer.to_owned();
    }
    let named = outer.to_ascii_lowercase();
    let rest: String = AXES[..rank]
        .chars()
        .filter(|&axis| !named.contains(axis))
        .collect();
    outer
        .replace(|letter| AXES[rank..].contains(letter), "")
        .replace('x', &rest)
}

/// Parses the end of a tag, such as `16i16o`. `names` has the axes' letters in logical order.
fn parse_blocks(text: &str, names: &str) -> Result<SmallVec<[Block; 2]>> {
    let mut blocks = SmallVec::new();
    let mut volume = 1usize;
    for piece in text.split_inclusive(char::is_alphabetic) {
        let (size, letter) = piece.split_at(piece.len() - 1);
        let (Ok(size @ 1..), Some(axis)) = (size.parse::<usize>(), names.find(letter)) else {
            return Err(Error::invalid(format!(
                "block `{piece}` is not a positive size followed by one of `{names}`"
            )));
        };
        volume = volume.saturating_mul(size);
        blocks.push(Block { axis, size });
    }
    ensure!(
        blocks.len() <= MAX_BLOCKS,
        "it has more than {MAX_BLOCKS} blocks"
    );
    ensure!(
        volume <= MAX_BLOCK_VOLUME,
        "its blocks hold more than {MAX_BLOCK_VOLUME} elements"
    );
    Ok(blocks)
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = |axis: usize| AXES.chars().nth(axis).unwrap_or('_');
        for &axis in &self.order {
            let blocked = self.blocks.iter().any(|block| block.axis == axis);
            write!(
                f,
                "{}",
                if blocked {
                    letter(axis).to_ascii_uppercase()
                } else {
                    letter(axis)
                }
            )?;
        }
        self.blocks
            .iter()
            .try_for_each(|block| write!(f, "{}{}", block.size, letter(block.axis)))
    }
}
