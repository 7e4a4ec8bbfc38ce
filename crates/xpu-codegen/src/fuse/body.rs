//! Fused kernels and library calls: the third stage's data.

use std::fmt;

use smallvec::SmallVec;

use crate::dtype::{DataType, Literal};
use crate::id::{BufferId, IdVec, SymbolId, ValueId};
use crate::index::{Atom, Extents, Index, Var};
use crate::layout::Layout;
use crate::lower::node::SHORT_SHARE;
use crate::ops::{Pointwise, Reduction, lowercase};
use crate::size::{Size, symbols_of_sizes};
use crate::symbols::Symbols;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    /// An element of a buffer. With a `bound`, the index may lie outside `0..bound`, and then
    /// nothing is read and the value is not used.
    Load {
        buffer: BufferId,
        index: Index,
        bound: Option<Size>,
    },
    Literal(Literal),
    Size(Size),
    Index(Index),
    /// Whether the index is in `0..size`.
    IsWithin(Index, Size),
    Pointwise(Pointwise, SmallVec<[ValueId; 3]>),
    /// Over all the inner variables.
    Reduce(Reduction, ValueId),
}

impl Expr {
    pub(crate) fn index(&self) -> Option<&Index> {
        match self {
            Self::Load { index, .. } | Self::Index(index) | Self::IsWithin(index, _) => Some(index),
            Self::Literal(_) | Self::Size(_) | Self::Pointwise(..) | Self::Reduce(..) => None,
        }
    }

    pub(crate) fn index_mut(&mut self) -> Option<&mut Index> {
        match self {
            Self::Load { index, .. } | Self::Index(index) | Self::IsWithin(index, _) => Some(index),
            Self::Literal(_) | Self::Size(_) | Self::Pointwise(..) | Self::Reduce(..) => None,
        }
    }

    /// Gives the values that it is computed from new numbers.
    pub(crate) fn renumber(&mut self, number: impl Fn(ValueId) -> ValueId) {
        match self {
            Self::Pointwise(_, operands) => operands
                .iter_mut()
                .for_each(|operand| *operand = number(*operand)),
            Self::Reduce(_, operand) => *operand = number(*operand),
            Self::Load { index, .. } | Self::Index(index) | Self::IsWithin(index, _) => {
                index.renumber(number)
            }
            Self::Literal(_) | Self::Size(_) => {}
        }
    }

    /// The values that this one is computed from, those in its index included.
    pub(crate) fn operands(&self) -> SmallVec<[ValueId; 3]> {
        let mut operands = match self {
            Self::Pointwise(_, operands) => operands.clone(),
            Self::Reduce(_, operand) => [*operand][..].into(),
            Self::Load { .. }
            | Self::Literal(_)
            | Self::Size(_)
            | Self::Index(_)
            | Self::IsWithin(..) => SmallVec::new(),
        };
        if let Some(index) = self.index() {
            add_lookups(index, &mut operands);
        }
        operands
    }
}

/// Adds the values that an index depends on, as those of a gather or a scatter do.
fn add_lookups(index: &Index, values: &mut SmallVec<[ValueId; 3]>) {
    index.visit(&mut |atom| {
        if let Atom::Data { value, .. } = atom {
            values.push(*value);
        }
    });
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value {
    pub expr: Expr,
    pub dtype: DataType,
}

/// Nothing is stored where an [`Atom::Data`] or an [`Atom::Within`] of the index is out of range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub buffer: BufferId,
    pub index: Index,
    pub value: ValueId,
}

impl Store {
    /// The value, and those in the index.
    pub(crate) fn operands(&self) -> SmallVec<[ValueId; 3]> {
        let mut operands = [self.value][..].into();
        add_lookups(&self.index, &mut operands);
        operands
    }
}

/// What one generated kernel computes, at every value of its variables.
///
/// The outer variables pick a row, and reductions run over the inner ones within it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Body {
    pub extents: Extents,
    /// Slowest first, as are the inner ones.
    pub outer: Vec<Var>,
    pub inner: Vec<Var>,
    /// The element types of the buffers: those that are read, then one for each store.
    pub buffers: IdVec<BufferId, DataType>,
    /// Operands come before their users.
    pub values: IdVec<ValueId, Value>,
    pub stores: Vec<Store>,
}

impl Body {
    /// A kernel that stores a view of its first buffer in its second, in row-major order.
    pub(crate) fn copy(layout: &Layout, dtype: DataType) -> Self {
        let (mut index, mut extents) = (Index::from(layout.offset.clone()), Extents::new());
        let axes = Index::over(&layout.dims, &mut extents);
        for (axis, stride) in axes
            .iter()
            .zip(&layout.strides)
            .filter(|(_, stride)| !stride.is(0))
        {
            index.add_scaled(axis, stride);
        }
        let (mut buffers, mut values) = (IdVec::new(), IdVec::new());
        let expr = Expr::Load {
            buffer: buffers.push(dtype),
            index,
            bound: None,
        };
        let store = Store {
            buffer: buffers.push(dtype),
            index: Index::flatten(&axes, &layout.dims),
            value: values.push(Value { expr, dtype }),
        };
        Self {
            outer: extents.ids().collect(),
            inner: Vec::new(),
            extents,
            buffers,
            values,
            stores: vec![store],
        }
    }

    pub(crate) fn count(&self, vars: &[Var]) -> Size {
        Size::product(vars.iter().map(|&var| &self.extents[var]))
    }

    pub(crate) fn uses_inner(&self, index: &Index) -> bool {
        let used = index.vars();
        self.inner.iter().any(|&var| used.contains(var))
    }

    /// For each value, whether it changes within a row.
    pub(crate) fn varies_in_row(&self) -> IdVec<ValueId, bool> {
        let mut varies = IdVec::new();
        for Value { expr, .. } in &self.values {
            let direct = expr.index().is_some_and(|index| self.uses_inner(index));
            let inherited = expr.operands().iter().any(|&operand| varies[operand]);
            varies.push(!matches!(expr, Expr::Reduce(..)) && (direct || inherited));
        }
        varies
    }

    /// For each value, the number of passes over the row that must come before it.
    pub(crate) fn levels(&self) -> IdVec<ValueId, usize> {
        let mut levels: IdVec<ValueId, usize> = IdVec::new();
        for Value { expr, .. } in &self.values {
            let below = expr.operands().iter().map(|&operand| levels[operand]).max();
            levels.push(below.unwrap_or(0) + usize::from(matches!(expr, Expr::Reduce(..))));
        }
        levels
    }

    /// If `id` is a reduction of a few elements that are padded to a row with its identity, how many
    /// they are. That is how a piece of a long row combines the partial results of all the pieces.
    pub(crate) fn short_length(&self, id: ValueId) -> Option<usize> {
        let Value {
            expr: Expr::Reduce(op, operand),
            dtype,
        } = self.values[id]
        else {
            return None;
        };
        let Expr::Pointwise(Pointwise::Select, choice) = &self.values[operand].expr else {
            return None;
        };
        let (Expr::IsWithin(index, size), Expr::Literal(padding)) =
            (&self.values[choice[0]].expr, &self.values[choice[2]].expr)
        else {
            return None;
        };
        (*padding == op.identity(dtype) && op != Reduction::First).then_some(())?;
        self.short_start(index, size)
    }

    /// The count of `0..size`, if `index` is the position in the row and that is a small part of it.
    pub(crate) fn short_start(&self, index: &Index, size: &Size) -> Option<usize> {
        let [var] = self.inner[..] else { return None };
        let length = size.as_fixed()?;
        let is_short = length <= self.extents[var].as_fixed()? / SHORT_SHARE;
        (is_short && *index == Atom::Var(var).into()).then_some(length as usize)
    }

    /// The value, buffer, index and bound of every [`Expr::Load`].
    pub(crate) fn loads(&self) -> impl Iterator<Item = (ValueId, BufferId, &Index, Option<&Size>)> {
        (self.values.entries()).filter_map(|(id, value)| match &value.expr {
            Expr::Load {
                buffer,
                index,
                bound,
            } => Some((id, *buffer, index, bound.as_ref())),
            Expr::Literal(_)
            | Expr::Size(_)
            | Expr::Index(_)
            | Expr::IsWithin(..)
            | Expr::Pointwise(..)
            | Expr::Reduce(..) => None,
        })
    }

    /// The buffer and index of every load and store.
    pub(crate) fn accesses(&self) -> impl Iterator<Item = (BufferId, &Index)> {
        let loads = self.loads().map(|(_, buffer, index, _)| (buffer, index));
        loads.chain(self.stores.iter().map(|store| (store.buffer, &store.index)))
    }

    pub(crate) fn indices_mut(&mut self) -> impl Iterator<Item = &mut Index> {
        let values = self
            .values
            .iter_mut()
            .filter_map(|value| value.expr.index_mut());
        values.chain(self.stores.iter_mut().map(|store| &mut store.index))
    }

    /// The symbols that it uses, in ascending order.
    pub(crate) fn symbols(&self) -> Vec<SymbolId> {
        symbols_of_sizes(|each| self.clone().edit_sizes(each))
    }

    pub(crate) fn edit_sizes(&mut self, mut edit: impl FnMut(&mut Size)) {
        self.extents.iter_mut().for_each(&mut edit);
        for value in self.values.iter_mut() {
            match &mut value.expr {
                Expr::Size(size) | Expr::IsWithin(_, size) => edit(size),
                Expr::Load { bound, .. } => bound.iter_mut().for_each(&mut edit),
                Expr::Literal(_) | Expr::Index(_) | Expr::Pointwise(..) | Expr::Reduce(..) => {}
            }
        }
        for index in self.indices_mut() {
            index.rewrite(&mut |index| {
                edit(&mut index.offset);
                for (atom, coefficient) in &mut index.terms {
                    edit(coefficient);
                    match atom {
                        Atom::Div(_, size)
                        | Atom::Mod(_, size)
                        | Atom::Within(_, size)
                        | Atom::Data { size, .. } => edit(size),
                        Atom::Var(_) => {}
                    }
                }
            });
        }
    }

    /// The names of the operations that were fused, in order.
    pub(crate) fn operations(&self) -> impl Iterator<Item = String> {
        let scatters = self
            .stores
            .iter()
            .filter(|store| store.operands().len() > 1);
        let computed = self.values.iter().filter_map(|value| match &value.expr {
            Expr::Pointwise(op, _) => Some(op.name()),
            Expr::Reduce(op, _) => Some(format!("reduce_{}", lowercase(op))),
            expr @ Expr::Load { .. } if !expr.operands().is_empty() => Some("gather".into()),
            Expr::IsWithin(..) => Some("concat".into()),
            Expr::Load { .. } | Expr::Literal(_) | Expr::Size(_) | Expr::Index(_) => None,
        });
        computed.chain(scatters.map(|_| "scatter".into()))
    }

    /// Lists the loops, values and stores for people.
    pub(crate) fn write(&self, f: &mut fmt::Formatter<'_>, symbols: &Symbols) -> fmt::Result {
        let (at, show) = (
            |index: &Index| index.show(symbols),
            |size| symbols.show(size),
        );
        for (word, vars) in [("for", &self.outer), ("reduce", &self.inner)] {
            let ranges: Vec<_> = vars
                .iter()
                .map(|&var| format!("i{var} < {}", show(&self.extents[var])))
                .collect();
            if !ranges.is_empty() {
                writeln!(f, "{word} {}", ranges.join(", "))?;
            }
        }
        for (id, value) in self.values.entries() {
            write!(f, "  v{id}: {} = ", value.dtype)?;
            match &value.expr {
                Expr::Load {
                    buffer,
                    index,
                    bound: None,
                } => write!(f, "b{buffer}[{}]", at(index))?,
                Expr::Load {
                    buffer,
                    index,
                    bound: Some(bound),
                } => write!(f, "b{buffer}[{}] if below {}", at(index), show(bound))?,
                Expr::Literal(literal) => write!(f, "{literal}")?,
                Expr::Size(size) => write!(f, "{}", show(size))?,
                Expr::Index(index) => write!(f, "{}", at(index))?,
                Expr::IsWithin(index, size) => write!(f, "0 <= {} < {}", at(index), show(size))?,
                Expr::Pointwise(op, operands) => {
                    write!(f, "{}", op.name())?;
                    operands
                        .iter()
                        .try_for_each(|operand| write!(f, " v{operand}"))?;
                }
                Expr::Reduce(op, operand) => write!(f, "reduce {} v{operand}", lowercase(op))?,
            }
            writeln!(f)?;
        }
        let store =
            |Store {
                 buffer,
                 index,
                 value,
             }: &Store| writeln!(f, "  b{buffer}[{}] = v{value}", at(index));
        self.stores.iter().try_for_each(store)
    }
}
