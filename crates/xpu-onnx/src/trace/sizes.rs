//! Symbols, and questions about the numbers that depend on them.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use xpu_codegen::{Dim, Graph, Integer, MAX_ELEMENTS};

use crate::assumptions::{
    Assumptions, Derivation, MAX_SYMBOLIC, Pattern, Sign, SymbolValues, evaluate,
};
use crate::error::{Error, ensure, error};
use crate::held::Label;

/// Why a node gave no result.
pub(crate) enum Stop {
    Failed(Error),
    /// The host needs something that the device computes. The graph ends before this node.
    Cut,
    /// A rehearsal has met something that it cannot guess, or an error that its guesses may cause.
    Undecided(Option<Error>),
}

pub(crate) type Traced<T> = Result<T, Stop>;

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(crate) fn label<'g>(number: impl Into<Integer<'g>>) -> Label {
    let number = number.into();
    number.fixed().is_none().then(|| number.to_string().into())
}

pub(crate) struct Sizes<'g> {
    pub graph: &'g Graph,
    is_rehearsal: bool,
    pub assumptions: RefCell<Assumptions>,
    /// Each symbol's value in the run at hand, or its guess.
    values: RefCell<SymbolValues>,
    names: RefCell<HashMap<Integer<'g>, Arc<str>>>,
    guarded: RefCell<HashSet<(Integer<'g>, Sign)>>,
    /// How often the path so far has depended on those values.
    pub questions: Cell<usize>,
    /// How many quotients shape arithmetic has made.
    pub quotients: Cell<usize>,
}

impl<'g> Sizes<'g> {
    pub(super) fn new(graph: &'g Graph, is_rehearsal: bool) -> Self {
        Self {
            graph,
            is_rehearsal,
            assumptions: RefCell::default(),
            values: RefCell::default(),
            names: RefCell::default(),
            guarded: RefCell::default(),
            questions: Cell::new(0),
            quotients: Cell::new(0),
        }
    }

    pub(crate) fn symbol_values(&self) -> SymbolValues {
        self.values.borrow().clone()
    }

    /// The number as a symbol if it has a label. With `shares`, that may be one that there is.
    pub(super) fn bind(
        &self,
        label: Option<&str>,
        number: i64,
        shares: bool,
    ) -> (Pattern, Integer<'g>) {
        let magnitude = number.unsigned_abs() as usize;
        let Some(label) = label.filter(|_| magnitude <= MAX_SYMBOLIC) else {
            return (Pattern::Fixed(number), number.into());
        };
        let mut values = self.values.borrow_mut();
        let mut name: Arc<str> = label.chars().take(120).collect::<String>().into();
        while values
            .get(&name)
            .is_some_and(|&own| !shares || own != magnitude)
        {
            name = format!("{name}#{}", values.len()).into();
        }
        values.insert(name.clone(), magnitude);
        let symbol = Integer::from(self.graph.symbol(&name));
        self.names.borrow_mut().insert(symbol, name.clone());
        match number {
            0.. => (Pattern::Symbol(name), symbol),
            _ => (Pattern::MinusSymbol(name), -symbol),
        }
    }

    /// A new symbol, whose value each run works out from the others.
    pub(crate) fn derive(&self, label: &str, derivation: Derivation) -> Traced<Integer<'g>> {
        self.questions.update(|count| count + 1);
        let number = derivation(&self.values.borrow()).ok_or_else(undefined)?;
        let (pattern, symbol) = self.bind(Some(label), number, false);
        (self.assumptions.borrow_mut().derived).push((pattern, derivation));
        Ok(symbol)
    }

    fn current(&self, number: Integer<'g>) -> Traced<i64> {
        self.graph.check()?;
        self.questions
            .update(|count| count + usize::from(number.fixed().is_none()));
        Ok(evaluate(&number.formula(), &self.values.borrow()).ok_or_else(undefined)?)
    }

    fn guard(&self, number: Integer<'g>, sign: Sign) {
        if number.fixed().is_none() && self.guarded.borrow_mut().insert((number, sign)) {
            (self.assumptions.borrow_mut().guards).push((number.formula(), sign));
        }
    }

    pub(crate) fn is_at_most(
        &self,
        a: impl Into<Integer<'g>>,
        b: impl Into<Integer<'g>>,
    ) -> Traced<bool> {
        let (a, b) = (a.into(), b.into());

        match (a.fixed(), b.fixed()) {
            (Some(a), Some(b)) => return Ok(a <= b),
            (Some(a), None) if is_out_of_reach(a) => return Ok(a < 0),
            (None, Some(b)) if is_out_of_reach(b) => return Ok(b > 0),
            _ if a.is_at_most(b) => return Ok(true),
            _ if (b + 1).is_at_most(a) => return Ok(false),
            _ => {}
        }
        let holds = self.current(b - a)? >= 0;
        self.guard(if holds { b - a } else { a - b - 1 }, Sign::NotNegative);
        Ok(holds)
    }

    /// Whether its magnitude is at most `limit`. Only a yes is guarded, so a no must lead to something
    /// that is right for any number.
    pub(crate) fn is_within(&self, number: Integer<'g>, limit: i64) -> Traced<bool> {
        let now = evaluate(&number.formula(), &self.values.borrow());
        Ok(now.is_some_and(|now| (-limit..=limit).contains(&now))
            && self.is_at_most(number, limit)?
            && self.is_at_most(-limit, number)?)
    }

    pub(crate) fn is_negative(&self, number: impl Into<Integer<'g>>) -> Traced<bool> {
        Ok(!self.is_at_most(0, number)?)
    }

    pub(crate) fn is_equal(
        &self,
        a: impl Into<Integer<'g>>,
        b: impl Into<Integer<'g>>,
    ) -> Traced<bool> {
        let (a, b) = (a.into(), b.into());
        let is_huge = |own: Integer<'_>| own.fixed().is_some_and(is_out_of_reach);
        if a == b || is_huge(a) || is_huge(b) || (a + 1).is_at_most(b) || (b + 1).is_at_most(a) {
            return Ok(a == b);
        }
        let holds = self.current(a - b)? == 0;
        self.guard(a - b, if holds { Sign::Zero } else { Sign::NotZero });
        Ok(holds)
    }

    /// Whether they are equal in the run at hand. It adds no guard, so it may only choose among
    /// questions that do.
    pub(super) fn is_now_equal(&self, a: Dim<'g>, b: Dim<'g>) -> Traced<bool> {
        Ok(self.current(Integer::from(a) - b)? == 0)
    }

    /// Like [`is_equal`](Self::is_equal), where the model would be wrong if they were not. So a
    /// rehearsal takes them to be equal, and corrects its guess.
    pub(crate) fn must_be_equal(
        &self,
        a: impl Into<Integer<'g>>,
        b: impl Into<Integer<'g>>,
    ) -> Traced<bool> {
        let (a, b) = (a.into(), b.into());
        if !self.is_rehearsal || (a - b).fixed().is_some() {
            return self.is_equal(a, b);
        }
        self.guard(a - b, Sign::Zero);
        self.questions.update(|count| count + 1);
        for (symbol, other) in [(b, a), (a, b)] {
            let name = self.names.borrow().get(&symbol).cloned();
            if let (Some(name), Ok(value)) = (name, self.current(other)?.try_into()) {
                self.values.borrow_mut().insert(name, value);
                break;
            }
        }
        Ok(true)
    }

    /// The number in the run at hand, for a message.
    pub(crate) fn show(&self, number: impl Into<Integer<'g>>) -> String {
        let number = number.into();
        match evaluate(&number.formula(), &self.values.borrow()) {
            Some(value) if !self.is_rehearsal => value.to_string(),
            _ => number.to_string(),
        }
    }

    pub(crate) fn show_shape<N: Into<Integer<'g>> + Copy>(&self, shape: &[N]) -> String {
        let sizes: Vec<String> = shape.iter().take(16).map(|&size| self.show(size)).collect();
        format!("[{}]", sizes.join(", "))
    }

    /// The number in the run at hand. A run with another needs another graph.
    pub(crate) fn fix(&self, number: impl Into<Integer<'g>>) -> Traced<i64> {
        let number = number.into();
        if number.fixed().is_none() && self.is_rehearsal {
            return Err(Stop::Undecided(None));
        }
        let value = self.current(number)?;
        self.guard(number - value, Sign::Zero);
        Ok(value)
    }

    pub(crate) fn fix_size(&self, size: impl Into<Integer<'g>>) -> Traced<usize> {
        let size = self.fix(size)?;
        Ok(size
            .try_into()
            .map_err(|_| error!(InvalidModel, "the size {size} is negative"))?)
    }

    pub(crate) fn size(&self, number: impl Into<Integer<'g>>) -> Traced<Dim<'g>> {
        let number = number.into();
        ensure!(
            !self.is_negative(number)?,
            "the size {} is negative",
            self.show(number)
        );
        ensure!(
            number
                .fixed()
                .is_none_or(|size| size <= MAX_ELEMENTS as i64),
            TooLarge,
            "a tensor has at most {MAX_ELEMENTS} elements, not {number}"
        );
        Ok(number.to_dim())
    }

    pub(crate) fn sizes(&self, numbers: &[Integer<'g>]) -> Traced<Vec<Dim<'g>>> {
        numbers.iter().map(|&number| self.size(number)).collect()
    }

    pub(crate) fn min(&self, a: Integer<'g>, b: impl Into<Integer<'g>>) -> Traced<Integer<'g>> {
        let b = b.into();
        Ok(if self.is_at_most(a, b)? { a } else { b })
    }

    pub(crate) fn max(&self, a: Integer<'g>, b: impl Into<Integer<'g>>) -> Traced<Integer<'g>> {
        let b = b.into();
        Ok(if self.is_at_most(b, a)? { a } else { b })
    }

    /// The quotient, rounded down.
    pub(crate) fn div_floor(
        &self,
        a: impl Into<Integer<'g>>,
        b: impl Into<Integer<'g>>,
    ) -> Traced<Integer<'g>> {
        let (mut a, mut b) = (a.into(), b.into());
        ensure!(!self.is_equal(b, 0)?, "it divides by zero");
        if self.is_negative(b)? {
            (a, b) = (-a, -b);
        }
        if let Some(quotient) = b
            .fixed()
            .and_then(|b| a.div_floor(b))
            .or_else(|| a.div_exact(b))
        {
            return Ok(quotient);
        }
        let (top, bottom) = (a.formula(), b.formula());
        let divide = move |own: &SymbolValues| {
            evaluate(&top, own)?.checked_div_euclid(evaluate(&bottom, own)?)
        };
        self.derive(&format!("({a})/({b})"), Arc::new(divide))
    }

    pub(crate) fn div_ceil(
        &self,
        a: Integer<'g>,
        b: impl Into<Integer<'g>>,
    ) -> Traced<Integer<'g>> {
        self.steps_between(0.into(), a, b.into())
    }

    /// `(end - start) / step`, rounded up. Models use the ends of `i64` for "no limit", so neither the
    /// difference nor the rounding may wrap.
    pub(crate) fn steps_between(
        &self,
        start: Integer<'g>,
        end: Integer<'g>,
        step: Integer<'g>,
    ) -> Traced<Integer<'g>> {
        const LONGEST: i64 = MAX_ELEMENTS as i64;
        ensure!(!self.is_equal(step, 0)?, "it divides by zero");
        if let (Some(start), Some(end)) = (start.fixed(), end.fixed())
            && (step.fixed().is_some() || end.checked_sub(start).is_none())
        {
            let [start, end, step] = [start, end, self.fix(step)?].map(i128::from);
            let steps = -((start - end) * step.signum()).div_euclid(step.abs());
            return Ok((steps.clamp(i64::MIN.into(), i64::MAX.into()) as i64).into());
        }
        let (distance, backwards) = (end - start, self.is_negative(step)?);
        let is_long = (step.fixed()).is_some_and(|own| !(-LONGEST..=LONGEST).contains(&own));
        if is_long && self.is_within(distance, LONGEST)? {
            let ahead = if backwards { -distance } else { distance };
            return Ok(i64::from(self.is_at_most(1, ahead)?).into());
        }
        match backwards {
            true => self.div_floor(distance + step + 1, step),
            false => self.div_floor(distance + step - 1, step),
        }
    }
}

/// Whether nothing symbolic comes near it, as with the `i64::MAX` that a slice has for "to the end".
fn is_out_of_reach(number: i64) -> bool {
    number.unsigned_abs() > 2 * MAX_SYMBOLIC as u64
}

fn undefined() -> Error {
    error!(InvalidModel, "a size overflows, or is not a number")
}
