//! Checks that every read and every update stays inside its tensor, by interval arithmetic on its index.

use super::{Verdict, check, tensor_in};
use crate::fuse::body::Body;
use crate::fuse::product_launch::Products;
use crate::id::{BufferId, IdVec, SymbolId};
use crate::index::{Atom, Extents, Index, Var};
use crate::layout::Layout;
use crate::plan::kernel::ScheduledKernel;
use crate::plan::steps::{Launch, Plan, Step, StoredTensor, Work};
use crate::size::Size;
use crate::symbols::Symbols;

/// The least and the greatest value that an index can take.
#[derive(Clone, Copy)]
struct Interval {
    low: i128,
    high: i128,
}

impl Interval {
    /// `0..size`, or 0 alone if that is empty, as [`Atom::Within`] gives.
    fn below(size: i128) -> Self {
        Self {
            low: 0,
            high: (size - 1).max(0),
        }
    }

    fn at(value: i128) -> Self {
        Self {
            low: value,
            high: value,
        }
    }

    /// `self + other * factor`.
    fn add_scaled(self, other: Self, factor: i128) -> Self {
        let [a, b] = [other.low, other.high].map(|end| end.saturating_mul(factor));
        Self {
            low: self.low.saturating_add(a.min(b)),
            high: self.high.saturating_add(a.max(b)),
        }
    }
}

pub(super) fn check_step(plan: &Plan, step: &Step, symbols: &IdVec<SymbolId, i64>) -> Verdict {
    let sizes = Evaluator {
        values: symbols,
        names: &plan.symbols,
    };
    match &step.work {
        Work::Launch(launch) => {
            let tensors = tensors_of(launch, step)?;
            let tensor = |buffer: BufferId| Some(tensors[buffer]);
            sizes.check_accesses(&plan.kernels[launch.kernel].body, tensor, step)
        }
        Work::Products(launch) => {
            let products = &plan.product_kernels[launch.kernel].products;
            sizes.check_products(products, &tensors_of(launch, step)?, step)
        }
        Work::Call(call) => call.reads().try_for_each(|view| {
            sizes.check_view(&view.layout, tensor_in(&step.needs, view.place)?)
        }),
    }
}

/// The tensor in each of a launch's buffers.
fn tensors_of<'a, K>(
    launch: &Launch<K>,
    step: &'a Step,
) -> Verdict<IdVec<BufferId, &'a StoredTensor>> {
    let sources = (launch.reads.iter()).map(|&place| tensor_in(&step.needs, place));
    sources.chain(step.makes.iter().map(Ok)).collect()
}

/// Gives sizes their values in one run.
struct Evaluator<'a> {
    values: &'a IdVec<SymbolId, i64>,
    names: &'a Symbols,
}

impl Evaluator<'_> {
    fn value(&self, size: &Size) -> Verdict<i128> {
        check!(
            size.symbols().all(|id| self.values.get(id).is_some()),
            "needs {} before its symbols have values",
            self.names.show(size)
        );
        let value = size.evaluate(|id| self.values[id]).map(i128::from);
        value.ok_or_else(|| format!("needs {}, which overflows", self.names.show(size)))
    }

    fn any_is_zero<'s>(&self, sizes: impl IntoIterator<Item = &'s Size>) -> Verdict<bool> {
        (sizes.into_iter()).try_fold(false, |any, size| Ok(any || self.value(size)? == 0))
    }

    fn check_products(
        &self,
        products: &Products<ScheduledKernel>,
        tensors: &IdVec<BufferId, &StoredTensor>,
        step: &Step,
    ) -> Verdict {
        for stage in products.stages() {
            let tensor = |buffer: BufferId| stage.buffers[buffer].map(|own| tensors[own]);
            self.check_accesses(&stage.kernel.body, tensor, step)?;
        }
        for part in &products.parts {
            for column in &part.units.columns {
                let columns = self.interval(&column.index, &part.units.extents)?;
                for matrix in part.weights[column.weights].matrices() {
                    let reach = Interval::at(matrix.offset as i128)
                        .add_scaled(columns, matrix.stride as i128)
                        .add_scaled(Interval::below(matrix.length as i128), 1);
                    self.check_inside(reach, tensors[matrix.buffer])?;
                }
            }
        }
        Ok(())
    }

    /// `tensor` gives what each of the body's buffers holds, or `None` if it is not in memory.
    fn check_accesses<'t>(
        &self,
        body: &Body,
        tensor: impl Fn(BufferId) -> Option<&'t StoredTensor>,
        step: &Step,
    ) -> Verdict {
        let is_empty = |vars: &[Var]| self.any_is_zero(vars.iter().map(|&var| &body.extents[var]));
        if is_empty(&body.outer)? {
            return Ok(());
        }
        // The loop over an empty row runs none of its loads, but those outside it still happen.
        let skipped = is_empty(&body.inner)?.then(|| body.varies_in_row());
        for (id, buffer, index, bound) in body.loads() {
            if skipped.as_ref().is_some_and(|varies| varies[id]) {
                continue;
            }
            let Some(tensor) = tensor(buffer) else {
                continue;
            };
            let reach = match bound.map(|bound| self.value(bound)).transpose()? {
                // The kernel itself compares the index with the bound.
                Some(0) => continue,
                Some(bound @ 1..) => Interval::below(bound),
                Some(..0) | None => self.interval(index, &body.extents)?,
            };
            self.check_inside(reach, tensor)?;
        }
        for store in &body.stores {
            let Some(tensor) = tensor(store.buffer) else {
                continue;
            };
            let mut axes = Vec::new();
            store.index.visit(&mut |atom| {
                if let Atom::Data { size, .. } = atom {
                    axes.push(size.clone());
                }
            });
            // No position of an empty axis is in range, so a scatter along one stores nothing.
            let stores_nothing =
                self.any_is_zero(&axes)? || (skipped.is_some() && body.uses_inner(&store.index));
            if step.updates(tensor.place) && !stores_nothing {
                self.check_inside(self.interval(&store.index, &body.extents)?, tensor)?;
            }
        }
        Ok(())
    }

    fn check_view(&self, layout: &Layout, tensor: &StoredTensor) -> Verdict {
        if self.any_is_zero(&layout.dims)? {
            return Ok(());
        }
        let mut reach = Interval::at(self.value(&layout.offset)?);
        for (dim, stride) in layout.dims.iter().zip(&layout.strides) {
            reach = reach.add_scaled(Interval::below(self.value(dim)?), self.value(stride)?);
        }
        self.check_inside(reach, tensor)
    }

    fn check_inside(&self, Interval { low, high }: Interval, tensor: &StoredTensor) -> Verdict {
        let elements = self.value(&tensor.elements)?;
        check!(
            0 <= low && high < elements,
            "reaches elements {low} to {high} of {:?}, out of range of its {elements}",
            tensor.place
        );
        Ok(())
    }

    fn interval(&self, index: &Index, extents: &Extents) -> Verdict<Interval> {
        let mut sum = Interval::at(self.value(&index.offset)?);
        for (atom, coefficient) in &index.terms {
            sum = sum.add_scaled(self.atom(atom, extents)?, self.value(coefficient)?);
        }
        Ok(sum)
    }

    fn atom(&self, atom: &Atom, extents: &Extents) -> Verdict<Interval> {
        // Kernels divide by 1 in place of 0.
        let divisor = |size: &Size| self.value(size).map(|size| size.max(1));
        Ok(match atom {
            Atom::Var(var) => Interval::below(self.value(&extents[*var])?),
            Atom::Within(_, size) | Atom::Data { size, .. } => Interval::below(self.value(size)?),
            Atom::Mod(_, size) => Interval::below(divisor(size)?),
            Atom::Div(index, size) => {
                let (Interval { low, high }, divisor) =
                    (self.interval(index, extents)?, divisor(size)?);
                // Kernels divide without a sign, so a negative index would give a huge quotient.
                check!(
                    low >= 0,
                    "divides {}, which can be negative",
                    index.show(self.names)
                );
                Interval {
                    low: low / divisor,
                    high: high / divisor,
                }
            }
        })
    }
}
