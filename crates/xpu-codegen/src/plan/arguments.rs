//! How a kernel is told the sizes that each run gives.
//!
//! Usually its arguments are the symbols that it uses, and it works its sizes out from those. But a
//! concatenation of 300 parts has 300 symbols in only a few sizes. Such a kernel is given the sizes
//! themselves, which the host adds up once.

use std::borrow::Cow;
use std::collections::HashMap;

use super::kernel::ScheduledKernel;
use super::steps::Plan;
use crate::error::{Error, Result};
use crate::id::{IdVec, SymbolId};
use crate::size::{Size, symbols_of_sizes};

/// OpenCL guarantees 1,024 bytes of arguments, and each of ours has 8.
const MAX_ARGUMENTS: usize = 128;
/// A kernel with no more symbols than this is always given them.
const FEW_SYMBOLS: usize = 16;

/// Fusion's budget of sizes is an estimate, and this is the exact count.
pub(super) fn check_count(plan: &Plan) -> Result<()> {
    for (kernel, sizes) in plan.kernels.iter().zip(&plan.size_arguments) {
        let count = 2 * kernel.body.buffers.len() + sizes.len();
        if count > MAX_ARGUMENTS {
            return Err(Error::too_large(format!(
                "a kernel would need {count} arguments for its buffers and symbolic sizes, and \
                 devices need take only {MAX_ARGUMENTS}; give long sums of symbols a symbol of \
                 their own"
            )));
        }
    }
    Ok(())
}

impl ScheduledKernel {
    /// Its symbols, or its whole sizes, which may be negative.
    pub(super) fn size_arguments(&self) -> Vec<Size> {
        let symbols = self.symbols();
        match self.with_whole_sizes(symbols.len()) {
            Some((_, sizes)) => sizes.into_iter().collect(),
            None => symbols.into_iter().map(Size::symbol).collect(),
        }
    }

    /// The kernel to emit: its [symbols](Self::symbols) are this one's
    /// [size arguments](Self::size_arguments), in order.
    pub(crate) fn in_terms_of_arguments(&self) -> Cow<'_, Self> {
        let whole = self.with_whole_sizes(self.symbols().len());
        whole.map_or(Cow::Borrowed(self), |(kernel, _)| Cow::Owned(kernel))
    }

    /// The symbols that it uses, in ascending order.
    pub(crate) fn symbols(&self) -> Vec<SymbolId> {
        symbols_of_sizes(|each| self.clone().edit_sizes(each))
    }

    /// The kernel with a new symbol for each distinct sum, and those sums, if they are fewer than
    /// its symbols. `8*a + 8*b + 4` becomes `8*s + 4`, which still shows that it is aligned.
    fn with_whole_sizes(&self, symbol_count: usize) -> Option<(Self, IdVec<SymbolId, Size>)> {
        if symbol_count <= FEW_SYMBOLS {
            return None;
        }
        let (mut kernel, mut sums, mut ids) = (self.clone(), IdVec::new(), HashMap::new());
        kernel.edit_sizes(|size| {
            if size.as_fixed().is_some() {
                return;
            }
            let (factor, constant) = (size.common_factor(0), Size::fixed(size.constant()));
            let (sum, _) = (&*size - &constant).div_rem(factor);
            let id = *ids
                .entry(sum)
                .or_insert_with_key(|sum| sums.push(sum.clone()));
            *size = &(&Size::symbol(id) * &Size::fixed(factor)) + &constant;
        });
        (sums.len() < symbol_count).then_some((kernel, sums))
    }

    fn edit_sizes(&mut self, mut edit: impl FnMut(&mut Size)) {
        self.body.edit_sizes(&mut edit);
        self.ragged.iter_mut().for_each(edit);
    }
}
