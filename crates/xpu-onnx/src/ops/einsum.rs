//! `Einsum`, as one matrix product for each further operand.

use xpu_codegen::{Dim, Tensor};

use super::operator::{Operator, tensor};
use super::products::product;
use super::support::signed;
use crate::error::{ensure, error};
use crate::trace::{Call, Traced, count};

pub(super) const OPERATORS: &[Operator] = &[tensor("Einsum", "equation", einsum)];

/// A tensor, with a letter for each axis. The axes of an ellipsis are digits, with 0 for the last.
struct Term<'g> {
    tensor: Tensor<'g>,
    letters: Vec<u8>,
}

fn letters(text: &str, ellipsis: usize) -> Traced<Vec<u8>> {
    let is_valid = text
        .replacen("...", "", 1)
        .bytes()
        .all(|own| own.is_ascii_alphabetic());
    ensure!(
        is_valid && text.len() <= 16,
        "its equation has the term {}",
        crate::error::quoted(text)
    );
    let digits: String = (0..ellipsis).rev().map(|digit| digit.to_string()).collect();
    Ok(text.replacen("...", &digits, 1).into_bytes())
}

fn einsum<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    const MAX_OPERANDS: usize = 64;
    let equation = n.text("equation", "")?.replace(' ', "");
    let (left, right) = equation
        .split_once("->")
        .map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let given = n.inputs.len();
    ensure!(
        left.split(',').count() == given && given <= MAX_OPERANDS,
        "its equation does not have {given} operands"
    );
    let (mut terms, mut ellipsis) = (Vec::new(), 0);
    for (position, text) in left.split(',').enumerate() {
        let tensor = n.tensor(position)?;
        let own =
            (tensor.rank() + 3).saturating_sub(text.len()) * usize::from(text.contains("..."));
        let letters = letters(text, own)?;
        ensure!(
            letters.len() == tensor.rank(),
            "{text} does not fit {} axes",
            tensor.rank()
        );
        terms.push(Term { tensor, letters });
        ellipsis = ellipsis.max(own);
    }
    let wanted = match right {
        Some(text) => letters(text, ellipsis)?,
        None => {
            let once =
                (b'A'..=b'z').filter(|own| left.bytes().filter(|other| other == own).count() == 1);
            letters("...", ellipsis)?.into_iter().chain(once).collect()
        }
    };
    let mut total = terms.remove(0).diagonal(n)?;
    while !terms.is_empty() {
        let next = terms.remove(0).diagonal(n)?;
        let later: Vec<u8> = terms
            .iter()
            .flat_map(|own| &own.letters)
            .chain(&wanted)
            .copied()
            .collect();
        total = total.times(n, next, &later)?;
    }
    let total = total.keeping(&wanted);
    let order = wanted.iter().map(|&letter| total.axis(letter));
    let order: Vec<usize> = (order.collect::<Option<_>>())
        .ok_or_else(|| error!(InvalidModel, "its result has a letter that no operand has"))?;
    Ok(total.tensor.permute(signed(order)))
}

impl<'g> Term<'g> {
    fn axis(&self, letter: u8) -> Option<usize> {
        self.letters.iter().position(|&own| own == letter)
    }

    /// With each repeated letter once.
    fn diagonal(mut self, n: &Call<'g>) -> Traced<Self> {
        for second in (0..self.letters.len()).rev() {
            if let Some(first) = self
                .axis(self.letters[second])
                .filter(|&first| first < second)
            {
                let size = self.tensor.dim(first as isize);
                let places =
                    super::support::on_axis(n.graph.arange(size), first, self.letters.len());
                let square = n.fit(self.tensor, second as isize, size)?;
                self.tensor = square
                    .take_along_axis(second as isize, places)
                    .squeeze(second as isize);
                self.letters.remove(second);
            }
        }
        Ok(self)
    }

    /// Summed over every other letter.
    fn keeping(mut self, kept: &[u8]) -> Self {
        let summed =
            signed((0..self.letters.len()).filter(|&axis| !kept.contains(&self.letters[axis])));
        if !summed.is_empty() {
            self.tensor = self.tensor.sum(summed);
        }
        self.letters.retain(|own| kept.contains(own));
        self
    }

    /// The axes in the order of these letters, which must be all that it has.
    fn arranged(&self, groups: [&[u8]; 3]) -> Tensor<'g> {
        self.tensor.permute(signed(
            groups.concat().into_iter().filter_map(|own| self.axis(own)),
        ))
    }

    fn sizes(&self, letters: &[u8]) -> Vec<Dim<'g>> {
        let axes = letters.iter().filter_map(|&own| self.axis(own));
        axes.map(|axis| self.tensor.dim(axis as isize)).collect()
    }

    /// The product, summed over the letters that are not needed `later`.
    fn times(self, n: &Call<'g>, other: Self, later: &[u8]) -> Traced<Self> {
        let a = self.keeping(&[later, &other.letters].concat());
        let b = other.keeping(&[later, &a.letters].concat());
        let (shared, rows): (Vec<u8>, Vec<u8>) =
            a.letters.iter().partition(|own| b.letters.contains(own));
        let (batch, summed): (Vec<u8>, Vec<u8>) =
            shared.iter().partition(|own| later.contains(own));
        let columns: Vec<u8> = b
            .letters
            .iter()
            .copied()
            .filter(|own| !shared.contains(own))
            .collect();
        let [outer, depth] =
            [&batch, &summed].map(|own| n.common_shape(&[a.sizes(own), b.sizes(own)]));
        let (outer, depth, height, width) = (outer?, depth?, a.sizes(&rows), b.sizes(&columns));
        let matrix =
            |term: &Self, order: [&[u8]; 3], sides: [&[Dim<'g>]; 2]| -> Traced<Tensor<'g>> {
                let own = term.sizes(&batch);
                let whole = [&own[..], sides[0], sides[1]].concat();
                let expanded = n.align(term.arranged(order), &whole)?.expand(whole);
                Ok(expanded.reshape([own, sides.map(count).into()].concat()))
            };
        let left = matrix(&a, [&batch, &rows, &summed], [&height, &depth])?;
        let right = matrix(&b, [&batch, &summed, &columns], [&depth, &width])?;
        Ok(Self {
            tensor: n.reshape(product(n, left, right)?, &[outer, height, width].concat())?,
            letters: [batch, rows, columns].concat(),
        })
    }
}
